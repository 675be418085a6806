"""Gives the user's functions the arguments that they have parameters for."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ragci.model.case import Case

_EMPTY: dict[str, Callable[[], object]] = {"history": list, "inputs": dict}
_POSITIONS = {"index": 0, "trace": 0, "config": 1}


def context_taken(function: Callable[..., Any]) -> set[str]:
    """Which of `history` and `inputs` it takes. The first parameter is the question by any name."""
    with suppress(ValueError, TypeError):
        later = list(inspect.signature(function).parameters.values())[1:]
        named = (p for p in later if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        return {p.name for p in named} & _EMPTY.keys()
    return set()


def taking_what_it_needs(function: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function may take just the question."""
    if context_taken(function):
        return function
    needed = sum(
        parameter.default is parameter.empty or parameter.name in _POSITIONS
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is not parameter.VAR_KEYWORD
    )
    return lambda *arguments: function(*arguments[: max(1, needed)])


def asking(function: Callable[..., Any]) -> Callable[[Case, object, object], Any]:
    """`retrieve` or `answer` as a function of a case, the index or the trace, and the config."""
    if not (taken := context_taken(function)):
        return lambda case, *usual: function(case.question, *usual)
    signature = inspect.signature(function)
    first, *later = signature.parameters.values()
    positions = {p.name: _POSITIONS[p.name] for p in later if p.name in _POSITIONS}
    others = [
        p.name
        for p in later
        if p.name not in (*taken, *positions) and p.kind <= p.POSITIONAL_OR_KEYWORD
        if p.default is p.empty or inspect.ismethod(function)
    ]
    positions |= zip(others, sorted({0, 1} - set(positions.values())), strict=False)
    unset = (None, inspect.Parameter.empty)
    always = [name for name in taken if signature.parameters[name].default in unset]

    def ask(case: Case, *usual: object) -> Any:
        bound = signature.bind_partial()
        bound.arguments |= {name: usual[at] for name, at in positions.items()}
        bound.arguments |= {first.name: case.question, **{n: _EMPTY[n]() for n in always}}
        bound.arguments |= {name: value for name, value in case.context.items() if name in taken}
        return function(*bound.args, **bound.kwargs)

    return ask
