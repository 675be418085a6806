"""`ragci judge compare`: has a judge choose between the answers of two runs.

The gate's rule decides, on each question's score against the half that a tie would give.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.recordings import Recording, open_recording, run_path
from ragci.engine.runs import estimate_cost, require_finished
from ragci.errors import InputError, UntrustworthyError
from ragci.gate import words
from ragci.gate.decision import decision_of
from ragci.gate.finding import Finding, status_of, worst_first
from ragci.gate.pairing import Pairing
from ragci.gate.reference import reference_for_reading
from ragci.gate.verdict import findings_of, verdict_of
from ragci.gate.view import compared
from ragci.judges.base import Judge
from ragci.judges.calibration import MOST_ENTRIES, SHOWN_CHARS, excerpts
from ragci.judges.loading import each_at_once, load_judge, load_judges, metrics_of
from ragci.judges.pairwise import Pairwise
from ragci.model.run import Metric, Problem, Result, Run, RunInfo, Unscored, problems_in
from ragci.model.trace import WIN_SCORES, Item, Winner, item_of
from ragci.record import Record
from ragci.report.calls import call_entries
from ragci.report.metric_words import percent
from ragci.report.outcome import Outcome, planned
from ragci.report.summary import calibration_notes, problem_paragraphs
from ragci.report.view import Block, Entries, Entry, Figure, Paragraph, Tally, View
from ragci.stats.agreement import Range
from ragci.stats.resampling import clusters, share_interval
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import count, interval, number, sentence, share

_NOT_A_GATE = "This blocks a merge only with compare.gate=true."
_TITLES = {
    Verdict.IMPROVED: "A is better than B",
    Verdict.REGRESSION: "A is worse than B",
    Verdict.PASS: "A is no worse than B",
    Verdict.INCONCLUSIVE: "Neither run is shown to be better",
    Verdict.UNTRUSTWORTHY: "This comparison can't be trusted",
}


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


class Side(NamedTuple):
    name: str
    run: Run
    answers: dict[tuple[str, str], Item]
    """By the question's id and key."""
    gaps: dict[str, Unscored]
    """The questions that can't be compared, with why."""

    def scored(self, metric: Metric, scores: Mapping[str, float]) -> Run:
        """As a run that has only this metric."""
        results = [
            Result(
                r.id,
                r.key,
                r.question,
                r.group,
                r.documents,
                r.strata,
                scores={metric.name: scores[r.id]} if r.id in scores else {},
                unscored={metric.name: self.gaps[r.id]} if r.id in self.gaps else {},
            )
            for r in self.run.results
        ]
        return Run(RunInfo(self.run.info.id, "", metric.name, (metric,), {}, {}, {}), results)


OUTPUT = PairwiseComparison


def execute(project: Project) -> Outcome:
    judge, a, b, items = _load(project)
    project.calls.run = a.run.info.id
    gradings = each_at_once(project, judge.grade, items)
    pairs = []
    winners = {score: winner for winner, score in WIN_SCORES.items()}
    for item, grading in zip(items, gradings, strict=True):
        if isinstance(score := grading.scores[judge.name], Unscored):
            a.gaps[item.id] = score
        else:
            winner, held = winners[score.value], grading.order_held is not False
            pairs.append(PairResult(item.id, winner, winner == "A", held, score.explanation))
    (metric,) = metrics_of(project, judge)
    identical = sum(not judge.asks_about(item) for item in items)
    result = _decide(project, metric, a, b, pairs, identical)
    may_fail = project.settings.compare.gate or result.verdict == Verdict.UNTRUSTWORTHY
    status = status_of(result.findings) if may_fail else "ok"
    is_let_through = result.verdict == Verdict.REGRESSION and not may_fail
    sides = f"A is {a.name}, and B is {b.name}."
    blocks = [
        Paragraph(f"{sides} {_NOT_A_GATE}" if is_let_through else sides),
        *(Paragraph(reason, "warning") for reason in result.reasons),
        *_win_rate_blocks(result, project.settings.gate.alpha),
        *calibration_notes([metric]),
        *problem_paragraphs(result.missing),
        *_answers(pairs, {item.id: item for item in items}),
        *call_entries(call for grading in gradings for call in grading.calls if call.id),
    ]
    title = _TITLES[result.verdict] + ("." if status == "ok" else ", so don't merge.")
    title = " ".join([title, *map(sentence, _size_and_certainty(result))])
    rate = result.win_rate
    figures = [Figure("win_rate", rate.mean, {"judge": judge.name})] if rate else []
    view = View(title, words.TONES[result.verdict], blocks, figures=figures)
    return Outcome(result, view, status)


