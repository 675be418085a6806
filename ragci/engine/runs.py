"""Where a command's run comes from, the pipeline or a file, and what its model calls would cost."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import msgspec
from msgspec.structs import replace

from ragci.config.settings import Steps
from ragci.engine.dataset import Dataset, make_dataset
from ragci.engine.evaluator import Configuration, Evaluator
from ragci.engine.journal import UNFINISHED, Journal, Recorder
from ragci.engine.loading import load_configuration, load_scoring
from ragci.engine.probes import probe
from ragci.engine.project import Project
from ragci.engine.provenance import describe_run, file_digest, resume_signature, with_sources
from ragci.errors import InputError, UntrustworthyError
from ragci.io import git
from ragci.metrics.digests import LABELS
from ragci.model.case import Question
from ragci.model.protocols import Scorer
from ragci.model.run import Result, Run, RunInfo
from ragci.model.run_file import StoredRun, read_run
from ragci.model.trace import Item, Observation, item_of
from ragci.text.wording import count

Schedule: TypeAlias = Callable[[RunInfo, Mapping[str, Result]], Iterable[Sequence[Question]]]
"""Yields batches of questions. The mapping holds the results of all the batches so far."""

_RULE_SECTIONS = ("gate", "stats", "metrics", "judge", "seed")

if TYPE_CHECKING:
    from ragci.judges.base import JudgeScorer
    from ragci.llm.model import Forecast

_ANSWER_CHARS, _CHUNK_CHARS, _CHUNKS = 500, 800, 10


class LiveRun:
    """A run that the pipeline is yet to make. Building it checks all that can be checked first."""

    def __init__(self, project: Project, probes: bool = True) -> None:
        self.asks_probes = probes
        self._project, self.configuration = project, load_configuration(project, gated=True)
        self.evaluator = Evaluator(project.settings.runner)
        self.scoring, self.metrics = self.configuration.scoring, self.configuration.scoring.metrics
        self.dataset = self.configuration.dataset
        self.questions: Sequence[Question] = self.dataset.questions

    @cached_property
    def info(self) -> RunInfo:
        """As far as it is known before any question is asked."""
        project, fingerprints = self._project, dict(self.dataset.fingerprints)
        if code := file_digest(project.root / str(project.settings.adapter.get("file"))):
            fingerprints["adapter.file"] = code
        return describe_run(project, self.metrics, fingerprints)

    def ask_again(self, ids: Iterable[str]) -> list[Result]:
        """A second asking, which is not saved."""
        questions = [self.dataset.by_id[id_] for id_ in ids]
        return [result for _, result in self.evaluator.evaluate(self.configuration, questions)]

    def run(self, schedule: Schedule | None = None, baseline: RunInfo | None = None) -> StoredRun:
        """Ask every question, or those that `schedule` chooses, then the probes. Save the run."""
        project, configuration, info = self._project, self.configuration, self.info
        root, settings = project.root, project.settings
        project.calls.run = info.id
        signature = resume_signature(project, [settings.adapter], configuration.key)
        journal = Journal(root / UNFINISHED, signature, Observation)
        project.cleanup.callback(journal.close)
        evaluator, recorder = self.evaluator, Recorder(journal)
        repeats, results = settings.runner.repeats, dict[str, Result]()
        if settings.runner.resume:
            evaluator.resume(configuration, recorder)
        with project.console.progress("Questions", len(self.questions)) as advance:
            for batch in schedule(info, results) if schedule else [self.questions]:
                for _, result in evaluator.evaluate(configuration, batch, recorder):
                    results[result.id] = result
                    advance()
        ids = [question.case.id for question in self.questions if question.case.id in results]
        warnings = tuple(evaluator.warnings(configuration))
        reach = probe(evaluator, configuration, baseline, recorder) if self.asks_probes else ()
        info = replace(
            with_sources(info, configuration),
            warnings=warnings,
            probes=reach,
            unasked=len(self.questions) - len(ids),
        )
        run = Run(info, [results[id_] for id_ in ids])
        stored = StoredRun(run, partial(recorder.lines, ids, repeats))
        stored.write(root / settings.runner.out)
        journal.finished = True
        return stored


class SavedRun:
    """A run from a file, scored again where the settings ask for more than it holds.

    With `retry`, a judge is also asked again where it gave no score.
    """

    dataset: Dataset | None = None
    """It carries its own questions, so it has one only if its chunks had to be matched again."""

    def __init__(self, project: Project, name: str, retry: bool = False) -> None:
        if (path := project.root / name).resolve().parent == (project.root / UNFINISHED).resolve():
            raise UntrustworthyError(
                f"{path} is an unfinished run. Go on with `ragci run --resume`."
            )
        self._project, self.stored = project, read_run(path)
        if unasked := self.stored.run.info.unasked:
            raise UntrustworthyError(
                f"{path} is from a gate that stopped early, with {count(unasked, 'question')} "
                "unasked. Make a full run with `ragci run`."
            )
        self.steps: Steps = self.stored.run.info.config.get("metrics", {}).get("steps", "all")
        if (wanted := project.settings.metrics.steps) not in (self.steps, "all"):
            raise InputError(
                f"The chunks in {path} were matched with metrics.steps={self.steps}, not {wanted}. "
                f"Make it again with `ragci run metrics.steps={wanted}`."
            )
        saved = self.stored.run.info.metrics
        self.scoring = load_scoring(project, saved=saved)
        by_name = {metric.name: metric for metric in (*saved, *self.scoring.metrics)}
        self.metrics = tuple(sorted(by_name.values(), key=lambda m: m.name != self.scoring.primary))
        known = {(metric.name, metric.definition) for metric in saved}
        new = [m for m in self.scoring.metrics if (m.name, m.definition) not in known]
        judged = {metric.name for metric in self.scoring.metrics if metric.judge and retry}
        self.to_score = {
            result.id
            for result in self.stored.run.results
            if new or any(w.kind == "judge" and n in judged for n, w in result.unscored.items())
        }
        self._as_saved = {m.name for m in self.scoring.metrics if m not in new}
        if any(
            m.needs == "passages" and m.supersedes(old)
            for m in new
            for old in saved
            if old.name == m.name
        ):
            self._match_again()
        needy = [metric.name for metric in new if metric.needs == "answer"]
        if (
            self.scoring.needs_answers
            and needy
            and not any(seen.trace.answer for seen in self.stored.observations())
        ):
            raise InputError(
                f"{needy[0]} needs answers, and {path} holds none. "
                "Run the pipeline again with runner.answers=true."
            )

    def _match_again(self) -> None:
        """By today's method, and in the corpus if that is still the run's."""
        stored = self.stored
        questions = [seen.question for seen in stored.observations()]
        dataset = Dataset(questions, None, None)
        with suppress(InputError):
            today = make_dataset([question.case for question in questions], self._project.corpus())
            if today.fingerprints.get("corpus") == stored.run.info.fingerprints.get("corpus"):
                dataset = today

        def lines() -> Iterator[bytes]:
            for seen in stored.observations():
                question = dataset.by_id[seen.question.case.id]
                yield msgspec.json.encode(dataset.observe_again(seen, question))

        self.dataset, self.stored = dataset, StoredRun(stored.run, lines)

    @cached_property
    def info(self) -> RunInfo:
        saved, recorded = self.stored.run.info, self._project.recorded
        config = saved.config | {key: recorded[key] for key in _RULE_SECTIONS if key in recorded}
        config["metrics"] = config["metrics"] | {"steps": self.steps}
        info = replace(saved, primary=self.scoring.primary, metrics=self.metrics, config=config)
        return replace(info, labels=LABELS) if self.dataset else info

    def run(self) -> StoredRun:
        self._project.calls.run = self.info.id
        results = self._rescored() if self.to_score else self.stored.run.results
        return StoredRun(Run(self.info, results), self.stored.lines)

    def _rescored(self) -> list[Result]:
        results = {result.id: result for result in self.stored.run.results}
        fresh = {metric.name for metric in self.scoring.metrics}
        with self._project.console.progress("Scoring", len(self.to_score)) as advance:
            for new in self.scoring.results(self.stored.observations(self.to_score)):
                old = results[new.id]
                kept = {
                    field: {k: v for k, v in getattr(old, field).items() if k not in fresh}
                    | getattr(new, field)
                    for field in ("scores", "unscored", "explanations", "trials")
                }
                # A saved score was made from the pipeline's text, before secrets in it were masked.
                for name in self._as_saved & old.scores.keys() & new.scores.keys():
                    kept["scores"][name] = old.scores[name]
                results[new.id] = replace(new if self.dataset else old, ranks=new.ranks, **kept)
                advance()
        return list(results.values())


def source_of_run(project: Project) -> LiveRun | SavedRun:
    """The run named by `gate.run`; else the pipeline; else the latest run."""
    if (name := project.settings.gate.run) is not None:
        saved = SavedRun(project, name)
    elif project.has_pipeline:
        return LiveRun(project)
    else:
        saved = _latest_run(project, name := project.settings.runner.out)
    # Otherwise a branch could commit a good run, name it in ragci.yaml, and never be tested.
    theirs, commit = saved.stored.run.info.commit, git.head(project.root)[0]
    if theirs != commit and not project.is_typed("gate.run"):
        raise UntrustworthyError(
            f"The run in {name} is from another commit ({(theirs or 'none')[:8]}; this is "
            f"{(commit or 'none')[:8]}). Make it again on this one, or name it on the "
            f"command line: gate.run={name}."
        )
    return saved


def _latest_run(project: Project, name: str) -> SavedRun:
    require_finished(project)
    if not (project.root / name).exists():
        raise UntrustworthyError(
            f"There is no run at {name}, and no adapter or corpus to make one with. "
            "Set adapter.file or corpus.path; `ragci init` writes a project to start from."
        )
    latest = SavedRun(project, name)
    age = _age(latest.stored.run.info.created_at)
    project.console.note(f"No pipeline is configured; using the latest run, {age}.")
    return latest


def require_finished(project: Project) -> None:
    """Refuse the latest run where one that began after it never finished."""
    latest = project.root / project.settings.runner.out
    finished_at = latest.stat().st_mtime_ns if latest.exists() else 0
    with suppress(FileNotFoundError):
        journals = (project.root / UNFINISHED).glob("*.jsonl")
        if any(journal.stat().st_mtime_ns > finished_at for journal in journals):
            raise UntrustworthyError(
                "The latest run is unfinished. Go on with `ragci run --resume`."
            )


def _age(created_at: str) -> str:
    seconds = max(0, int((datetime.now(UTC) - datetime.fromisoformat(created_at)).total_seconds()))
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60))
    unit, size = next((pair for pair in units if seconds >= pair[1]), ("second", 1))
    return f"{count(seconds // size, unit)} old"


def estimate_run(project: Project, source: LiveRun | SavedRun) -> tuple[int, "CostEstimate | None"]:
    """How many questions the pipeline would be asked, and what any model calls would cost."""
    judges = source.scoring.judges
    if isinstance(source, SavedRun):
        items = filter(None, map(item_of, source.stored.observations(source.to_score)))
        forecasts = (forecast for item in items for forecast in _judging(judges, item))
        return 0, estimate_cost(project, forecasts) if judges else None
    questions = [*source.questions] * project.settings.runner.repeats
    calls, configuration = len(questions), source.configuration
    if not (configuration.answers and (judges or project.answers_by_model)):
        return calls, None
    return calls, estimate_cost(project, forecast_questions(configuration, questions))


def forecast_questions(
    configuration: Configuration, questions: Iterable[Question]
) -> Iterator["Forecast"]:
    """The answers don't exist yet, so text of a usual length stands in for them."""
    from ragci.llm.answering import ANSWERING, answer_prompt

    project, retrieves = configuration.project, configuration.pipeline.can_retrieve
    adapter = project.settings.adapter
    size = _whole(adapter.get("index", {}).get("chunk_size"), _CHUNK_CHARS)
    chunks = ("x" * size,) * _whole(adapter.get("query", {}).get("top_k"), _CHUNKS)
    writer = project.model() if project.answers_by_model else None
    for case in (question.case for question in questions):
        item = Item(
            question=case.question,
            answer="x" * _ANSWER_CHARS,
            context=chunks if retrieves else None,
            reference=case.reference_answer or None,
            unanswerable=case.unanswerable,
        )
        yield from _judging(configuration.scoring.judges, item)
        if writer is not None:
            yield writer.forecast(answer_prompt(case.question, chunks), ANSWERING)


