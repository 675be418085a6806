"""The baseline file: made for git, with one line a question, sorted by id, and no text."""

import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from ragci.io.files import STATE_DIR, Root, open_text, read_text, replacing
from ragci.io.secrets import masked_json
from ragci.model.formats import Format, Json, array_lines
from ragci.model.run import COMMON_SCORES, ChunkPlace, Failure, Result, Run, RunInfo, Unscored
from ragci.model.run_file import info_from_version_2, result_from_version_2
from ragci.model.trace import ChunkText
from ragci.record import SparseRecord, fingerprint

_OFTEN_EQUAL = ("documents", "strata", "ranks", "sizes")
"""Fields that many questions have in common, and that are kept in memory once."""


class BaselineRow(SparseRecord, frozen=True, forbid_unknown_fields=True):
    id: str
    key: str
    scores: list[float | None]
    """In the order of `info.metrics`, leaving out those in `timings`."""
    ranks: tuple[int | None, ...] = ()
    group: str | None = None
    documents: tuple[str, ...] = ()
    strata: dict[str, str] = {}
    unscored: dict[Failure, list[str]] = {}
    digests: dict[str, str] = {}
    sizes: dict[str, int] = {}
    chunk_text: ChunkText | None = None
    trials: dict[str, tuple[float, ...]] = {}
    origin: dict[str, float] = {}
    chunk_chars: int | None = None
    places: tuple[ChunkPlace, ...] = ()


class BaselineFile(msgspec.Struct):
    info: RunInfo
    timings: dict[str, list[float | None]]
    """Kept apart, so that recording an unchanged pipeline again changes no question's line."""
    questions: list[BaselineRow]


def _from_version_2(stored: Json) -> Json:
    names = [metric["name"] for metric in stored["info"]["metrics"] if not metric.get("timed")]
    for row in stored["questions"]:
        result_from_version_2(row, dict(zip(names, row["scores"], strict=False)))
    info_from_version_2(stored["info"])
    return stored


BASELINE = Format(
    "baseline",
    3,
    BaselineFile,
    "Restore it from git, or record it again with `ragci baseline`.",
    {2: _from_version_2},
)


def traces_path(root: Root, baseline: str | Path) -> Path:
    """Where a baseline's chunks and answers are written: under `.ragci/`, which git ignores."""
    path = (root.folder / baseline).resolve()
    if path.is_relative_to((root.folder / STATE_DIR).resolve()):
        return (root / baseline).with_name(f"{path.stem}.traces.json")
    folder = fingerprint(Path(os.path.relpath(path.parent, root.folder)).as_posix())[:6]
    return root / STATE_DIR / f"{path.stem}-{folder}.traces.json"


def find_traces(root: Root, baseline: str | Path) -> Path:
    """The same for reading. They may also have been copied to lie beside the baseline."""
    usual = traces_path(root, baseline)
    beside = (root / baseline).with_name(f"{Path(baseline).stem}.traces.json")
    return beside if beside.exists() and not usual.exists() else usual


def is_baseline(path: Path) -> bool:
    """Whether the file is a baseline, as opposed to a run."""
    with open_text(path) as file:
        return f'"{BASELINE.stamp["format"]}"' in file.read(200)


def write_baseline(path: Path, run: Run) -> None:
    results = sorted(run.results, key=lambda result: result.id)
    names = [metric.name for metric in run.info.metrics if not metric.timed]
    timed = [metric.name for metric in run.info.metrics if metric.timed]
    timings = {name: [result.scores.get(name) for result in results] for name in timed}
    encode = msgspec.json.Encoder().encode
    with replacing(path) as file:
        file.write(encode(BASELINE.stamp)[:-1] + b',\n"info":')
        file.write(masked_json(replace(run.info, warnings=())))
        file.write(b',\n"timings":' + encode(timings) + b',\n"questions":[')
        file.writelines(array_lines(masked_json(_row(result, names)) for result in results))
        file.write(b"]}\n")


def same_questions(one: Run, other: Run) -> bool:
    """Whether the two would be written with the same line for each question."""
    names = [metric.name for metric in one.info.metrics if not metric.timed]
    lines = [{masked_json(_row(result, names)) for result in run.results} for run in (one, other)]
    return lines[0] == lines[1]


def read_baseline(path: Path) -> Run:
    return parse_baseline(read_text(path), str(path))


def parse_baseline(text: str, where: str) -> Run:
    body = BASELINE.decode(text, where)
    names = [metric.name for metric in body.info.metrics if not metric.timed]
    shares = [m.name for m in body.info.metrics if not m.lower_is_better]
    results: dict[str, Result] = {}
    known: dict[bytes, Any] = {}

    def shared(value: Any) -> Any:
        return known.setdefault(msgspec.json.encode(value), value) if value else value

    for row in body.questions:
        pairs = zip(names, row.scores, strict=False)
        scores = {name: COMMON_SCORES.get(s, s) for name, s in pairs if s is not None}
        in_range = all(0 <= scores.get(name, 0) <= 1 + 1e-9 for name in shares)
        if row.id in results or len(row.scores) != len(names) or not in_range:
            problem = "is listed twice" if row.id in results else "has impossible scores"
            raise BASELINE.damaged(where, text, f"the question {row.id!r} {problem}")
        unscored = {
            name: Unscored(kind, "unscored when the baseline was recorded")
            for kind, metrics in row.unscored.items()
            for name in metrics
        }
        fields = asdict(row) | {name: shared(getattr(row, name)) for name in _OFTEN_EQUAL}
        fields.update(scores=scores, unscored=unscored)
        results[row.id] = Result(**fields)
    for name, timings in body.timings.items():
        if len(timings) != len(results):
            problem = f"it has {len(results)} questions, and was recorded with {len(timings)}"
            raise BASELINE.damaged(where, text, problem)
        for result, timing in zip(results.values(), timings, strict=True):
            if timing is not None:
                result.scores[name] = timing
    return Run(body.info, list(results.values()))


def _row(result: Result, names: list[str]) -> BaselineRow:
    # The reasons stay out: an exception's message may quote a document.
    unscored: dict[Failure, list[str]] = {}
    for name, why in result.unscored.items():
        unscored.setdefault(why.kind, []).append(name)
    scores = [round(result.scores[name], 12) if name in result.scores else None for name in names]
    return replace(
        BaselineRow(**{name: getattr(result, name) for name in BaselineRow.__struct_fields__}),
        scores=scores,
        unscored=unscored,
        strata=dict(sorted(result.strata.items())),
        trials={name: trials for name, trials in result.trials.items() if name in names},
        origin={name: round(score, 12) for name, score in result.origin.items()},
    )
