"""Gives each column of a source its role: as the settings say, or else by the first rule to fit."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

from msgspec.structs import asdict

from ragci.config.settings import Columns
from ragci.engine.scan import homes_of
from ragci.errors import InputError, did_you_mean
from ragci.golden.sources import cells, roles
from ragci.golden.sources.nesting import Rows, fields_of, search
from ragci.io.rows import Row
from ragci.io.tables import column_name
from ragci.text.names import DocumentNames, is_file_name
from ragci.text.wording import count, some

_LONGEST_LABEL, _LONGEST_NAME, _SAMPLE, _MOST_LABELS = 100, 200, 200, 20
_NUMBER = re.compile(r"(?i)[+-]?\d+([.,]\d+)?(e-?\d+)?%?|nan|n/a|none|true|false")
_CITATION = re.compile(r"\[([^\[\]\n]{1,200}\.[A-Za-z]{2,4}(?:#page=\d+)?)\]")
_FEW_GROUPS = 15
_OF_PHRASES = ("must_contain", "must_not_contain", "forbidden_documents")


def _mostly(values: Iterable[Any], test: Callable[[Any], object]) -> bool:
    results = [bool(test(value)) for value in values]
    return bool(results) and 2 * sum(results) >= len(results)


class Column:
    """A column, and what its values look like."""

    def __init__(self, name: str, layout: "Layout") -> None:
        self.name = name
        self.layout = layout
        self.catalog = layout.catalog
        self.stem = re.sub(r"_?\d+\+?$", "", name)
        """`quote` for `quote_2`."""
        self.values = [row[name] for row in layout.rows if row.get(name) is not None]
        self.filled = [value for value in self.values if not cells.is_blank(value)]

    def is_named(self, pattern: str) -> bool:
        return roles.is_named(self.name, pattern)

    @cached_property
    def texts(self) -> list[str]:
        """The texts of its first rows, out of their lists."""
        return [text for value in self.filled[:_SAMPLE] for text in cells.loose_strings(value)]

    def holds_numbers(self) -> bool:
        return all(_NUMBER.fullmatch(str(value)) for value in self.values)

    def holds_scores(self) -> bool:
        return self.is_named(roles.METRIC) and self.holds_numbers()

    def holds_flags(self) -> bool:
        return None not in map(cells.as_flag, self.filled)

    def holds_pages(self) -> bool:
        """Whether it says `Page 3`, and not just `3`."""
        return _mostly(self.texts, lambda text: text[0] in "Pp" and cells.pages_of(text))

    def holds_labels(self) -> bool:
        """Whether it can be a stratum: short values that repeat, and that no pipeline produced."""
        labels = {str(value) for value in self.values}
        is_share = self.holds_numbers() and any(re.match(r"0[.,]\d", label) for label in labels)
        return not (
            is_share
            or self.holds_scores()
            or self.is_named(f"{roles.OUTPUT}|{roles.BOOKKEEPING}|{roles.ASSERTIONS}")
            or len(labels) > max(_MOST_LABELS, 0.9 * len(self.values))
            or any(len(label) > _LONGEST_LABEL or "\n" in label for label in labels)
            or any(cells.parsed(label, lists=True) != label for label in labels)
            or _mostly(self.texts, re.compile(cells.TIME_OF_DAY).match)
        )

    def holds_prose(self) -> bool:
        def is_prose(text: str) -> bool:
            is_sentence = len(text.encode()) > 40 and re.search(r"[.!?。]\s*$", text)
            if not is_sentence and len(text) <= _LONGEST_NAME:
                return False
            named = cells.document_names([text], self.catalog)
            return not any(is_file_name(name) or self.catalog.fitting(name) for name, _ in named)

        return _mostly(self.texts, is_prose)

    def holds_file_names(self) -> bool:
        """Whether it names documents so plainly that it can't hold quotes."""
        is_name = is_file_name if self.catalog.corpus is None else self.catalog.has_file
        is_short = all(len(text) < _LONGEST_NAME for text in self.texts)
        return is_short and 2 * sum(map(is_name, self.texts)) > len(self.texts)

    def names_documents(self) -> bool:
        named = [name for t in self.texts for name, _ in cells.document_names([t], self.catalog)]
        if self.catalog.corpus is None:
            return _mostly(named, is_file_name)
        may_be_ids = not self.holds_numbers() or self.is_named(".+ids?")
        # A PDF that the corpus lacks is a fault to report. A link may be a mere origin.
        is_lost = re.compile(r"(?i)[^:]+\.(?:pdf|docx?|md|txt|rst|html?)").fullmatch
        return may_be_ids and _mostly(named, lambda n: is_lost(n) or self.catalog.meaning(n))

    def quoted_chars(self) -> int:
        """Its length, if the corpus has its texts. Short ones may be there by chance."""
        shortest = 8 if self.is_named(roles.ABOUT_QUOTES) else 20
        long = [text for text in self.texts if len(text.encode()) >= shortest]
        is_long = 2 * len(long) >= len(self.texts)
        is_quoted = is_long and _mostly(long, homes_of(self.catalog.corpus, long).__contains__)
        return sum(map(len, long)) if is_quoted else 0

    def describes_passages(self) -> bool:
        """Whether it holds objects with a text or a document."""
        names = "|".join([*roles.IN_A_PASSAGE["quote"], *roles.IN_A_PASSAGE["document"]])
        objects = (fields for value in self.values[:_SAMPLE] for fields in cells.objects_in(value))
        keys = {key for fields in objects if "grade" not in fields for key in fields}
        return any(roles.is_named(key, f"{names}|url|source") for key in keys)

    def is_spare(self, unless: str) -> bool:
        """Whether it holds text, under a name that doesn't speak against a guess."""
        is_excluded = self.is_named(f"{unless}|{roles.RETRIEVED}|{roles.ASSERTIONS}")
        return bool(self.texts) and not is_excluded and not self.holds_numbers()


