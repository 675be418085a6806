"""Catches slow decay: drops that each pass and are recorded, but add up.

A baseline keeps the scores of its origin, the recording that later ones are also held to. Only
those that differ from its own are stored, so a new or edited question starts at its first score.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.gate.comparable import incomparable_settings, why_incomparable
from ragci.gate.decide import decide
from ragci.gate.pairing import Pairing
from ragci.gate.records import Decay
from ragci.model.run import Metric, Origin, Run
from ragci.stats.resampling import TOLERANCE
from ragci.stats.rule import Comparison

STRICTER = 10
"""Every merge is tested against the same origin, so each test gets a tenth of alpha."""


def origin_of(baseline: Run) -> Origin:
    info = baseline.info
    return info.origin or Origin(info.id, info.created_at, info.commit)


def find_decay(
    baseline: Run,
    run: Run,
    gated: Sequence[Metric],
    steps: Sequence[Comparison],
    settings: Settings,
) -> Decay | None:
    """`steps` compare the run with the baseline. A run that adds nothing to a drop isn't blamed."""
    if not any(c.falls for c in steps) or not any(result.origin for result in baseline.results):
        return None
    drops = _decayed(_since_origin(baseline, run, gated, settings), steps)
    return Decay(origin_of(baseline), drops) if drops else None


def with_origin(
    previous: Run, run: Run, gated: Sequence[Metric], settings: Settings
) -> tuple[Run, str | None]:
    """The run with the origin of the baseline that it replaces, or else why it starts a new one."""
    gated = [m for m in gated if not m.timed and not why_incomparable(previous.info, [m])]
    if not gated or incomparable_settings(previous.info, run.info.config, run.info.fingerprints):
        return run, "it is measured in another way than the last baseline"
    steps = _compare(previous, run, gated, settings, settings.gate.alpha)
    since = _since_origin(previous, run, gated, settings)
    if any(c.blocks for c in steps) or _decayed(since, steps):
        return run, "the gate would have blocked it"
    overall = [c for c in since if c.slice is None]
    # Not the verdict, which denies `improved` to a gain that took much more text.
    alpha = settings.gate.alpha / STRICTER
    has_gained = any(c.p_gain <= alpha and abs(c.delta) >= c.min_effect for c in overall)
    if has_gained and not any(c.falls for c in overall):
        return run, "it is clearly better than the old origin"
    pairing, results = Pairing(previous, run, "group"), {r.id: r for r in run.results}
    for old, new in zip(pairing.before, pairing.after, strict=True):
        if new is not None:
            edited = {name for name, why in new.unscored.items() if why.kind == "edited"}
            first, own = old.scores | old.origin, results[new.id]
            origin = {
                name: first[name]
                for name in (metric.name for metric in gated)
                if name in first and name not in edited
                if name not in own.scores or abs(first[name] - own.scores[name]) > TOLERANCE
            }
            results[new.id] = replace(own, origin=origin)
    return Run(replace(run.info, origin=origin_of(previous)), list(results.values())), None


def _decayed(since: Sequence[Comparison], steps: Sequence[Comparison]) -> list[Comparison]:
    falling = {(c.metric, c.slice) for c in steps if c.falls}
    return [c for c in since if c.blocks and (c.metric, c.slice) in falling]


def _since_origin(
    baseline: Run, run: Run, gated: Sequence[Metric], settings: Settings
) -> list[Comparison]:
    first = [replace(result, scores=result.scores | result.origin) for result in baseline.results]
    alpha = settings.gate.alpha / STRICTER
    return _compare(Run(baseline.info, first), run, gated, settings, alpha)


def _compare(
    before: Run, run: Run, gated: Sequence[Metric], settings: Settings, alpha: float
) -> list[Comparison]:
    gate = replace(settings.gate, alpha=alpha, floor=None, count_failures=False)
    return decide(before, run, gated, gate, settings.stats, settings.seed).comparisons
