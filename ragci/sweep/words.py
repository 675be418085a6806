"""A sweep's result, and its dry run, in words."""

import math
import shlex
from collections.abc import Mapping, Sequence
from itertools import chain

from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.gate.change_words import intervals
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
from ragci.stats.rule import Verdict
from ragci.sweep.records import (
    Extrapolation,
    HoldoutTest,
    PoolScore,
    Rung,
    Standing,
    SweepPlan,
    SweepResult,
    label,
    short_names,
    value_text,
)
from ragci.sweep.standings import costs_in, differing_costs, expense, is_cheaper, merit
from ragci.text.wording import count, interval, number, probability

_COSTS = {"cost_usd": "cost", "context_chars": "context", "latency_ms": "latency"}
_UNITS = {"cost_usd": "USD", "context_chars": "characters", "latency_ms": "ms"}
_METHODS = {"score_tail": "the distractors' scores", "pool_curve": "the pool-size curve"}
_MOST_ROWS, _MOST_LINES = 7, 100
_CLOSE = 0.05
"""How far, relatively, a point may be from the best and still be worth a look."""


def sweep_view(result: SweepResult, settings: Settings) -> View:
    can_stay = not (result.untested or "").startswith("the current settings")
    # Without a holdout, the user has chosen to do without proof.
    adopt = result.confirmed or not can_stay or not settings.sweep.holdout
    title, tone = _title(result, adopt, settings.sweep.goal == "cost")
    scored = [standing for standing in result.standings if standing.reason is None]
    blocks: list[Block] = [*_evidence(result), *_alternatives(result, scored)]
    blocks += [Paragraph(note) for note in result.notes]
    blocks += _adoption(result, settings.sweep.winner_out) if adopt else []
    if tested := [test.comparison for test in result.tests if test.advantage and test.comparison]:
        blocks.append(intervals("The winner against the current settings", tested[-1:]))
    blocks += _extrapolation(result.extrapolation, result.metric)
    if len(scored) > 1:
        blocks += [_frontier(result, scored), *_cost_charts(result, scored)]
        blocks.append(_standings(result, scored))
    if len(scored) > 1 and len(result.rungs) > 1:
        blocks += [_rung_chart(result, scored), replace(_rungs(result.rungs), detail=True)]
    blocks += _left_out(result.standings)
    blocks += problem_paragraphs(result.problems)
    blocks += [Paragraph(f"Warning: {warning}", "warning") for warning in result.warnings]
    blocks += _effort(result, settings)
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


def _title(result: SweepResult, adopt: bool, wants_cost: bool) -> tuple[str, Tone]:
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
    if adopt:
        return f"NOT CONFIRMED: the best found is {winner}", "plain"
    return "NOT CONFIRMED. Keep the current settings: nothing was shown to beat them", "plain"


def _evidence(result: SweepResult) -> list[Block]:
    """How the winner did, and then the other points that were tested."""
    winner, tests = result.standings[0], [test for test in result.tests if test.comparison]
    text = f"With {label(result.winner)}, {result.metric} is {number(winner.mean)}"
    text += f" on {count(winner.n, 'question')}"
    blocks: list[Block] = []
    if winner.current:
        blocks.append(Paragraph(f"{text}."))
    elif result.holdout is None:
        caveat = f"but it was picked on those. It wasn't tested on others, as {result.untested}."
        blocks.append(Paragraph(f"{text}, {caveat}"))
    for test in sorted(tests, key=lambda test: test.point != result.winner):
        blocks.append(Paragraph(_test_in_words(test), detail=bool(blocks) and result.confirmed))
    if result.holdout and result.advantage == "better":
        chance = f"Chance alone gives such a gain with p {probability(result.holdout.p_gain)}."
        blocks.append(Paragraph(chance, detail=True))
    return blocks


def _test_in_words(test: HoldoutTest) -> str:
    seen = test.comparison
    assert seen is not None
    gap = f"{number(seen.delta, True)}, interval {interval(seen.ci_low, seen.ci_high, True)}"
    if test.advantage == "better":
        verdict = "That gain is unlikely to be chance"
    elif test.advantage == "cheaper":
        verdict = f"That rules out a loss of {number(seen.min_effect)}"
    elif seen.verdict == Verdict.REGRESSION:
        verdict = "So it is really worse"
    elif test.objections:
        verdict = "But the gate objects"
    elif seen.verdict == Verdict.INCONCLUSIVE:
        verdict = f"That shows no gain, nor rules out a loss of {number(seen.min_effect)}"
    else:
        verdict = "That gain is too small or too uncertain to act on"
    sentences = [
        f"On {count(seen.n, 'held-out question')}, {seen.metric} is {number(seen.candidate)} with "
        f"{label(test.point)}, and {number(seen.baseline)} now. {verdict} ({gap}).",
    ]
    if seen.verdict != Verdict.REGRESSION:
        sentences += test.objections[:1]
    if test.advantage and test.costs:
        sentences.append(f"It takes {_costs_in_words(test.costs)}.")
    return " ".join(sentences)


