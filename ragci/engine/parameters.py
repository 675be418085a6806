"""Finds the parameters that a Python adapter never reads, from its source and before it runs.

Only `config["name"]`, `config.get("name")`, `"name" in config` and handing `config` to a plain
function are understood. After any other use, such as a copy, every parameter may be read.
"""

import ast
import inspect
import re
from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from typing import Any

from ragci.adapters.pipeline import Pipeline, Responder
from ragci.config.settings import flatten
from ragci.engine.project import Project
from ragci.errors import InputError, did_you_mean

_PARAMETER = re.compile(r"adapter\.(?:index|query)\.([^.=]+)")
_METHODS = ("build_index", "retrieve", "answer", "respond")
_DEEPEST_CALL = 6


class _UnknownUseError(Exception):
    """The config is used in a way that may read any of it."""


def takes(pipeline: Pipeline, name: str) -> bool:
    """Whether a parameter can have any effect on the pipeline."""
    if isinstance(pipeline.adapter, Responder) and not pipeline.adapter.sends(name):
        return False
    read = names_read(pipeline.adapter)
    return read is None or name in read


def require_read(
    project: Project, pipelines: Iterable[Pipeline], swept: Collection[str] = ()
) -> None:
    """Refuse a parameter that is overridden or swept, and that none of the pipelines reads."""
    read: set[str] = set()
    for pipeline in pipelines:
        if (names := names_read(pipeline.adapter)) is None:
            return
        read |= names
    for key in [*swept, *_overridden(project)]:
        found = _PARAMETER.match(key)
        if found is None or found[1] in read or _is_interpolated(project, found[1]):
            continue
        name = found[1]
        reads = f"It reads only {', '.join(sorted(read))}." if read else "It reads no parameter."
        way_out = "drop the override"
        if key in swept and not project.is_typed(key):
            way_out = f"leave it out of the sweep with '~{key}'"
        raise InputError(
            f"The adapter never reads {key}, so setting it would change nothing. {reads}"
            f'{did_you_mean(name, read)} Have it use config["{name}"], or {way_out}.'
        )


def _overridden(project: Project) -> Iterator[str]:
    """The keys that the command line sets, itself or through an experiment."""
    keys = [argument.lstrip("+").partition("=")[0] for argument in project.arguments]
    yield from keys
    if "experiment" in keys:
        composer = project.composer
        for layer in composer.groups.experiment(composer.choices["experiment"]):
            # An experiment asks for enough chunks, and the result warns where there are too few.
            yield from (key for key, _ in flatten(layer.values) if key != "adapter.query.top_k")


def _is_interpolated(project: Project, name: str) -> bool:
    """Whether another setting takes its value, as in `${adapter.index.size}`."""
    references = re.findall(r"\$\{(?!oc\.select:declared)[^}]*", str(project.composer.config()[0]))
    return any(name in re.findall(r"[\w-]+", reference) for reference in references)


def names_read(adapter: object) -> set[str] | None:
    """None where that can't be told, as for ragci's own adapters."""
    if type(adapter).__module__.startswith("ragci."):
        return None
    names: set[str] = set()
    try:
        for method in _METHODS:
            if (function := getattr(adapter, method, None)) is not None:
                for parameter in _config_parameters(function, method):
                    names.update(_names_read_from(function, parameter, 0))
    except (_UnknownUseError, OSError, SyntaxError, TypeError):
        return None
    return names


def _config_parameters(function: Any, method: str) -> list[str]:
    """Those of its parameters that may be given the config. Too many only hide an error."""
    parameters = _signature(function).parameters
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values()):
        raise _UnknownUseError
    later = [name for name in [*parameters][1:] if name not in ("history", "inputs")]
    if "config" in later:
        return ["config"]
    others = [name for name in later if name not in ("index", "trace")]
    # The index, or the trace, comes before the config under whichever name.
    return others[1:] if others == later and method != "build_index" else others


def _signature(function: Any) -> inspect.Signature:
    """A decorator's wrapper is taken as it is, since it may read the config itself."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise _UnknownUseError
    return inspect.signature(function, follow_wrapped=False)


def _names_read_from(function: Any, parameter: str, depth: int) -> Iterator[str]:
    code = function.__code__
    if depth > _DEEPEST_CALL or {"locals", "vars", "eval"} & set(code.co_names):
        raise _UnknownUseError
    source = inspect.getsource(code)
    # A method's source is indented.
    tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    for node in parents:
        if not (isinstance(node, ast.Name) and node.id == parameter):
            continue
        if not isinstance(node.ctx, ast.Load):
            continue
        use = parents[node]
        if isinstance(use, ast.Attribute | ast.keyword):
            use = parents[use]
        match use:
            case ast.Subscript(value=holder, slice=ast.Constant(str(name))) if holder is node:
                yield name
            case ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()]):
                yield name
            case ast.Call(ast.Attribute(holder, "get"), [ast.Constant(str(name)), *_]) if (
                holder is node
            ):
                yield name
            case ast.Call():
                callee = _callee(function, use.func)
                yield from _names_read_from(callee, _receiver(callee, use, node), depth + 1)
            case _:
                raise _UnknownUseError


def _callee(caller: Any, node: ast.expr) -> Any:
    """What a call such as `search(...)`, `self.search(...)` or `app.search(...)` runs."""
    first, *attributes = ast.unparse(node).split(".")
    code = caller.__code__
    if inspect.ismethod(caller) and first == code.co_varnames[0]:
        # What `self.store` holds may change later, so only the adapter's own methods are followed.
        if len(attributes) == 1 and hasattr(type(caller.__self__), attributes[0]):
            return getattr(caller.__self__, attributes[0])
    elif first not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        return reduce(_module_attribute, attributes, caller.__globals__.get(first))
    raise _UnknownUseError


def _module_attribute(module: object, name: str) -> object:
    return vars(module).get(name) if inspect.ismodule(module) else None


def _receiver(callee: Any, call: ast.Call, argument: ast.Name) -> str:
    """The name of the callee's parameter that gets the argument."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    if any(isinstance(given, ast.Starred) for given in call.args):
        raise _UnknownUseError
    for name, value in _signature(callee).bind_partial(*call.args, **keywords).arguments.items():
        if value is argument:
            return name
    raise _UnknownUseError
