"""From arguments and YAML to a checked, typed config.

Hydra composes the options that are chosen for each group. Then each layer sets its keys, the
weakest first: the adapter's decorator, `ragci.yaml`, an experiment, the command line.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from os.path import exists
from typing import Any, Literal, NamedTuple, TypeAlias

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override as Parsed
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from ragci.config.layers import Groups, Layer, config_errors, read_project
from ragci.config.packaged import CONF, packaged_config
from ragci.config.schema import type_of_key, validated
from ragci.config.settings import Node, Settings, flatten
from ragci.contract import AdapterSpec
from ragci.errors import InputError, did_you_mean
from ragci.io.files import Root
from ragci.io.secrets import hidden, redact, remember_config
from ragci.text.commands import key_of

_ARGUMENT = re.compile(r"(\+{0,2}|~)([A-Za-z_][\w./@-]*)(?:=(.*))?", re.DOTALL | re.ASCII)
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle|interval|tag|int|float|str)\(.*\)")

AdapterUse: TypeAlias = Literal["never", "if_configured", "always"]
"""Whether a command calls the pipeline. One that always does also finds rag-ci's adapter file."""
FROM_FILE = "ragci.adapters.python.from_file"
_ADAPTER_IMPLIED_BY = {
    "adapter.file": "python",
    "adapter._target_": "python",
    "adapter.path": "replay",
    "adapter.url": "http",
    "adapter.command": "command",
}
_KEPT_WITH_ANOTHER_OPTION = {"adapter": (), "llm": ("max_cost", "offline")}
"""Any other key of these groups is meant for the option that was chosen along with it."""
_PARAMETERS = ("adapter.index.", "adapter.query.")
_OF_SWEEPS = re.compile(r"hydra[./](launcher|sweeper|sweep|mode|job\.env_set)\b")
_RAG_CI_GOLDEN = "golden.jsonl"


@dataclass(frozen=True)
class Override:
    prefix: str
    key: str
    text: str
    """The value, in Hydra's grammar."""
    is_group: bool = False

    @property
    def argument(self) -> str:
        return f"{self.prefix}{self.key}={self.text}"

    @property
    def parsed(self) -> Parsed:
        return _parse(self.text)

    @property
    def is_sweep(self) -> bool:
        return self.prefix != "~" and self.parsed.is_sweep_override()

    @property
    def value(self) -> Any:
        return None if self.prefix == "~" else self.parsed.value()


def read_override(argument: str, groups: Collection[str], sweeping: bool) -> Override:
    parts = _ARGUMENT.fullmatch(argument)
    if parts is None or (parts[3] is None and parts[1] != "~"):
        raise InputError(f"{argument!r} is not an override. Write key=value, such as seed=1.")
    prefix, key, raw = parts[1], parts[2], parts[3] or ""
    is_group = key in groups or key.startswith("hydra/")
    if key == "reason":
        # Prose, such as a merge request's title, in which `${...}` is only text.
        raw = re.sub(r"(\\*)\$\{", r"\1\1\\${", raw)
    wanted = None if is_group else type_of_key(key)
    override = Override(prefix, key, _in_grammar(raw, wanted, sweeping), is_group)
    if override.is_sweep and not sweeping:
        raise InputError(
            f"{argument} gives several values. To try each, use `ragci sweep` or -m; "
            f"for one list, write {key}=[{raw}]."
        )
    return override


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _in_grammar(raw: str, wanted: str | None, sweeping: bool) -> str:
    already_quoted = len(raw) > 1 and raw[0] == raw[-1] and raw[0] in "'\""
    if raw == "null" or ((already_quoted or raw.startswith("${")) and _parses(raw)):
        return raw
    if wanted == "array" and not raw.startswith("["):
        raw = f"[{raw}]"
    if wanted == "string":
        if not sweeping or exists(raw) or "://" in raw:  # noqa: PTH110 (Path raises on long text)
            return quoted(raw)
        if not _SWEEP_FUNCTION.fullmatch(raw):
            return ",".join(map(quoted, raw.split(",")))
    is_prose = wanted is None and not sweeping and ", " in raw and raw[0] not in "[{"
    if is_prose:
        return quoted(raw)
    if _parses(raw):
        return raw
    if raw.startswith("[") and raw.endswith("]"):
        return f"[{_each_quoted(raw[1:-1])}]"
    if sweeping and _SWEEP_FUNCTION.fullmatch(raw):
        raise InputError(f"Can't read the sweep {raw}. Write it like range(200,900,200).")
    return _each_quoted(raw) if sweeping else quoted(raw)


