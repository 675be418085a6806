"""From arguments and YAML to a checked, typed config.

Layers, weakest first: `conf/`, the adapter's decorator, `ragci.yaml`, an experiment, arguments.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Literal, TypeAlias

import msgspec
from omegaconf import DictConfig, OmegaConf

from ragci.config import declared
from ragci.config.groups import Groups, read_project
from ragci.config.layering import Layers, config_errors
from ragci.config.overrides import read_override
from ragci.config.packaged import CONF, packaged_config
from ragci.config.settings import Settings, flatten
from ragci.config.validation import validate
from ragci.contract import AdapterSpec
from ragci.engine.components import Components
from ragci.engine.project import Project
from ragci.io.files import Root
from ragci.io.secrets import hidden, remember_config
from ragci.model.protocols import Console

AdapterUse: TypeAlias = Literal["never", "if_configured", "always"]
"""Whether a command calls the pipeline. One that always does also finds rag-ci's adapter file."""
_OF_SWEEPS = re.compile(r"hydra[./](launcher|sweeper|sweep|mode|job\.env_set)\b")
_RAG_CI_GOLDEN = "golden.jsonl"


class Composer:
    """Has Hydra compose the groups, then sets values itself so that a sweep varies them cheaply.

    `sweeping` admits overrides with several values; they are left to the sweeper, in `swept`.
    """

    def __init__(
        self,
        root: Root,
        arguments: Sequence[str],
        console: Console,
        cleanup: ExitStack,
        adapter_use: AdapterUse = "always",
        sweeping: bool = False,
    ) -> None:
        self.arguments, self._console, self._adapter_use = list(arguments), console, adapter_use
        self._root, self._cleanup, self._build = root, cleanup, Components(root, cleanup)
        written = read_project(root)
        folders = [
            read_override(a, (), False).value for a in arguments if a.startswith("config_dir=")
        ]
        folder = folders[-1] if folders else written.get("config_dir")
        self.groups = Groups(root, None if folder is None else str(folder))
        with config_errors():
            self.layers = Layers(written, self.groups)
        overrides = [read_override(argument, self.groups.names, sweeping) for argument in arguments]
        self.fixed = [override for override in overrides if not override.is_sweep]
        self.swept = [override for override in overrides if override.is_sweep]
        self._values = [o for o in self.fixed if not o.is_group and not o.key.startswith("hydra.")]
        self._by_names: dict[tuple[str, ...], tuple[DictConfig, AdapterSpec]] = {}

    def project(self, point: Mapping[str, Any] | None = None) -> Project:
        """`point` sets more keys or groups, over everything else."""
        config, spec = self.config(point)
        with config_errors():
            raw: Any = OmegaConf.to_container(config)
            remember_config(raw)
            resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        resolved.pop("declared", None)
        for config_form in (raw, resolved):
            complete_reports(config_form)
        remember_config(resolved)
        recorded = hidden(_as_written(raw, resolved))
        validate(resolved)
        settings = msgspec.convert(resolved, Settings, strict=False)
        is_default = raw["metrics"]["primary"] == packaged_config("metrics/default")["primary"]
        primary_is_default = is_default and spec.primary_metric is None
        given = settings, recorded, self.arguments, primary_is_default
        services = self._build, self._console, self._cleanup
        return Project(self._root, *given, *services, compose=self._elsewhere)

    def _elsewhere(self, root: Root, arguments: Sequence[str]) -> Project:
        return Composer(root, arguments, self._console, self._cleanup, "never").project()

    def resolved(self) -> dict[str, Any]:
        """For `--cfg job --resolve`. What reads the environment stays as it was written."""

        def escaped(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: escaped(own) for key, own in value.items()}
            if isinstance(value, list):
                return [*map(escaped, value)]
            return value.replace("${", "\\${") if "${oc.env" in str(value) else value

        with config_errors():
            config = OmegaConf.create(escaped(OmegaConf.to_container(self.config()[0])))
            resolved: Any = OmegaConf.to_container(config, resolve=True)
        resolved.pop("declared", None)
        return dict(hidden(resolved))

    def ignored_hydra_keys(self, sweeping: bool) -> list[str]:
        """Hydra's own settings that were given, and that this command has no use for."""
        keys = [o.key for o in self.fixed if o.key.startswith(("hydra.", "hydra/"))]
        for content in self.layers.written():
            keys += [key for key, _ in flatten({"hydra": content.get("hydra") or {}})]
            choices = [
                key for entry in content["defaults"] if isinstance(entry, dict) for key in entry
            ]
            keys += [key.partition("/")[2] for key in choices if key.startswith("override /hydra")]
        return [key for key in dict.fromkeys(keys) if not (sweeping and _OF_SWEEPS.match(key))]

    def config(self, point: Mapping[str, Any] | None = None) -> tuple[DictConfig, AdapterSpec]:
        """Every layer applied, and nothing resolved or checked yet."""
        point = point or {}
        names = tuple(point)
        if not point or not all(map(_is_plain_parameter, names, point.values())):
            return self._layered(point)
        # A grid sets the same keys again and again, which is far quicker than a new config.
        if names not in self._by_names:
            self._by_names[names] = self._layered(point)
        config, spec = self._by_names[names]
        with config_errors():
            for key, value in point.items():
                OmegaConf.update(config, key, value)
        return config, spec

    def _layered(self, point: Mapping[str, Any]) -> tuple[DictConfig, AdapterSpec]:
        with config_errors():
            config = OmegaConf.create(self.layers.compose(self.hydra_overrides(point)))
            known = declared.parameter_keys(config)
            self._set_values(config, point)
            _find_rag_ci_golden(self._root, config)
            if self._adapter_use == "never" or OmegaConf.select(config, "gate.run"):
                return config, AdapterSpec()
            if self._wants_rag_ci_adapter(config, point):
                return self._layered({**point, "adapter": "python"})
            if not declared.is_users(config):
                return config, AdapterSpec()
            # Importing the adapter may already fail with a secret in its message.
            remember_config(OmegaConf.to_container(config.adapter))
            spec = declared.declaration(config, self._build)
            declared.apply_declaration(config, spec)
            if point.keys() <= {"adapter"}:
                declared.check_parameters([*self._values, *self.swept], known, spec, self._console)
        return config, spec

    def hydra_overrides(self, point: Mapping[str, Any]) -> list[str]:
        """The group choices, and Hydra's own settings."""
        choices = {o.key: None if o.prefix == "~" else o.value for o in self.fixed if o.is_group}
        choices |= {key: value for key, value in point.items() if key in self.groups.names}
        keys = [*(override.key for override in (*self._values, *self.swept)), *point]
        own = [f"{o.prefix}{o.key}={o.text}" for o in self.fixed if o.key.startswith("hydra.")]
        return self.layers.overrides(choices, keys) + own

    def _set_values(self, config: DictConfig, point: Mapping[str, Any]) -> None:
        for override in self._values:
            if override.prefix == "~":
                section, _, name = override.key.rpartition(".")
                if isinstance(holder := OmegaConf.select(config, section), DictConfig):
                    holder.pop(name, None)
            else:
                OmegaConf.update(config, override.key, override.value, force_add=True)
        for key, value in point.items():
            if key not in self.groups.names:
                OmegaConf.update(config, key, value, force_add=True)

    def _wants_rag_ci_adapter(self, config: DictConfig, point: Mapping[str, Any]) -> bool:
        return (
            self._adapter_use == "always"
            and "adapter" not in [*point, *(override.key for override in self.fixed)]
            and config.adapter.get("_target_") == packaged_config("adapter/builtin")["_target_"]
            and OmegaConf.select(config, "corpus.path") is None
            and (self._root / packaged_config("adapter/python")["file"]).is_file()
        )


