"""Finds which changed settings caused a drop, by reverting each on a sample of the questions.

A changed file of the pipeline counts as a setting.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec.structs import replace

from ragci.gate.change_words import setting_text, settings_table
from ragci.gate.records import SettingChange
from ragci.record import Record
from ragci.report.view import Block, Paragraph, Table, View
from ragci.stats.resampling import TOLERANCE, Floats, Integers, bootstrap_interval, group_totals
from ragci.stats.rule import Comparison, Paired, Rule
from ragci.text.wording import count, interval, movement, number

Conclusion: TypeAlias = Literal[
    "no_drop", "settings", "only_together", "revert_together", "elsewhere", "unclear"
]
Measure: TypeAlias = Callable[[frozenset[str], Integers], Floats | str]
"""The scores at these positions with these settings reverted, or why that can't be run."""

_MOST_UNCHANGED, _FEWEST = 100, 6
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
    return max(_FEWEST, int((questions * max_runs - 1) / (settings + (settings > 1))))


def choose_sample(changes: Floats, most: int, seed: int) -> tuple[Integers, Floats]:
    """The positions of the questions to ask, and how many questions each stands for.

    Asking only those that got worse would blame any setting that merely reshuffles results.
    """
    worse, better = np.flatnonzero(changes < -TOLERANCE), np.flatnonzero(changes > TOLERANCE)
    same, changed = np.flatnonzero(np.abs(changes) <= TOLERANCE), len(worse) + len(better)
    unchanged = min(len(same), _MOST_UNCHANGED, max(most - changed, most // 3))
    share = min(1.0, (most - unchanged) / max(1, changed))
    gained = min(len(better), max(1, int(len(better) * share)))
    sizes = min(len(worse), max(1, most - unchanged - gained)), gained, unchanged
    rng, weights = np.random.default_rng([seed, 2]), np.zeros(len(changes))
    for stratum, size in zip((worse, better, same), sizes, strict=True):
        weights[rng.choice(stratum, size, replace=False)] = len(stratum) / max(1, size)
    return np.flatnonzero(weights), weights[weights > 0]


@dataclass
class Reverts:
    """The experiments on one sample. No set of settings is measured twice."""

    paired: Paired
    positions: Integers
    weights: Floats
    measure: Measure
    rule: Rule
    _scores: dict[frozenset[str], Floats | str] = field(default_factory=dict)

    def blame(self, keys: Sequence[str]) -> Blame:
        alone = {key: self._effect(key, [key]) for key in keys}
        valid = [key for key in keys if alone[key].effect is not None]
        effects = [e if e.key in valid else self._with_partner(e, keys) for e in alone.values()]
        effects.sort(key=lambda e: (e.effect is None, -self._harm(e.effect)))
        finding, culprits, whole = self._conclude([e for e in effects if e.effect is not None])
        return Blame(
            settings=effects,
            finding=finding,
            culprits=[effect.key for effect in culprits],
            all_reverted=whole,
            asked=len(self.positions),
        )

    def _conclude(
        self, effects: list[SettingEffect]
    ) -> tuple[Conclusion, list[SettingEffect], SettingEffect | None]:
        harmful = [effect for effect in effects if self._is_harmful(effect)]
        # Beside a large effect, one that the gate would let through is no culprit.
        unit = abs(float(self.paired.before.mean())) if self.paired.lower_is_better else 1.0
        least = (
            min(self.rule.min_effect * unit, self._harm(harmful[0].effect) / 2) if harmful else 0
        )
        harmful = [effect for effect in harmful if self._harm(effect.effect) >= least]
        drop = self._harm(float((self.paired.after - self.paired.before).mean()))
        if drop <= TOLERANCE:
            return "no_drop", harmful, None
        cures = [e for e in harmful if self._harm(e.effect) >= _MOST * drop and not e.reverted_with]
        if len(cures) > 1:
            # Separate harms would add up when they are reverted together.
            joint = self._effect("", [cure.key for cure in cures])
            first, second = (self._harm(cure.effect) for cure in cures[:2])
            if joint.effect is not None and self._harm(joint.effect) < first + second / 2:
                return "only_together", cures, None
        explained = sum(self._harm(effect.effect) for effect in harmful)
        if explained >= _MOST * drop:
            return "settings", harmful, None
        if not effects:
            return "elsewhere", [], None
        keys = {key for effect in effects for key in (effect.key, effect.reverted_with) if key}
        whole = self._effect("all", keys)
        if self._is_harmful(whole) and self._harm(whole.effect) - explained > drop / 2:
            return "revert_together", harmful, whole
        left = self._compare("", self._reverted(keys), self.paired.before[self.positions])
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

    def _reverted(self, keys: Sequence[str] | set[str]) -> Floats | str:
        if not (chosen := frozenset(keys)):
            return self.paired.after[self.positions]
        if chosen not in self._scores:
            self._scores[chosen] = self.measure(chosen, self.positions)
        return self._scores[chosen]

    def _effect(self, name: str, keys: Sequence[str] | set[str]) -> SettingEffect:
        return self._compare(name, self._reverted([]), self._reverted(keys))

    def _compare(self, name: str, after: Floats | str, before: Floats | str) -> SettingEffect:
        if isinstance(after, str) or isinstance(before, str):
            return SettingEffect(key=name, problem=after if isinstance(after, str) else str(before))
        both = ~np.isnan(after - before)
        changes, weights, rule = (after - before)[both], self.weights[both], self.rule
        groups = None if self.paired.groups is None else self.paired.groups[self.positions][both]
        sums, sizes = group_totals(changes * weights, groups)[0], group_totals(weights, groups)[0]
        rng = np.random.default_rng([rule.seed, 0])
        low, high = bootstrap_interval(sums.round(12), sizes, rule.alpha, rule.resamples, rng)
        effect = float(sums.sum() / sizes.sum())
        return SettingEffect(key=name, effect=effect, ci_low=low, ci_high=high, n=len(changes))

    def _harm(self, change: float | None) -> float:
        return (change or 0.0) * (1 if self.paired.lower_is_better else -1)

    def _is_harmful(self, effect: SettingEffect) -> bool:
        return min(self._harm(effect.ci_low), self._harm(effect.ci_high)) > TOLERANCE


def blame_view(blame: Blame, alpha: float) -> View:
    title, advice = _conclusion(blame)
    blocks: list[Block] = []
    if (seen := blame.comparison) is not None:
        name = f"{seen.metric} on {seen.slice}" if seen.slice else seen.metric
        calm = "" if blame.blocks else " That alone would not block."
        blocks.append(Paragraph(f"{name} {movement(seen.baseline, seen.candidate)}.{calm}"))
    blocks += [Paragraph(advice)] if advice else []
    if blame.settings:
        columns = ["setting", "baseline", "now", "effect", f"{1 - alpha:.0%} interval"]
        rows = [
            [e.key, setting_text(e.before), setting_text(e.after), *_figures(e)]
            for e in blame.settings
        ]
        if blame.all_reverted and len(rows) > 1:
            rows.append(["all at once", "", "", *_figures(blame.all_reverted)])
        blocks.append(Table("What each change did to the score", columns, rows, (3, 4)))
    caveats = [_caveat(effect, blame.asked) for effect in blame.settings]
    if blame.failed:
        caveats.append(
            f"The pipeline fails on {count(blame.failed, 'question')}, counted as misses."
        )
    if blame.unpaired:
        caveats.append(f"This leaves out {count(blame.unpaired, 'question')} without both scores.")
    blocks += [Paragraph(caveat, "warning") for caveat in caveats if caveat]
    blocks += settings_table("Also changed", ("baseline", "now"), blame.other_changes)
    if blame.asked:
        method = (
            "An effect is the score now, minus the score with that setting reverted. Each was "
            f"measured on {count(blame.asked, 'question')}, with "
            f"{count(blame.evaluations, 'call')} to the pipeline in all."
        )
        blocks.append(Paragraph(method, detail=True))
    return View(title, "warning" if blame.finding == "unclear" else "plain", blocks)


def _conclusion(blame: Blame) -> tuple[str, str]:
    *others, last = blame.culprits or [""]
    names = f"{', '.join(others)} and {last}" if others else last
    if not blame.settings:
        return (
            "No setting or file of the pipeline changed",
            "" if blame.finding == "no_drop" else _BISECT,
        )
    match blame.finding:
        case "no_drop":
            return (
                "There is no drop to explain",
                f"Other changes make up for {names}." if names else "",
            )
        case "settings":
            return f"{names} caused the drop", ""
        case "only_together":
            return (
                f"{names} only hurt together",
                "Reverting any one of them wins back most of the drop.",
            )
        case "revert_together":
            return (
                "The settings have to be reverted together",
                "No single one explains the drop, but reverting them all wins it back. Several may "
                "break the same questions: revert one for good, then run `ragci blame` again.",
            )
        case "elsewhere" if names:
            return f"{names} caused only part of the drop", _BISECT
        case "elsewhere":
            return "No setting that can be reverted explains the drop", _BISECT
    return "No setting clearly caused the drop", "To ask more questions, raise blame.max_runs."


def _figures(effect: SettingEffect) -> list[str]:
    return [number(effect.effect, True), interval(effect.ci_low, effect.ci_high, True)]


def _caveat(effect: SettingEffect, asked: int) -> str:
    if effect.reverted_with:
        return (
            f"{effect.key} was reverted together with {effect.reverted_with}, because it fails "
            f"alone: {effect.problem}"
        )
    if effect.problem:
        return f"{effect.key} can't be reverted: {effect.problem}"
    if effect.n < asked:
        return f"With {effect.key} reverted, {count(asked - effect.n, 'question')} had no score."
    return ""