def _each_quoted(items: str) -> str:
    stripped = (item.strip() for item in items.split(","))
    return ",".join(item if _parses(item) else quoted(item) for item in stripped)


def _parses(text: str) -> bool:
    try:
        _parse(text)
    except (HydraException, RecursionError):
        return False
    return True


@cache
def _parse(text: str) -> Parsed:
    return OverridesParser.create().parse_overrides([f"key={text}"])[0]


class Config(NamedTuple):
    settings: Settings
    recorded: dict[str, Any]
    """The same without secrets."""
    primary_is_default: bool


class Composer:
    """The config of one command line. A `point` sets more keys or groups, over everything else.

    `declare` imports the user's adapter and reads its decorator. `sweeping` admits overrides with
    several values, and leaves them in `swept`. `project` takes the place of `ragci.yaml`.
    """

    def __init__(
        self,
        root: Root,
        arguments: Sequence[str],
        declare: Callable[[Node], AdapterSpec] = lambda _: AdapterSpec(),
        adapter_use: AdapterUse = "never",
        sweeping: bool = False,
        project: dict[str, Any] | None = None,
    ) -> None:
        self._root, self._declare, self._adapter_use = root, declare, adapter_use
        self.arguments = list(arguments)
        project = read_project(root) if project is None else project
        folder = project.get("config_dir")
        for argument in arguments:
            if key_of(argument) == "config_dir":
                folder = read_override(argument, (), sweeping=False).value
        self.groups = Groups(root, None if folder is None else str(folder))
        self._project = [self.groups.replaced_defaults(), *self.groups.layers(project)]
        overrides = [read_override(argument, self.groups.names, sweeping) for argument in arguments]
        self.fixed = [override for override in overrides if not override.is_sweep]
        self.swept = [override for override in overrides if override.is_sweep]
        self._by_keys: dict[tuple[str, ...], tuple[DictConfig, AdapterSpec]] = {}
        self._known_parameters: set[str] | None = None

    def checked(self, point: Mapping[str, Any] | None = None) -> Config:
        config, spec = self.config(point)
        with config_errors():
            raw: Any = OmegaConf.to_container(config)
            remember_config(raw)
            if missing := [key for key, value in flatten(raw) if value == "???"]:
                raise InputError(
                    f"{', '.join(missing)}: `???` stands for a value that you must give. "
                    f"Type {missing[0]}=VALUE, or for a secret '{missing[0]}=${{oc.env:NAME}}'."
                )
            resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        resolved.pop("declared", None)
        remember_config(resolved)
        settings = validated(resolved)
        is_default = raw["metrics"]["primary"] == packaged_config("metrics/default")["primary"]
        recorded = hidden(_as_written(raw, resolved))
        return Config(settings, recorded, is_default and spec.primary_metric is None)

    def config(self, point: Mapping[str, Any] | None = None) -> tuple[DictConfig, AdapterSpec]:
        """Every layer applied, and nothing resolved or checked yet."""
        point = point or {}
        with config_errors():
            if not all(map(_is_plain_parameter, point, point.values())):
                return self._declared(point)
            # A grid sets the same keys again and again, which is far quicker than a new config.
            if (keys := tuple(point)) not in self._by_keys:
                self._by_keys[keys] = self._declared(point)
            for key, value in point.items():
                OmegaConf.update(self._by_keys[keys][0], key, value)
            return self._by_keys[keys]

    def resolved(self) -> dict[str, Any]:
        """For `--cfg job --resolve`. What reads the environment stays as it was written."""

        def escaped(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: escaped(item) for key, item in value.items()}
            if isinstance(value, list):
                return [*map(escaped, value)]
            return value.replace("${", "\\${") if "${oc.env" in str(value) else value

        with config_errors():
            config = OmegaConf.create(escaped(OmegaConf.to_container(self.config()[0])))
            resolved: Any = OmegaConf.to_container(config, resolve=True)
        resolved.pop("declared", None)
        return dict(hidden(resolved))

    @property
    def choices(self) -> dict[str, Any]:
        """The option in use for each group, by the name that the user knows."""
        usual = [entry for entry in packaged_config("config")["defaults"] if type(entry) is dict]
        chosen = [*usual, *(layer.choices for layer in self._layers({})), self._typed({}).choices]
        return {group: option for each in chosen for group, option in each.items()}

    def check_parameters(self, overrides: Iterable[Override]) -> list[str]:
        """The schema can't know the parameters of a user's adapter, so typos are caught here.

        Returns a warning for each parameter that the adapter's decorator doesn't declare.
        """
        spec, known, warnings = self.config()[1], self._known_parameters, []
        if known is None:
            return []
        known = known | _declared_defaults(spec).keys()
        for override in overrides:
            key = ".".join(override.key.split(".")[:3])
            if override.prefix or key in known or not key.startswith(_PARAMETERS):
                continue
            name = key.rpartition(".")[2]
            near = [k for k in sorted(known) if did_you_mean(name, [k.rpartition(".")[2]], 0.78)]
            if near:
                raise InputError(
                    f"There is no setting {key}.{did_you_mean(key, near, 0)} "
                    f"To add it as a new parameter, write +{key}=..."
                )
            if _declared_defaults(spec):
                warnings.append(f"The adapter doesn't declare {key}; it gets it all the same.")
        return warnings

    def ignored_hydra_keys(self, sweeping: bool) -> list[str]:
        """Hydra's own settings that were given, and that this command has no use for."""
        keys = [override.key for override in self.fixed]
        for layer in self._layers({}):
            keys += [*layer.choices, *dict(flatten(layer.values))]
        keys = [key for key in dict.fromkeys(keys) if key.startswith(("hydra.", "hydra/"))]
        return [key for key in keys if not (sweeping and _OF_SWEEPS.match(key))]

    def multirun(self, task: Any, sweeper: str) -> Any:
        """Hand the task to a Hydra sweeper. Only here do the user's `hydra` settings apply."""
        choices = {g: option for g, option in self.choices.items() if g.startswith("hydra/")}
        if choices.setdefault("hydra/sweeper", sweeper) != sweeper:
            raise InputError(
                "hydra/sweeper: ragci brings its own. Choose how it cuts with sweep.policy."
            )
        typed = [o.argument for o in self.fixed if o.key.startswith("hydra.")]
        written = [{"hydra": layer.values.get("hydra") or {}} for layer in self._layers({})]
        with config_errors():
            values: Any = OmegaConf.to_container(OmegaConf.merge(self.config()[0], *written))
            # Left at once, so that an adapter can use Hydra too.
            with self.groups.hydra(values) as hydra:
                overrides = [*self.groups.overrides(choices), *typed]
            return hydra.multirun("config", task, overrides, False)

    def _typed(self, point: Mapping[str, Any]) -> Layer:
        """The command line. Its values have dotted keys, and `_layered` sets them one by one."""
        given = {o.key: o.value for o in self.fixed if o.is_group or o.prefix != "~"}
        given |= {o.key: None for o in self.swept if not o.is_group} | dict(point)
        groups = [key for key in given if key in self.groups.names or key.startswith("hydra/")]
        return Layer({group: given.pop(group) for group in groups}, given)

    def _layers(self, point: Mapping[str, Any]) -> list[Layer]:
        """Weakest first. `adapter.file=rag.py` needs no `adapter=python` beside it."""
        typed = self._typed(point)
        experiment = self.groups.experiment(typed.choices.pop("experiment", None))
        layers, earlier_keys = [], set[str]()
        adapter: object = None
        for choices, values in (*self._project, *experiment, typed):
            keys = dict(flatten(values)).keys() - earlier_keys
            implied = [kind for key, kind in _ADAPTER_IMPLIED_BY.items() if key in keys]
            is_users_option = adapter is not None and self.groups.written_in("adapter", adapter)
            if implied and not is_users_option:
                choices = {"adapter": implied[0]} | choices
            layers.append(Layer(choices, values))
            adapter = choices.get("adapter", adapter)
            earlier_keys |= keys
        return layers

    def _layered(self, point: Mapping[str, Any]) -> DictConfig:
        """The groups and the files, without the values of the command line."""
        layers = self._layers(point)
        final = {group: option for layer in layers for group, option in layer.choices.items()}
        config = self.groups.compose({g: o for g, o in final.items() if not g.startswith("hydra/")})
        chosen: dict[str, Any] = {}
        for layer in layers:
            chosen |= layer.choices
            # The keys in a user's option have the strength of the layer that picks it.
            for group, option in layer.choices.items():
                if option == final[group]:
                    config.merge_with(*self.groups.written_in(group, option))
            if layer is not layers[-1]:
                config.merge_with(_in_force(layer.values, chosen, final))
        return config

    def _declared(self, point: Mapping[str, Any]) -> tuple[DictConfig, AdapterSpec]:
        config = self._layered(point)
        known = {f"{p}{name}" for p in _PARAMETERS for name in _keys_at(config, p.rstrip("."))}
        for override in self.fixed:
            if not override.is_group and not override.key.startswith("hydra."):
                _apply(config, override)
        for key in point.keys() - self.groups.names:
            OmegaConf.update(config, key, point[key], force_add=True)
        _complete_reports(config)
        _find_rag_ci_golden(self._root, config)
        if self._adapter_use == "never" or OmegaConf.select(config, "gate.run"):
            return config, AdapterSpec()
        target = OmegaConf.select(config, "adapter._target_")
        if self._wants_rag_ci_adapter(config, point):
            return self._declared({**point, "adapter": "python"})
        if target is None or (target != FROM_FILE and str(target).startswith("ragci.")):
            return config, AdapterSpec()
        # Importing the adapter may already fail with a secret in its message.
        remember_config({"adapter": OmegaConf.to_container(config.adapter)})
        node, unused = config.adapter, packaged_config("adapter/python")
        # `adapter._target_=...` stands on `adapter=python`, which has these two keys.
        if target != FROM_FILE and all(node.get(k, "") == unused[k] for k in ("file", "name")):
            del node["file"], node["name"]
        spec = self._declare({key: node.get(key) for key in ("_target_", "file", "name")})
        _apply_declaration(config, spec)
        if self._known_parameters is None:
            self._known_parameters = known
        return config, spec

    def _wants_rag_ci_adapter(self, config: DictConfig, point: Mapping[str, Any]) -> bool:
        builtin = packaged_config("adapter/builtin")["_target_"]
        return (
            self._adapter_use == "always"
            and "adapter" not in self._typed(point).choices
            and OmegaConf.select(config, "adapter._target_") == builtin
            and OmegaConf.select(config, "corpus.path") is None
            and (self._root / packaged_config("adapter/python")["file"]).is_file()
        )