class CostEstimate(NamedTuple):
    fields: dict[str, Any]
    """For `format=json`."""
    text: str
    over_cap: bool


def estimate_cost(project: Project, forecasts: Iterable["Forecast"]) -> CostEstimate:
    every = list(forecasts)
    new = [forecast for forecast in every if not forecast.cached]
    priced = all(forecast.likely_usd is not None for forecast in new)
    likely = sum(forecast.likely_usd or 0 for forecast in new)
    most = sum(forecast.most_usd or 0 for forecast in new)
    text, cap = count(len(new), "model call"), project.settings.llm.get("max_cost")
    if not priced:
        text += ", at an unknown price: set llm.price.input and llm.price.output."
    else:
        text += f": about ${likely:,.4f}, or ${most:,.2f} if every reply reached llm.max_tokens."
    if len(every) > len(new):
        text += f" {len(every) - len(new):,} more would come from the log."
    if over := cap is not None and likely > cap:
        text += f" llm.max_cost=${cap:g} would stop it early."
    fields = {
        "model_calls": len(new),
        "cached_calls": len(every) - len(new),
        "estimated_cost_usd": likely if priced else None,
    }
    return CostEstimate(fields, text, over)


def _judging(scorers: Sequence[Scorer], item: Item) -> Iterator["Forecast"]:
    for scorer in scorers:
        judge = cast("JudgeScorer", scorer).judge
        if not judge.lacking(item):
            yield from judge.forecast(item)


def _whole(value: object, usual: int) -> int:
    return min(value, 100 * usual) if isinstance(value, int) and value > 0 else usual
