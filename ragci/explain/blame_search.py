"""Finds which changed settings caused a drop, by reverting each on a sample of the questions.

A changed file of the pipeline counts as a setting.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec.structs import replace

from ragci.gate.setting_changes import SettingChange, setting_text, settings_table
from ragci.gate.words import label
from ragci.record import Record
from ragci.report.view import Block, Paragraph, View, table
from ragci.stats.resampling import TOLERANCE, Floats, Integers, bootstrap_interval, group_totals
from ragci.stats.rule import Comparison, Paired, Rule
from ragci.text.wording import count, interval, movement, number

Conclusion: TypeAlias = Literal[
    "no_drop", "settings", "only_together", "revert_together", "elsewhere", "unclear"
]
Measure: TypeAlias = Callable[[frozenset[str], Integers], Floats | str]
"""The scores at these positions with these settings reverted, or why that can't be run."""

_MOST_UNCHANGED = 100
_FEWEST = 6
# A share of the drop that counts as all of it. What is left counts as none.
_MOST = 0.75
_BISECT = (
    "The cause may be in the code, the documents, a service or chance. To find the commit, use "
    "`git bisect run`, as the manual's page on blame shows."
)


class SettingEffect(Record, frozen=True, kw_only=True):
    key: str
    """A key of the config, or `file` and a path."""
    before: Any = None
    after: Any = None
    effect: float | None = None
    """The score now, minus the score with this setting reverted. None where that can't be run."""
    ci_low: float | None = None
    ci_high: float | None = None
    n: int = 0
    """How many of the questions that were asked have both scores."""
    reverted_with: str | None = None
    """It is invalid alone, so it was reverted on top of this setting."""
    problem: str | None = None
    """Why it can't be reverted alone."""


class Blame(Record, frozen=True, kw_only=True):
    """The result of `ragci blame`."""

    settings: list[SettingEffect] = []
    """The most harmful first."""
    evaluations: int = 0
    """Calls to the pipeline."""
    finding: Conclusion
    culprits: list[str] = []
    all_reverted: SettingEffect | None = None
    """The effect of all the settings at once, where no single one explained the drop."""
    asked: int = 0
    """The size of the sample."""
    comparison: Comparison | None = None
    """What is being explained. Its `slice` may also name a document or a rule's questions."""
    blocks: bool = False
    failed: int = 0
    """Questions on which the pipeline now fails. They count as misses."""
    unpaired: int = 0
    """The baseline's questions that are left out, because they lack a score on one side."""
    other_changes: list[SettingChange] = []
    """What changed and wasn't reverted, such as documents and the gate's own settings."""


def sample_size(questions: int, settings: int, max_runs: float) -> int:
    """Questions for each setting, with one share kept for reverting several at once."""
    share = int((questions * max_runs - 1) / (settings + (settings > 1)))
    return min(questions, max(_FEWEST, share))


