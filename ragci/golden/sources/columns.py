"""One column of a source, and what its values look like."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from ragci.golden.catalog import Catalog
from ragci.golden.sources import cells, roles
from ragci.golden.sources.nesting import Rows
from ragci.text.names import is_file_name

_LONGEST_LABEL, _LONGEST_NAME, _SAMPLE, _MOST_LABELS = 100, 200, 200, 20
_NUMBER = r"(?i)[+-]?\d+([.,]\d+)?(e-?\d+)?%?|nan|n/a|none|true|false"


def mostly(values: Iterable[Any], test: Callable[[Any], object]) -> bool:
    results = [bool(test(value)) for value in values]
    return bool(results) and 2 * sum(results) >= len(results)


class SourceColumn:
    def __init__(self, name: str, rows: Rows, catalog: Catalog) -> None:
        self.name, self._catalog = name, catalog
        self.values = [row[name] for _, row in rows if row.get(name) is not None]
        self.filled = [value for value in self.values if not cells.is_blank(str(value))]
        """Without `none`, `-` and the like."""
        self.stem = re.sub(r"_?\d+\+?$", "", name)
        """`quote` for `quote_2`."""

    def is_named(self, pattern: str) -> bool:
        return roles.is_named(self.name, pattern)

    @cached_property
    def texts(self) -> list[str]:
        """The texts of its first rows, out of their lists."""
        return [text for value in self.filled[:_SAMPLE] for text in cells.loose_strings(value)]

    @cached_property
    def holds_numbers(self) -> bool:
        return all(re.fullmatch(_NUMBER, str(value)) for value in self.values)

    @property
    def holds_scores(self) -> bool:
        return self.is_named(roles.METRIC) and self.holds_numbers

    @property
    def holds_labels(self) -> bool:
        """Whether it can be a stratum: short values that no pipeline produced."""
        is_share = self.holds_numbers and any(re.match(r"0[.,]\d", str(v)) for v in self.values)
        is_other = self.is_named(rf"{roles.OUTPUT}|{roles.BOOKKEEPING}|expected\d*")
        is_time = mostly(self.texts, re.compile(cells.TIME_OF_DAY).match)
        if is_share or is_other or is_time or self.holds_scores:
            return False
        # Ids and remarks would give each question a stratum of its own.
        if len(set(map(str, self.values))) > max(_MOST_LABELS, 0.9 * len(self.values)):
            return False
        return not any(
            isinstance(cells.parsed(value, lists=True), dict | list)
            or len(str(value)) > _LONGEST_LABEL
            or "\n" in str(value)
            for value in self.values
        )

    @property
    def holds_file_names(self) -> bool:
        """Whether it names documents so plainly that it can't hold quotes."""
        is_name = is_file_name if self._catalog.corpus is None else self._catalog.has_file
        is_short = all(len(text) < _LONGEST_NAME for text in self.texts)
        return is_short and 2 * sum(map(is_name, self.texts)) > len(self.texts)

    @cached_property
    def names_documents(self) -> bool:
        found = (cells.document_names(v, self._catalog, True) for v in self.values[:_SAMPLE])
        named = [name for own in found for name, _ in own]
        if self._catalog.corpus is None:
            return mostly(named, is_file_name)
        may_be_ids = not self.holds_numbers or self.is_named(".+ids?")
        # A PDF that the corpus lacks is a fault to report. A link may be a mere origin.
        is_lost = re.compile(r"(?i)[^:]+\.(?:pdf|docx?|md|txt|rst|html?)").fullmatch
        return may_be_ids and mostly(named, lambda n: is_lost(n) or self._catalog.meaning(n))

    @cached_property
    def holds_quotes(self) -> bool:
        """Whether the corpus has its texts. Short ones may be there by chance."""
        shortest = 8 if self.is_named(roles.ABOUT_QUOTES) else 20
        long = [text for text in self.texts if len(text.encode()) >= shortest]
        is_long = 2 * len(long) >= len(self.texts)
        return is_long and mostly(long, self._catalog.homes(long).__contains__)

    @property
    def holds_questions(self) -> bool:
        # In a table with no header, the first question would be taken for the column's name.
        is_heading = self.name.count("_") < 3 and not cells.is_question(self.name)
        return is_heading and mostly(self.texts, cells.is_question)

    @property
    def holds_lists(self) -> bool:
        return mostly(self.filled, lambda v: isinstance(cells.parsed(v, lists=True), list))

    @property
    def holds_flags(self) -> bool:
        return all(map(cells.is_flag, self.filled))

    @property
    def holds_pages(self) -> bool:
        """Whether it says `Page 3`, and not just `3`."""
        return mostly(self.texts, lambda text: re.match("[Pp]", text) and cells.pages_of(text))

    @property
    def holds_prose(self) -> bool:
        def is_prose(text: str) -> bool:
            is_sentence = len(text.encode()) > 40 and re.search(r"[.!?。]\s*$", text)
            if not is_sentence and len(text) <= _LONGEST_NAME:
                return False
            named = cells.document_names([text], self._catalog)
            return not any(is_file_name(name) or self._catalog.fitting(name) for name, _ in named)

        return mostly(self.texts, is_prose)

    @property
    def describes_passages(self) -> bool:
        """Whether it holds objects with a text or a document."""
        patterns = [*roles.IN_A_PASSAGE["quote"], *roles.IN_A_PASSAGE["document"], "url|source"]
        objects = (fields for value in self.values[:_SAMPLE] for fields in cells.objects_in(value))
        keys = {key for fields in objects if "grade" not in fields for key in fields}
        return any(roles.rank(key, patterns) is not None for key in keys)

    def suits(self, role: str) -> bool:
        """Whether its values allow the role that its name suggests."""
        if role == "page":
            return mostly(self.filled, cells.pages_of)
        if role == "grade":
            return mostly(self.values, lambda value: re.search(r"\d", str(value)))
        if role == "history" and self.is_named("conversation"):
            return mostly(self.values, lambda value: len(str(value).split()) > 1)
        if role in ("answerable", "unanswerable", "multi_hop", "must_pass"):
            return self.name == role != "answerable" or self.holds_flags
        if role in ("accepted_answers", "must_contain", "must_not_contain") and self.name != role:
            return not mostly(self.filled, lambda value: str(value).lower() in ("true", "false"))
        if role == "answer" and self.is_named(roles.UNSURE):
            is_place = mostly(self.texts, is_file_name) or self.holds_pages
            return not (is_place or self.describes_passages or self.name.startswith("_expected"))
        if role == "id":
            return "." not in self.name or roles.is_named(
                self.name.rpartition(".")[0], roles.WRAPPER
            )
        return not (role == "question" and self.holds_numbers)
