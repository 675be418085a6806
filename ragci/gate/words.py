"""The opening of a gate's report: the decision, the size and the certainty."""

from typing import NamedTuple

from ragci.gate.change_words import part_name
from ragci.gate.decide import is_past
from ragci.gate.records import Decision, GainCost
from ragci.report.metric_words import MetricWords, percent
from ragci.report.view import Tone
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import count, number, probability, sentence, share, some

_TONES: dict[Verdict, Tone] = {
    Verdict.PASS: "good",
    Verdict.IMPROVED: "good",
    Verdict.ACCEPTED: "good",
    Verdict.INCONCLUSIVE: "plain",
    Verdict.REGRESSION: "bad",
    Verdict.UNTRUSTWORTHY: "warning",
}
_LONGEST_IN_A_TITLE = 160


class Opening(NamedTuple):
    action: str
    """What to do, such as `don't merge`."""
    findings: list[str]
    """The size and the certainty, which complete the title."""
    details: list[str]
    """The paragraphs that follow."""
    tone: Tone

    def title(self, verdict: Verdict) -> str:
        return " ".join([f"{verdict.upper()}:", *map(sentence, (self.action, *self.findings))])

    def but(self, caveat: str) -> "Opening":
        """A result that doesn't block, and yet needs a look."""
        return self._replace(action=f"not blocked, but {caveat}", tone="plain")


def opening(decision: Decision, words: MetricWords, blocks: bool) -> Opening:
    """`blocks` says whether the exit code stops a merge."""
    verdict, reasons = decision.verdict, decision.reasons
    if verdict == Verdict.UNTRUSTWORTHY:
        first = reasons[:1] if reasons and len(reasons[0]) <= _LONGEST_IN_A_TITLE else []
        action = "don't merge yet, as this result can't be relied on"
        return Opening(action, first, reasons[len(first) :], "warning")
    c = deciding(decision)
    told = findings(c, decision, words)
    details = [*reasons, *(_what_it_cost(cost, words) for cost in decision.gain_costs)]
    if verdict == Verdict.REGRESSION:
        details = [text for text in details if not is_untested(c, decision) or text not in reasons]
        return Opening("don't merge", told, details, "bad")
    if verdict == Verdict.INCONCLUSIVE:
        details.append(_what_is_ruled_out(c, blocks))
        if blocks:
            action = f"don't merge until a {loss(c)} is ruled out"
            return Opening(action, told, details, "warning")
        found = Opening("the merge is not blocked", told, details, "plain")
    else:
        found = Opening("OK to merge", told, [*details, *_unseen(decision)], "good")
    caveat = _caveat(decision)
    return found.but(caveat) if caveat else found


def deciding(decision: Decision) -> Comparison:
    """The comparison that the verdict rests on."""
    primary = decision.comparisons[0]
    if decision.verdict == Verdict.INCONCLUSIVE and primary.verdict != decision.verdict:
        # The test of declines.
        return decision.comparisons[-1]
    blocking = (c for c in decision.comparisons if c.gated and c.verdict == Verdict.REGRESSION)
    return next(blocking, primary)


def label(comparison: Comparison) -> str:
    return comparison.metric + (f" on {comparison.slice}" if comparison.slice else "")


def standing(c: Comparison, whole: Verdict | None) -> tuple[str, Tone]:
    """A comparison's label. It shows no verdict that the whole result would seem to deny."""
    if whole == Verdict.UNTRUSTWORTHY:
        return "", "plain"
    if not c.gated:
        return "can't block", "plain"
    if whole in (None, c.verdict) or (c.verdict, whole) == (Verdict.IMPROVED, Verdict.PASS):
        return c.verdict.value, _TONES[c.verdict]
    return "doesn't block", "plain"


def findings(c: Comparison, decision: Decision, words: MetricWords) -> list[str]:
    """The size of a change, and how certain it is."""
    if not is_untested(c, decision):
        if not decision.unasked:
            return [size(c, words), _certainty(c, decision.alpha)]
        asked = share(decision.asked, decision.asked + decision.unasked, "question")
        sure = f"the gate stopped after {asked}, 99% sure that a full run would decide the same"
        return [f"on the questions asked, {size(c, words)}", sure]
    if words.floor is None or not is_past(c, words.floor):
        return decision.reasons
    side, limit = "most" if c.lower_is_better else "least", words.value(c.metric, words.floor)
    return [size(c, words), f"it must be at {side} {limit} (gate.floor), whatever the baseline"]


def size(c: Comparison, words: MetricWords) -> str:
    where = f"on the {count(c.n, 'question')} tagged {c.slice}, " if c.slice else ""
    return where + words.change(c.metric, c.baseline, c.candidate)


def p_of(c: Comparison) -> float:
    """The p-value of the change that was seen, whichever way it went."""
    return c.p_gain if c.gain > 0 else c.p_value


