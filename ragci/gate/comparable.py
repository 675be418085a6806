"""What the settings say of a comparison: which metrics are gated, and whether two runs compare."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from ragci.config.compose import BUILTIN
from ragci.config.packaged import CONF, packaged_config
from ragci.config.settings import Role, Settings, flatten, role_of
from ragci.errors import InputError
from ragci.gate.setting_changes import SettingChange
from ragci.metrics.answers import GUARDS
from ragci.metrics.catalog import AMOUNTS, full_name
from ragci.model.run import Metric, RunInfo
from ragci.stats.resampling import TOLERANCE


class Limit(NamedTuple):
    """The worst mean that is allowed."""

    metric: Metric
    value: float
    key: str

    @property
    def kind(self) -> str:
        return f"limit:{self.metric.name}"

    def is_past(self, mean: float) -> bool:
        excess = mean - self.value
        return excess > TOLERANCE if self.metric.lower_is_better else excess < -TOLERANCE


def named_metrics(info: RunInfo, settings: Settings) -> list[Metric]:
    """The run's primary, and those of `gate.metrics`."""
    names = [info.primary, *settings.gate.metrics]
    return list(dict.fromkeys(filter(None, (_metric(info, name) for name in names))))


def answer_guards(info: RunInfo) -> list[str]:
    """The answer metrics that a run gates by default: those that it has, of a user's adapter."""
    if is_builtin(info) or info.config.get("runner", {}).get("answers") is False:
        return []
    return [metric.name for metric in info.metrics if metric.name in GUARDS]


def limits_of(info: RunInfo, settings: Settings) -> list[Limit]:
    gate = settings.gate
    named = [(name, value, "gate.limits") for name, value in gate.limits.items()]
    named += [] if gate.floor is None else [(info.primary, gate.floor, "gate.floor")]
    return [Limit(m, value, key) for name, value, key in named if (m := _metric(info, name))]


def _metric(info: RunInfo, name: str) -> Metric | None:
    by_name = {metric.name: metric for metric in info.metrics}
    return by_name.get(full_name(name, info.primary, by_name))


def is_builtin(info: RunInfo) -> bool:
    return bool(info.config.get("adapter", {}).get("_target_") == BUILTIN)


def is_comparable(baseline: RunInfo, metric: Metric) -> bool:
    return any((m.name, m.definition) == (metric.name, metric.definition) for m in baseline.metrics)


def incomparable_settings(baseline: RunInfo, run: RunInfo) -> list[SettingChange]:
    """The settings of a run that make it another measurement than the baseline's."""
    before, after = dict(flatten(baseline.config)), dict(flatten(run.config))
    roles = {Role.MEASURE}
    if baseline.fingerprints.get("corpus") != run.fingerprints.get("corpus"):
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


def with_rule_of(baseline: RunInfo, settings: Settings) -> Settings:
    """The settings with the baseline's rule. A branch can be stricter on failures and limits."""
    config = msgspec.to_builtins(settings)
    for key, value in (*_rule_in(baseline), ("metrics.primary", baseline.primary)):
        section, _, name = key.rpartition(".")
        (config[section] if section else config)[name] = value
    limits = baseline.config.get("gate", {}).get("limits", {})
    config["gate"]["limits"] = stricter_limits(limits, settings.gate.limits, baseline)
    try:
        return msgspec.convert(config, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"The baseline's gate settings can't be applied: {error}.") from error


def _rule_in(baseline: RunInfo) -> Iterator[tuple[str, Any]]:
    for key, value in flatten(baseline.config):
        is_strict = role_of(key) is Role.STRICT and value != _default(key)
        if is_strict or (role_of(key) is Role.RULE and not key.startswith("gate.limits.")):
            yield key, value


def stricter_limits(
    one: Mapping[str, float], other: Mapping[str, float], info: RunInfo
) -> dict[str, float]:
    amounts = {*AMOUNTS, *(metric.name for metric in info.metrics if metric.lower_is_better)}
    limits = {**one, **other}
    for name in one.keys() & other.keys():
        limits[name] = (min if name in amounts else max)(one[name], other[name])
    return limits