def _suits(role: str, column: Column) -> bool:
    """Whether a column's values allow the role that its name suggests."""
    match role:
        case "question":
            return not column.holds_numbers()
        case "answer" if column.is_named(roles.UNSURE):
            is_place = _mostly(column.texts, is_file_name) or column.holds_pages()
            is_assertion = column.name.startswith("_expected")
            return not (is_place or column.describes_passages() or is_assertion)
        case "quote":
            return not column.holds_file_names()
        case "document":
            return not column.holds_prose()
        case "page":
            return _mostly(column.filled, cells.pages_of)
        case "grade":
            return _mostly(column.values, lambda value: re.search(r"\d", str(value)))
        case "id" if "." in column.name:
            return roles.is_named(column.name.rpartition(".")[0], roles.WRAPPER)
        case "history" if column.is_named("conversation"):
            return _mostly(column.values, lambda value: len(str(value).split()) > 1)
        case "answerable":
            return column.holds_flags()
        case "unanswerable" | "multi_hop" | "must_pass" if column.name != role:
            return column.holds_flags()
        case "accepted_answers" | "must_contain" | "must_not_contain" if column.name != role:
            return not _mostly(column.filled, lambda value: str(value).lower() in ("true", "false"))
    return True


def _alone_asks(column: Column) -> bool:
    # In a table with no header, the first question would be taken for the column's name.
    headed = [c for c in column.layout.free if c.name.count("_") < 3 and c.name[-1] not in "?？؟"]
    return [c for c in headed if _mostly(c.texts, cells.is_question)] == [column]


def _is_not_of_a_run(column: Column) -> bool:
    others = column.layout.columns.values()
    return not any(c.holds_scores() or c.is_named(f"{roles.RETRIEVED}|contexts") for c in others)


def _safely_names_documents(column: Column) -> bool:
    # With no corpus to check it, a wrong name would keep a quote from being matched.
    is_checked = column.catalog.corpus is not None and not column.is_named("id|title")
    return (is_checked or "quote" not in column.layout.by_role) and column.names_documents()


