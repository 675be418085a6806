"""Where a command's run comes from, the pipeline or a file, and what its model calls would cost."""

import math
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
from ragci.engine.journal import UNFINISHED, Recorder
from ragci.engine.loading import load_configuration, load_scoring
from ragci.engine.parameters import takes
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
from ragci.model.trace import Item, Trace, item_of
from ragci.text.wording import count

if TYPE_CHECKING:
    from ragci.judges.base import JudgeScorer
    from ragci.llm.model import Forecast

Schedule: TypeAlias = Callable[[RunInfo, Mapping[str, Result]], Iterable[Sequence[Question]]]
"""Yields batches of questions. The mapping holds the results of all the batches so far."""
_Traits: TypeAlias = set[tuple[str, str, object]]
"""Of replies: a question's id, the name of a digest or a score, and its value."""

_RULE_SECTIONS = ("gate", "stats", "metrics", "judge", "seed")
_MOST_ASKED_AGAIN = 20
_ANSWER_CHARS, _CHUNK_CHARS, _CHUNKS = 500, 800, 10


class LiveRun:
    """A run that the pipeline is yet to make. Building it checks all that can be checked first."""

    def __init__(self, project: Project, probes: bool = True) -> None:
        self._project, self.asks_probes = project, probes
        self.configuration = load_configuration(project, gated=True)
        self.evaluator = Evaluator(project.settings.runner)
        self.scoring, self.dataset = self.configuration.scoring, self.configuration.dataset
        self.metrics, self.questions = self.scoring.metrics, self.dataset.questions

    @cached_property
    def info(self) -> RunInfo:
        """As far as it is known before any question is asked."""
        project, fingerprints = self._project, dict(self.dataset.fingerprints)
        if code := file_digest(project.root / str(project.settings.adapter.get("file"))):
            fingerprints["adapter.file"] = code
        unread = () if takes(self.configuration.pipeline, "top_k") else ("adapter.query.top_k",)
        return replace(describe_run(project, self.metrics, fingerprints), unread=unread)

    def ask_again(self, ids: Iterable[str]) -> list[Result]:
        """A second asking, which is not saved."""
        questions = [self.dataset.by_id[id_] for id_ in ids]
        return [result for _, result in self.evaluator.evaluate(self.configuration, questions)]

    def run(self, schedule: Schedule | None = None, baseline: RunInfo | None = None) -> StoredRun:
        """Ask every question, or those that `schedule` chooses, then the probes. Save the run."""
        project, configuration, evaluator = self._project, self.configuration, self.evaluator
        runner = project.settings.runner
        project.calls.run = self.info.id
        signature = resume_signature(project, [project.settings.adapter], configuration.key)
        recorder = Recorder(project.root / UNFINISHED, signature)
        project.cleanup.callback(recorder.close)
        if runner.resume:
            self._resume(recorder)
        results: dict[str, Result] = {}
        with project.console.progress("Questions", len(self.questions)) as advance:
            for batch in schedule(self.info, results) if schedule else [self.questions]:
                for _, result in evaluator.evaluate(configuration, batch, recorder):
                    results[result.id] = result
                    advance()
        ids = [question.case.id for question in self.questions if question.case.id in results]
        warnings = tuple(evaluator.warnings(configuration))
        probes = probe(evaluator, configuration, baseline, recorder) if self.asks_probes else ()
        unasked = len(self.questions) - len(ids)
        info = with_sources(self.info, configuration)
        info = replace(info, warnings=warnings, probes=probes, unasked=unasked)
        run = Run(info, [results[id_] for id_ in ids])
        stored = StoredRun(run, partial(recorder.lines, ids, runner.repeats))
        stored.write(project.root / runner.out)
        recorder.finished = True
        return stored

    def _resume(self, recorder: Recorder) -> None:
        """Let the recorder reuse unfinished work, if the pipeline still replies as it did.

        The code and the settings are the same, but a service or an index may have changed. So
        some finished questions are asked again, for at most half of the cap on cost.
        """
        recorder.read_earlier()
        repeats = self._project.settings.runner.repeats
        finished = [q.case for q in self.questions if recorder.has_earlier(q.case, repeats)]
        step = max(2, math.ceil(len(finished) / _MOST_ASKED_AGAIN))
        sample: dict[str, Trace] = {}
        cost, cap = 0.0, self.evaluator.max_cost
        for case in finished[::step]:
            if trace := recorder.earlier(case):
                cost += trace.cost_usd or 0
                if not sample or cap is None or cost <= cap / 2:
                    sample[case.id] = trace
        old = self._traits(sample)
        changed = self._traits_now(old) - old
        # One new reply would prove nothing of a pipeline that varies by itself. Two must agree.
        if changed & self._traits_now(changed):
            recorder.forget_earlier()
            resumed = "0 questions, since the pipeline no longer replies as it did"
        else:
            resumed = f"{len(finished):,} questions were finished with this code and these settings"
        self._project.console.note(f"Resumed: {resumed}.")

    def _traits_now(self, traits: _Traits) -> _Traits:
        """Those of new replies to the same questions."""
        cases = [self.dataset.by_id[id_].case for id_ in sorted({trait[0] for trait in traits})]
        answers = self.configuration.answers
        replies = list(self.evaluator.ask(self.configuration, cases, answers=answers))
        errors = [trace.error for _, trace in replies if trace.error]
        if len(errors) > max(1, len(replies) / 2):
            raise UntrustworthyError(
                f"The pipeline now fails on questions that it had answered: {errors[0]}. "
                "Mend it and add --resume again, or leave that out to start anew."
            )
        return self._traits({case.id: trace for case, trace in replies if not trace.error})

    def _traits(self, traces: Mapping[str, Trace]) -> _Traits:
        """Each reply's digests, and its scores that are free and don't depend on the machine."""
        scoring = self.scoring.only(lambda metric: not metric.judge)
        amounts = {metric.name for metric in scoring.metrics if metric.lower_is_better}
        seen = (self.dataset.observe(self.dataset.by_id[id_], traces[id_]) for id_ in traces)
        return {
            (result.id, name, value)
            for result in scoring.results(seen)
            for name, value in (*result.digests.items(), *result.scores.items())
            if name not in amounts
        }


