"""From arguments and YAML to a checked, typed config.

Hydra composes the packaged options that are chosen. Then each layer sets its keys, the weakest
first: `ragci.yaml`, an experiment, the command line. The adapter's decorator fills in the rest.
A composition takes Hydra a tenth of a second, so it is reused by every point of a sweep.
"""

import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf

from ragci.config.layers import Groups, Layer, config_errors, read_project
from ragci.config.overrides import read_override
from ragci.config.packaged import CONF, GROUPS, packaged_config
from ragci.config.schema import validated
from ragci.config.settings import Node, Settings, flatten
from ragci.contract import AdapterSpec
from ragci.errors import InputError, did_you_mean
from ragci.io.files import Root
from ragci.io.secrets import hidden, holds_secret, remember_config

AdapterUse: TypeAlias = Literal["never", "if_configured", "always"]
"""Whether a command calls the pipeline. One that always does also finds rag-ci's adapter file."""
BUILTIN = "ragci.adapters.builtin.Builtin"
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
_TOP_K = "adapter.query.top_k"
_OF_SWEEPS = re.compile(r"hydra[./](launcher|sweeper|sweep|mode|job\.env_set)\b")


class Config(NamedTuple):
    settings: Settings
    recorded: dict[str, Any]
    """The same without secrets."""
    primary_is_default: bool


