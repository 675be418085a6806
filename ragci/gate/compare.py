"""`ragci judge compare`: has a judge choose between the answers of two runs."""

from typing import NamedTuple

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.recordings import Recording, open_recording, run_path
from ragci.engine.runs import estimate_cost, require_finished
from ragci.errors import InputError, UntrustworthyError
from ragci.gate.pairwise import PairResult, PairwiseComparison, contest_view, decide_pairwise
from ragci.gate.reference import reference_for_reading
from ragci.judges.base import Judge
from ragci.judges.loading import each_at_once, load_judge, load_judges, metrics_of
from ragci.judges.pairwise import Pairwise
from ragci.llm.calls import Call
from ragci.model.run import Metric, Unscored
from ragci.model.run_file import StoredRun
from ragci.model.trace import WIN_SCORES, Item, item_of
from ragci.report.calls import call_entries
from ragci.report.outcome import Outcome, planned
from ragci.stats.rule import Verdict
from ragci.text.wording import count


class Sides(NamedTuple):
    files: tuple[str, str]
    a: StoredRun
    b: StoredRun
    pairs: dict[str, Item]
    """By id, where both runs answered the same question."""
    unanswered: tuple[dict[str, Unscored], dict[str, Unscored]]
    """A's questions that have no answer, and B's."""


def compare_answers(
    project: Project, judge: Judge, sides: Sides
) -> tuple[PairwiseComparison, Metric, list[Call]]:
    """The comparison, the judge's metric, and the calls that it took."""
    (metric,), items = metrics_of(project, judge), judgeable(judge, sides)
    project.calls.run = sides.a.run.info.id
    gradings = each_at_once(project, judge.grade, items)
    unscored = sides.unanswered[0] | {
        id_: Unscored("judge", f"it needs a {lacking}")
        for id_, item in sides.pairs.items()
        if (lacking := judge.lacking(item))
    }
    pairs, winners = {}, {score: winner for winner, score in WIN_SCORES.items()}
    for item, grading in zip(items, gradings, strict=True):
        if isinstance(score := grading.scores[judge.name], Unscored):
            unscored[item.id] = score
        else:
            winner, held = winners[score.value], grading.order_held is not False
            pairs[item.id] = PairResult(item.id, winner, winner == "A", held, score.explanation)
    runs, gaps = (sides.a.run, sides.b.run), (unscored, sides.unanswered[1])
    identical = sum(not judge.asks_about(item) for item in items)
    comparison = decide_pairwise(metric, runs, pairs, identical, gaps, project.settings)
    return comparison, metric, [call for grading in gradings for call in grading.calls if call.id]


def judgeable(judge: Judge, sides: Sides) -> list[Item]:
    return [item for item in sides.pairs.values() if not judge.lacking(item)]


def pairwise_judge(project: Project) -> Judge:
    judges = [judge for judge in load_judges(project) if isinstance(judge, Pairwise)]
    if len(judges) > 1:
        names = ", ".join(judge.name for judge in judges)
        raise InputError(f"There are several pairwise judges: {names}. Choose one with judge=NAME.")
    return judges[0] if judges else load_judge(project, "pairwise", {})


def load_sides(project: Project) -> Sides:
    named = project.settings.compare
    reference = None if named.b else reference_for_reading(project)
    files = named.a or run_path(project), reference.name if reference else str(named.b)
    if files[0] == project.settings.runner.out:
        require_finished(project)
    if reference is None:
        a, b = (read_answered(project, name) for name in files)
    elif baseline := reference.baseline:
        a, b = read_answered(project, files[0]), _with_answers(baseline)
    else:
        raise UntrustworthyError(
            f"There is no baseline at {files[1]}. Record one with `ragci baseline "
            "runner.answers=true`, or name a run: compare.b=FILE."
        )
    (ours, our_gaps), (theirs, their_gaps) = _answers(a), _answers(b)
    pairs = {
        id_: replace(item, answer_b=other.answer, context=_joined(item, other), cited=())
        for (id_, key), item in ours.items()
        if (other := theirs.get((id_, key)))
    }
    return Sides(files, a, b, pairs, (our_gaps, their_gaps))


def read_answered(project: Project, name: str) -> StoredRun:
    """A run, or a baseline's traces, that holds answers."""
    if not (project.root / name).exists():
        raise InputError(f"There is no run at {name}. Make one: ragci run runner.answers=true")
    return _with_answers(open_recording(project, name))


def _with_answers(recording: Recording) -> StoredRun:
    if (stored := recording.stored) is None:
        raise UntrustworthyError(
            f"The answers of {recording.name} belong in {recording.traces}, which is absent or "
            "from another baseline. Record it again with `ragci baseline runner.answers=true`."
        )
    if not any(seen.trace.answer for seen in stored.observations()):
        raise InputError(
            f"{recording.name} holds no answers. Make it again with runner.answers=true."
        )
    return stored


def _answers(stored: StoredRun) -> tuple[dict[tuple[str, str], Item], dict[str, Unscored]]:
    answered, gaps = {}, {}
    for seen in stored.observations():
        if item := item_of(seen):
            answered[item.id, seen.question.key] = item
        else:
            gaps[seen.question.case.id] = Unscored("pipeline", seen.trace.error or "no answer")
    return answered, gaps


def _joined(a: Item, b: Item) -> tuple[str, ...] | None:
    """Sorted, so that the order of the chunks favours neither run."""
    if a.context is None and b.context is None:
        return None
    return tuple(sorted({*(a.context or ()), *(b.context or ())}))


OUTPUT = PairwiseComparison


def execute(project: Project) -> Outcome:
    judge, sides = pairwise_judge(project), load_sides(project)
    result, metric, calls = compare_answers(project, judge, sides)
    may_fail = project.settings.compare.gate or result.verdict == Verdict.UNTRUSTWORTHY
    status = result.status if may_fail else "ok"
    view = contest_view(result, metric, sides.files, sides.pairs, call_entries(calls), status)
    return Outcome(result, view, status)


def plan(project: Project) -> Outcome:
    judge = pairwise_judge(project)
    items = judgeable(judge, load_sides(project))
    cost = estimate_cost(project, (f for item in items for f in judge.forecast(item)))
    return planned(f"{count(len(items), 'pair')} of answers would be compared", cost=cost)
