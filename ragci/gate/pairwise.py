"""The gate's rule on a win rate: each question's score against the half that a tie would give."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.gate import words as verdicts
from ragci.gate.finding import Finding, status_of
from ragci.gate.pairing import Pairing
from ragci.gate.verdict import conclude, decide
from ragci.judges.calibrate import MOST_ENTRIES, SHOWN_CHARS, excerpts
from ragci.model.run import Metric, Problem, Result, Run, RunInfo, Unscored, problems_in
from ragci.model.trace import WIN_SCORES, Item, Winner
from ragci.record import Record
from ragci.report.metric_words import percent
from ragci.report.summary import calibration_notes, problem_paragraphs
from ragci.report.view import (
    Block,
    Ending,
    Entries,
    Entry,
    Figure,
    Paragraph,
    Table,
    Tally,
    Tone,
    View,
)
from ragci.stats.agreement import Range
from ragci.stats.resampling import clusters, share_interval
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import count, interval, number, probability, sentence, share

_CONTEST: dict[Verdict, tuple[str, Tone]] = {
    Verdict.IMPROVED: ("A is better than B", "good"),
    Verdict.REGRESSION: ("A is worse than B", "bad"),
    Verdict.PASS: ("A is no worse than B", "good"),
    Verdict.INCONCLUSIVE: ("Neither run is shown to be better", "plain"),
    Verdict.UNTRUSTWORTHY: ("This comparison can't be trusted", "warning"),
}
_ACTIONS = {"ok": "", "regression": ", so don't merge", "untrustworthy": ", so don't merge on it"}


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
    findings: list[Finding]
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

    @property
    def status(self) -> Ending:
        return status_of(self.findings)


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
                digests={},
                sizes={},
                forbidden=(),
                chunk_chars=None,
                unscored={name: gaps[result.id]} if result.id in gaps else {},
            )
            for result in run.results
        ]
        return Run(RunInfo(run.info.id, run.info.created_at, name, (metric,), {}, {}, {}), results)

    wins = {id_: WIN_SCORES[pair.winner] for id_, pair in pairs.items()}
    ties = {result.id: 0.5 for result in b.results if result.id not in unscored[1]}
    gate = replace(
        settings.gate,
        floor=None,
        limits={},
        require_calibration=settings.gate.require_calibration and settings.compare.gate,
    )
    before, after = scored(b, ties, unscored[1]), scored(a, wins, unscored[0])
    decision = decide(Pairing(before, after, replace(settings, gate=gate), [metric]))
    flipped, asked = sum(not pair.consistent for pair in pairs.values()), len(pairs) - identical
    findings = [f for f in decision.findings if f.severity != "note" or f.kind == "improved"]
    if len(unscored[1]) > gate.max_missing * len(b.results):
        message = f"B has no answer to {len(unscored[1]):,} of its {len(b.results):,} questions."
        findings.append(Finding("unanswered", "untrusted", message))
    # A judge that only follows the order makes every question a tie, and would pass anything.
    sway = []
    if 2 * flipped > asked:
        sway = [f"The judge followed the order on {flipped:,} of {asked:,} questions."]
        if settings.compare.gate:
            findings.append(Finding("order_bias", "untrusted", sway[0]))
        elif decision.verdict == Verdict.PASS:
            findings.append(Finding("inconclusive", "warn", sway[0]))
    whole = conclude(findings, gate.alpha)
    winners = [pair.winner for pair in pairs.values()]
    return PairwiseComparison(
        verdict=whole.verdict,
        findings=whole.findings,
        reasons=[*dict.fromkeys([*whole.reasons, *sway])],
        judge=name,
        judge_version=metric.settings,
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


def contest_view(
    contest: PairwiseComparison,
    metric: Metric,
    files: tuple[str, str],
    items: Mapping[str, Item],
    closing: Sequence[Block],
    status: Ending,
) -> View:
    title, tone = _CONTEST[contest.verdict]
    title = " ".join([f"{title}{_ACTIONS[status]}.", *map(sentence, _contest_findings(contest))])
    blocks: list[Block] = [Paragraph(f"A is {files[0]}, and B is {files[1]}.")]
    blocks += [Paragraph(reason, "warning") for reason in contest.reasons]
    if contest.verdict == Verdict.REGRESSION and status == "ok":
        blocks.append(Paragraph("That blocks a merge only with compare.gate=true."))
    figures = []
    if rate := contest.win_rate:
        counts = [("A wins", contest.a_wins), ("ties", contest.ties), ("B wins", contest.b_wins)]
        ties = f" Of the ties, {contest.identical:,} had the same answer twice, and on "
        ties += f"{contest.flipped:,} the judge changed its mind with the order."
        blocks += [
            Tally(
                f"A's win rate is {number(rate.mean)} {interval(rate.ci_low, rate.ci_high)}: "
                f"{count(contest.a_wins, 'win')}, {count(contest.b_wins, 'loss', 'losses')} and "
                f"{count(contest.ties, 'tie')}, each half a win.{ties if contest.ties else ''}",
                counts,
            )
        ]
        figures.append(Figure("win_rate", rate.mean, {"judge": contest.judge}))
    if len(contest.comparisons) > 1:
        rows = [
            [
                *(c.slice or "all", number(c.candidate), probability(verdicts.p_of(c)), f"{c.n:,}"),
                verdicts.standing(c, contest.verdict)[0],
            ]
            for c in contest.comparisons
        ]
        blocks.append(
            Table("", ["slice", "win rate", "p", "questions", "verdict"], rows, (1, 2, 3))
        )
    blocks += [*calibration_notes([metric]), *problem_paragraphs(contest.missing)]
    for winner, heading, short in (("B", "A lost", 3), ("A", "A won", 0), ("tie", "Ties", 0)):
        entries = [
            Entry(
                f"{pair.id}: {item.question[:SHOWN_CHARS]}",
                excerpts(A=item.answer, B=item.answer_b or "", judge=pair.explanation),
            )
            for pair in contest.questions
            if pair.winner == winner and (item := items[pair.id]).answer != item.answer_b
        ]
        if entries:
            blocks.append(Entries(heading, entries[:MOST_ENTRIES], short))
    return View(title, tone, [*blocks, *closing], figures=figures)


def _contest_findings(contest: PairwiseComparison) -> list[str]:
    if contest.verdict == Verdict.UNTRUSTWORTHY or contest.win_rate is None:
        return []
    if contest.identical == len(contest.questions):
        return [f"both gave the same answer to all {count(contest.identical, 'question')}"]
    wins = share(contest.a_wins, len(contest.questions), "question")
    findings = [f"the judge prefers A on {wins}, and B on {contest.b_wins:,}"]
    for c in contest.comparisons:
        if c.gated and c.verdict == contest.verdict in (Verdict.REGRESSION, Verdict.IMPROVED):
            where = [f"A's win rate on {c.slice} is {percent(c.candidate)}"] if c.slice else []
            return [*findings, *where, verdicts.not_chance(c)]
    low, high = percent(contest.win_rate.ci_low), percent(contest.win_rate.ci_high)
    return [*findings, f"A's true win rate is likely {low} to {high}, where 50% is a draw"]