def _costs_in_words(costs: Mapping[str, tuple[float, float]]) -> str:
    phrases = []
    for name, (before, after) in costs.items():
        if before > 0:
            direction = "more" if after > before else "less"
            phrases.append(f"{abs(after / before - 1):.0%} {direction} {_COSTS[name]}")
        else:
            phrases.append(f"{number(after)} {_UNITS[name]} more")
    return " and ".join(phrases)


def _alternatives(result: SweepResult, scored: Sequence[Standing]) -> list[Block]:
    """What else the search found that is worth a look, though nothing tested it."""
    tested = [test.point for test in result.tests]
    kept = scored[0] if result.confirmed else next((s for s in scored if s.current), scored[0])
    tied = [standing for standing in scored if standing.status in ("winner", "best", "tied")]
    blocks: list[Block] = []
    for other in tied:
        if other is kept or other.point in tested:
            continue
        costs = differing_costs(costs_in(kept), costs_in(other))
        # On few questions nearly every point is tied, however far behind it scored.
        is_close = abs((other.mean or 0) - (kept.mean or 0)) <= _CLOSE * abs(kept.mean or 0)
        if is_close and is_cheaper(costs_in(other), than=costs_in(kept)):
            text = f"{label(other.point)} takes {_costs_in_words(costs)} than {label(kept.point)}"
            blocks.append(Paragraph(f"{text} and may be as good, but that wasn't shown."))
            break
        if other.status == "best" and costs and (kept.margin or 0) < abs(kept.delta or 0):
            text = f"{label(other.point)} scored {number(other.mean)} in the search"
            blocks.append(Paragraph(f"{text}, for {_costs_in_words(costs)}."))
    if ties := sum(standing.status == "tied" for standing in tied):
        text = f"{count(ties, 'other point')} scored as well as the highest, within chance."
        blocks.append(Paragraph(text, detail=True))
    return blocks


def _adoption(result: SweepResult, winner_file: str) -> list[Block]:
    winner = result.standings[0]
    if winner.current or not result.overrides:
        return []
    blocks: list[Block] = [
        Paragraph("To adopt it, pass these overrides, or the experiment file that holds them:"),
        Commands([shlex.join(result.overrides), shlex.quote(f"+experiment={winner_file}")]),
    ]
    if winner.chunks:
        chunks = count(math.ceil(winner.chunks), "chunk")
        blocks.append(
            Paragraph(f"It fills the context budget with about {chunks}: set top_k to match.")
        )
    return blocks


def _frontier(result: SweepResult, scored: Sequence[Standing]) -> Table:
    """The points worth their cost, with the winner and the current settings, cheapest first."""
    tested = [test.point for test in result.tests]

    def interest(standing: Standing) -> tuple[bool, ...]:
        is_needed = standing.status in ("winner", "best") or standing.current
        return not is_needed, standing.point not in tested, not standing.frontier

    by_merit = sorted(scored, key=lambda s: -merit(s, result.lower_is_better))
    chosen = sorted(by_merit, key=interest)[:_MOST_ROWS]
    costs = [name for name in _COSTS if name in costs_in(scored[0]) and name != result.metric]
    rows = [
        [
            ", ".join(_marks(standing, result)),
            *(value_text(standing.point[key]) for key in result.winner),
            _score(standing, result),
            *(number(getattr(standing, name)) for name in costs),
        ]
        for standing in sorted(filter(chosen.__contains__, by_merit), key=_by_cost)
    ]
    names = {"cost_usd": "USD", "context_chars": "context", "latency_ms": "ms"}
    columns = ["", *short_names([*result.winner]), result.metric, *(names[n] for n in costs)]
    title = "The frontier of score and cost, in the search"
    if any("~" in row[len(result.winner) + 1] for row in rows):
        title += " (~ is from fewer questions)"
    return Table(title, columns, rows, tuple(range(len(result.winner) + 1, len(columns))))


