"""From metric names to the scorers that compute them: built in, of cost, or the user's own."""

import ast
import math
import re
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from ragci.errors import InputError, did_you_mean
from ragci.io.secrets import excerpt
from ragci.metrics.answers import ANSWER_METRICS, AnswerScorer, Declines
from ragci.metrics.digests import LABELS
from ragci.metrics.retrieval import ALL, MEASURES, TAKE_A_BUDGET, Cut, RetrievalScorer
from ragci.model.protocols import Scorer
from ragci.model.run import LATENCY, Metric, Score, Unscored
from ragci.model.trace import Observation
from ragci.record import fingerprint
from ragci.text.answers import without_thinking

_NAME = re.compile(r"([a-z_]+)@(?:([1-9][0-9]{0,8})(chars)?|all)")
_K_WHERE_THE_PRIMARY_HAS_NONE = 5
# As in rag-ci, whose adapters may declare just `mrr`.
_K_OF_A_BARE_PRIMARY = 10

_METHOD = 2
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_NOT_BEHAVIOUR = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx")


def parse_cut(name: str) -> Cut | None:
    parts = _NAME.fullmatch(name.strip().lower())
    if not parts or parts[1] not in MEASURES:
        return None
    return Cut(parts[1], int(parts[2] or ALL), bool(parts[3]))


def full_name(name: str, primary: str, others: Collection[str]) -> str:
    """Spell a metric's name in full, with its cut-off. `others` are judged and custom metrics."""
    plain = name.strip().lower()
    if name in others:
        return name
    if plain in AMOUNTS or plain in ANSWER_METRICS or plain in others:
        return plain
    if plain in MEASURES and name == primary:
        return str(Cut(plain, _K_OF_A_BARE_PRIMARY))
    if plain in MEASURES:
        like = parse_cut(primary)
        if like and (not like.in_chars or plain in TAKE_A_BUDGET):
            return str(like._replace(measure=plain))
        return str(Cut(plain, _K_WHERE_THE_PRIMARY_HAS_NONE))
    if (cut := parse_cut(name)) is None:
        raise InputError(f"There is no metric {name!r}.{_hint(plain, others)}")
    if cut.in_chars and cut.measure not in TAKE_A_BUDGET:
        raise InputError(
            f"{name}: only {', '.join(TAKE_A_BUDGET)} take a budget in characters. "
            f"Give {cut.measure} a number of chunks."
        )
    return str(cut)


def builtin_scorers(
    names: Iterable[str],
    threshold: float,
    declines: Declines | None = None,
) -> list[Scorer]:
    """Scorers for those of the full names that ragci computes itself."""
    names = list(dict.fromkeys(names))
    scorers: list[Scorer] = [
        RetrievalScorer([cut for name in names if (cut := parse_cut(name))], threshold),
        AnswerScorer([name for name in names if name in ANSWER_METRICS], declines or Declines()),
        UsageScorer([name for name in names if name in AMOUNTS]),
    ]
    return [scorer for scorer in scorers if scorer.metrics]


def _hint(name: str, others: Iterable[str]) -> str:
    size = re.search(r"([1-9][0-9]*(chars)?|(?<=@)all)$", name)
    cut_off = size[0] if size else _K_WHERE_THE_PRIMARY_HAS_NONE
    known = [*(f"{measure}@{cut_off}" for measure in MEASURES), *AMOUNTS, *ANSWER_METRICS, *others]
    return did_you_mean(name, known, 0.7) or (
        f" There are {', '.join(known)}. A judge's metric needs its judge: judge=NAME."
    )


def _context_chars(observation: Observation) -> float | None:
    if (retrieval := observation.trace.whole_retrieval) is None:
        return None
    chars = [len(chunk.text) for chunk in retrieval.all_chunks]
    # A TREC run names documents and has no text to count.
    return None if chars and not any(chars) else sum(chars)


def _searches(observation: Observation) -> float | None:
    retrieval = observation.trace.whole_retrieval
    return None if retrieval is None else len(retrieval.steps)


