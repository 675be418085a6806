"""Which settings differ from the baseline's, and taking the baseline's in their place."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ragci.core.decisions import SettingChange
from ragci.core.errors import InputError
from ragci.core.runs import RunInfo
from ragci.core.settings import Settings
from ragci.core.settings.base import flatten

_RULE = (
    "gate.min_effect",
    "gate.alpha",
    "gate.metrics",
    "gate.slices",
    "gate.floor",
    "gate.max_missing",
    "gate.require_calibration",
    "metrics.threshold",
    "stats.cluster",
    "stats.resamples",
    "seed",
)
_STRICTER = {"gate.count_failures": True, "gate.on_inconclusive": "untrustworthy"}
_PIPELINE = ("adapter.", "corpus.", "golden.path", "llm.model")


def changed_settings(
    baseline: RunInfo, run: RunInfo, gate_config: Mapping[str, Any]
) -> list[SettingChange]:
    """The pipeline's settings come from the run, and the rule's from `gate_config`."""
    before = dict(flatten(baseline.config))
    after = {key: value for key, value in flatten(run.config) if key.startswith(_PIPELINE)}
    after |= {key: value for key, value in flatten(gate_config) if key in (*_RULE, *_STRICTER)}
    # A key that only one side has is a newer ragci's, unless it is the adapter's.
    keys = [key for key in after if key in before or key.startswith("adapter.")]
    keys += [key for key in before if key.startswith("adapter.") and key not in after]
    changes = [SettingChange(key, before.get(key), after.get(key)) for key in keys]
    changes += [
        SettingChange(f"{name} contents", digest[:8], run.fingerprints[name][:8])
        for name, digest in baseline.fingerprints.items()
        if name in run.fingerprints
    ]
    return [change for change in changes if change.before != change.after]


def with_rule_of(baseline: RunInfo, settings: Settings) -> Settings:
    """A merge request can then make the gate stricter on failures, and change nothing else."""
    stored = dict(flatten(baseline.config))
    kept = {key: stored[key] for key in _RULE if key in stored}
    kept |= {key: strict for key, strict in _STRICTER.items() if stored.get(key) == strict}
    config = msgspec.to_builtins(settings)
    for key, value in {**kept, "metrics.primary": baseline.primary}.items():
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = value
    try:
        return msgspec.convert(config, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The baseline's gate settings can't be applied: {error}.") from error