def _by_cost(standing: Standing) -> tuple[float, float]:
    return expense(costs_in(standing))


def _marks(standing: Standing, result: SweepResult) -> list[str]:
    marks = ["current"] if standing.current else []
    if standing.status == "winner" and not standing.current:
        marks.append("winner" if result.confirmed else "best found")
    return marks or (["frontier"] if standing.frontier else [])


def _score(standing: Standing, result: SweepResult) -> str:
    if standing.n + standing.unscored == result.search_questions:
        return number(standing.mean)
    return f"~{number(standing.estimate)}" if standing.estimate is not None else number(None)


def _standings(result: SweepResult, scored: Sequence[Standing]) -> Table:
    costs = [name for name in _COSTS if name in costs_in(scored[0]) and name != result.metric]
    rows = [
        [
            s.status + (" (current)" if s.current else ""),
            *(value_text(s.point[key]) for key in result.winner),
            _score(s, result),
            "" if s.delta is None else f"{number(s.delta, True)} ±{number(s.margin)}",
            f"{s.n:,}" + (f" and {s.unscored:,} unscored" if s.unscored else ""),
            *(number(getattr(s, name)) for name in costs),
        ]
        for s in scored
    ]
    keys = short_names([*result.winner])
    columns = ["", *keys, result.metric, "gap to the highest", "questions", *costs]
    title = "Every point, with each gap taken on the questions that both were asked"
    numeric = tuple(range(len(keys) + 1, len(columns)))
    return Table(title, columns, rows, numeric, short=20, detail=True)


def _left_out(standings: Sequence[Standing]) -> list[Block]:
    rows = [[s.status, label(s.point), s.reason] for s in standings if s.reason]
    title = f"{count(len(rows), 'configuration')} left out"
    return [Table(title, ["", "configuration", "why"], rows, short=3)] if rows else []


def _rungs(rungs: Sequence[Rung], title: str = "Rungs") -> Table:
    rows = [
        [f"{amount:,}" for amount in (at, rung.configurations, rung.questions, rung.evaluations)]
        for at, rung in enumerate(rungs, 1)
    ]
    return Table(title, ["rung", "configurations", "questions", "calls"], rows, (0, 1, 2, 3))


def _effort(result: SweepResult, settings: Settings) -> list[Block]:
    calls = count(result.evaluations, "call")
    if result.resumed:
        calls += f" ({result.resumed:,} before the interruption)"
    if settings.runner.repeats > 1:
        calls += f" of {settings.runner.repeats} trials each"
    builds = count(result.index_builds, "index build")
    order = "one index before the next" if result.order == "indexes" else "rung by rung"
    times = (
        f"{calls} took {result.asking_seconds:,.1f} s, and {builds} {result.build_seconds:,.1f} s"
    )
    grid = f"The sweep went {order}. The full grid takes {count(result.grid_evaluations, 'call')}."
    return [Paragraph(f"{times}. See {settings.sweep.out}."), Paragraph(grid, detail=True)]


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


def _cost_charts(result: SweepResult, scored: Sequence[Standing]) -> list[Block]:
    """One for each cost in which the points really differ."""
    first, sign = (
        "winner" if result.confirmed else "best found",
        -1 if result.lower_is_better else 1,
    )
    charts: list[Block] = []
    for name, noun in _COSTS.items():
        kinds: dict[str, list[Point]] = {first: [], CURRENT: [], "others": []}
        for standing in scored:
            cost = getattr(standing, name)
            if cost is not None and standing.estimate is not None:
                kind = CURRENT if standing.current else first if standing is scored[0] else "others"
                kinds[kind].append(Point(cost, standing.estimate, label=label(standing.point)))
        points = sorted(chain(*kinds.values()), key=lambda point: (point.x, -sign * point.y))
        if name == result.metric or not points:
            continue
        if not differing_costs({name: points[0].x}, {name: points[-1].x}):
            continue
        frontier: list[Point] = []
        for point in points:
            if not frontier or sign * point.y > sign * frontier[-1].y:
                frontier.append(point)
        series = [Series(kind, members) for kind, members in kinds.items() if members]
        series += [Series("frontier", frontier, joined=True)] if frontier[1:] else []
        axis = f"{noun} a question ({_UNITS[name]})"
        charts.append(Chart(f"Quality against {noun}", axis, result.metric, series))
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
