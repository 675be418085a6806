"""A sweep's result, and its dry run, in words."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.gate.view import intervals
from ragci.report.summary import problem_paragraphs
from ragci.report.view import (
    CURRENT,
    Block,
    Chart,
    Commands,
    Figure,
    Paragraph,
    Point,
    Series,
    Table,
    Tone,
    View,
)
from ragci.stats.rule import Comparison, Verdict
from ragci.sweep.planner import in_brief, label, value_text
from ragci.sweep.records import Extrapolation, HoldoutTest, Rung, Standing, SweepPlan, SweepResult
from ragci.sweep.search import differing_costs, expense, is_cheaper
from ragci.text.wording import count, interval, number, some

_COSTS = {
    "cost_usd": ("cost", "USD"),
    "context_chars": ("context", "characters"),
    "latency_ms": ("latency", "ms"),
}
_METHODS = {"score_tail": "the distractors' scores", "pool_curve": "the pool-size curve"}
_MOST_ROWS, _MOST_LINES = 7, 100
_CLOSE = 0.05
"""How far, relatively, a cheaper point may score from the one to keep and be worth a look."""


def sweep_view(result: SweepResult, settings: Settings, is_offered: bool) -> View:
    """`is_offered` says whether the winner may be adopted."""
    scored = [standing for standing in result.standings if standing.reason is None]
    blocks = [*_evidence(result), *_alternatives(result, scored), *map(Paragraph, result.notes)]
    if is_offered and result.overrides and not scored[0].current:
        blocks += _adoption(result, settings.sweep.winner_out)
    if result.confirmed and result.holdout:
        blocks.append(intervals("The winner against the current settings", [result.holdout]))
    if result.extrapolation:
        blocks += _extrapolation(result.extrapolation, result.metric)
    if len(scored) > 1:
        blocks += [_frontier(result, scored), *_cost_charts(result, scored)]
        blocks.append(_points("Every point", result, scored, in_full=True))
    if len(scored) > 1 and len(result.rungs) > 1:
        blocks += [_rung_chart(result, scored), replace(_rungs(result.rungs), detail=True)]
    blocks += [*_left_out(result.standings), *problem_paragraphs(result.problems)]
    blocks += [Paragraph(f"Warning: {warning}", "warning") for warning in result.warnings]
    blocks += _effort(result, settings)
    figures = [
        Figure("sweep_winner", scored[0].mean or 0, {"metric": result.metric}),
        Figure("sweep_confirmed", int(result.confirmed)),
        Figure("sweep_evaluations", result.evaluations),
        Figure("sweep_index_builds", result.index_builds),
    ]
    title, tone = _title(result, is_offered, settings.sweep.goal == "cost")
    return View(title, tone, blocks, figures=figures)


def plan_view(plan: SweepPlan) -> View:
    axes = [[key, ", ".join(map(value_text, values))] for key, values in plan.space.items()]
    calls = count(plan.evaluations, "call")
    if plan.fewest_evaluations < plan.evaluations:
        calls = f"{plan.fewest_evaluations:,} to {calls}"
    blocks: list[Block] = [Paragraph(note) for note in plan.notes]
    if axes:
        blocks.append(Table("", ["key", "values"], axes))
    blocks += [
        replace(_rungs(plan.rungs), title="Rungs, at the most"),
        *_left_out(plan.invalid),
        Paragraph(
            f"{count(plan.search_questions, 'question')} to search on, and "
            f"{plan.holdout_questions:,} held out. Expect {calls}, against "
            f"{plan.grid_evaluations:,} for the full grid, and at most "
            f"{count(plan.index_builds, 'index build')}."
        ),
    ]
    title = f"Dry run: {count(plan.configurations, 'configuration')} on {plan.metric}"
    return View(f"{title}, {plan.policy} policy", "plain", blocks)


def _title(result: SweepResult, is_offered: bool, wants_cost: bool) -> tuple[str, Tone]:
    if len(result.standings) == 1 and (projected := result.extrapolation):
        if projected.refused:
            return "NO PROJECTION: the sample can't support one", "warning"
        score = f"{result.metric} {number(projected.estimate)}"
        return f"PROJECTION: expect {score} at {projected.documents:,} documents", "plain"
    winner = label(result.winner)
    if result.standings[0].current:
        why = "nothing cheaper was shown to be as good" if wants_cost else "nothing did better"
        return f"NO CHANGE. Keep the current settings: {why}", "plain"
    if result.advantage == "cheaper":
        return f"CONFIRMED: {winner} is cheaper than the current settings, and no worse", "good"
    if result.confirmed:
        return f"CONFIRMED: {winner} beats the current settings", "good"
    if is_offered:
        return f"NOT CONFIRMED: the best found is {winner}", "plain"
    return "NOT CONFIRMED. Keep the current settings: nothing was shown to beat them", "plain"


def _evidence(result: SweepResult) -> Iterator[Block]:
    """How the winner did, and then the other points that were tested."""
    winner = result.standings[0]
    if result.holdout is None:
        text = f"With {label(winner.point)}, {result.metric} is {number(winner.mean)}"
        text += f" on {count(winner.n, 'question')}"
        if not winner.current:
            text += (
                f", but it was picked on those. It wasn't tested on others, as {result.untested}"
            )
        yield Paragraph(f"{text}.")
    for test in sorted(result.tests, key=lambda test: test.point != winner.point):
        if test.comparison:
            is_aside = result.confirmed and test.point != winner.point
            yield Paragraph(_test_in_words(test, test.comparison), detail=is_aside)


def _alternatives(result: SweepResult, scored: Sequence[Standing]) -> Iterator[Block]:
    """What else is worth a look. Of a tested point, the holdout has said more."""
    tested = [test.point for test in result.tests]
    untested = sorted((s for s in scored if s.point not in tested), key=lambda s: expense(s.costs))
    kept = scored[0] if result.confirmed else next((s for s in scored if s.current), scored[0])
    for other in untested:
        # On few questions nearly every point is tied, however far behind it scored.
        is_close = math.isclose(other.mean or 0, kept.mean or 0, rel_tol=_CLOSE)
        is_level = other.status in ("winner", "best", "tied") and is_close
        if is_level and is_cheaper(other.costs, than=kept.costs):
            costs = _cost_changes(differing_costs(kept.costs, other.costs))
            text = f"{label(other.point)} takes {costs} than {label(kept.point)}"
            yield Paragraph(f"{text} and may be as good, but that wasn't shown.")
            break
    for best in (standing for standing in untested if standing.status == "best"):
        if (kept.margin or 0) < abs(kept.delta or 0):
            costs = _cost_changes(differing_costs(kept.costs, best.costs)) or "the same cost"
            text = f"{label(best.point)} scored {number(best.mean)} in the search"
            yield Paragraph(f"{text}, for {costs}.")
    if tied := some([label(s.point) for s in untested if s.status == "tied"], 3):
        text = f"The search can't tell these from its best, the cheapest first: {tied}."
        yield Paragraph(text, detail=True)


def _test_in_words(test: HoldoutTest, seen: Comparison) -> str:
    objections = test.objections[:1]
    if test.advantage == "better":
        verdict = "That gain is unlikely to be chance"
    elif test.advantage == "cheaper":
        verdict = f"That rules out a loss of {number(seen.min_effect)}"
    elif seen.verdict == Verdict.REGRESSION:
        verdict, objections = "So it is really worse", []
    elif objections:
        verdict = "But the gate objects"
    elif seen.verdict == Verdict.INCONCLUSIVE:
        verdict = f"That shows no gain, nor rules out a loss of {number(seen.min_effect)}"
    else:
        verdict = "That gain is too small or too uncertain to act on"
    text = (
        f"On {count(seen.n, 'held-out question')}, {seen.metric} is {number(seen.candidate)} with "
        f"{label(test.point)}, and {number(seen.baseline)} now. {verdict} "
        f"({number(seen.delta, True)}, interval {interval(seen.ci_low, seen.ci_high, True)})."
    )
    if test.advantage and test.costs:
        return f"{text} It takes {_cost_changes(test.costs)}."
    return " ".join([text, *objections])


def _cost_changes(costs: Mapping[str, tuple[float, float]]) -> str:
    phrases = []
    for name, (before, after) in costs.items():
        noun, unit = _COSTS[name]
        if before > 0:
            direction = "more" if after > before else "less"
            phrases.append(f"{abs(after / before - 1):.0%} {direction} {noun}")
        else:
            phrases.append(f"{number(after)} {unit} more")
    return " and ".join(phrases)


def _adoption(result: SweepResult, winner_file: str) -> Iterator[Block]:
    yield Paragraph("To adopt it, pass these overrides, or the experiment file that holds them:")
    yield Commands([shlex.join(result.overrides), shlex.quote(f"+experiment={winner_file}")])
    if chunks := math.ceil(result.standings[0].chunks or 0):
        about = count(chunks, "chunk")
        yield Paragraph(f"It fills the context budget with about {about}: set top_k to match.")


def _frontier(result: SweepResult, scored: Sequence[Standing]) -> Table:
    """The points worth their cost, with the winner and the current settings, cheapest first."""
    tested = [test.point for test in result.tests]

    def interest(standing: Standing) -> tuple[bool, ...]:
        is_needed = standing.status in ("winner", "best") or standing.current
        return not is_needed, standing.point not in tested, not standing.frontier

    chosen = sorted(sorted(scored, key=interest)[:_MOST_ROWS], key=lambda s: expense(s.costs))
    return _points("The frontier of score and cost, in the search", result, chosen, in_full=False)


def _points(title: str, result: SweepResult, standings: Sequence[Standing], in_full: bool) -> Table:
    """`in_full` is for pages, which have room for each status and gap."""
    costs = [name for name in result.standings[0].costs if name != result.metric]
    rows = []
    for s in standings:
        is_whole = s.n + s.unscored == result.search_questions or s.estimate is None
        score = number(s.mean) if is_whole else f"~{number(s.estimate)}"
        gap = "" if s.delta is None else f"{number(s.delta, True)} ±{number(s.margin)}"
        asked = f"{s.n:,}" + (f" and {s.unscored:,} unscored" if s.unscored else "")
        amounts = [number(s.costs.get(name)) for name in costs]
        row = [_role(s, result), *in_brief(s.point).values(), score, *amounts]
        rows.append([*row, gap, asked, s.status] if in_full else row)
    first_number = 1 + len(result.winner)
    if any(row[first_number].startswith("~") for row in rows):
        title += " (~ is from fewer questions)"
    columns = ["", *in_brief(result.winner), result.metric]
    columns += ["context" if name == "context_chars" else _COSTS[name][1] for name in costs]
    columns += ["gap to the highest", "questions", "status"] if in_full else []
    numeric = tuple(range(first_number, len(columns)))
    return Table(title, columns, rows, numeric, short=20, detail=in_full)


def _role(standing: Standing, result: SweepResult) -> str:
    if standing.current:
        return "current"
    if standing.status == "winner":
        return "winner" if result.confirmed else "best found"
    return "frontier" if standing.frontier else ""


def _left_out(standings: Sequence[Standing]) -> Iterator[Block]:
    if rows := [[s.status, label(s.point), s.reason] for s in standings if s.reason]:
        title = f"{count(len(rows), 'configuration')} left out"
        yield Table(title, ["", "configuration", "why"], rows, short=3)


def _rungs(rungs: Sequence[Rung]) -> Table:
    rows = [
        [f"{amount:,}" for amount in (at, rung.configurations, rung.questions, rung.evaluations)]
        for at, rung in enumerate(rungs, 1)
    ]
    return Table("Rungs", ["rung", "configurations", "questions", "calls"], rows, (0, 1, 2, 3))


def _effort(result: SweepResult, settings: Settings) -> Iterator[Block]:
    calls, builds = count(result.evaluations, "call"), count(result.index_builds, "index build")
    if result.resumed:
        calls += f" ({result.resumed:,} before the interruption)"
    if settings.runner.repeats > 1:
        calls += f" of {settings.runner.repeats} trials each"
    yield Paragraph(
        f"{calls} took {result.asking_seconds:,.1f} s, and {builds} {result.build_seconds:,.1f} s. "
        f"See {settings.sweep.out}."
    )
    order = "one index before the next" if result.order == "indexes" else "rung by rung"
    grid = count(result.grid_evaluations, "call")
    yield Paragraph(f"The sweep went {order}. The full grid takes {grid}.", detail=True)


def _rung_chart(result: SweepResult, scored: Sequence[Standing]) -> Chart:
    series = [
        Series(
            CURRENT if standing.current else label(standing.point),
            [Point(end, mean, label=label(standing.point)) for end, mean in standing.means_by_rung],
            joined=True,
        )
        for at, standing in enumerate(scored)
        if at < _MOST_LINES or standing.current
    ]
    return Chart("Rung by rung", "questions", result.metric, series, log_x=True)


def _cost_charts(result: SweepResult, scored: Sequence[Standing]) -> Iterator[Block]:
    """One for each cost in which the points really differ."""
    sign = -1 if result.lower_is_better else 1
    winner = "winner" if result.confirmed else "best found"
    for name, (noun, unit) in _COSTS.items():
        kinds: dict[str, list[Point]] = {winner: [], CURRENT: [], "others": []}
        for s in scored:
            if name != result.metric and name in s.costs and s.estimate is not None:
                kind = winner if s.status == "winner" else "others"
                point = Point(s.costs[name], s.estimate, label=label(s.point))
                kinds[CURRENT if s.current else kind].append(point)
        points = sorted(chain(*kinds.values()), key=lambda point: (point.x, -sign * point.y))
        if not points or not differing_costs({name: points[0].x}, {name: points[-1].x}):
            continue
        frontier = points[:1]
        for point in points:
            if sign * point.y > sign * frontier[-1].y:
                frontier.append(point)
        series = [Series(kind, members) for kind, members in kinds.items() if members]
        series += [Series("frontier", frontier, joined=True)] if frontier[1:] else []
        yield Chart(f"Quality against {noun}", f"{noun} a question ({unit})", result.metric, series)


def _extrapolation(projected: Extrapolation, metric: str) -> list[Block]:
    if projected.backtest is None or projected.method is None:
        return [Paragraph(f"No extrapolation: {projected.refused}.", "warning")]
    sample, backtest = projected.measured[-1], projected.backtest
    text = (
        f"At {projected.documents:,} documents, expect {metric} {number(projected.estimate)} "
        f"{interval(projected.low, projected.high)}, judging by {_METHODS[projected.method]}. "
        f"It is {number(sample.estimate)} on the sample's {sample.documents:,}; from "
        f"{backtest.from_documents:,}, the same method predicts "
        f"{number(backtest.predicted)} for that."
    )
    series = []
    for name, pools in (("measured", projected.measured), ("projected", projected.curve)):
        points = [Point(p.documents, p.estimate, p.low, p.high, f"{p.documents:,}") for p in pools]
        series.append(Series(name, points, joined=name == "projected"))
    return [Paragraph(text), Chart("Extrapolation", "documents", metric, series, log_x=True)]
