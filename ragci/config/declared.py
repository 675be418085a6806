"""The layer that an adapter's decorator adds, between the packaged defaults and the project."""

from collections.abc import Iterable

from omegaconf import DictConfig, OmegaConf

from ragci.adapters.pipeline import declared_by, first_values
from ragci.config.overrides import Override
from ragci.contract import AdapterSpec
from ragci.engine.components import FROM_FILE, Components
from ragci.errors import InputError, did_you_mean
from ragci.model.protocols import Console

_KINDS = ("index", "query")


def is_users(config: DictConfig) -> bool:
    target = config.adapter.get("_target_")
    return target == FROM_FILE or not str(target).startswith("ragci.")


def declaration(config: DictConfig, build: Components) -> AdapterSpec:
    """Imports the user's adapter, and builds nothing."""
    node = config.adapter
    # `adapter=python adapter._target_=...` leaves these two behind.
    left_over = node.get("file") == "ragci_adapter.py" and node.get("name", "") is None
    if left_over and node.get("_target_") != FROM_FILE:
        del node["file"], node["name"]
    return declared_by(
        build.adapter_class({key: node.get(key) for key in ("_target_", "file", "name")})
    )


def defaults_of(spec: AdapterSpec) -> dict[str, object]:
    kinds = zip(_KINDS, (spec.index_time_params, spec.query_time_params), strict=True)
    return {f"adapter.{kind}.{p.name}": p.values[0] for kind, params in kinds for p in params}


def apply_declaration(config: DictConfig, spec: AdapterSpec) -> None:
    """`conf/` reads `declared` where a packaged default gives way to the decorator."""
    declared = first_values(spec)
    config.declared = {"primary_metric": spec.primary_metric} if spec.primary_metric else {}
    if "top_k" in declared:
        config.declared.top_k = declared["top_k"]
    if any(p.name == "top_k" for p in spec.index_time_params) and OmegaConf.is_interpolation(
        config.adapter.query, "top_k"
    ):
        del config.adapter.query["top_k"]
    absent = object()
    for key, value in defaults_of(spec).items():
        if OmegaConf.select(config, key, default=absent) is absent:
            OmegaConf.update(config, key, value, force_add=True)


def parameter_keys(config: DictConfig) -> set[str]:
    return {f"adapter.{kind}.{name}" for kind in _KINDS for name in config.adapter.get(kind) or ()}


def check_parameters(
    overrides: Iterable[Override], known: set[str], spec: AdapterSpec, console: Console
) -> None:
    """The schema can't know a user's parameters, so typos are caught by what is declared."""
    known = known | defaults_of(spec).keys()
    by_name = {key.rpartition(".")[2]: key for key in sorted(known)}
    for override in overrides:
        key = ".".join(override.key.split(".")[:3])
        if (
            override.prefix
            or key in known
            or not key.startswith(("adapter.index.", "adapter.query."))
        ):
            continue
        name = key.rpartition(".")[2]
        if near := [full for other, full in by_name.items() if did_you_mean(name, [other], 0.78)]:
            raise InputError(
                f"There is no setting {key}.{did_you_mean(key, near, 0)} "
                f"To add it as a new parameter, write +{key}=..."
            )
        if defaults_of(spec):
            console.warn(f"The adapter doesn't declare {key}; it gets it all the same.")
