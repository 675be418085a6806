"""Gives each column of a source its role: as the settings say, by its name, then by its values."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import msgspec

from ragci.config.settings import Columns
from ragci.errors import InputError, did_you_mean
from ragci.golden.catalog import Catalog
from ragci.golden.sources import cells, roles
from ragci.golden.sources.cells import is_question, is_yes, loose_strings
from ragci.golden.sources.nesting import Rows, fields_of, search
from ragci.io.tables import column_name
from ragci.text.names import is_file_name
from ragci.text.wording import count, some

_LONGEST_LABEL, _LONGEST_NAME, _SAMPLE, _MOST_LABELS = 100, 200, 200, 20
_NUMBER = r"(?i)[+-]?\d+([.,]\d+)?(e-?\d+)?%?|nan|n/a|none|true|false"

_CITATION = re.compile(r"\[([^\[\]\n]{1,200}\.[A-Za-z]{2,4}(?:#page=\d+)?)\]")
_NUMBERED = ("quote", "document", "page", "alternatives")
_FEW_GROUPS = 15
_OF_A_RUN = {
    "quote": roles.MAYBE_RETRIEVED,
    "document": "(?:context|chunk|document|source)s",
    "answer": "answer",
}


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
        named = [name for matches in found for name, _ in matches]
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


class Layout:
    """`roles` holds each role's columns: one, or several such as `quote` and `quote 2`."""

    def __init__(self, name: str, kind: str, typed: Rows, keys: Columns, catalog: Catalog) -> None:
        self._name, self._catalog = name, catalog
        self.rows = [(where, fields_of(row)) for where, row in typed]
        paths = list(dict.fromkeys(path for _, row in self.rows for path in row))
        self.columns = {path: SourceColumn(path, self.rows, catalog) for path in paths}
        self.preset = roles.preset_for(kind, paths)
        chosen = msgspec.structs.asdict(keys).items()
        self.by_role = {role: self._chosen(role, path, typed) for role, path in chosen if path}
        self._settled = set(self.by_role)
        self._by_name()
        if not self.by_role.get("question"):
            raise self._no_question()
        self._by_values()
        self.notes = list(self._leave_out_past_run())
        self._unknown_by_values()
        self.notes += [*self._check_hints(), *self._passage_hints()]
        self.notes += [*self._answer_hints(), *self._group_hints()]
        self.inputs = [c.name for c in self._free if re.fullmatch(r"inputs?\.[^.]+", c.name)]
        others = [column for column in self._free if column.name not in self.inputs]
        self.left_out = [column.name for column in others if not column.holds_labels]
        # `source` may name a document and still be worth slicing by.
        documents = self.by_role.get("document", []) if keys.document is None else []
        others += [column for column in documents if column.is_named("source(?:file)?")]
        self.strata = [column.name for column in others if column.holds_labels]

    @property
    def _free(self) -> list[SourceColumn]:
        used = [column for columns in self.by_role.values() for column in columns]
        return [column for column in self.columns.values() if column.values and column not in used]

    def _is_open(self, role: str) -> bool:
        return role not in self._settled and not self.by_role.get(role)

    def _add_column(self, name: str, values: list[Any]) -> SourceColumn:
        for (_, row), value in zip(self.rows, values, strict=True):
            row[name] = value
        return SourceColumn(name, self.rows, self._catalog)

    def _chosen(self, role: str, path: str, typed: Rows) -> list[SourceColumn]:
        """The column that `golden.columns` names, or a new one for its JMESPath or its document."""
        name = column_name(path).lstrip("_")
        by_name = {roles.leaf(path): column for path, column in self.columns.items()} | self.columns
        if name in by_name:
            return [by_name[name]]
        if name == "none":
            return []
        is_document = role == "document" and self._catalog.has_file(path)
        values = [path if is_document else search(path, row) for _, row in typed]
        if all(value in (None, [], "") for value in values):
            raise InputError(
                f"golden.columns.{role}: {self._name} has nothing in a column {path!r}; it has "
                f"{some(list(self.columns), 12)}.{did_you_mean(name, self.columns)}"
            )
        return [self._add_column(path, values)]

    def _by_name(self) -> None:
        for role in roles.ROLES:
            ranked = self._ranked(role)
            if ranked and role not in self.by_role:
                is_list = role in ("must_contain", "must_not_contain", "forbidden_documents")
                self.by_role[role] = ranked if is_list else self._with_stand_ins(ranked)
            if role in _NUMBERED and self.by_role.get(role):
                first = self.by_role[role][0]
                same = [column for column in self._free if column.stem == first.stem]
                numbered = [c for c in ranked if c.name != c.stem and first.name == first.stem]
                self.by_role[role] += same or numbered
        asking = [column for column in self._free if column.holds_questions]
        if "question" not in self.by_role and len(asking) == 1:
            self.by_role["question"] = asking

    def _ranked(self, role: str) -> list[SourceColumn]:
        """The free columns whose names fit the role, the likeliest first."""
        preferred, found = self.preset.prefers.split(), []
        for number, column in enumerate(self._free):
            name = column.stem if role in _NUMBERED else column.name
            # `a` is the answer in `q,a`, and not among the choices `a,b,c,d`.
            is_letter = len(roles.leaf(name)) == 1 and (len(name) > 1 or "b" in self.columns)
            at = None if is_letter else roles.rank(name, roles.ROLES[role])
            if at is not None and column.suits(role):
                found.append((name not in preferred, at, name.count("."), number, column))
        return [column for *_, column in sorted(found)]

    def _with_stand_ins(self, ranked: list[SourceColumn]) -> list[SourceColumn]:
        """The first column, which takes in the values of those that other rows have instead."""
        first, joined = ranked[0].name, ranked[:1]
        for other in ranked[1:]:
            overlaps = any(first in row and other.name in row for _, row in self.rows)
            if other.name == other.stem and not overlaps:
                joined.append(other)
                for _, row in self.rows:
                    row |= {first: row.pop(other.name)} if other.name in row else {}
        return joined

    def _by_values(self) -> None:
        """`documents` may hold text, `contexts` may hold ids, and `source` either or neither."""
        by_role, is_open = self.by_role, self._is_open
        documents, quotes = (
            [] if role in self._settled else by_role.get(role, []) for role in ("document", "quote")
        )
        if documents and documents[0].holds_prose:
            by_role |= {"document": []} | ({"quote": documents} if is_open("quote") else {})
        elif quotes and is_open("document") and quotes[0].holds_file_names:
            by_role |= {"document": quotes, "quote": []}
        for column in [c for c in self._free if roles.is_named(c.stem, roles.UNSURE)]:
            # With no corpus to check it, a wrong name would keep a quote from being matched.
            is_safe = self._catalog.corpus is not None and not column.is_named("id|title")
            if is_open("quote") and column.describes_passages:
                by_role["quote"] = [column]
            elif is_open("page") and column.holds_pages:
                by_role["page"] = [column]
            elif is_open("document") and (is_safe or is_open("quote")) and column.names_documents:
                by_role["document"] = [c for c in self._free if c.stem == column.stem]
            elif is_open("quote") and column.holds_quotes:
                by_role["quote"] = [column]
        if (
            is_open("quote")
            and is_open("document")
            and by_role.get("answer")
            and self._catalog.corpus
        ):
            answer = by_role["answer"][0].name
            cited = [_CITATION.findall(str(row.get(answer))) or None for _, row in self.rows]
            column = self._add_column(f"citations in {answer}", cited)
            by_role["document"] = [column] if column.names_documents else []

    def _unknown_by_values(self) -> None:
        """A column of any name holds quotes if the corpus has its text, or documents its names."""
        longest = sorted(self._spare, key=lambda column: -sum(map(len, column.texts)))
        possible = [column for column in longest if not column.is_named(roles.NOT_QUOTES)]
        for column in possible if self._catalog.corpus is not None else ():
            if self._is_open("document") and column.holds_file_names:
                self.by_role["document"] = [c for c in self._free if c.stem == column.stem]
            elif self._is_open("quote") and column in self._free and column.holds_quotes:
                self.by_role["quote"] = [c for c in self._free if c.stem == column.stem]
        answer = next((column.name for column in self.by_role.get("answer", ())), "")
        for column in [c for c in self._spare if c.is_named(roles.MAYBE_PHRASES)]:
            held = [
                phrase.casefold() in str(row[answer]).casefold()
                for _, row in self.rows
                if answer in row and column.name in row
                for phrase in loose_strings(row[column.name])
            ]
            # Keywords that a right answer lacks are a question's topics.
            if self._is_open("must_contain") and held and all(held):
                self.by_role["must_contain"] = [column]

    def _leave_out_past_run(self) -> Iterator[str]:
        """A file of results holds what a pipeline found and said, which is not what is right."""
        by_role, columns = self.by_role, self.columns.values()
        outputs = [column for column in self._free if column.is_named(roles.OUTPUT)]
        replies = [column for column in outputs if not column.is_named(roles.RETRIEVED)]
        # Generated sets score their own questions: `relevance_score` alone shows no run.
        scores = [
            c.name for c in columns if c.holds_scores and (outputs or c.is_named(roles.RUN_METRIC))
        ]
        has_chunks = len(replies) < len(outputs) or "contexts" in self.columns
        if "answer" not in by_role and not scores and not has_chunks:
            by_role["answer"] = [column for column in replies if column.is_named(roles.REPLY)][:1]
            outputs = [column for column in outputs if column not in by_role["answer"]]
        for role, pattern in _OF_A_RUN.items():
            if (
                role in self._settled
                or not by_role.get(role)
                or not by_role[role][0].is_named(pattern)
            ):
                continue
            # Where the run's own answers or chunks have another column, this one is the truth.
            retrieved = (
                any(c.is_named(roles.RETRIEVED) for c in outputs) or self.preset.name == "deepeval"
            )
            if replies if role == "answer" else retrieved:
                continue
            name = by_role[role][0].name
            if scores:
                by_role[role] = []
                self._settled.add(role)
                yield (
                    f"{self._name} has scores ({some(scores, 3)}), so it holds the results of a "
                    f"past run. {name} was left out as that run's output. If it holds what is "
                    f"right, add {_override(role, name)}."
                )
            elif role == "quote" and outputs:
                yield (
                    f"{self._name} also holds a pipeline's answers, so {name} may be what a past "
                    "run retrieved, and not what is right. To import no passages from it, add "
                    "golden.columns.quote=none."
                )

    @property
    def _spare(self) -> list[SourceColumn]:
        """The columns of text that a hint may offer."""
        free = [column for column in self._free if not column.is_named(roles.RETRIEVED)]
        free = [column for column in free if not re.fullmatch(roles.ASSERTIONS, column.name)]
        return [column for column in free if column.texts and not column.holds_numbers]

    def _passage_hints(self) -> Iterator[str]:
        if not self._is_open("quote"):
            return
        has_pages = bool(self.by_role.get("page"))
        has_documents = not self._is_open("document") or (has_pages and self._catalog.only_book)
        if has_documents:
            return
        if guess := next((column for column in self._spare if column.names_documents), None):
            hint = f"If {guess.name} is one, add {_override('document', guess.name)}."
        elif has_pages:
            example = _override("document", next(iter(self._catalog.fitting("*.pdf")), "FILE"))
            hint = f"If all are of one document, set corpus.path, and name it: {example}."
        elif not all(column.is_named(roles.NAMED) for column in self._spare):
            hint = "If it has one, add golden.columns.quote=NAME or golden.columns.document=NAME."
        else:
            return
        self.by_role["page"] = []
        lack = (
            "pages and no column of documents" if has_pages else "no column of quotes or documents"
        )
        yield f"{self._name} has {lack}. {hint}"

    def _answer_hints(self) -> Iterator[str]:
        if not all(map(self._is_open, ("answer", "accepted_answers", "must_contain"))):
            return
        # Answers seldom repeat, and most sheets have them right after the questions.
        order, asked = list(self.columns), self.by_role["question"][0].name
        after = order[order.index(asked) :] if asked in order else order
        likely = [
            column
            for column in sorted(self._spare, key=lambda column: column.name not in after)
            if 2 * len(set(column.texts)) > len(column.texts)
            and not (
                column.is_named(f"{roles.NAMED}|{roles.NOT_ANSWERS}") or column.names_documents
            )
            and not mostly(column.texts, is_file_name)
        ]
        if likely:
            name = likely[0].name
            yield (
                f"{self._name} has no column of reference answers. If {name} is one, add "
                f"{_override('answer', name)}."
            )

    def _check_hints(self) -> Iterator[str]:
        """Columns that may hold checks under a name that ragci doesn't know."""
        free = [c for c in self._free if not c.is_named(f"{roles.NOT_QUOTES}|{roles.UNSURE}")]
        for column in free:
            is_phrases = column.holds_lists or column.is_named(roles.MAYBE_PHRASES)
            is_short = column.texts and max(map(len, column.texts)) < 40
            is_open = self._is_open("must_contain") and not column.is_named(roles.KIND)
            if is_phrases and is_short and is_open:
                yield (
                    f"If {column.name} lists phrases that an answer must hold, add "
                    f"{_override('must_contain', column.name)}."
                )
            elif self._is_open("unanswerable") and self._marks_unlabelled_rows(column):
                yield (
                    f"{column.name} is set only on rows with no passage. If it marks questions "
                    f"that should be declined, add {_override('unanswerable', column.name)}."
                )

    def _marks_unlabelled_rows(self, column: SourceColumn) -> bool:
        labels = [c.name for role in ("quote", "document") for c in self.by_role.get(role, ())]
        if not labels or not column.holds_flags or self.by_role.get("answerable"):
            return False
        marked = [row for _, row in self.rows if is_yes(row.get(column.name))]
        return bool(marked) and not any(name in row for row in marked for name in labels)

    def _group_hints(self) -> Iterator[str]:
        """People often mean a topic by `group`, and a handful of groups can never block."""
        for column in self.by_role.get("group", ()) if "group" not in self._settled else ():
            groups = len(set(map(str, column.values)))
            if groups < _FEW_GROUPS and len(column.values) >= 3 * groups:
                yield (
                    f"{column.name} puts {len(column.values):,} questions in "
                    f"{count(groups, 'group')}, and the gate counts a group as one piece of "
                    "evidence. If it holds topics, add golden.columns.group=none."
                )

    def _no_question(self) -> InputError:
        def likelihood(column: SourceColumn) -> tuple[int, bool, int]:
            is_misspelt = bool(did_you_mean(column.name, ["question"], 0.8))
            return sum(map(is_question, column.texts)), is_misspelt, len("".join(column.texts))

        likely = max(self._free, key=likelihood).name if self._free else "NAME"
        return InputError(
            f"{self._name} has no column that ragci knows as the questions; it has "
            f"{some(list(self.columns), 12) or 'none'}. Name it, as in "
            f"{_override('question', likely)}. A table with no header needs one, such as "
            "question,answer,quote,document."
        )


def _override(role: str, column: str) -> str:
    return f"golden.columns.{role}={shlex.quote(column)}"