class SavedRun:
    """A run from a file, scored again where the settings ask for more than it holds.

    With `retry`, a judge is also asked again where it gave no score.
    """

    dataset: Dataset | None = None
    """It carries its own questions, so it has one only if its chunks had to be matched again."""

    def __init__(self, project: Project, name: str, retry: bool = False) -> None:
        if (path := project.root / name).resolve().parent == (project.root / UNFINISHED).resolve():
            raise UntrustworthyError(f"{path} is unfinished. Go on with `ragci run --resume`.")
        self._project, self.stored = project, read_run(path)
        saved, results = self.stored.run.info, self.stored.run.results
        if saved.unasked:
            raise UntrustworthyError(
                f"{path} is from a gate that stopped early, with "
                f"{count(saved.unasked, 'question')} unasked. Make a full run with `ragci run`."
            )
        self.steps: Steps = saved.config.get("metrics", {}).get("steps", "all")
        if (wanted := project.settings.metrics.steps) not in (self.steps, "all"):
            raise InputError(
                f"The chunks in {path} were matched with metrics.steps={self.steps}, not {wanted}. "
                f"Make it again with `ragci run metrics.steps={wanted}`."
            )
        self.scoring = scoring = load_scoring(project, saved=saved.metrics)
        had = {metric.name: metric for metric in saved.metrics}
        has = {metric.name: metric for metric in scoring.metrics}
        self.metrics = tuple(sorted((had | has).values(), key=lambda m: m.name != scoring.primary))
        self._as_saved = {n for n in had.keys() & has if had[n].definition == has[n].definition}
        new = [metric for metric in scoring.metrics if metric.name not in self._as_saved]

        def lacks_a_judgement(result: Result) -> bool:
            return any(name in has and why.kind == "judge" for name, why in result.unscored.items())

        self.to_score = {r.id for r in results if new or (retry and lacks_a_judgement(r))}
        if any(m.needs == "passages" and m.supersedes(had.get(m.name, m)) for m in new):
            self._match_again()
        needy = [m.name for m in new if m.needs == "answer" and scoring.needs_answers]
        if needy and not any(seen.trace.answer for seen in self.stored.observations()):
            raise InputError(
                f"{needy[0]} needs answers, and {path} holds none. "
                "Run the pipeline again with runner.answers=true."
            )

    def _match_again(self) -> None:
        """By today's method, and in the corpus if that is still the run's."""
        stored = self.stored
        dataset = Dataset([seen.question for seen in stored.observations()], None, None)
        with suppress(InputError):
            today = make_dataset([q.case for q in dataset.questions], self._project.corpus())
            if today.fingerprints.get("corpus") == stored.run.info.fingerprints.get("corpus"):
                dataset = today

        def lines() -> Iterator[bytes]:
            for seen, question in zip(stored.observations(), dataset.questions, strict=True):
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
        results = {result.id: result for result in self.stored.run.results}
        if self.to_score:
            with self._project.console.progress("Scoring", len(self.to_score)) as advance:
                for new in self.scoring.results(self.stored.observations(self.to_score)):
                    results[new.id] = self._merged(results[new.id], new)
                    advance()
        return StoredRun(Run(self.info, list(results.values())), self.stored.lines)

    def _merged(self, old: Result, new: Result) -> Result:
        fresh = {metric.name for metric in self.scoring.metrics}
        by_metric = {
            field: {k: v for k, v in getattr(old, field).items() if k not in fresh}
            | getattr(new, field)
            for field in ("scores", "unscored", "explanations", "trials")
        }
        # A saved score was made from the pipeline's text, before secrets in it were masked.
        for name in self._as_saved & old.scores.keys() & new.scores.keys():
            by_metric["scores"][name] = old.scores[name]
        return replace(new if self.dataset else old, ranks=new.ranks, **by_metric)