def _choose_sample(paired: Paired, most: int, seed: int) -> tuple[Integers, Floats]:
    """The positions of the questions to ask, and how many questions each stands for.

    Asking only those that got worse would blame any setting that merely reshuffles results.
    """
    gains = (paired.after - paired.before) * (-1 if paired.lower_is_better else 1)
    worse, better = np.flatnonzero(gains < -TOLERANCE), np.flatnonzero(gains > TOLERANCE)
    same, changed = np.flatnonzero(np.abs(gains) <= TOLERANCE), len(worse) + len(better)
    unchanged = min(len(same), _MOST_UNCHANGED, max(most - changed, most // 3))
    share = min(1.0, (most - unchanged) / max(1, changed))
    gained = min(len(better), max(1, int(len(better) * share)))
    sizes = min(len(worse), max(1, most - unchanged - gained)), gained, unchanged
    rng, weights = np.random.default_rng([seed, 2]), np.zeros(len(gains))
    for stratum, size in zip((worse, better, same), sizes, strict=True):
        weights[rng.choice(stratum, size, replace=False)] = len(stratum) / max(1, size)
    return np.flatnonzero(weights), weights[weights > 0]


class Reverts:
    """The experiments on one sample of `size` questions. No set of settings is measured twice."""

    def __init__(self, paired: Paired, size: int, measure: Measure, rule: Rule) -> None:
        self._paired, self._measure, self._rule = paired, measure, rule
        self._at, self._weights = _choose_sample(paired, size, rule.seed)
        self._scores: dict[frozenset[str], Floats | str] = {frozenset(): paired.after[self._at]}

    def blame(self, keys: Sequence[str]) -> Blame:
        alone = [self._effect(key, [key]) for key in keys]
        effects = [self._with_partner(e, keys) if e.problem else e for e in alone]
        effects.sort(key=lambda e: (e.effect is None, -self._harm(e.effect)))
        finding, culprits, whole = self._conclude([e for e in effects if e.effect is not None])
        return Blame(
            settings=effects,
            finding=finding,
            culprits=[effect.key for effect in culprits],
            all_reverted=whole,
            asked=len(self._at) if keys else 0,
        )

    def _conclude(
        self, effects: list[SettingEffect]
    ) -> tuple[Conclusion, list[SettingEffect], SettingEffect | None]:
        paired = self._paired
        harm = {effect.key: self._harm(effect.effect) for effect in effects}
        harmful = [effect for effect in effects if self._is_harmful(effect)]
        # Beside a large effect, one that the gate would let through is no culprit.
        matters = self._rule.min_effect * (paired.before.mean() if paired.lower_is_better else 1)
        harmful = [e for e in harmful if harm[e.key] >= min(matters, harm[harmful[0].key] / 2)]
        drop = self._harm(float((paired.after - paired.before).mean()))
        if drop <= TOLERANCE:
            return "no_drop", harmful, None
        cures = [e for e in harmful if harm[e.key] >= _MOST * drop and not e.reverted_with]
        if len(cures) > 1:
            # Separate harms would add up when they are reverted together.
            joint = self._effect("", [cure.key for cure in cures]).effect
            first, second = harm[cures[0].key], harm[cures[1].key]
            if joint is not None and self._harm(joint) < first + second / 2:
                return "only_together", cures, None
        explained = sum(harm[effect.key] for effect in harmful)
        if explained >= _MOST * drop:
            return "settings", harmful, None
        if not effects:
            return "elsewhere", [], None
        keys = {key for effect in effects for key in (effect.key, effect.reverted_with) if key}
        whole = self._effect("all", keys)
        if self._is_harmful(whole) and self._harm(whole.effect) - explained > drop / 2:
            return "revert_together", harmful, whole
        left = self._compare("", self._reverted(keys), paired.before[self._at])
        if self._is_harmful(left) and self._harm(left.effect) > (1 - _MOST) * drop:
            return "elsewhere", harmful, whole
        return "settings" if harmful else "unclear", harmful, whole

    def _with_partner(self, failed: SettingEffect, keys: Sequence[str]) -> SettingEffect:
        """A chunk size may be invalid with the new overlap, and valid with the old one."""
        section = failed.key.rpartition(".")[0]
        for partner in sorted(keys, key=lambda key: not key.startswith(section)):
            both, start = self._reverted([failed.key, partner]), self._reverted([partner])
            if not isinstance(both, str):
                # Where each needs the other, both are given their joint effect.
                start = self._reverted([]) if isinstance(start, str) else start
                effect = self._compare(failed.key, start, both)
                return replace(effect, reverted_with=partner, problem=failed.problem)
        return failed

    def _reverted(self, keys: Iterable[str]) -> Floats | str:
        if (chosen := frozenset(keys)) not in self._scores:
            self._scores[chosen] = self._measure(chosen, self._at)
        return self._scores[chosen]

    def _effect(self, name: str, keys: Iterable[str]) -> SettingEffect:
        return self._compare(name, self._reverted([]), self._reverted(keys))

    def _compare(self, name: str, after: Floats | str, before: Floats | str) -> SettingEffect:
        if isinstance(after, str) or isinstance(before, str):
            return SettingEffect(key=name, problem=after if isinstance(after, str) else str(before))
        both = ~np.isnan(after - before)
        changes, weights, rule = (after - before)[both], self._weights[both], self._rule
        groups = None if self._paired.groups is None else self._paired.groups[self._at][both]
        sums, sizes = group_totals(changes * weights, groups)[0], group_totals(weights, groups)[0]
        rng = np.random.default_rng([rule.seed, 0])
        low, high = bootstrap_interval(sums.round(12), sizes, rule.alpha, rule.resamples, rng)
        effect = float(sums.sum() / sizes.sum())
        return SettingEffect(key=name, effect=effect, ci_low=low, ci_high=high, n=len(changes))

    def _harm(self, change: float | None) -> float:
        return (change or 0.0) * (1 if self._paired.lower_is_better else -1)

    def _is_harmful(self, effect: SettingEffect) -> bool:
        return min(self._harm(effect.ci_low), self._harm(effect.ci_high)) > TOLERANCE


def blame_view(blame: Blame, alpha: float) -> View:
    title, advice = _conclusion(blame)
    seen = blame.comparison
    assert seen is not None
    calm = "" if blame.blocks else " That alone would not block."
    blocks: list[Block] = [
        Paragraph(f"{label(seen)} {movement(seen.baseline, seen.candidate)}.{calm}")
    ]
    if advice:
        blocks.append(Paragraph(advice))
    rows = [
        (e.key, setting_text(e.before), setting_text(e.after), *_figures(e)) for e in blame.settings
    ]
    if blame.all_reverted and len(rows) > 1:
        rows.append(("all at once", "", "", *_figures(blame.all_reverted)))
    columns = ["setting", "baseline", "now", "effect", f"{1 - alpha:.0%} interval"]
    blocks += table("What each change did to the score", columns, rows, numeric=(3, 4))
    blocks += [Paragraph(caveat, "warning") for caveat in _caveats(blame)]
    blocks += settings_table("Also changed", blame.other_changes)
    if rows:
        method = (
            "An effect is the score now, minus the score with that setting reverted. Each was "
            f"measured on {count(blame.asked, 'question')}, with "
            f"{count(blame.evaluations, 'call')} in all."
        )
        blocks.append(Paragraph(method, detail=True))
    return View(title, "warning" if blame.finding == "unclear" else "plain", blocks)


def _conclusion(blame: Blame) -> tuple[str, str]:
    """The title, and what to know or do next."""
    if not blame.settings:
        advice = "" if blame.finding == "no_drop" else _BISECT
        return "No setting or file of the pipeline changed", advice
    *others, last = blame.culprits or [""]
    names = f"{', '.join(others)} and {last}" if others else last
    match blame.finding:
        case "no_drop":
            advice = f"Other changes make up for {names}." if names else ""
            return "There is no drop to explain", advice
        case "settings":
            return f"{names} caused the drop", ""
        case "only_together":
            return f"{names} only hurt together", "Reverting any one wins back most of the drop."
        case "revert_together":
            return "The settings have to be reverted together", (
                "No single one explains the drop, but reverting them all wins it back. Several may "
                "break the same questions: revert one for good, then run `ragci blame` again."
            )
        case "elsewhere" if names:
            return f"{names} caused only part of the drop", _BISECT
        case "elsewhere":
            return "No setting or file that can be reverted explains the drop", _BISECT
    return "No setting clearly caused the drop", "To ask more questions, raise blame.max_runs."


def _figures(effect: SettingEffect) -> tuple[str, str]:
    return number(effect.effect, signed=True), interval(effect.ci_low, effect.ci_high, signed=True)


def _caveats(blame: Blame) -> Iterator[str]:
    for e in blame.settings:
        if e.reverted_with:
            yield f"{e.key} was reverted with {e.reverted_with}, since it fails alone: {e.problem}"
        elif e.problem:
            yield f"{e.key} can't be reverted: {e.problem}"
        elif e.n < blame.asked:
            yield f"With {e.key} reverted, {count(blame.asked - e.n, 'question')} had no score."
    if blame.failed:
        yield f"The pipeline fails on {count(blame.failed, 'question')}, counted as misses."
    if blame.unpaired:
        yield f"This leaves out {count(blame.unpaired, 'question')} without both scores."
