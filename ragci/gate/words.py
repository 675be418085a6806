"""A comparison in words: its size, and how certain it is."""

from typing import TYPE_CHECKING

from ragci.gate.parts import Collapse
from ragci.report.metric_words import MetricWords, percent
from ragci.report.view import Tone
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import count, number, probability, sentence, share

if TYPE_CHECKING:
    from ragci.gate.pairing import Pairing

TONES: dict[Verdict, Tone] = {
    Verdict.PASS: "good",
    Verdict.IMPROVED: "good",
    Verdict.ACCEPTED: "good",
    Verdict.INCONCLUSIVE: "plain",
    Verdict.REGRESSION: "bad",
    Verdict.UNTRUSTWORTHY: "warning",
}


def outcome(c: Comparison, pairing: "Pairing") -> str:
    """Two sentences: the size of a change, and how certain it is."""
    change, asked, unasked = (
        size(c, pairing.words),
        len(pairing.run.results),
        pairing.run.info.unasked,
    )
    if not unasked:
        return f"{sentence(change)} {sentence(_certainty(c, pairing.rule.alpha))}"
    return (
        f"On the questions asked, {change}. The gate stopped after "
        f"{share(asked, asked + unasked, 'question')}, 99% sure that a full run would decide the "
        "same."
    )


def size(c: Comparison, words: MetricWords) -> str:
    where = f"on the {count(c.n, 'question')} tagged {c.slice}, " if c.slice else ""
    return where + words.change(c.metric, c.baseline, c.candidate)


def collapse(part: Collapse) -> str:
    return (
        f"The {'slice' if part.kind == 'stratum' else part.kind} {part.name} collapsed: "
        f"{part.worse:,} of its {part.n:,} questions got worse, and its {part.metric} fell from "
        f"{percent(part.before)} to {percent(part.after)}."
    )


def label(c: Comparison) -> str:
    return c.metric + (f" on {c.slice}" if c.slice else "")


def standing(c: Comparison, whole: Verdict | None) -> tuple[str, Tone]:
    """A comparison's label. It shows no verdict that the whole result would seem to deny."""
    if whole == Verdict.UNTRUSTWORTHY:
        return "", "plain"
    if not c.gated:
        return "can't block", "plain"
    if whole in (None, c.verdict) or (c.verdict, whole) == (Verdict.IMPROVED, Verdict.PASS):
        return c.verdict.value, TONES[c.verdict]
    return "doesn't block", "plain"


def p_of(c: Comparison) -> float:
    """The p-value of the change that was seen, whichever way it went."""
    return c.p_gain if c.gain > 0 else c.p_value


def not_chance(c: Comparison) -> str:
    p = probability(p_of(c))
    p = f"< {p[1:]}" if p.startswith("<") else f"= {p}"
    return f"that is {'very ' if p_of(c) <= 0.01 else ''}unlikely to be chance (p {p})"


def _certainty(c: Comparison, alpha: float) -> str:
    low, high = (-c.ci_high, -c.ci_low) if c.lower_is_better else (c.ci_low, c.ci_high)
    is_real = (low > 0 or high < 0) and p_of(c) <= alpha
    if c.verdict == Verdict.REGRESSION and not is_real:
        worse = share(c.worse, c.n, "question")
        return f"{worse} got worse and {c.better:,} better: too large a drop to wait for proof"
    if c.verdict in (Verdict.REGRESSION, Verdict.IMPROVED):
        return not_chance(c)
    if c.verdict == Verdict.UNTRUSTWORTHY:
        return f"{count(c.groups, 'independent question')} can't tell a {loss(c)} from chance"
    # The test and the interval must agree, and p alone would seem to deny "may be chance".
    unsure = "that is on the edge of chance" if p_of(c) <= alpha else "that may be chance"
    if number(c.baseline) == number(c.candidate):
        unsure = "the questions' changes cancel out"
    worst = f"{loss(c)} of up to {span(c, low)}"
    limit = f"{span(c, c.min_effect)} that would matter (gate.min_effect)"
    if c.verdict == Verdict.INCONCLUSIVE and c.better + c.worse == 0:
        return f"its results changed, though, and {count(c.n, 'question')} could hide a {worst}"
    if c.verdict == Verdict.INCONCLUSIVE and is_real:
        return f"that is real and under the {limit}, but a {worst} can't be ruled out"
    if c.verdict == Verdict.INCONCLUSIVE:
        return f"{unsure}, and a {worst} can't be ruled out"
    if c.better + c.worse == 0:
        return f"none of the {count(c.n, 'question')} changed its score"
    if is_real and abs(c.delta) < c.min_effect:
        return f"{not_chance(c)}, but it is under the {limit}"
    if is_real:
        return not_chance(c)
    if low >= 0:
        return f"{unsure}, but a {loss(c)} is ruled out"
    return f"{unsure}, and any real {loss(c)} is {span(c, low)} at most"


def loss(c: Comparison) -> str:
    return "rise" if c.lower_is_better else "drop"


def span(c: Comparison, change: float) -> str:
    """A change without its sign: in points for a share, and relative for an amount."""
    if c.lower_is_better:
        return percent(abs(change / c.baseline)) if c.baseline else number(abs(change))
    points = percent(abs(change)).removesuffix("%")
    return f"{points} point" if points == "1" else f"{points} points"