def _in_force(
    values: dict[str, Any], chosen: Mapping[str, Any], final: Mapping[str, Any]
) -> dict[str, Any]:
    """A file's values, without those for an adapter or a provider that has been replaced since."""
    values = {key: value for key, value in values.items() if key != "hydra"}
    for group, kept in _KEPT_WITH_ANOTHER_OPTION.items():
        if group in values and group in chosen and chosen[group] != final[group]:
            values[group] = {key: value for key, value in values[group].items() if key in kept}
    return values


def _keys_at(config: DictConfig, key: str) -> list[Any]:
    section = OmegaConf.select(config, key)
    return list(section) if isinstance(section, DictConfig) else []


def _apply(config: DictConfig, override: Override) -> None:
    """Unlike in Hydra, a new key needs no `+`: the schema catches a misspelt one."""
    section, _, name = override.key.rpartition(".")
    if override.prefix != "~":
        OmegaConf.update(config, override.key, override.value, force_add=True)
    elif name in _keys_at(config, section):
        del OmegaConf.select(config, section)[name]


def _is_plain_parameter(key: str, value: object) -> bool:
    return key.startswith(_PARAMETERS) and isinstance(value, str | int | float | None)


def _declared_defaults(spec: AdapterSpec) -> dict[str, object]:
    kinds = zip(_PARAMETERS, (spec.index_time_params, spec.query_time_params), strict=True)
    return {f"{prefix}{p.name}": p.values[0] for prefix, params in kinds for p in params}


