"""Reads the user's files: `ragci.yaml`, experiments, and options of the config groups.

Hydra would miss `.yml` files, misread a header after a BOM, and let a packaged file hide the
user's of the same name.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ragci.config.packaged import CONF, GROUPS, packaged_config
from ragci.errors import InputError, did_you_mean, missing_extra
from ragci.io.files import CONFLICT_MARK, Root, read_text

_SEVERAL_AT_ONCE = ("judge", "report")
"""Groups of which a run may have several, each under its own name."""
_SUFFIXES = (".yaml", ".yml")
_PACKAGE_HEADER = re.compile(r"^#\s*@package\s+(\S+)", re.MULTILINE)


class Layer(NamedTuple):
    """What one source says: `ragci.yaml`, an experiment or the command line."""

    choices: dict[str, Any]
    """The options that it picks, by group."""
    values: dict[str, Any]


class Option(NamedTuple):
    """What a choice in a group comes to, once each file's `defaults` are followed."""

    packaged: list[str]
    """The packaged options beneath it, for Hydra to compose."""
    copied: list[dict[str, Any]]
    """The keys of a packaged judge or report that the user extends under another name."""
    written: list[dict[str, Any]]
    """The keys of the user's files, the weakest first."""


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
    return nested(content)


def nested(content: dict[Any, Any]) -> dict[str, Any]:
    """Dotted keys become sections. A section with nothing under it is left out."""
    result: dict[str, Any] = {}
    for key, value in content.items():
        if value is None and key in (*GROUPS, "hydra"):
            continue
        *sections, name = str(key).split(".")
        holder = result
        for section in sections:
            holder = holder.setdefault(section, {})
            if not isinstance(holder, dict):
                raise InputError(f"{key}: {section} is set both to a value and to a section.")
        both_sections = isinstance(holder.get(name), dict) and isinstance(value, dict)
        holder[name] = holder[name] | value if both_sections else value
    return result


class Groups:
    """The options of each group. In `within`, a method gets the files that led to it."""

    def __init__(self, root: Root, config_dir: str | None) -> None:
        if config_dir is not None and not (root / config_dir).is_dir():
            raise InputError(f"config_dir: there is no folder at {config_dir}.")
        self._root = root
        self._users = {g: _files_in(root / config_dir / g) for g in GROUPS} if config_dir else {}
        self.replaced = {g: "default" for g, files in self._users.items() if "default" in files}
        """Picks the groups whose `default` the user has written anew."""

    def layers(self, content: dict[str, Any], within: tuple[Path, ...] = ()) -> list[Layer]:
        """Those of a project or an experiment: the experiments that it extends, then itself."""
        values = dict(content)
        defaults = values.pop("defaults", None) or []
        if not isinstance(defaults, list):
            raise InputError("`defaults` must be a list, with lines such as `- adapter: python`.")
        choices = {}
        for group in sorted(GROUPS & values.keys()):
            if not isinstance(values[group], dict):
                choices[group] = values.pop(group)
        extended = []
        for entry in defaults:
            if isinstance(entry, dict):
                choices |= {_group_of(str(key)): value for key, value in entry.items()}
            elif entry != "_self_":
                extended.append(entry)
        extended += _listed(choices.pop("experiment", None))
        return [*self.experiment(extended, within), Layer(choices, values)]

    def experiment(self, names: object, within: tuple[Path, ...] = ()) -> list[Layer]:
        """The layers of one experiment, of a list of them, or of None."""
        paths = [self._find("experiment", name, within) for name in _listed(names)]
        return [layer for path in paths for layer in self.layers(read_yaml(path), (*within, path))]

    def option(self, group: str, choice: object) -> Option:
        if group not in GROUPS:
            raise InputError(f"There is no config group {group}.{did_you_mean(group, GROUPS)}")
        if choice is None and group not in _SEVERAL_AT_ONCE:
            raise InputError(f"{group} can't be left out. Name one of its options.")
        option = Option([], [], [])
        for name in _listed(choice):
            self._add(option, group, name)
        return option

    def _add(
        self, option: Option, group: str, name: str, home: str = "", within: tuple[Path, ...] = ()
    ) -> None:
        """Add a file, after those that it extends. Their keys go to its own place, `home`."""
        path = self._find(group, name, within)
        usual = f"{group}.{path.stem}" if group in _SEVERAL_AT_ONCE else group
        if path.is_relative_to(CONF):
            if home in ("", usual):
                option.packaged.append(path.stem)
            else:
                option.copied.append(nested({home: packaged_config(f"{group}/{path.stem}")}))
            return
        content = read_yaml(path)
        header = _PACKAGE_HEADER.search(read_text(path))
        package = header[1].replace("_group_", group) if header else usual
        package = package.removeprefix("_global_").lstrip(".")
        home = home or package or usual
        has_default = (CONF / group / "default.yaml").is_file()
        bases = content.pop("defaults", ["default"] if has_default else [])
        if not isinstance(bases, list) or not all(isinstance(base, str) for base in bases):
            raise InputError(f"{path}: `defaults` must list other options of {group} by name.")
        for base in bases:
            if base != "_self_":
                self._add(option, group, base, home, (*within, path))
        option.written.append(nested({home: content}) if package else content)

    def _find(self, group: str, name: str, within: tuple[Path, ...]) -> Path:
        users, packaged = self._users.get(group, {}), _files_in(CONF / group)
        stem = name.removesuffix(".yaml").removesuffix(".yml")
        named = self._root / name if stem != name and (self._root / name).is_file() else None
        found = [path for path in (named, users.get(stem), packaged.get(stem)) if path]
        # A file may extend the packaged one of the same name.
        for path in found:
            if path not in within:
                return path
        if found:
            raise InputError(f"{found[0]} includes itself.")
        options = sorted({*users, *packaged})
        hint = "" if self._users else " For your own, set config_dir in ragci.yaml."
        raise InputError(
            f"There is no {group} {stem!r}.{did_you_mean(stem, options)} "
            f"There are: {', '.join(options)}.{hint}"
        )


def _group_of(entry: str) -> str:
    """`gate` of `override /gate`, as a line of `defaults` may have it."""
    return entry.rpartition(" ")[2].lstrip("/")


def _files_in(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("*")) if path.suffix in _SUFFIXES}


def _listed(choice: object) -> list[str]:
    names = choice if isinstance(choice, list) else [choice]
    return [str(name) for name in names if name is not None]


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
            message = "ragci doesn't support ${hydra:...}. Paths start at the project's folder."
        raise InputError(f"{where}: {message}") from error
