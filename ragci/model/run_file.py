"""The run file: JSON with one result a line, then one observation a line, so both can stream."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TextIO

import msgspec

from ragci.errors import InputError
from ragci.io.files import open_text, replacing
from ragci.io.secrets import hidden, masked_json
from ragci.model.formats import Format, Json, Stamp, array_lines, migrate
from ragci.model.run import NANODOLLARS, Result, Run, RunInfo
from ragci.model.trace import Observation


class RunDocument(msgspec.Struct):
    info: RunInfo
    results: list[Result]
    observations: list[Observation]


def info_from_version_2(info: Json) -> None:
    """Definitions name their method, and more kinds of secret are kept out of the config."""
    for metric in info["metrics"]:
        if not re.match(r"\d{1,3}(;|$)", metric["definition"]):
            metric["definition"] = f"1;{metric['definition']}"
    info["config"] = hidden(info["config"])


def result_from_version_2(result: Json, scores: Json) -> None:
    """Sizes stand apart from the scores."""
    units = {"context": ("context_chars", 1), "cost": ("cost_usd", NANODOLLARS)}
    sizes = {size: round(scores[n] * unit) for size, (n, unit) in units.items() if scores.get(n)}
    result["sizes"] = sizes | result.get("sizes", {})


def _from_version_2(stored: Json) -> Json:
    if "info" in stored:
        info_from_version_2(stored["info"])
    for result in stored.get("results", ()):
        result_from_version_2(result, result.get("scores", {}))
    return stored


RUN = Format("run", 3, RunDocument, "Make a new one with `ragci run`.", {2: _from_version_2})
"""A migration gets the file without its observations, then each as `{"observations": [one]}`."""
_OBSERVATIONS = '"observations":[\n'
_END = "]}"
decode_observation = msgspec.json.Decoder(Observation).decode
_START_BYTES = 1000


class _Id(msgspec.Struct):
    id: str


_decode_id = msgspec.json.Decoder(_Id).decode


@dataclass(frozen=True)
class StoredRun:
    """A run's results in memory, with its observations left on disk until they are asked for."""

    run: Run
    lines: Callable[[], Iterable[bytes]]
    """Each observation as JSON, in the order of the results."""

    def observations(self, ids: Collection[str] | None = None) -> Iterator[Observation]:
        try:
            for result, line in zip(self.run.results, self.lines(), strict=True):
                if ids is None or result.id in ids:
                    yield decode_observation(line)
        except InputError:
            raise
        except ValueError as error:
            raise RUN.damaged(f"The run {self.run.info.id}", "", error) from error

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            file.write(masked_json({**RUN.stamp, "info": self.run.info})[:-1] + b',\n"results":[')
            file.writelines(array_lines(map(masked_json, self.run.results)))
            file.write(b"],\n" + _OBSERVATIONS.rstrip().encode())
            file.writelines(array_lines(self.lines()))
            file.write(_END.encode() + b"\n")


def read_run(path: Path) -> StoredRun:
    with open_text(path) as file:
        head = _head(file)
        rest = [line for line in file if line.rstrip() == _END]
    if not rest and not head.endswith("],\n"):
        # Another tool has laid the JSON out anew, so it can only be read whole.
        body = RUN.decode(head, path)
        return StoredRun(
            Run(body.info, body.results), lambda: map(msgspec.json.encode, body.observations)
        )
    body = RUN.decode(text := head + _OBSERVATIONS + "".join(rest), path)
    version = msgspec.json.decode(text, type=Stamp).version

    def migrated(line: bytes) -> bytes:
        part = migrate({"observations": [msgspec.json.decode(line)]}, version, RUN.migrations)
        return msgspec.json.encode(part["observations"][0])

    def lines() -> Iterator[bytes]:
        with open_text(path) as file:
            if body.info.id not in _head(file).partition("\n")[0]:
                raise InputError(f"Another command replaced {path} meanwhile. Try again.")
            for line in takewhile(lambda line: line.rstrip() != _END, file):
                row = line.rstrip(",\n").encode()
                yield migrated(row) if max(RUN.migrations, default=0) >= version else row

    return StoredRun(Run(body.info, body.results), lines)


def holds_run(path: Path, run_id: str) -> bool:
    """Cheap: a run's id is at the start of its file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return run_id.encode() in file.read(_START_BYTES)


def read_observations(path: Path, ids: Collection[str]) -> Iterator[Observation]:
    """Some questions' observations, without holding every result as `read_run` does."""
    with open_text(path) as file:
        stamp = msgspec.json.encode(RUN.stamp)[:-1].decode()
        if not file.readline().startswith(f"{stamp},") or file.readline() != '"results":[\n':
            yield from read_run(path).observations(ids)
            return
        try:
            results = takewhile(lambda line: line != "],\n", file)
            every_id = [_decode_id(line.rstrip(",\n")).id for line in results]
            file.readline()
            for id_, line in zip(every_id, file, strict=False):
                if id_ in ids:
                    yield decode_observation(line.rstrip(",\n"))
        except ValueError as error:
            raise RUN.damaged(path, "", error) from error


def _head(file: TextIO) -> str:
    return "".join(takewhile(lambda line: line != _OBSERVATIONS, file))