def plan(project: Project) -> Outcome:
    judge, _, _, items = _load(project)
    cost = estimate_cost(project, (f for item in items for f in judge.forecast(item)))
    return planned(f"{count(len(items), 'pair')} of answers would be compared", cost=cost)


def _load(project: Project) -> tuple[Judge, Side, Side, list[Item]]:
    """The judge, the two runs, and each question that it can judge, with both answers."""
    judges = [judge for judge in load_judges(project) if isinstance(judge, Pairwise)]
    if len(judges) > 1:
        names = ", ".join(judge.name for judge in judges)
        raise InputError(f"There are several pairwise judges: {names}. Choose one with judge=NAME.")
    judge = judges[0] if judges else load_judge(project, "pairwise", {})
    b = _side(_recording(project, project.settings.compare.b))
    a = _side(_recording(project, project.settings.compare.a or run_path(project)))
    items = []
    for key, ours in a.answers.items():
        if theirs := b.answers.get(key):
            # Sorted, so that the order of the chunks favours neither run.
            chunks = tuple(sorted({*(ours.context or ()), *(theirs.context or ())}))
            context = None if ours.context is None and theirs.context is None else chunks
            item = replace(ours, answer_b=theirs.answer, context=context, cited=())
            if lacking := judge.lacking(item):
                a.gaps[item.id] = Unscored("judge", f"it needs a {lacking}")
            else:
                items.append(item)
    return judge, a, b, items


def _recording(project: Project, name: str | None) -> Recording:
    """With no name, the baseline."""
    if name is None:
        reference = reference_for_reading(project)
        if reference.baseline is None:
            raise UntrustworthyError(
                f"There is no baseline at {reference.name}. Record one with `ragci baseline "
                "runner.answers=true`, or name a run: compare.b=FILE."
            )
        return reference.baseline
    if name == project.settings.runner.out:
        require_finished(project)
    if not (project.root / name).exists():
        raise InputError(f"There is no run at {name}. Make one: ragci run runner.answers=true")
    return open_recording(project, name)


def _side(recording: Recording) -> Side:
    if (stored := recording.stored) is None:
        raise UntrustworthyError(
            f"The answers of {recording.name} belong in {recording.traces}, which is absent or "
            "from another baseline. Record it again with `ragci baseline runner.answers=true`."
        )
    side = Side(recording.name, stored.run, {}, {})
    for seen in stored.observations():
        if item := item_of(seen):
            side.answers[item.id, seen.question.key] = item
        else:
            side.gaps[seen.question.case.id] = Unscored("pipeline", seen.trace.error or "no answer")
    if not side.answers:
        raise InputError(f"{side.name} holds no answers. Make it again with runner.answers=true.")
    return side