class _Merged(NamedTuple):
    config: DictConfig
    """Nothing in it is resolved or checked yet."""
    spec: AdapterSpec | None
    """None where no adapter of the user's was imported."""
    parameters: set[str]
    """The keys of the adapter's parameters that files set, whether packaged or the user's."""
    given: set[str]
    """The keys that the user sets, in files or on the command line."""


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
        overrides = [read_override(argument, sweeping) for argument in arguments]
        self.fixed = [override for override in overrides if not override.is_sweep]
        self.swept = [override for override in overrides if override.is_sweep]
        project = read_project(root) if project is None else project
        folder = (project | {o.key: o.value for o in self.fixed}).get("config_dir")
        self.groups = Groups(root, None if folder is None else str(folder))
        self._project = [Layer(self.groups.replaced, {}), *self.groups.layers(project)]
        self._by_keys: dict[tuple[str, ...], _Merged] = {}

    def checked(self, point: Mapping[str, Any] | None = None) -> Config:
        config, spec, _, given = self._at(point or {})
        raw: Any = OmegaConf.to_container(config)
        remember_config(raw)
        if missing := [key for key, value in flatten(raw) if value == "???"]:
            raise InputError(
                f"{', '.join(missing)}: `???` stands for a value that you must give. "
                f"Type {missing[0]}=VALUE, or for a secret '{missing[0]}=${{oc.env:NAME}}'."
            )
        with config_errors():
            resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        remember_config(resolved)
        is_chosen = "metrics.primary" in given or (spec and spec.primary_metric)
        return Config(validated(resolved), hidden(_as_written(raw, resolved)), not is_chosen)

    def config(self) -> tuple[DictConfig, AdapterSpec]:
        """Every layer applied, and nothing resolved or checked yet."""
        merged = self._at({})
        return merged.config, merged.spec or AdapterSpec()

    def resolved(self) -> dict[str, Any]:
        """For `--cfg job --resolve`. What reads the environment stays as it was written."""
        config = OmegaConf.create(_without_variables(OmegaConf.to_container(self.config()[0])))
        with config_errors():
            return dict(hidden(OmegaConf.to_container(config, resolve=True)))

    @property
    def choices(self) -> dict[str, Any]:
        """The option in use for each group, by the name that the user knows."""
        usual = [entry for entry in packaged_config("config")["defaults"] if type(entry) is dict]
        chosen = [*usual, *(layer.choices for layer in self._layers({}))]
        return {group: option for each in chosen for group, option in each.items()}

    def check_parameters(self, keys: Iterable[str]) -> Iterator[str]:
        """The schema can't know the parameters of a user's adapter, so typos are caught here.

        Yields a warning for each parameter that the adapter's decorator doesn't declare.
        """
        parameters = {_parameter_of(key) for key in keys if key.startswith(_PARAMETERS)}
        if not parameters:
            return
        merged = self._at({})
        if merged.spec is None:
            return
        declared = _declared_parameters(merged.spec)
        known = {*merged.parameters, *declared, _TOP_K}
        for key in sorted(parameters - known):
            name = key.rpartition(".")[2]
            near = [k for k in sorted(known) if did_you_mean(name, [k.rpartition(".")[2]], 0.78)]
            if near:
                raise InputError(
                    f"There is no setting {key}.{did_you_mean(key, near, 0)} "
                    f"To add it as a new parameter, write +{key}=..."
                )
            if declared:
                yield f"The adapter doesn't declare {key}; it gets it all the same."

    def ignored_hydra_keys(self, sweeping: bool) -> list[str]:
        """Hydra's own settings that were given, and that this command has no use for."""
        given = (dict(flatten(layer.choices | layer.values)) for layer in self._layers({}))
        keys = {key for each in given for key in each if key.startswith(("hydra.", "hydra/"))}
        return sorted(key for key in keys if not (sweeping and _OF_SWEEPS.match(key)))

    def multirun(self, task: Any, sweeper: str) -> Any:
        """Hand the task to a Hydra sweeper. Only here do the user's `hydra` settings apply."""
        choices = {g: option for g, option in self.choices.items() if g.startswith("hydra/")}
        if choices.setdefault("hydra/sweeper", sweeper) != sweeper:
            raise InputError(
                "hydra/sweeper: ragci brings its own. Choose how it cuts with sweep.policy."
            )
        overrides = [f"{group}={option}" for group, option in choices.items()]
        for typed in self.fixed:
            if typed.key.startswith("hydra."):
                overrides.append(f"{typed.prefix}{typed.key}={typed.text}")
        written = [{"hydra": layer.values.get("hydra") or {}} for layer in self._layers({})]
        with config_errors():
            # Left at once, so that an adapter can use Hydra too.
            with _hydra(OmegaConf.merge(self.config()[0], *written)) as hydra:
                pass
            return hydra.multirun("config", task, overrides, False)

    def _at(self, point: Mapping[str, Any]) -> _Merged:
        """A grid sets the same parameters again and again, which is quicker than a new merge."""
        with config_errors():
            if any(not k.startswith(_PARAMETERS) or isinstance(v, dict) for k, v in point.items()):
                return self._merged(point)
            if (keys := tuple(point)) not in self._by_keys:
                self._by_keys[keys] = self._merged(point)
            for key, value in point.items():
                OmegaConf.update(self._by_keys[keys].config, key, value, merge=False)
            return self._by_keys[keys]

    def _layers(self, point: Mapping[str, Any]) -> list[Layer]:
        """Weakest first. `adapter.file=rag.py` needs no `adapter=python` beside it."""
        values = {o.key: o.value for o in self.fixed if o.key in GROUPS or o.prefix != "~"}
        values |= {o.key: None for o in self.swept if o.key not in GROUPS} | dict(point)
        groups = [key for key in values if key in GROUPS or key.startswith("hydra/")]
        typed = Layer({group: values.pop(group) for group in groups}, values)
        experiment = self.groups.experiment(typed.choices.get("experiment"))
        layers = []
        earlier_keys: set[str] = set()
        is_users_adapter = False
        for choices, values in (*self._project, *experiment, typed):
            keys = dict(flatten(values)).keys() - earlier_keys
            implied = [kind for key, kind in _ADAPTER_IMPLIED_BY.items() if key in keys]
            if "adapter" in choices:
                is_users_adapter = bool(self.groups.option("adapter", choices["adapter"]).written)
            elif implied and not is_users_adapter:
                choices = {"adapter": implied[0]} | choices
            layers.append(Layer(choices, values))
            earlier_keys |= keys
        return layers

    def _merged(self, point: Mapping[str, Any]) -> _Merged:
        layers = self._layers(point)
        packaged, written = self._sources(layers)
        config: DictConfig = pickle.loads(_composed(packaged))
        config.merge_with(*written)
        parameters = {
            f"{prefix}{name}" for prefix in _PARAMETERS for name in _names_in(config, prefix[:-1])
        }
        for override in self.fixed:
            if override.prefix == "~":
                _delete(config, override.key)
            else:
                _set(config, override.key, override.value)
        for key, value in point.items():
            _set(config, key, value)
        _complete(config, self._root)
        # A swept key has no value until a point gives it one, so a declared default still holds.
        typed = {o.key: o.value for o in self.fixed if o.prefix != "~"}
        given = {key for values in (*written, typed, point) for key, _ in flatten(values)}
        if self._adapter_use == "never" or OmegaConf.select(config, "gate.run"):
            return _Merged(config, None, parameters, given)
        if "adapter" not in layers[-1].choices and self._finds_rag_ci_adapter(config):
            return self._merged({**point, "adapter": "python"})
        target = OmegaConf.select(config, "adapter._target_")
        is_users = target == FROM_FILE or (target and not str(target).startswith("ragci."))
        spec = self._declared(config, given) if is_users else None
        return _Merged(config, spec, parameters, given)

    def _finds_rag_ci_adapter(self, config: DictConfig) -> bool:
        """Whether a pipeline is needed, none is configured, and rag-ci's adapter file is there."""
        return (
            self._adapter_use == "always"
            and OmegaConf.select(config, "adapter._target_") == BUILTIN
            and OmegaConf.select(config, "corpus.path") is None
            and (self._root / packaged_config("adapter/python")["file"]).is_file()
        )

    def _sources(self, layers: list[Layer]) -> tuple[tuple[str, ...], list[dict[str, Any]]]:
        """The packaged options as Hydra's overrides, and the keys of the user's files in order."""
        final = {group: name for layer in layers for group, name in layer.choices.items()}
        packaged = set()
        written: list[dict[str, Any]] = []
        chosen: dict[str, Any] = {}
        for layer in layers:
            chosen |= layer.choices
            # The keys in a user's option have the strength of the layer that picks it.
            for group, name in layer.choices.items():
                if name == final[group] and not group.startswith(("experiment", "hydra/")):
                    option = self.groups.option(group, name)
                    packaged.add(f"{group}=[{','.join(option.packaged)}]")
                    written = [*option.copied, *written, *option.written]
            if layer is not layers[-1]:
                replaced = [group for group in chosen if chosen[group] != final[group]]
                written.append(_in_force(layer.values, replaced))
        return tuple(sorted(packaged)), written

    def _declared(self, config: DictConfig, given: set[str]) -> AdapterSpec:
        """Import the user's adapter, and set what its decorator says and nobody else has."""
        # The import may already fail with a secret in its message.
        remember_config({"adapter": OmegaConf.to_container(config.adapter)})
        node = config.adapter
        # `adapter._target_=...` stands on `adapter=python`, which has these two keys.
        if node._target_ != FROM_FILE and given.isdisjoint(("adapter.file", "adapter.name")):
            node.pop("file", None)
            node.pop("name", None)
        spec = self._declare({key: node.get(key) for key in ("_target_", "file", "name")})
        declared = _declared_parameters(spec)
        # The packaged `top_k` gives way to a declared one, of either kind.
        if _TOP_K not in given and declared.keys() & {_TOP_K, "adapter.index.top_k"}:
            _delete(config, _TOP_K)
        for key, value in declared.items():
            section, _, name = key.rpartition(".")
            if name not in _names_in(config, section):
                _set(config, key, value)
        if spec.primary_metric and "metrics.primary" not in given:
            _set(config, "metrics.primary", spec.primary_metric)
        return spec