def _is_in_every_answer(column: Column) -> bool:
    """Keywords that a right answer lacks are a question's topics."""
    held = [
        phrase.casefold() in str(answer).casefold()
        for row in column.layout.rows
        if (answer := column.layout.cell(row, "answer"))
        for phrase in cells.loose_strings(row.get(column.name))
    ]
    return bool(held) and all(held)


def _may_hold_answers(column: Column) -> int:
    """Answers seldom repeat, and most sheets have them after the questions."""
    layout, order = column.layout, list(column.layout.columns)
    if layout.by_role.keys() & {"accepted_answers", "must_contain"} or column.names_documents():
        return 0
    if roles.role_of(column.name) in roles.OF_A_PASSAGE:
        return 0
    if 2 * len(set(column.texts)) <= len(column.texts) or not column.is_spare(roles.NOT_ANSWERS):
        return 0
    is_after_the_questions = order.index(column.name) > order.index(layout.by_role["question"][0])
    return 2 if is_after_the_questions else 1


def _may_hold_phrases(column: Column) -> bool:
    is_listed = _mostly(column.filled, lambda v: isinstance(cells.parsed(v, lists=True), list))
    is_other = column.is_named(f"{roles.NOT_QUOTES}|{roles.UNSURE}|{roles.KIND}")
    is_short = 0 < max(map(len, column.texts), default=0) < 40
    return (is_listed or column.is_named(roles.TERM)) and is_short and not is_other


def _marks_unlabelled_rows(column: Column) -> bool:
    layout = column.layout
    marked = [row for row in layout.rows if cells.as_flag(row.get(column.name))]
    is_open = layout.has_passages and "answerable" not in layout.by_role and column.holds_flags()
    labels = (layout.cell(row, role) for row in marked for role in roles.OF_A_PASSAGE)
    return bool(marked) and is_open and not any(labels)


def _has_files_of_the_corpus(column: Column) -> bool:
    has_corpus = column.catalog.corpus is not None
    return has_corpus and column.is_spare(roles.NOT_QUOTES) and column.holds_file_names()


def _may_name_documents(column: Column) -> bool:
    is_needed = not column.layout.has_passages and column.is_spare(roles.OUTPUT)
    return is_needed and column.names_documents()


class Rule(NamedTuple):
    """A role that has no column yet takes a free one whose name and values fit."""

    role: str
    names: list[str]
    test: Callable[[Column], float]
    """Among columns whose names fit equally well, the highest wins."""
    hint: str = ""
    """Where the rule is unsure, it only says this of the column, and names the key."""


_ANY, _UNSURE = [".*"], [roles.UNSURE]
RULES = [
    *(Rule(role, names, partial(_suits, role)) for role, names in roles.ROLES.items()),
    Rule("question", _ANY, _alone_asks),
    Rule("answer", [roles.REPLY], _is_not_of_a_run),
    Rule("quote", roles.ROLES["document"], Column.holds_prose),
    Rule("document", roles.ROLES["quote"], Column.holds_file_names),
    Rule("quote", _UNSURE, Column.describes_passages),
    Rule("page", _UNSURE, Column.holds_pages),
    Rule("document", _UNSURE, _safely_names_documents),
    Rule("quote", _UNSURE, Column.quoted_chars),
    Rule("document", _ANY, _has_files_of_the_corpus),
    Rule("quote", _ANY, lambda c: c.is_spare(roles.NOT_QUOTES) and c.quoted_chars()),
    Rule("must_contain", [roles.TERM], _is_in_every_answer),
]
HINTS = [
    Rule("must_contain", _ANY, _may_hold_phrases, "lists phrases that an answer must hold"),
    Rule("document", _ANY, _may_name_documents, "names documents"),
    Rule("answer", _ANY, _may_hold_answers, "holds the reference answers"),
    Rule("unanswerable", _ANY, _marks_unlabelled_rows, "marks questions to be declined"),
]
_OF_A_RUN = {
    "quote": roles.MAYBE_RETRIEVED,
    "document": "(?:context|chunk|document|source)s",
    "answer": "answer",
}