def _apply_declaration(config: DictConfig, spec: AdapterSpec) -> None:
    """`conf/` reads `declared` where a packaged default gives way to the decorator."""
    defaults = _declared_defaults(spec)
    config.declared = {"primary_metric": spec.primary_metric} if spec.primary_metric else {}
    if "adapter.query.top_k" in defaults:
        config.declared.top_k = defaults["adapter.query.top_k"]
    if "adapter.index.top_k" in defaults and OmegaConf.is_interpolation(
        config.adapter.query, "top_k"
    ):
        del config.adapter.query["top_k"]
    absent = object()
    for key, value in defaults.items():
        if OmegaConf.select(config, key, default=absent) is absent:
            OmegaConf.update(config, key, value, force_add=True)


def _complete_reports(config: DictConfig) -> None:
    """`report.html.path=out.html` needs no `report=html` beside it."""
    for name in _keys_at(config, "report"):
        keys = config.report[name]
        is_packaged = (CONF / "report" / f"{name}.yaml").is_file()
        if is_packaged and isinstance(keys, DictConfig) and "_target_" not in keys:
            config.report[name] = OmegaConf.merge(packaged_config(f"report/{name}"), keys)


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
    if isinstance(raw, str) and "${" in raw and not raw.startswith("${oc.select:declared."):
        is_number = isinstance(resolved, int | float | None)
        if "oc.env" in raw or not is_number or redact(str(resolved)) != str(resolved):
            return raw
    return resolved
