"""Catches slow decay: drops that each pass and are recorded, but add up.

A baseline keeps the scores of its origin, the recording that later ones are also held to. Only
those that differ from its own are stored, so a new or edited question starts at its first score.
"""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from ragci.gate import words
from ragci.gate.comparable import incomparable_settings
from ragci.gate.finding import Finding
from ragci.gate.pairing import Pairing
from ragci.gate.records import Decay
from ragci.model.run import Origin, Run
from ragci.stats.resampling import TOLERANCE
from ragci.stats.rule import Comparison
from ragci.text.wording import sentence, share

STRICTER = 10
"""Every merge is tested against the same origin, so each test gets a tenth of alpha."""


def origin_of(baseline: Run) -> Origin:
    info = baseline.info
    return info.origin or Origin(info.id, info.created_at, info.commit)


def check_decay(pairing: Pairing) -> Iterator[Finding]:
    if decay := find_decay(pairing):
        c, origin = decay.comparisons[0], decay.origin
        commit = f" on {origin.commit[:8]}" if origin.commit else ""
        yield Finding(
            "decay",
            "block",
            f"Small drops have added up: {words.size(c, pairing.words)} in the baseline of "
            f"{origin.created_at[:10]}{commit}. {sentence(words.not_chance(c))} Since then, "
            f"{share(c.worse, c.n, 'question')} got worse and {c.better:,} better. This change "
            "alone would not block, but it adds to that.",
            "`ragci history` shows each step.",
        )


def find_decay(pairing: Pairing) -> Decay | None:
    """A run that adds nothing to a drop isn't blamed for it."""
    steps = pairing.comparisons
    falling = {(c.metric, c.slice) for c in steps if c.falls}
    if not falling or any(c.blocks for c in steps) or not any(r.origin for r in pairing.before):
        return None
    drops = [c for c in _since_origin(pairing) if c.blocks and (c.metric, c.slice) in falling]
    return Decay(origin_of(pairing.baseline), drops) if drops else None


def with_origin(pairing: Pairing) -> tuple[Run, str | None]:
    """The run with the origin of the baseline that it replaces, or else why it starts a new one."""
    previous, run = pairing.baseline, pairing.run
    names = [column.metric.name for column in pairing.columns if not column.metric.timed]
    if not names or incomparable_settings(previous.info, run.info):
        return run, "it is measured in another way than the last baseline"
    if any(c.blocks for c in pairing.comparisons) or find_decay(pairing):
        return run, "the gate would have blocked it"
    overall = [c for c in _since_origin(pairing) if c.slice is None]
    # Not the verdict, which denies `improved` to a gain that took much more text.
    alpha = pairing.rule.alpha / STRICTER
    has_gained = any(c.p_gain <= alpha and abs(c.delta) >= c.min_effect for c in overall)
    if has_gained and not any(c.falls for c in overall):
        return run, "it is clearly better than the old origin"
    results = {result.id: result for result in run.results}
    for old, new in pairing.pairs:
        edited = {name for name, why in new.unscored.items() if why.kind == "edited"}
        first, now = old.scores | old.origin, results[new.id].scores
        origin = {
            name: first[name]
            for name in names
            if name in first and name not in edited
            if name not in now or abs(first[name] - now[name]) > TOLERANCE
        }
        results[new.id] = replace(results[new.id], origin=origin)
    return Run(replace(run.info, origin=origin_of(previous)), list(results.values())), None


def _since_origin(pairing: Pairing) -> list[Comparison]:
    baseline = pairing.baseline
    first = [replace(result, scores=result.scores | result.origin) for result in baseline.results]
    since = dataclasses.replace(pairing, baseline=Run(baseline.info, first))
    return since.tested(dataclasses.replace(pairing.rule, alpha=pairing.rule.alpha / STRICTER))