def source_of_run(project: Project) -> LiveRun | SavedRun:
    """The run named by `gate.run`; else the pipeline; else the latest run."""
    if (name := project.settings.gate.run) is not None:
        saved = SavedRun(project, name)
    elif project.has_pipeline:
        return LiveRun(project)
    else:
        name = project.settings.runner.out
        saved = _latest_run(project, name)
    info = saved.stored.run.info
    commit = git.commit_of(project.root, "HEAD")
    # Otherwise a branch could commit a good run, name it in ragci.yaml, and never be tested.
    if info.commit != commit and not project.is_typed("gate.run"):
        raise UntrustworthyError(
            f"The run in {name} is from another commit ({(info.commit or 'none')[:8]}; this is "
            f"{(commit or 'none')[:8]}). Make it again on this one, or name it on the "
            f"command line: gate.run={name}."
        )
    return saved


def _latest_run(project: Project, name: str) -> SavedRun:
    from babel.dates import format_timedelta

    require_finished(project)
    if not (project.root / name).exists():
        raise UntrustworthyError(
            f"There is no run at {name}, and no adapter or corpus to make one with. "
            "Set adapter.file or corpus.path; `ragci init` writes a project to start from."
        )
    latest = SavedRun(project, name)
    made = datetime.fromisoformat(latest.stored.run.info.created_at)
    age = format_timedelta(datetime.now(UTC) - made, locale="en")
    project.console.note(f"No pipeline is configured; using the latest run, {age} old.")
    return latest


def require_finished(project: Project) -> None:
    """Refuse the latest run where one that began after it never finished."""
    latest = project.root / project.settings.runner.out
    finished_at = latest.stat().st_mtime_ns if latest.exists() else 0
    with suppress(FileNotFoundError):
        journals = (project.root / UNFINISHED).glob("*.jsonl")
        if any(journal.stat().st_mtime_ns > finished_at for journal in journals):
            advice = "Go on with `ragci run --resume`."
            raise UntrustworthyError(f"The latest run is unfinished. {advice}")


class CostEstimate(NamedTuple):
    fields: dict[str, Any]
    """For `format=json`."""
    text: str
    over_cap: bool


def estimate_run(project: Project, source: LiveRun | SavedRun) -> tuple[int, CostEstimate | None]:
    """How many questions the pipeline would be asked, and what any model calls would cost."""
    judges = source.scoring.judges
    if isinstance(source, SavedRun):
        items = filter(None, map(item_of, source.stored.observations(source.to_score)))
        judging = (forecast for item in items for forecast in _judging(judges, item))
        return 0, estimate_cost(project, judging) if judges else None
    questions = source.questions * project.settings.runner.repeats
    calls_a_model = source.configuration.answers and (judges or project.answers_by_model)
    forecasts = forecast_questions(source.configuration, questions)
    return len(questions), estimate_cost(project, forecasts) if calls_a_model else None


def forecast_questions(
    configuration: Configuration, questions: Iterable[Question]
) -> Iterator["Forecast"]:
    """The answers don't exist yet, so text of a usual length stands in for them."""
    from ragci.llm.answering import ANSWERING, answer_prompt

    def setting(section: str, name: str, usual: int) -> int:
        value = project.settings.adapter.get(section, {}).get(name)
        return min(value, 100 * usual) if isinstance(value, int) and value > 0 else usual

    project = configuration.project
    chunk = "x" * setting("index", "chunk_size", _CHUNK_CHARS)
    chunks = (chunk,) * setting("query", "top_k", _CHUNKS)
    writer = project.model() if project.answers_by_model else None
    for case in (question.case for question in questions):
        item = Item(
            question=case.question,
            answer="x" * _ANSWER_CHARS,
            context=chunks if configuration.pipeline.can_retrieve else None,
            reference=case.reference_answer or None,
            unanswerable=case.unanswerable,
        )
        yield from _judging(configuration.scoring.judges, item)
        if writer is not None:
            yield writer.forecast(answer_prompt(case.question, chunks), ANSWERING)


def estimate_cost(project: Project, forecasts: Iterable["Forecast"]) -> CostEstimate:
    every = list(forecasts)
    new = [forecast for forecast in every if not forecast.cached]
    likely = sum(forecast.likely_usd or 0 for forecast in new)
    most = sum(forecast.most_usd or 0 for forecast in new)
    cap = project.settings.llm.get("max_cost")
    text = count(len(new), "model call")
    if is_priced := all(forecast.likely_usd is not None for forecast in new):
        text += f": about ${likely:,.4f}, or ${most:,.2f} if every reply reached llm.max_tokens."
    else:
        text += ", at an unknown price: set llm.price.input and llm.price.output."
    if cached := len(every) - len(new):
        text += f" {cached:,} more would come from the log."
    if over := cap is not None and likely > cap:
        text += f" llm.max_cost=${cap:g} would stop it early."
    fields = {"model_calls": len(new), "cached_calls": cached}
    return CostEstimate(fields | {"estimated_cost_usd": likely if is_priced else None}, text, over)


def _judging(scorers: Sequence[Scorer], item: Item) -> Iterator["Forecast"]:
    for scorer in cast("Sequence[JudgeScorer]", scorers):
        if not scorer.judge.lacking(item):
            yield from scorer.judge.forecast(item)