def _is_plain_parameter(key: str, value: object) -> bool:
    is_parameter = key.startswith(("adapter.index.", "adapter.query."))
    return is_parameter and isinstance(value, str | int | float | None)


def complete_reports(config: dict[str, Any]) -> None:
    """`report.html.path=out.html` needs no `report=html` beside it."""
    reports = config["report"] if isinstance(config.get("report"), dict) else {}
    for name, keys in reports.items():
        is_packaged = (CONF / "report" / f"{name}.yaml").is_file()
        if is_packaged and isinstance(keys, dict) and "_target_" not in keys:
            reports[name] = packaged_config(f"report/{name}") | keys


def _find_rag_ci_golden(root: Root, config: DictConfig) -> None:
    default = packaged_config("golden/default")["path"]
    unset = OmegaConf.select(config, "golden.path") == default and not (root / default).exists()
    if unset and (root / _RAG_CI_GOLDEN).is_file():
        config.golden.path = _RAG_CI_GOLDEN


def _as_written(raw: Any, resolved: Any) -> Any:
    """The resolved config, except that what may come from a variable keeps the variable's name."""
    if isinstance(raw, dict) and isinstance(resolved, dict):
        return {key: _as_written(raw[key], value) for key, value in resolved.items()}
    if isinstance(raw, list) and isinstance(resolved, list):
        return [_as_written(*pair) for pair in zip(raw, resolved, strict=True)]
    if isinstance(raw, str) and "${" in raw:
        may_hide_a_secret = "oc.env" in raw or not isinstance(resolved, int | float | None)
        if may_hide_a_secret and not raw.startswith("${oc.select:declared."):
            return raw
    return resolved
