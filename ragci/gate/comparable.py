"""Compares a run's settings with the baseline's, and applies the baseline's thresholds."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from ragci.config.packaged import CONF, packaged_config
from ragci.config.settings import Role, Settings, flatten, role_of
from ragci.errors import InputError
from ragci.gate.records import SettingChange
from ragci.gate.sources import changed_sources
from ragci.io.files import Root
from ragci.model.run import Metric, RunInfo

_OF_THE_RULE = (Role.RULE, Role.STRICT)


def why_incomparable(baseline: RunInfo, gated: Sequence[Metric]) -> list[str]:
    recorded = {metric.name: metric for metric in baseline.metrics}
    reasons = []
    for metric in gated:
        old = recorded.get(metric.name)
        if old is None:
            reasons.append(f"The baseline has no {metric.name}; its primary is {baseline.primary}.")
        elif old.definition != metric.definition:
            what = f"version of the judge {metric.judge}" if metric.judge else "definition"
            reasons.append(
                f"The baseline's {metric.name} comes from another {what} "
                f"({old.definition}, now {metric.definition})."
            )
    return reasons


def incomparable_settings(
    baseline: RunInfo, config: Mapping[str, Any], fingerprints: Mapping[str, str]
) -> list[SettingChange]:
    """The settings of a run that make it another measurement than the baseline's."""
    before, after = dict(flatten(baseline.config)), dict(flatten(config))
    roles = {Role.MEASURE}
    if baseline.fingerprints.get("corpus") != fingerprints.get("corpus"):
        roles.add(Role.DOCUMENTS)
    keys = [key for key in after if role_of(key) in roles]
    if after.get("corpus.sample") is not None:
        keys.append("seed")
    changes = [
        SettingChange(key, before[key] if key in before else _default(key), after[key])
        for key in keys
    ]
    return [change for change in changes if change.before != change.after]


def _default(key: str) -> Any:
    """What a baseline was recorded with, for a key that is newer than it."""
    section, _, rest = key.partition(".")
    if rest and (CONF / section / "default.yaml").is_file():
        return dict(flatten(packaged_config(f"{section}/default"))).get(rest)
    return dict(flatten(packaged_config("config"))).get(key)


def _is_of_the_pipeline(key: str) -> bool:
    return role_of(key) in (Role.PIPELINE, Role.DOCUMENTS, Role.MEASURE) or key == "llm.model"


def changed_settings(
    baseline: RunInfo, run: RunInfo, gate_config: Mapping[str, Any], root: Root | None = None
) -> list[SettingChange]:
    """The pipeline's settings come from the run, and the rule's from `gate_config`."""
    before = dict(flatten(baseline.config))
    after = {key: value for key, value in flatten(run.config) if _is_of_the_pipeline(key)}
    after |= {key: value for key, value in flatten(gate_config) if role_of(key) in _OF_THE_RULE}
    # The CI templates turn this on themselves, and it only makes the gate stricter.
    if after.get("gate.count_failures"):
        del after["gate.count_failures"]
    # A key that only one side has is a newer ragci's, unless it is the adapter's.
    keys = [key for key in after if key in before or key.startswith("adapter.")]
    keys += [key for key in before if key.startswith("adapter.") and key not in after]
    changes = [SettingChange(key, before.get(key), after.get(key)) for key in keys]
    changes += [
        SettingChange(f"{name} contents", digest[:8], run.fingerprints[name][:8])
        for name, digest in baseline.fingerprints.items()
        if name in run.fingerprints
    ]
    changes += changed_sources(baseline, run, root)
    return [change for change in changes if change.before != change.after]


def with_rule_of(baseline: RunInfo, settings: Settings) -> Settings:
    """The settings with the baseline's thresholds. A branch can only be stricter on failures."""
    stored = dict(flatten(baseline.config))
    kept = {
        key: value
        for key, value in stored.items()
        if role_of(key) is Role.RULE or (role_of(key) is Role.STRICT and value != _default(key))
    }
    config = msgspec.to_builtins(settings)
    for key, value in {**kept, "metrics.primary": baseline.primary}.items():
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = value
    try:
        return msgspec.convert(config, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The baseline's gate settings can't be applied: {error}.") from error