def not_chance(c: Comparison) -> str:
    p = probability(p_of(c))
    p = f"< {p[1:]}" if p.startswith("<") else f"= {p}"
    return f"that is {'very ' * (p_of(c) <= 0.01)}unlikely to be chance (p {p})"


def _certainty(c: Comparison, alpha: float) -> str:
    if c.verdict in (Verdict.REGRESSION, Verdict.IMPROVED):
        return not_chance(c)
    if c.verdict == Verdict.UNTRUSTWORTHY:
        return f"{count(c.groups, 'independent question')} can't tell a {loss(c)} from chance"
    low, high = _gains(c)
    is_real = (low > 0 or high < 0) and p_of(c) <= alpha
    # The test and the interval must agree, and p alone would seem to deny "may be chance".
    unsure = "that is on the edge of chance" if p_of(c) <= alpha else "that may be chance"
    if number(c.baseline) == number(c.candidate):
        unsure = "the questions' changes cancel out"
    worst = f"{loss(c)} of up to {span(c, low)}"
    if c.verdict == Verdict.INCONCLUSIVE and c.better + c.worse == 0:
        return f"its results changed, though, and {count(c.n, 'question')} could hide a {worst}"
    if c.verdict == Verdict.INCONCLUSIVE and is_real:
        return f"that is real and under the {_limit(c)}, but a {worst} can't be ruled out"
    if c.verdict == Verdict.INCONCLUSIVE:
        return f"{unsure}, and a {worst} can't be ruled out"
    if c.better + c.worse == 0:
        return f"none of the {count(c.n, 'question')} changed its score"
    if is_real and abs(c.delta) < c.min_effect:
        return f"{not_chance(c)}, but it is under the {_limit(c)}"
    if is_real:
        return not_chance(c)
    if low >= 0:
        return f"{unsure}, but a {loss(c)} is ruled out"
    return f"{unsure}, and any real {loss(c)} is {span(c, low)} at most"


def _gains(c: Comparison) -> tuple[float, float]:
    """The interval, turned so that below 0 is worse."""
    return (-c.ci_high, -c.ci_low) if c.lower_is_better else (c.ci_low, c.ci_high)


def loss(c: Comparison) -> str:
    return "rise" if c.lower_is_better else "drop"


def span(c: Comparison, change: float) -> str:
    """A change without its sign: in points for a share, and relative for an amount."""
    if c.lower_is_better:
        return percent(abs(change / c.baseline)) if c.baseline else number(abs(change))
    points = percent(abs(change)).removesuffix("%")
    return f"{points} point{'s' * (points != '1')}"


def _limit(c: Comparison) -> str:
    return f"{span(c, c.min_effect)} that would matter (gate.min_effect)"


def is_untested(c: Comparison, decision: Decision) -> bool:
    """The floor and failures block whatever the primary's own test says."""
    is_blocking = c is decision.comparisons[0] and c.verdict == Verdict.REGRESSION
    return is_blocking and bool(decision.reasons)


def _caveat(decision: Decision) -> str | None:
    if decision.crashed:
        return f"the pipeline failed on {share(decision.crashed, decision.asked, 'question')}"
    for part in decision.collapsed:
        return f"the {part_name(part)} collapsed"
    for cost in decision.gain_costs:
        return f"the gain took {_times_as_much(cost)}"
    return None


def _what_is_ruled_out(c: Comparison, blocks: bool) -> str:
    return (
        f"These {count(c.n, 'question')} rule out a larger {loss(c)}. A clear result must rule "
        f"out {span(c, c.min_effect)} (gate.min_effect), and `ragci power` says how many questions "
        "that takes."
    ) + " The merge is blocked because gate.on_inconclusive is untrustworthy." * blocks


def _unseen(decision: Decision) -> list[str]:
    """What a pass doesn't show."""
    c, texts = decision.comparisons[0], []
    is_plain = c.better + c.worse == 0 and not (decision.unasked or decision.baseline_change)
    if is_plain and c.detectable > c.min_effect * 1.5:
        texts.append(
            f"For later changes: with {count(c.n, 'question')}, a {loss(c)} under about "
            f"{span(c, c.detectable)} could go unblocked."
        )
    if open_ := [label(c) for c in decision.comparisons if c.verdict == Verdict.INCONCLUSIVE]:
        texts.append(f"A loss is neither shown nor ruled out for {some(open_, 3)}.")
    return texts


def _times_as_much(cost: GainCost) -> str:
    more = "context" if cost.size == "context" else "text in the answers"
    return f"{cost.after / cost.before:.1f} times as much {more}"


def _what_it_cost(cost: GainCost, words: MetricWords) -> str:
    text = (
        f"The gain in {cost.metric} doesn't count as an improvement: it took {cost.after:,.0f} "
        f"characters of {'context' if cost.size == 'context' else 'answer'} a question, up from "
        f"{cost.before:,.0f}."
    )
    if cost.at_equal_budget is None:
        return text
    score = words.value(cost.metric, cost.at_equal_budget)
    return f"{text} At an equal budget of characters, it scores {score}."
