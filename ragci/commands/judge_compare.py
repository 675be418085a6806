"""`ragci judge compare`"""

from ragci.commands.answer_pairs import load_sides
from ragci.commands.context import Context, Outcome, Status
from ragci.commands.forecasts import summed
from ragci.commands.gate import status_of
from ragci.commands.judges import each_at_once, load_judge, load_judges, metrics_of
from ragci.core.decisions import Verdict
from ragci.core.errors import InputError
from ragci.core.judging import WIN_SCORES, Contest, PairResult
from ragci.core.scores import Unscored
from ragci.core.settings import Settings
from ragci.gate.contest import decide_contest
from ragci.judges.base import Judge
from ragci.judges.pairwise import Pairwise
from ragci.report.calls_view import call_entries
from ragci.report.judge_views import contest_view
from ragci.report.view import View
from ragci.report.wording import count

OUTPUT = Contest
_WINNERS = {score: winner for winner, score in WIN_SCORES.items()}


def execute(context: Context) -> Outcome:
    judge, sides = _pairwise(context), load_sides(context)
    (metric,) = metrics_of(context, judge)
    items = [item for item in sides.pairs.values() if not judge.lacking(item)]
    if context.settings.dry_run:
        fields, cost = summed(context, (f for item in items for f in judge.forecast(item)))
        title = f"Dry run: {count(len(items), 'pair')} of answers would be compared"
        return Outcome({"dry_run": True, **fields}, View(title, "plain", [cost]))
    context.calls.run = sides.a.run.info.id
    gradings = each_at_once(context, judge.grade, items)
    unscored = sides.unanswered[0] | {
        id_: Unscored("judge", f"it needs a {lacking}")
        for id_, item in sides.pairs.items()
        if (lacking := judge.lacking(item))
    }
    pairs = {}
    for item, grading in zip(items, gradings, strict=True):
        if isinstance(score := grading.scores[judge.name], Unscored):
            unscored[item.id] = score
        else:
            winner, held = _WINNERS[score.value], grading.order_held is not False
            pairs[item.id] = PairResult(item.id, winner, winner == "A", held, score.explanation)
    contest = decide_contest(
        metric,
        (sides.a.run, sides.b.run),
        pairs,
        sum(not judge.asks_about(item) for item in items),
        (unscored, sides.unanswered[1]),
        context.settings,
    )
    calls = call_entries(call for grading in gradings for call in grading.calls if call.id)
    view = contest_view(contest, metric, sides.files, sides.pairs, calls)
    return Outcome(contest, view, _status(contest.verdict, context.settings))


def _pairwise(context: Context) -> Judge:
    judges = [judge for judge in load_judges(context) if isinstance(judge, Pairwise)]
    if len(judges) > 1:
        names = ", ".join(judge.name for judge in judges)
        raise InputError(f"There are several pairwise judges: {names}. Choose one with judge=NAME.")
    return judges[0] if judges else load_judge(context, "pairwise", {})


def _status(verdict: Verdict, settings: Settings) -> Status:
    if settings.compare.gate or verdict == Verdict.UNTRUSTWORTHY:
        return status_of(verdict, settings.gate)
    return "ok"
