"""A sweep's result, and its dry run, in words."""

import math
import shlex
from collections.abc import Sequence

from ragci.config.settings import SweepSettings
from ragci.report.summary import problem_paragraphs
from ragci.report.view import (
    CURRENT,
    Block,
    Chart,
    Commands,
    Figure,
    Intervals,
    Paragraph,
    Point,
    Series,
    Table,
    Tone,
    View,
)
from ragci.stats.rule import Verdict
from ragci.sweep.records import (
    Extrapolation,
    PoolScore,
    Rung,
    Standing,
    SweepPlan,
    SweepResult,
    label,
    short_names,
    value_text,
)
from ragci.sweep.standings import differ, saving
from ragci.text.wording import count, interval, number, probability

_COSTS = {
    "latency_ms": "median latency (ms)",
    "context_chars": "context (characters)",
    "cost_usd": "cost a question (USD)",
}
_METHODS = {"score_tail": "the distractors' scores", "pool_curve": "the pool-size curve"}
_MOST_LINES = 100


def sweep_view(result: SweepResult, settings: SweepSettings) -> View:
    can_stay = not any(own.current and own.reason for own in result.standings)
    can_stay &= not (result.untested or "").startswith("the current settings")
    # Without a holdout, the user has chosen to do without proof.
    adopt = result.confirmed or not can_stay or not settings.holdout
    title, tone = _title(result, adopt)
    scored = [own for own in result.standings if own.reason is None]
    blocks: list[Block] = [Paragraph(_confirmation(result)), *_ties(scored)]
    blocks += _adoption(result, settings.winner_out) if adopt else []
    blocks += [Paragraph(note) for note in result.notes]
    if result.holdout and result.confirmed:
        blocks.append(Intervals("The winner against the current settings", [result.holdout]))
    blocks += _extrapolation(result.extrapolation, result.metric)
    blocks += [_standings(result, scored), *_left_out(result.standings)]
    if len(scored) > 1:
        blocks += [_rung_chart(result, scored), *_cost_charts(result, scored)]
    blocks += [_rungs(result.rungs), *problem_paragraphs(result.problems)]
    blocks += [Paragraph(f"Warning: {warning}", "warning") for warning in _warnings(result)]
    grid = f"{result.evaluations / result.grid_evaluations:.0%} of the full grid's"
    grid = f", {grid} {result.grid_evaluations:,}," if len(result.standings) > 1 else ""
    resumed = f" ({result.resumed:,} before the interruption)" if result.resumed else ""
    blocks.append(
        Paragraph(
            f"{count(result.evaluations, 'call')}{resumed}{grid} "
            f"took {result.asking_seconds:,.1f} s. "
            f"{count(result.index_builds, 'index build')} took {result.build_seconds:,.1f} s"
            f"{', with one index finished before the next' if result.order == 'indexes' else ''}. "
            f"Saved to {settings.out}."
        )
    )
    figures = [
        Figure("sweep_winner", scored[0].mean or 0, {"metric": result.metric}),
        Figure("sweep_confirmed", int(result.confirmed)),
        Figure("sweep_evaluations", result.evaluations),
        Figure("sweep_index_builds", result.index_builds),
    ]
    return View(title, tone, blocks, figures=figures)


