"""Reads `ragci.yaml`, experiments and the user's groups, and has Hydra compose the groups.

ragci reads these files itself and hands them to Hydra's ConfigStore. Hydra would miss `.yml`
files, misread a header after a BOM, and let a packaged file hide the user's of the same name.
"""

import pickle
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ragci.config.packaged import CONF
from ragci.errors import InputError, did_you_mean, missing_extra
from ragci.io.files import CONFLICT_MARK, Root, read_text

_SEVERAL_AT_ONCE = ("judge", "report")
"""Groups of which a run may have several, each under its own name."""
_SUFFIXES = (".yaml", ".yml")
_PACKAGE_HEADER = re.compile(r"^#\s*@package\s+(\S+)", re.MULTILINE)
_composed: dict[str, bytes] = {}
"""By all that went in, since a sweep or a notebook asks often. Unpickling is the quickest copy."""


class Layer(NamedTuple):
    """What one source says: `ragci.yaml`, an experiment or the command line."""

    choices: dict[str, Any]
    """The options that it picks, by group."""
    values: dict[str, Any]


class _UserOption(NamedTuple):
    content: dict[str, Any]
    package: str
    parts: list[dict[str, Any]]
    """The keys of the user's files that it extends, and then its own."""

    @property
    def written(self) -> list[dict[str, Any]]:
        """The parts, each at its place in the config."""
        package = self.package.removeprefix("_global_").lstrip(".")
        return [_nested({package: part}) if package else part for part in self.parts]


def read_project(root: Root) -> dict[str, Any]:
    found = [path for suffix in _SUFFIXES if (path := root / f"ragci{suffix}").exists()]
    if len(found) > 1:
        raise InputError("There is both a ragci.yaml and a ragci.yml. Keep one.")
    return read_yaml(found[0]) if found else {}


def read_yaml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if f"\n{CONFLICT_MARK}" in f"\n{text}":
        raise InputError(f"{path} has a merge conflict. Resolve it first.")
    try:
        if not isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode | None):
            raise InputError(f"{path} must hold `key: value` lines.")
        content: Any = OmegaConf.to_container(OmegaConf.create(text))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: this is not valid YAML: {error.problem}.") from error
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}.") from error
    return _nested(content)


def _nested(content: dict[Any, Any]) -> dict[str, Any]:
    """A key may be dotted, as on the command line. A section with nothing under it is empty."""
    nested: dict[str, Any] = {}
    for key, value in content.items():
        if value is None and (CONF / str(key)).is_dir():
            continue
        *sections, name = str(key).split(".")
        holder = nested
        for section in sections:
            holder = holder.setdefault(section, {})
            if not isinstance(holder, dict):
                raise InputError(f"{key}: {section} is set both to a value and to a section.")
        both_sections = isinstance(holder.get(name), dict) and isinstance(value, dict)
        holder[name] = holder[name] | value if both_sections else value
    return nested