@contextmanager
def _hydra(values: Any) -> Iterator[Any]:
    """Hydra, able to compose `config` with these values on top. The user's own Hydra waits."""
    ConfigStore.instance().store("ragci_project", values, package="_global_")
    theirs, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with initialize_config_dir(str(CONF), "ragci", version_base="1.3"):
            yield GlobalHydra.instance().hydra
    finally:
        GlobalHydra.instance().hydra = theirs


@cache
def _composed(overrides: tuple[str, ...]) -> bytes:
    """What Hydra makes of `conf/config.yaml`, pickled because that is the quickest copy."""
    with _hydra({}):
        config = compose("config", list(overrides))
    OmegaConf.set_struct(config, False)
    return pickle.dumps(config)


def _in_force(values: dict[str, Any], replaced: list[str]) -> dict[str, Any]:
    """A file's values, without those for an adapter or a provider that has been replaced since."""
    values = {key: value for key, value in values.items() if key != "hydra"}
    for group, kept in _KEPT_WITH_ANOTHER_OPTION.items():
        if group in values and group in replaced:
            values[group] = {key: value for key, value in values[group].items() if key in kept}
    return values


def _set(config: DictConfig, key: str, value: Any) -> None:
    """Unlike in Hydra, a new key needs no `+`: the schema catches a misspelt one."""
    # The layers have made the choices of groups, and only `multirun` reads Hydra's own keys.
    if key not in GROUPS and not key.startswith(("hydra.", "hydra/")):
        OmegaConf.update(config, key, value, force_add=True)