AMOUNTS: dict[str, Callable[[Observation], float | None]] = {
    LATENCY: lambda observation: observation.trace.latency_ms,
    "context_chars": _context_chars,
    "searches": _searches,
    "cost_usd": lambda observation: observation.trace.cost_usd,
}


class UsageScorer:
    def __init__(self, names: Sequence[str]) -> None:
        self.metrics = [
            Metric(name, "1", lower_is_better=True, timed=name == LATENCY) for name in names
        ]

    def score(self, observation: Observation) -> dict[str, Score]:
        return {
            metric.name: float(amount)
            for metric in self.metrics
            if (amount := AMOUNTS[metric.name](observation)) is not None
        }


class CustomScorer:
    """Wraps a user's metric: an object with `score(case, trace)`."""

    def __init__(self, name: str, metric: Any, config: object) -> None:
        if not callable(getattr(metric, "score", None)):
            raise InputError(f"metrics.custom.{name} needs a method score(case, trace).")
        self._name, self._metric = name, metric
        self._is_amount = bool(getattr(metric, "lower_is_better", False))
        # A `score` that is set on the instance is a function from elsewhere.
        start = getattr(metric, "__dict__", {}).get("score", type(metric))
        code = _Code(getattr(start, "__module__", ""))
        code.follow(code.home, getattr(start, "__qualname__", "").split(".")[:1])
        for target in _targets_in(config):
            code.follow_path(target.split("."))
        definition = f"{_METHOD};{fingerprint(sorted(code.statements), config)}"
        # It gets the whole case, so it may read any label that its code mentions.
        reads = tuple(label for label in LABELS if any(repr(label) in s for s in code.statements))
        needs: Literal["answer", "nothing"] = (
            "answer" if getattr(metric, "needs_answer", False) else "nothing"
        )
        self.metrics = [Metric(name, definition, needs, self._is_amount, reads=reads)]

    def score(self, observation: Observation) -> dict[str, Score]:
        trace = observation.trace
        # Citation marks stay, since such a metric is often about them.
        if trace.answer and (said := without_thinking(trace.answer.text)) != trace.answer.text:
            trace = replace(trace, answer=replace(trace.answer, text=said))
        try:
            value = self._metric.score(observation.question.case, trace)
            if value is None:
                return {}
            value = float(value)
        except (Exception, SystemExit) as error:
            return {self._name: Unscored("scorer", excerpt(f"{type(error).__name__}: {error}"))}
        if not math.isfinite(value) or not (self._is_amount or 0 <= value <= 1):
            return {self._name: Unscored("scorer", f"{self._name} gave {value}, off its scale")}
        return {self._name: value}


class _Module(NamedTuple):
    package: str
    folders: list[str]
    statements: list[ast.stmt]