def _decide(
    project: Project, metric: Metric, a: Side, b: Side, pairs: list[PairResult], identical: int
) -> PairwiseComparison:
    settings, is_gate = project.settings, project.settings.compare.gate
    calibration = settings.gate.require_calibration and is_gate
    gate = replace(settings.gate, floor=None, limits={}, require_calibration=calibration)
    before = b.scored(metric, {id_: WIN_SCORES["tie"] for id_, _ in b.answers})
    after = a.scored(metric, {pair.id: WIN_SCORES[pair.winner] for pair in pairs})
    pairing = Pairing(before, after, replace(settings, gate=gate), [metric])
    findings = [f for f in findings_of(pairing) if f.severity != "note" or f.kind == "improved"]
    if len(b.gaps) > gate.max_missing * len(before.results):
        message = f"B has no answer to {share(len(b.gaps), len(before.results), 'question')}."
        findings.append(Finding("unanswered", "untrusted", message))
    # A judge that only follows the order makes every question a tie, and would pass anything.
    flipped = sum(not pair.consistent for pair in pairs)
    asked = len(pairs) - identical
    sway = []
    if 2 * flipped > asked:
        sway = [f"The judge followed the order on {flipped:,} of {asked:,} questions."]
        if is_gate:
            findings.append(Finding("order_bias", "untrusted", sway[0]))
        elif verdict_of(findings) == Verdict.PASS:
            findings.append(Finding("inconclusive", "warn", sway[0]))
    whole = decision_of(worst_first(findings), gate.alpha)
    winners = Counter(pair.winner for pair in pairs)
    return PairwiseComparison(
        verdict=whole.verdict,
        findings=whole.findings,
        reasons=[*dict.fromkeys([*whole.reasons, *sway])],
        judge=metric.name,
        judge_version=metric.settings,
        a=a.run.info.id,
        b=b.run.info.id,
        win_rate=_win_rate(after, settings.stats.cluster),
        a_wins=winners["A"],
        b_wins=winners["B"],
        ties=winners["tie"],
        identical=identical,
        flipped=flipped,
        comparisons=pairing.comparisons,
        missing=[
            *pairing.problems(c.missing | c.counted_as_misses for c in pairing.columns),
            *problems_in(b.gaps.items()),
        ],
        questions=pairs,
    )


def _win_rate(run: Run, cluster: str) -> Range | None:
    judged = [result for result in run.results if result.scores]
    if not judged:
        return None
    scores = np.array([result.scores[run.info.primary] for result in judged])
    return Range(float(scores.mean()), *share_interval(scores, clusters(judged, cluster)))


def _size_and_certainty(result: PairwiseComparison) -> list[str]:
    if result.verdict == Verdict.UNTRUSTWORTHY or (rate := result.win_rate) is None:
        return []
    if result.identical == len(result.questions):
        return [f"both gave the same answer to all {count(result.identical, 'question')}"]
    wins = share(result.a_wins, len(result.questions), "question")
    size = f"the judge prefers A on {wins}, and B on {result.b_wins:,}"
    for c in result.comparisons:
        if c.gated and c.verdict == result.verdict in (Verdict.REGRESSION, Verdict.IMPROVED):
            where = [f"A's win rate on {c.slice} is {percent(c.candidate)}"] if c.slice else []
            return [size, *where, words.not_chance(c)]
    likely = f"{percent(rate.ci_low)} to {percent(rate.ci_high)}"
    return [size, f"A's true win rate is likely {likely}, where 50% is a draw"]


def _win_rate_blocks(result: PairwiseComparison, alpha: float) -> Iterator[Block]:
    if rate := result.win_rate:
        text = (
            f"A's win rate is {number(rate.mean)} {interval(rate.ci_low, rate.ci_high)}, with a "
            f"tie as half a win. Of the {count(result.ties, 'tie')}, {result.identical:,} had the "
            f"same answer twice, and on {result.flipped:,} the judge followed the order."
        )
        counts = [("A wins", result.a_wins), ("ties", result.ties), ("B wins", result.b_wins)]
        yield Tally(text, counts)
    if len(result.comparisons) > 1:
        yield from compared(
            "A's win rate against a draw", result.comparisons, alpha, result.verdict
        )


def _answers(pairs: list[PairResult], items: Mapping[str, Item]) -> Iterator[Block]:
    for winner, title, short in (("B", "A lost", 3), ("A", "A won", 0), ("tie", "Ties", 0)):
        entries = [
            Entry(
                f"{pair.id}: {item.question[:SHOWN_CHARS]}",
                excerpts(A=item.answer, B=item.answer_b or "", judge=pair.explanation),
            )
            for pair in pairs
            if pair.winner == winner and (item := items[pair.id]).answer != item.answer_b
        ]
        if entries:
            yield Entries(title, entries[:MOST_ENTRIES], short)
