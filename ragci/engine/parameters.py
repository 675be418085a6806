"""Finds the parameters that a Python adapter never reads, from its source and before it runs.

`config` is followed into copies, local variables and plain functions, up to where it is read by
`config["name"]`, `config.get("name")` or `"name" in config`. After any other use, such as storing
or unpacking it, every parameter may be read.
"""

import ast
import inspect
import re
from collections.abc import Collection, Iterable, Iterator
from functools import reduce
from typing import Any

from ragci.adapters.pipeline import Pipeline
from ragci.adapters.python import Method
from ragci.config.settings import flatten
from ragci.engine.project import Project
from ragci.errors import InputError, did_you_mean
from ragci.text.commands import key_of

_PARAMETER = re.compile(r"adapter\.(index|query)\.[^.=]")
_COPYING = ("dict", "copy", "deepcopy", "copy.copy", "copy.deepcopy")
_DEEPEST_CALL = 6


def takes(pipeline: Pipeline, name: str) -> bool:
    """Whether a parameter can have any effect on the pipeline."""
    read = names_read(pipeline)
    is_sent = not pipeline.is_remote or pipeline.adapter.sends(name)
    return is_sent and (read is None or name in read)


def require_read(
    project: Project, pipelines: Iterable[Pipeline], swept: Collection[str] = ()
) -> None:
    """Refuse a parameter that is overridden or swept, and that none of the pipelines reads."""
    keys = [key for key in (*swept, *_overridden(project)) if _PARAMETER.match(key)]
    if not keys:
        return
    read: set[str] = set()
    for pipeline in pipelines:
        if (names := names_read(pipeline)) is None:
            return
        read |= names
    for key in keys:
        name = key.split(".")[2]
        if name in read or _is_interpolated(project, name):
            continue
        way_out = "drop the override"
        if key in swept and not project.is_typed(key):
            way_out = f"leave it out with '~{key}'"
        raise InputError(
            f"The adapter never reads {key}, so setting it would change nothing. It reads "
            f"{', '.join(sorted(read)) or 'no parameter'}.{did_you_mean(name, read)} Have it "
            f'use config["{name}"], or {way_out}.'
        )


def _overridden(project: Project) -> list[str]:
    """The keys that the command line sets, itself or through an experiment."""
    keys = [key_of(argument) for argument in project.arguments if not argument.startswith("~")]
    if "experiment" in keys:
        composer = project.composer
        # Where several experiments are swept, none is chosen.
        for layer in composer.groups.experiment(composer.choices.get("experiment")):
            # An experiment asks for enough chunks, and the result warns where there are too few.
            keys += [key for key, _ in flatten(layer.values) if key != "adapter.query.top_k"]
    return keys


def _is_interpolated(project: Project, name: str) -> bool:
    """Whether another setting takes its value, as in `${adapter.index.size}`."""
    written = str(project.composer.config()[0])
    return bool(re.search(rf"\$\{{[^}}]*\b{re.escape(name)}\b", written))


def names_read(pipeline: Pipeline) -> set[str] | None:
    """None where that can't be told, as for ragci's own adapters."""
    if type(pipeline.adapter).__module__.startswith("ragci."):
        return None
    methods = list(pipeline.methods.values())
    if pipeline.is_remote:
        methods.append(Method(pipeline.adapter.respond, "retrieve"))
    try:
        return {name for m in methods for name in _read_by(m.function, m.config_parameter, 0)}
    except (LookupError, AttributeError, OSError, SyntaxError, TypeError, ValueError):
        # `inspect` raises the others for what has no source or signature, such as C code.
        return None


def _read_by(function: Any, parameter: str | None, depth: int) -> Iterator[str]:
    """Raises a LookupError where the config may be read in a way that can't be followed."""
    code = function.__code__
    # A decorator's wrapper, or `*arguments`, may read the config under any name.
    is_opaque = hasattr(function, "__wrapped__") or code.co_flags & inspect.CO_VARARGS
    if is_opaque or depth > _DEEPEST_CALL or {"locals", "vars", "eval"} & set(code.co_names):
        raise LookupError
    source = inspect.getsource(code)
    # A method's source is indented.
    tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    loads = [n for n in parents if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    # These expressions give the config or a copy of it. The list grows as more are found.
    configs: list[ast.AST] = [name for name in loads if name.id == parameter]
    for node in configs:
        use = parents[node]
        if isinstance(use, ast.Attribute | ast.keyword):
            use = parents[use]
        match use:
            case ast.Subscript(value=holder, slice=ast.Constant(str(name))) if holder is node:
                yield name
            case ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()]):
                yield name
            case ast.Call(ast.Attribute(holder, "get" | "pop"), [ast.Constant(str(name)), *_]) if (
                holder is node
            ):
                yield name
            case ast.Assign([ast.Name(alias)], value) if value is node and (
                alias in (*code.co_varnames, *code.co_cellvars)
            ):
                configs += [name for name in loads if name.id == alias and name not in configs]
            case _ if _is_a_copy(use, node):
                configs.append(use)
            case ast.Call():
                yield from _read_by(*_callee(function, use, node), depth + 1)
            case _:
                raise LookupError


def _is_a_copy(use: ast.AST, config: Any) -> bool:
    """As `dict(config)`, `config.copy()`, `{**config}`, `defaults | config` or `config or {}`."""
    match use:
        case ast.Call(ast.Attribute(holder, "copy"), []):
            return holder is config
        case ast.Call(callee, [first, *_]):
            return first is config and ast.unparse(callee) in _COPYING
        case ast.Dict(keys, values):
            return config in values and keys[values.index(config)] is None
        case ast.BinOp(left, ast.BitOr(), right):
            return config in (left, right)
    return isinstance(use, ast.BoolOp) and config in use.values


def _callee(caller: Any, call: ast.Call, argument: ast.AST) -> tuple[Any, str]:
    """The function that is called, and which of its parameters gets the argument.

    Only calls such as `search(...)`, `self.search(...)` and `app.search(...)` are followed.
    """
    first, *attributes = ast.unparse(call.func).split(".")
    code = caller.__code__
    callee = None
    if inspect.ismethod(caller) and first == code.co_varnames[0]:
        # What `self.store` holds may change later, so only the adapter's own methods are followed.
        if hasattr(type(caller.__self__), ".".join(attributes)):
            callee = getattr(caller.__self__, attributes[0])
    elif first not in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        callee = reduce(lambda home, name: vars(home)[name], attributes, caller.__globals__[first])
    if callee is None or any(isinstance(given, ast.Starred) for given in call.args):
        raise LookupError
    keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    bound = inspect.signature(callee).bind_partial(*call.args, **keywords).arguments
    return callee, {id(value): name for name, value in bound.items()}[id(argument)]