class Layout:
    """The rows of a source with their values by path, and the columns of each role."""

    def __init__(self, name: str, typed: Rows, keys: Columns, prefers: str, catalog: DocumentNames):
        self.name = name
        self._prefers = prefers.split()
        self.catalog: DocumentNames = catalog
        self.rows = [fields_of(row) for _, row in typed]
        paths = dict.fromkeys(path for row in self.rows for path in row)
        self.columns = {path: Column(path, self) for path in paths}
        self.by_role: dict[str, list[str]] = {}
        """A role that must stay without a column has an empty list."""
        self.chosen = {role: path for role, path in asdict(keys).items() if path}
        for role, path in self.chosen.items():
            self._assign(role, self._named(role, path, typed))
        for rule in RULES:
            if found := self._fitting(rule):
                self._assign(rule.role, found)
        if not self.by_role.get("question"):
            raise self._no_question()
        self.notes = list(self._leave_out_past_run())
        self._take_citations()
        self.notes += [*self._hints(), *self._passage_hint(), *self._group_hint()]

    def cell(self, row: Row, role: str) -> Any:
        return next((row[name] for name in self.by_role.get(role, ()) if name in row), None)

    @property
    def free(self) -> list[Column]:
        used = {name for names in self.by_role.values() for name in names}
        return [c for c in self.columns.values() if c.values and c.name not in used]

    @property
    def has_passages(self) -> bool:
        has_pages = self.by_role.get("page") and self.catalog.only_book
        return bool(self.by_role.get("quote") or self.by_role.get("document") or has_pages)

    def _add_column(self, name: str, values: list[Any]) -> Column:
        for row, value in zip(self.rows, values, strict=True):
            row[name] = value
        return Column(name, self)

    def _named(self, role: str, path: str, typed: Rows) -> list[Column]:
        """The column that `golden.columns` names, or a new one for its JMESPath or its document."""
        name = column_name(path).lstrip("_")
        by_name = {roles.leaf(path): column for path, column in self.columns.items()} | self.columns
        if name in by_name:
            return [by_name[name]]
        if name == "none":
            return []
        is_document = role == "document" and self.catalog.has_file(path)
        values = [path if is_document else search(path, row) for _, row in typed]
        if all(value in (None, [], "") for value in values):
            raise InputError(
                f"golden.columns.{role}: {self.name} has nothing in a column {path!r}; it has "
                f"{some(list(self.columns), 12)}.{did_you_mean(name, self.columns)}"
            )
        self.columns[path] = self._add_column(path, values)
        return [self.columns[path]]

    def _fitting(self, rule: Rule) -> list[Column]:
        """The free columns that fit a rule, the likeliest first; none if its role is settled."""
        if rule.role in self.by_role:
            return []
        order = {}
        for column in self.free:
            name = column.stem if rule.role in roles.OF_A_PASSAGE else column.name
            rank = roles.rank(name, rule.names)
            # `a` is the answer in `q,a`, and not among the choices `a,b,c,d`.
            is_choice = len(roles.leaf(name)) == 1 and (len(name) > 1 or "b" in self.columns)
            if rank is not None and not is_choice and (score := rule.test(column)):
                order[column] = name not in self._prefers, rank, -score, name.count(".")
        return sorted(order, key=order.__getitem__)

    def _assign(self, role: str, found: list[Column]) -> None:
        """The first column, its numbered fellows, and those that other rows have in its place."""
        self.by_role[role] = [column.name for column in found[:1]]
        if not found:
            return
        first = found[0]
        for other in self.free:
            is_fellow = other.stem == first.stem or (other in found and other.name != other.stem)
            stands_in = other in found and (
                role in _OF_PHRASES
                or not any(other.name in row and first.name in row for row in self.rows)
            )
            if stands_in or (is_fellow and role in roles.OF_A_PASSAGE):
                self.by_role[role].append(other.name)

    def _take_citations(self) -> None:
        if self.catalog.corpus and not self.by_role.keys() & {"quote", "document"}:
            cited = [_CITATION.findall(str(self.cell(row, "answer"))) or None for row in self.rows]
            column = self._add_column("citations in the answer", cited)
            if column.names_documents():
                self.columns[column.name] = column
                self.by_role["document"] = [column.name]

    def _leave_out_past_run(self) -> Iterator[str]:
        """A file of results holds what a pipeline found and said, which is not what is right."""
        outputs = [column for column in self.free if column.is_named(roles.OUTPUT)]
        chunks = [column for column in outputs if column.is_named(roles.RETRIEVED)]
        # Generated sets score their own questions: `relevance_score` alone shows no run.
        scores = [c.name for c in self.columns.values() if c.holds_scores()]
        scores = [name for name in scores if outputs or roles.is_named(name, roles.RUN_METRIC)]
        for role, pattern in _OF_A_RUN.items():
            name = next(iter(self.by_role.get(role, ())), "")
            # Where the run's own answers or chunks have another column, this one is the truth.
            if role == "answer":
                has_rival = len(outputs) > len(chunks)
            else:
                has_rival = bool(chunks) or name in self._prefers
            if role in self.chosen or has_rival or not roles.is_named(name, pattern):
                continue
            if scores:
                self.by_role[role] = []
                yield (
                    f"{self.name} has scores ({some(scores, 3)}), so {name} was left out as the "
                    f"output of a past run. If it holds what is right, add {_key(role, name)}."
                )
            elif role == "quote" and outputs:
                yield (
                    f"{self.name} also holds a pipeline's answers. If {name} is what a past run "
                    f"retrieved, and not what is right, add {_key(role, 'none')}."
                )

    def _hints(self) -> Iterator[str]:
        for rule in HINTS:
            for column in self._fitting(rule)[:1]:
                yield f"If {column.name} {rule.hint}, add {_key(rule.role, column.name)}."

    def _passage_hint(self) -> Iterator[str]:
        """Where no column was read as passages, and none is likely enough to be named."""
        if self.has_passages:
            return
        has_pages = bool(self.by_role.pop("page", None))
        if self.by_role.keys() & {"quote", "document"} or any(map(_may_name_documents, self.free)):
            return
        if has_pages:
            example = _key("document", next(iter(self.catalog.fitting("*.pdf")), "FILE"))
            yield (
                f"{self.name} has pages and no column of documents. If all are of one document, "
                f"set corpus.path, and name it: {example}."
            )
        elif any(column.is_spare(roles.NAMED) for column in self.free):
            yield (
                f"{self.name} has no column of quotes or documents. If it has one, add "
                f"{_key('quote', 'NAME')} or {_key('document', 'NAME')}."
            )

    def _group_hint(self) -> Iterator[str]:
        """People often mean a topic by `group`, and a handful of groups can never block."""
        if "group" in self.chosen or not self.by_role.get("group"):
            return
        column = self.columns[self.by_role["group"][0]]
        groups = len(set(map(str, column.values)))
        if groups < _FEW_GROUPS and len(column.values) >= 3 * groups:
            yield (
                f"{column.name} puts {len(column.values):,} questions in {count(groups, 'group')}. "
                "The gate counts a group as one piece of evidence, so with this few it may never "
                f"block. If they are topics, add {_key('group', 'none')}."
            )

    def _no_question(self) -> InputError:
        def likelihood(column: Column) -> tuple[int, bool, int]:
            is_misspelt = bool(did_you_mean(column.name, ["question"], 0.8))
            asking = sum(map(cells.is_question, column.texts))
            return asking, is_misspelt, len("".join(column.texts))

        likely = max(self.free, key=likelihood).name if self.free else "NAME"
        return InputError(
            f"{self.name} has no column that ragci knows as the questions; it has "
            f"{some(list(self.columns), 12) or 'none'}. Name it, as in {_key('question', likely)}. "
            "A table with no header needs one, such as question,answer,quote,document."
        )


def _key(role: str, column: str) -> str:
    return f"golden.columns.{role}={shlex.quote(column)}"
