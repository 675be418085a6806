"""The gate's rule on a win rate: each question's score against the half that a tie would give."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.gate.decide import decide
from ragci.model.item import WIN_SCORES, Winner
from ragci.model.run import Metric, Problem, Result, Run, Unscored, problems_in
from ragci.record import Record
from ragci.stats.agreement import Range
from ragci.stats.groups import clusters
from ragci.stats.intervals import share_interval
from ragci.stats.rule import Comparison, Verdict


class PairResult(Record, frozen=True):
    id: str
    winner: Winner
    a_wins: bool
    consistent: bool
    """Both orders gave the same winner."""
    explanation: str


class PairwiseComparison(Record, frozen=True, kw_only=True):
    """The result of `ragci judge compare`."""

    verdict: Verdict
    """The gate's rule on the win rate against one half. Only `compare.gate` makes it block."""
    reasons: list[str]
    judge: str
    judge_version: str
    a: str
    b: str
    """The two runs' ids."""
    win_rate: Range | None
    """A's, with a tie as half a win."""
    a_wins: int
    b_wins: int
    ties: int
    identical: int
    """Ties that needed no call."""
    flipped: int
    """Ties where the two orders disagreed."""
    comparisons: list[Comparison]
    missing: list[Problem]
    questions: list[PairResult]


def decide_pairwise(
    metric: Metric,
    runs: tuple[Run, Run],
    pairs: Mapping[str, PairResult],
    identical: int,
    unscored: tuple[Mapping[str, Unscored], Mapping[str, Unscored]],
    settings: Settings,
) -> PairwiseComparison:
    """`runs` and `unscored` are A's and B's. A judge's failure stands among A's."""
    name, (a, b) = metric.name, runs

    def scored(run: Run, scores: Mapping[str, float], gaps: Mapping[str, Unscored]) -> Run:
        results = [
            replace(
                result,
                scores={name: scores[result.id]} if result.id in scores else {},
                unscored={name: gaps[result.id]} if result.id in gaps else {},
            )
            for result in run.results
        ]
        return Run(replace(run.info, metrics=(metric,)), results)

    wins = {id_: WIN_SCORES[pair.winner] for id_, pair in pairs.items()}
    ties = {result.id: 0.5 for result in b.results if result.id not in unscored[1]}
    gate = replace(
        settings.gate,
        floor=None,
        require_calibration=settings.gate.require_calibration and settings.compare.gate,
    )
    before, after = scored(b, ties, unscored[1]), scored(a, wins, unscored[0])
    decision = decide(before, after, [metric], gate, settings.stats, settings.seed)
    flipped = sum(not pair.consistent for pair in pairs.values())
    doubts = []
    if len(unscored[1]) > gate.max_missing * len(b.results):
        doubts.append(
            f"B has no answer to {len(unscored[1]):,} of its {len(b.results):,} questions."
        )
    # A judge that only follows the order makes every question a tie, and would pass anything.
    swayed = 2 * flipped > len(pairs) - identical
    sway = [f"The judge followed the order on {flipped:,} of {len(pairs) - identical:,} questions."]
    verdict = decision.verdict
    if verdict != Verdict.REGRESSION and (doubts or (swayed and settings.compare.gate)):
        verdict = Verdict.UNTRUSTWORTHY
    elif verdict == Verdict.PASS and swayed:
        verdict = Verdict.INCONCLUSIVE
    winners = [pair.winner for pair in pairs.values()]
    return PairwiseComparison(
        verdict=verdict,
        reasons=[*decision.reasons, *doubts, *(sway if swayed else [])],
        judge=name,
        judge_version=metric.definition,
        a=a.info.id,
        b=b.info.id,
        win_rate=_win_rate([r for r in after.results if r.scores], name, settings.stats.cluster),
        a_wins=winners.count("A"),
        b_wins=winners.count("B"),
        ties=winners.count("tie"),
        identical=identical,
        flipped=flipped,
        comparisons=decision.comparisons,
        missing=[*decision.missing, *decision.counted_as_misses, *problems_in(unscored[1].items())],
        questions=list(pairs.values()),
    )


def _win_rate(results: list[Result], name: str, cluster: str) -> Range | None:
    if not results:
        return None
    scores = np.array([result.scores[name] for result in results])
    return Range(float(scores.mean()), *share_interval(scores, clusters(results, cluster)))
