"""The user's own YAML: `ragci.yaml`, and the groups in `config_dir`.

ragci reads these files itself and hands them to Hydra's ConfigStore. Hydra would miss `.yml`
files, misread a header after a BOM, and let a packaged file hide the user's of the same name.
"""

import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ragci.config.packaged import CONF
from ragci.errors import InputError, did_you_mean
from ragci.io.files import CONFLICT_MARK, Root, read_text

SEVERAL_AT_ONCE = ("judge", "report")
"""Groups of which a run may have several, each under its own name."""
_SUFFIXES = (".yaml", ".yml")
_PACKAGE_HEADER = re.compile(r"^#\s*@package\s+(\S+)", re.MULTILINE)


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
    """The options of each config group: packaged, and the user's."""

    def __init__(self, root: Root, config_dir: str | None) -> None:
        self._root, self._packaged = root, _options_in(CONF)
        for group in ("experiment", *SEVERAL_AT_ONCE):
            self._packaged.setdefault(group, {})
        if config_dir is not None and not (root / config_dir).is_dir():
            raise InputError(f"config_dir: there is no folder at {config_dir}.")
        self._own = _options_in(root / config_dir) if config_dir else {}
        self._storing: set[Path] = set()
        self.stored: dict[str, tuple[dict[str, Any], str]] = {}
        """The user's files that are in use, with their packages, for Hydra's ConfigStore."""
        self.names = {name for name in self._packaged if name != "hydra"}

    def stored_name(self, group: str, option: object) -> Any:
        """What Hydra calls the option. A user's file is stored on the way."""
        if isinstance(option, list):
            return [self.stored_name(group, each) for each in option]
        if option is None or group not in self.names:
            return [] if option is None and group in SEVERAL_AT_ONCE else option
        name = str(option)
        if name.endswith(_SUFFIXES) and (self._root / name).is_file():
            return self._store(group, self._root / name)
        name = name.removesuffix(".yaml").removesuffix(".yml")
        own, packaged = self._own.get(group, {}), self._packaged[group]
        # A file may extend the packaged one of the same name.
        if name in own and own[name] not in self._storing:
            return self._store(group, own[name])
        if name in packaged:
            return name
        options = sorted({*own, *packaged})
        hint = "" if self._own else " For your own, set config_dir in ragci.yaml."
        raise InputError(
            f"There is no {group} {name!r}.{did_you_mean(name, options)} "
            f"There are: {', '.join(options)}.{hint}"
        )

    def as_overlay(self, content: dict[str, Any]) -> dict[str, Any]:
        """A project or experiment file in Hydra's terms. `adapter: python` is a choice too."""
        content = dict(content)
        defaults = content.pop("defaults", None) or []
        if not isinstance(defaults, list):
            raise InputError("`defaults` must be a list, with lines such as `- adapter: python`.")
        choices = {
            group: content.pop(group)
            for group in sorted(self.names & content.keys())
            if isinstance(content[group], str | list)
        }
        for group in self.names & content.keys():
            if not isinstance(content[group], dict | None):
                raise InputError(f"`{group}: {content[group]}` must be a name, or hold keys.")
        included = []
        for entry in defaults:
            if isinstance(entry, dict):
                choices |= {key.split()[-1].lstrip("/"): value for key, value in entry.items()}
            elif entry != "_self_":
                included.append(f"/experiment/{self.stored_name('experiment', entry)}")
        if experiment := choices.pop("experiment", None):
            included.append(f"/experiment/{self.stored_name('experiment', experiment)}")
        chosen = [{f"override /{g}": self.stored_name(g, option)} for g, option in choices.items()]
        return {"defaults": [*included, "_self_", *chosen], **content}

    def replaced_defaults(self) -> dict[str, str]:
        """Groups whose `default` the user has written anew."""
        return {g: "default" for g in self.names if "default" in self._own.get(g, {})}

    def _store(self, group: str, path: Path) -> str:
        if path in self._storing:
            raise InputError(f"{path} includes itself.")
        self._storing.add(path)
        content, header = read_yaml(path), _PACKAGE_HEADER.search(read_text(path))
        package = f"{group}.{path.stem}" if group in SEVERAL_AT_ONCE else group
        if group == "experiment":
            content, package = self.as_overlay(content), "_global_"
        else:
            bases = content.get(
                "defaults", ["default"] if "default" in self._packaged[group] else []
            )
            bases = [
                f"{self.stored_name(group, base)}@_here_" if isinstance(base, str) else base
                for base in bases
                if base != "_self_"
            ]
            content["defaults"] = [*bases, "_self_"]
        self._storing.remove(path)
        name = "own_" + re.sub(r"[^A-Za-z0-9_-]", lambda odd: f"{ord(odd[0]):x}", str(path))
        package = header[1] if header else package
        self.stored[f"{group}/{name}"] = content, package
        return name


def _options_in(folder: Path) -> dict[str, dict[str, Path]]:
    return {
        group.name: {
            path.stem: path for path in sorted(group.iterdir()) if path.suffix in _SUFFIXES
        }
        for group in folder.iterdir()
        if group.is_dir()
    }