class Groups:
    """The options of each config group, packaged and the user's, and the way into Hydra."""

    def __init__(self, root: Root, config_dir: str | None) -> None:
        if config_dir is not None and not (root / config_dir).is_dir():
            raise InputError(f"config_dir: there is no folder at {config_dir}.")
        self._root, self._packaged = root, _options_in(CONF)
        self._users = _options_in(root / config_dir) if config_dir else {}
        self._stored: dict[tuple[str, str], _UserOption] = {}
        self._reading: set[Path] = set()
        self.names = self._packaged.keys() - {"hydra"}

    def replaced_defaults(self) -> Layer:
        """Picks the groups whose `default` the user has written anew."""
        return Layer({g: "default" for g in self.names if "default" in self._users.get(g, {})}, {})

    def layers(self, content: dict[str, Any]) -> list[Layer]:
        """Those of a project or an experiment: the experiments that it extends, then itself."""
        values = dict(content)
        defaults = values.pop("defaults", None) or []
        if not isinstance(defaults, list):
            raise InputError("`defaults` must be a list, with lines such as `- adapter: python`.")
        choices = {}
        for group in sorted(self.names & values.keys()):
            if isinstance(values[group], str | list):
                choices[group] = values.pop(group)
            elif not isinstance(values[group], dict):
                raise InputError(f"`{group}: {values[group]}` must be a name, or hold keys.")
        extended = []
        for entry in defaults:
            if isinstance(entry, dict):
                choices |= {key.split()[-1].lstrip("/"): value for key, value in entry.items()}
            elif entry != "_self_":
                extended.append(entry)
        extended.append(choices.pop("experiment", None))
        return [*self.experiment(extended), Layer(choices, values)]

    def experiment(self, name: object) -> list[Layer]:
        """The layers of one experiment, of a list of them, or of None."""
        if name is None or isinstance(name, list):
            return [layer for each in name or () for layer in self.experiment(each)]
        path = self._find("experiment", name)
        with self._including(path):
            return self.layers(read_yaml(path))

    def written_in(self, group: str, option: object) -> list[dict[str, Any]]:
        """The keys that the user's own files set for this option, without the packaged ones."""
        names = self._name_in_hydra(group, option)
        keys = [(group, name) for name in (names if isinstance(names, list) else [names])]
        return [part for key in keys if key in self._stored for part in self._stored[key].written]

    def compose(self, choices: Mapping[str, Any]) -> DictConfig:
        """What Hydra makes of `conf/config.yaml` with these options. Nothing is resolved."""
        overrides = self.overrides(choices)
        if (key := repr((sorted(overrides), self._stored))) not in _composed:
            with self.hydra({}):
                _composed[key] = pickle.dumps(compose("config", overrides))
        config: DictConfig = pickle.loads(_composed[key])
        OmegaConf.set_struct(config, False)
        return config

    def overrides(self, choices: Mapping[str, Any]) -> list[str]:
        """The choices in Hydra's words."""
        names = {group: self._name_in_hydra(group, option) for group, option in choices.items()}
        return [
            f"{group}=[{','.join(name)}]" if isinstance(name, list) else f"{group}={name}"
            for group, name in names.items()
        ]

    @contextmanager
    def hydra(self, values: dict[str, Any]) -> Iterator[Any]:
        """Hydra, able to compose `config` with these values on top. The user's own Hydra waits."""
        store = ConfigStore.instance().store
        store("ragci_project", values, package="_global_")
        for (group, name), option in self._stored.items():
            store(name, option.content, group, option.package)
        shared = GlobalHydra.instance()
        theirs, shared.hydra = shared.hydra, None
        try:
            with initialize_config_dir(str(CONF), "ragci", version_base="1.3"):
                yield GlobalHydra.instance().hydra
        finally:
            GlobalHydra.instance().hydra = theirs

    def _find(self, group: str, option: object) -> Path:
        name = str(option)
        if name.endswith(_SUFFIXES) and (self._root / name).is_file():
            return self._root / name
        name = name.removesuffix(".yaml").removesuffix(".yml")
        users, packaged = self._users.get(group, {}), self._packaged[group]
        # A file may extend the packaged one of the same name.
        if name in users and not (users[name] in self._reading and name in packaged):
            return users[name]
        if name in packaged:
            return packaged[name]
        options = sorted({*users, *packaged})
        hint = "" if self._users else " For your own, set config_dir in ragci.yaml."
        raise InputError(
            f"There is no {group} {name!r}.{did_you_mean(name, options)} "
            f"There are: {', '.join(options)}.{hint}"
        )

    def _name_in_hydra(self, group: str, option: object) -> Any:
        """A user's file is stored on the way, under a name that no packaged file has."""
        if isinstance(option, list):
            return [self._name_in_hydra(group, each) for each in option]
        if option is None and group not in _SEVERAL_AT_ONCE:
            raise InputError(f"{group} can't be left out. Name one of its options.")
        if option is None or group not in self.names:
            return option or []
        if (path := self._find(group, option)).is_relative_to(CONF):
            return path.stem
        name = "user_" + re.sub(r"[^A-Za-z0-9_-]", lambda odd: f"{ord(odd[0]):x}", str(path))
        if (group, name) not in self._stored:
            with self._including(path):
                self._stored[group, name] = self._read_option(group, path)
        return name

    def _read_option(self, group: str, path: Path) -> _UserOption:
        content, header = read_yaml(path), _PACKAGE_HEADER.search(read_text(path))
        usual = f"{group}.{path.stem}" if group in _SEVERAL_AT_ONCE else group
        package = header[1].replace("_group_", group) if header else usual
        bases = content.pop("defaults", ["default"] if "default" in self._packaged[group] else [])
        if not isinstance(bases, list) or not all(isinstance(base, str) for base in bases):
            raise InputError(f"{path}: `defaults` must list other options of {group} by name.")
        home = usual if package == "_global_" else package
        names = [self._name_in_hydra(group, base) for base in bases if base != "_self_"]
        defaults = [*(f"{name}@_global_.{home}" for name in names), "_self_"]
        inherited = [self._stored[group, name] for name in names if (group, name) in self._stored]
        parts = [part for base in inherited for part in base.parts]
        return _UserOption(content | {"defaults": defaults}, package, [*parts, content])

    @contextmanager
    def _including(self, path: Path) -> Iterator[None]:
        if path in self._reading:
            raise InputError(f"{path} includes itself.")
        self._reading.add(path)
        try:
            yield
        finally:
            self._reading.remove(path)


def _options_in(folder: Path) -> dict[str, dict[str, Path]]:
    return {
        group.name: {
            path.stem: path for path in sorted(group.iterdir()) if path.suffix in _SUFFIXES
        }
        for group in folder.iterdir()
        if group.is_dir()
    }


@contextmanager
def config_errors() -> Iterator[None]:
    """Turns Hydra's and OmegaConf's errors into one line that names the key."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        inner = error.__cause__ or error.__context__
        cause = inner if isinstance(inner, OmegaConfBaseException) else error
        where = getattr(cause, "full_key", None) or "The config can't be composed"
        message = (str(cause).strip().splitlines() or [type(cause).__name__])[0]
        if extra := re.search(r"not find 'hydra/launcher/(joblib|submitit)", message):
            raise missing_extra("That launcher", extra[1]) from error
        if "HydraConfig was not set" in message or "interpolation type hydra" in message:
            message = (
                "ragci doesn't support ${hydra:...}. It makes no output folder, and a relative "
                "path starts at the project's folder, so write the value itself."
            )
        raise InputError(f"{where}: {message}") from error