class _Code:
    """The top-level statements that a name reaches, through the user's own modules."""

    def __init__(self, home: str) -> None:
        self.home = home
        self.statements: set[str] = set()
        self._modules: dict[str, _Module | None] = {}
        self._followed: set[tuple[str, ...]] = set()

    def follow_path(self, path: list[str]) -> None:
        """Follow a dotted name such as `helpers.text.clean`."""
        at = 1
        while at < len(path) and self._module(".".join(path[: at + 1])):
            at += 1
        self.follow(".".join(path[:at]), path[at:])

    def follow(self, name: str, path: list[str]) -> None:
        """Follow a name of a module with its attributes. With none, all the module counts."""
        if (name, *path) in self._followed or not (module := self._module(name)):
            return
        self._followed.add((name, *path))
        for statement in module.statements:
            self._follow_imports(module, _module_level(statement), path)
            if not _is_import(statement) and (not path or path[0] in _bound_by(statement)):
                self.statements.add(_behaviour(statement))
                for used in _names_used(statement, set()):
                    self._follow_imports(module, ast.walk(statement), used)
                    self.follow(name, used)

    def _follow_imports(self, module: _Module, nodes: Iterable[ast.AST], path: list[str]) -> None:
        for node in nodes:
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for alias in node.names:
                source = alias.name.split(".")
                bound = alias.asname or source[0]
                if isinstance(node, ast.ImportFrom):
                    with suppress(ImportError):
                        home = resolve_name("." * node.level + (node.module or ""), module.package)
                        source = [*home.split("."), *(path[:1] if bound == "*" else source)]
                elif not alias.asname:
                    source = source[:1]
                if bound == "*" or path[:1] in ([], [bound]):
                    self.follow_path([*source, *path[1:]])
                    # Which library's function it is counts, though its code doesn't.
                    if bound != "*" and not self._module(source[0]):
                        self.statements.add(".".join(source))

    def _module(self, name: str) -> _Module | None:
        if name not in self._modules:
            self._modules[name] = None
            with suppress(ImportError, ValueError, OSError, SyntaxError):
                self._modules[name] = self._read(name)
        return self._modules[name]

    def _read(self, name: str) -> _Module | None:
        """None for a library's module. Nothing is imported: that would run the user's code."""
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if loaded := sys.modules.get(name):
            file, folders = vars(loaded).get("__file__"), vars(loaded).get("__path__")
        else:
            package = self._module(parent) if parent else None
            path = package.folders if package else [] if parent else sys.path
            if (spec := PathFinder.find_spec(name.rpartition(".")[2], path)) is None:
                return None
            file, folders = spec.origin, spec.submodule_search_locations
        place = file or next(iter(folders or ()), "")
        is_library = "-packages" in place or place.startswith(sysconfig.get_path("stdlib"))
        if not place or top == "ragci" or (is_library and top != self.home.partition(".")[0]):
            return None
        statements = ast.parse(Path(file).read_bytes()).body if file else []
        return _Module(name if folders else parent, list(folders or ()), statements)


def _targets_in(config: object) -> Iterator[str]:
    if isinstance(config, dict) and isinstance(config.get("_target_"), str):
        yield config["_target_"]
    if isinstance(config, dict | list):
        for part in config.values() if isinstance(config, dict) else config:
            yield from _targets_in(part)


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _module_level(node: ast.AST) -> Iterator[ast.AST]:
    """The parts of a statement that run as its module is imported, outside functions."""
    if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test):
        return
    yield node
    if not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        for child in ast.iter_child_nodes(node):
            yield from _module_level(child)


def _bound_by(statement: ast.stmt) -> set[str]:
    """The names that it defines or changes, as `LIMIT = 3` and `WORDS.add("a")` do."""
    names = set()
    for node in _module_level(statement):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            names.update(_dotted(node)[:1])
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            names.update(_dotted(node.value.func)[:-1][:1])
    return names


def _dotted(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return [*owner, node.attr]
    if isinstance(node, ast.Subscript):
        return _dotted(node.value)
    return [node.id] if isinstance(node, ast.Name) else []


def _names_used(node: ast.AST, local: set[str]) -> Iterator[list[str]]:
    """Dotted names that may come from outside the statement."""
    if isinstance(node, _FUNCTIONS):
        inner = list(ast.walk(node))
        local = local | {part.arg for part in inner if isinstance(part, ast.arg)}
        local |= {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        local -= {name for part in inner if isinstance(part, ast.Global) for name in part.names}
        for default in filter(None, (*node.args.defaults, *node.args.kw_defaults)):
            yield from _names_used(default, set())
    if (path := _dotted(node)) and not any(isinstance(n, ast.Subscript) for n in ast.walk(node)):
        if path[0] not in local:
            yield path
        return
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in _NOT_BEHAVIOUR:
                yield from _names_used(child, local)


def _behaviour(node: object) -> str:
    """Code without its comments, docstrings, layout and types, alike in each version of Python."""
    if isinstance(node, list):
        return f"[{','.join(filter(None, map(_behaviour, node)))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    fields = (
        f"{name}={_behaviour(value)}"
        for name, value in ast.iter_fields(node)
        if name not in _NOT_BEHAVIOUR and value not in (None, [])
    )
    return f"{type(node).__name__}({','.join(fields)})"