def _delete(config: DictConfig, key: str) -> None:
    section, _, name = key.rpartition(".")
    if key not in GROUPS and name in _names_in(config, section):
        del OmegaConf.select(config, section)[name]


def _names_in(config: DictConfig, section: str) -> list[Any]:
    """Nothing is resolved to find them, and a section that isn't there has none."""
    node = OmegaConf.select(config, section)
    return list(node) if isinstance(node, DictConfig) else []


def _complete(config: DictConfig, root: Root) -> None:
    """`report.html.path=x` needs no `report=html`, and rag-ci's golden file is found unasked."""
    for file in (CONF / "report").iterdir():
        keys = OmegaConf.select(config, f"report.{file.stem}")
        if isinstance(keys, DictConfig) and "_target_" not in keys:
            config.report[file.stem] = OmegaConf.merge(packaged_config(f"report/{file.stem}"), keys)
    usual = packaged_config("golden/default")["path"]
    is_unset = OmegaConf.select(config, "golden.path") == usual and not (root / usual).exists()
    if is_unset and (root / "golden.jsonl").is_file():
        config.golden.path = "golden.jsonl"


def _parameter_of(key: str) -> str:
    """`adapter.query.filters` of `adapter.query.filters.language`."""
    return ".".join(key.split(".")[:3])


def _declared_parameters(spec: AdapterSpec) -> dict[str, object]:
    kinds = zip(_PARAMETERS, (spec.index_time_params, spec.query_time_params), strict=True)
    return {f"{prefix}{p.name}": p.values[0] for prefix, params in kinds for p in params}


def _without_variables(raw: Any) -> Any:
    if isinstance(raw, dict):
        return {key: _without_variables(value) for key, value in raw.items()}
    if isinstance(raw, list):
        return [_without_variables(value) for value in raw]
    return raw.replace("${", "\\${") if "${oc.env" in str(raw) else raw


def _as_written(raw: Any, resolved: Any) -> Any:
    """The resolved config, except that what may come from a variable keeps the variable's name."""
    if isinstance(raw, dict) and isinstance(resolved, dict):
        return {key: _as_written(raw[key], value) for key, value in resolved.items()}
    if isinstance(raw, list) and isinstance(resolved, list):
        return [_as_written(*pair) for pair in zip(raw, resolved, strict=True)]
    if isinstance(raw, str) and "${" in raw:
        is_number = isinstance(resolved, int | float | None)
        if "oc.env" in raw or not is_number or holds_secret(str(resolved)):
            return raw
    return resolved