def plan_view(plan: SweepPlan) -> View:
    axes = [[key, ", ".join(map(value_text, values))] for key, values in plan.space.items()]
    calls = f"{plan.fewest_evaluations:,} to {count(plan.evaluations, 'call')}"
    if plan.fewest_evaluations == plan.evaluations:
        calls = count(plan.evaluations, "call")
    guarded = plan.policy == "guarded" and len(plan.rungs) > 1
    blocks: list[Block] = [Paragraph(note) for note in plan.notes]
    blocks += [Table("", ["key", "values"], axes)] if axes else []
    blocks += [
        _rungs(plan.rungs, "Rungs, if nothing can be cut" if guarded else "Rungs"),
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


def _title(result: SweepResult, adopt: bool) -> tuple[str, Tone]:
    if len(result.standings) == 1 and (projected := result.extrapolation):
        if projected.refused:
            return "NO PROJECTION: the sample can't support one", "warning"
        score = f"{result.metric} {number(projected.estimate)}"
        return f"PROJECTION: expect {score} at {projected.documents:,} documents", "plain"
    if result.standings[0].current:
        return "NO CHANGE. Keep the current settings: nothing did better", "plain"
    if result.confirmed:
        return f"CONFIRMED: {label(result.winner)} beats the current settings", "good"
    if adopt:
        return f"NOT CONFIRMED: the best found is {label(result.winner)}", "plain"
    return "NOT CONFIRMED. Keep the current settings: nothing was shown to beat them", "plain"


def _confirmation(result: SweepResult) -> str:
    winner, c = result.standings[0], result.holdout
    score = f"{result.metric} is {number(winner.mean)} on {count(winner.n, 'question')}"
    if winner.current:
        return f"With {label(result.winner)}, {score}."
    if c is None:
        return (
            f"With {label(result.winner)}, {score}, but it was picked for doing well on those. "
            f"It wasn't tested on others, as {result.untested}."
        )
    figures = (
        f"On the same {count(c.n, 'question')}, which the search never saw, {c.metric} is "
        f"{number(c.candidate)} with {label(result.winner)} and {number(c.baseline)} with the "
        f"current settings ({label(result.current)})."
    )
    gap = f"{number(c.delta, signed=True)}, interval {interval(c.ci_low, c.ci_high, signed=True)}"
    if c.verdict == Verdict.IMPROVED:
        return f"{figures} That gain is unlikely to be chance ({gap}, p {probability(c.p_gain)})."
    if c.verdict == Verdict.REGRESSION:
        return f"{figures} So the search's best is really worse ({gap})."
    return f"{figures} That difference is too small or too uncertain to act on ({gap})."


def _ties(scored: Sequence[Standing]) -> list[Block]:
    best, tied = scored[0], [own for own in scored if own.status == "tied"]
    if not tied:
        return []
    text = (
        f"In the search, {count(len(tied), 'other configuration')} scored as well, within chance."
    )
    if cost := saving(tied[0], best):
        amounts = " against ".join(number(getattr(own, cost)) for own in (tied[0], best))
        text += f" The cheapest is {label(tied[0].point)}: its {_COSTS[cost]} is {amounts}."
    return [Paragraph(text if cost else f"{text} None costs noticeably less.")]


def _adoption(result: SweepResult, winner_file: str) -> list[Block]:
    winner = result.standings[0]
    if winner.current or not result.overrides:
        return []
    blocks: list[Block] = [
        Paragraph("To try it, pass these overrides, or the experiment file that holds them:"),
        Commands([shlex.join(result.overrides), shlex.quote(f"+experiment={winner_file}")]),
    ]
    if winner.chunks:
        chunks = count(math.ceil(winner.chunks), "chunk")
        blocks.append(
            Paragraph(f"It fills the context budget with about {chunks}: set top_k to match.")
        )
    return blocks


def _standings(result: SweepResult, scored: Sequence[Standing]) -> Table:
    keys = list(result.winner)
    costs = [name for name in _COSTS if any(getattr(own, name) is not None for own in scored)]
    costs = [name for name in costs if name != result.metric]
    unscored = ["unscored"] if any(own.unscored for own in scored) else []
    # A mean over fewer questions doesn't compare with the others, so only its gap is shown.
    asked = scored[0].n + scored[0].unscored
    rows = [
        [
            _status(own, result) + (" (current)" if own.current else ""),
            *(value_text(own.point[key]) for key in keys),
            number(own.mean) if own.n + own.unscored == asked else "",
            "" if own.delta is None else f"{number(own.delta, True)} ±{number(own.margin)}",
            f"{own.n:,}",
            *(f"{own.unscored:,}" for _ in unscored),
            *(number(getattr(own, name)) for name in costs),
        ]
        for own in scored
    ]
    columns = [
        "",
        *short_names(keys),
        result.metric,
        "gap to the first",
        "questions",
        *unscored,
        *costs,
    ]
    finalists = sum(own.status != "dropped" for own in scored)
    numeric = tuple(range(len(keys) + 1, len(columns)))
    title = "The search, with each gap taken on the questions that both were asked"
    return Table(title, columns, rows, numeric, short=min(20, max(10, finalists)))


def _status(own: Standing, result: SweepResult) -> str:
    return "best found" if own.status == "winner" and not result.confirmed else own.status


def _left_out(standings: Sequence[Standing]) -> list[Block]:
    rows = [[own.status, label(own.point), own.reason] for own in standings if own.reason]
    title = f"{count(len(rows), 'configuration')} left out"
    return [Table(title, ["", "configuration", "why"], rows, short=10)] if rows else []


def _rungs(rungs: Sequence[Rung], title: str = "Rungs") -> Table:
    rows = [
        [f"{amount:,}" for amount in (at, rung.configurations, rung.questions, rung.evaluations)]
        for at, rung in enumerate(rungs, 1)
    ]
    return Table(title, ["rung", "configurations", "questions", "calls"], rows, (0, 1, 2, 3))


def _warnings(result: SweepResult) -> list[str]:
    if cut := sum(rung.cut_by_budget for rung in result.rungs):
        forced = f"sweep.budget cut {count(cut, 'configuration')} that the policy would have kept."
        return [forced, *result.warnings]
    return result.warnings


def _rung_chart(result: SweepResult, scored: Sequence[Standing]) -> Chart:
    shown = [own for at, own in enumerate(scored) if at < _MOST_LINES or own.current]
    series = [
        Series(
            CURRENT if own.current else label(own.point),
            [Point(end, mean, label=label(own.point)) for end, mean in own.means_by_rung],
            joined=True,
        )
        for own in shown
    ]
    return Chart("Rung by rung", "questions", result.metric, series, log_x=True)


def _cost_charts(result: SweepResult, scored: Sequence[Standing]) -> list[Block]:
    """Means over different questions don't compare, so each point is its gap to the best."""
    first, sign = _status(scored[0], result), -1 if result.lower_is_better else 1
    charts: list[Block] = []
    for name, axis in _COSTS.items():
        kinds: dict[str, list[Point]] = {first: [], CURRENT: [], "tied": [], "others": []}
        for own in scored:
            if (cost := getattr(own, name)) is not None:
                kind = CURRENT if own.current else _status(own, result)
                point = Point(cost, own.delta or 0, label=label(own.point))
                kinds.get(kind, kinds["others"]).append(point)
        points = sorted(
            (p for own in kinds.values() for p in own), key=lambda p: (p.x, -sign * p.y)
        )
        if name == result.metric or not points or not differ(name, points[0].x, points[-1].x):
            continue
        front: list[Point] = []
        for point in points:
            if not front or sign * point.y > sign * front[-1].y:
                front.append(point)
        series = [Series(kind, own) for kind, own in kinds.items() if own]
        series += [Series("best at that cost", front, joined=True)] if front[1:] else []
        charts.append(
            Chart(
                f"Quality against {axis.partition(' (')[0]}",
                axis,
                f"gap in {result.metric}",
                series,
            )
        )
    return charts


def _extrapolation(projected: Extrapolation | None, metric: str) -> list[Block]:
    if projected is None:
        return []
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
    series = [
        Series("measured", [_on_chart(pool) for pool in projected.measured]),
        Series("projected", [_on_chart(pool) for pool in projected.curve], joined=True),
    ]
    return [Paragraph(text), Chart("Extrapolation", "documents", metric, series, log_x=True)]


def _on_chart(pool: PoolScore) -> Point:
    return Point(
        pool.documents, pool.estimate, pool.low, pool.high, count(pool.documents, "document")
    )
