"""Has Hydra compose the config groups: `conf/`, then `ragci.yaml`, then an experiment."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ragci.config.groups import SEVERAL_AT_ONCE, Groups
from ragci.config.packaged import CONF, packaged_groups
from ragci.errors import InputError, missing_extra

_ADAPTER_IMPLIED_BY = {
    "adapter.file": "python",
    "adapter._target_": "python",
    "adapter.path": "replay",
    "adapter.url": "http",
    "adapter.command": "command",
}
# By all that went in. Hydra takes a tenth of a second, and sweeps compose often.
_composed: dict[str, dict[str, Any]] = {}


class Layers:
    def __init__(self, project: dict[str, Any], groups: Groups) -> None:
        self._groups = groups
        self._project = groups.as_overlay({**groups.replaced_defaults(), **project})
        chosen = [entry for entry in self._project["defaults"] if isinstance(entry, dict)]
        self.own_adapter = next(filter(None, (e.get("override /adapter") for e in chosen)), None)
        if self.own_adapter is None:
            self.own_adapter = _implied([f"adapter.{k}" for k in self._project.get("adapter", ())])
            if self.own_adapter is not None:
                self._project["defaults"].append({"override /adapter": self.own_adapter})

    def written(self) -> list[dict[str, Any]]:
        """The project file and the experiments in use, as Hydra gets them."""
        return [
            self._project,
            *(own for own, place in self._groups.stored.values() if place == "_global_"),
        ]

    @contextmanager
    def in_hydra(self, project: dict[str, Any] | None = None) -> Iterator[None]:
        """While this is open, Hydra can compose `config`. The user's own Hydra waits meanwhile."""
        from hydra import initialize_config_dir
        from hydra.core.config_store import ConfigStore
        from hydra.core.global_hydra import GlobalHydra

        store = ConfigStore.instance().store
        store("ragci_project", project or self._project, package="_global_")
        for name, (content, package) in self._groups.stored.items():
            store(name.partition("/")[2], content, name.partition("/")[0], package)
        theirs, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
        try:
            with initialize_config_dir(str(CONF), "ragci", version_base="1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = theirs

    def overrides(self, choices: Mapping[str, Any], keys: Collection[str]) -> list[str]:
        """Group choices in Hydra's words. `keys` are the values that will be set on top."""
        is_packaged = not str(self.own_adapter).startswith("own_")
        if "adapter" not in choices and is_packaged and (implied := _implied(keys)):
            choices = {**choices, "adapter": implied}
        overrides = []
        for group, option in choices.items():
            name = self._groups.stored_name(group, option)
            text = f"[{','.join(name)}]" if isinstance(name, list) else name or "null"
            overrides.append(f"{'+' if group == 'experiment' else ''}{group}={text}")
        return overrides

    def compose(self, overrides: Sequence[str]) -> dict[str, Any]:
        """Unresolved, and without Hydra's own section."""
        return self._plain(overrides) or self.by_hydra(overrides)

    def by_hydra(self, overrides: Sequence[str]) -> dict[str, Any]:
        from hydra import compose

        key = repr((self._project, self._groups.stored, list(overrides)))
        if key not in _composed:
            with self.in_hydra():
                config = compose("config", list(overrides), return_hydra_config=True)
            if self.own_adapter not in (None, config.hydra.runtime.choices.adapter):
                with self.in_hydra(self._for_another_adapter()):
                    config = compose("config", list(overrides), return_hydra_config=True)
            content: Any = OmegaConf.to_container(config)
            del content["hydra"]
            _composed[key] = content
        return _composed[key]

    def _plain(self, overrides: Sequence[str]) -> dict[str, Any] | None:
        """The same result for a project that only picks packaged options, and sets values.

        Starting Hydra is a third of a small gate's time. A test holds the two to each other.
        """
        _, *chosen = self._project["defaults"]
        if self._groups.stored or "hydra" in self._project or "???" in repr(self._project):
            return None
        if not all(isinstance(entry, dict) for entry in chosen):
            return None
        choices = {key.removeprefix("override /"): own for e in chosen for key, own in e.items()}
        for group, _, text in (override.partition("=") for override in overrides):
            choices[group] = [*filter(None, text[1:-1].split(","))] if text[:1] == "[" else text
        for group, option in choices.items():
            is_one = isinstance(option, str) and option != "null"
            if group not in self._groups.names - {"experiment"} or not (
                is_one or group in SEVERAL_AT_ONCE
            ):
                return None
        is_own = self.own_adapter in (None, choices.get("adapter"))
        project = self._project if is_own else self._for_another_adapter()
        return _merged(
            packaged_groups(choices), {k: project[k] for k in project if k != "defaults"}
        )

    def _for_another_adapter(self) -> dict[str, Any]:
        """The project's parameters are for its own adapter alone."""
        return {key: value for key, value in self._project.items() if key != "adapter"}


def _merged(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    both = {
        key for key in above if isinstance(above[key], dict) and isinstance(below.get(key), dict)
    }
    return below | above | {key: _merged(below[key], above[key]) for key in both}


@contextmanager
def config_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (
            not isinstance(error, OmegaConfBaseException)
            and type(error).__module__ != "hydra.errors"
        ):
            raise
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


def _implied(keys: Collection[str]) -> str | None:
    """`adapter.file=rag.py` needs no `adapter=python` beside it."""
    return next((kind for key, kind in _ADAPTER_IMPLIED_BY.items() if key in keys), None)
