"""Makes a case of each row of any table or JSON, once its columns have their roles."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from ragci.engine.scan import homes_of
from ragci.golden.records import BadRowError, Source
from ragci.golden.sources import cells, roles
from ragci.golden.sources.layout import Layout
from ragci.golden.sources.roles import is_named, leaf
from ragci.io.rows import Row
from ragci.metrics.answers import Declines
from ragci.model.case import PAGE, Case
from ragci.model.golden_file import OPTIONAL_FIELDS
from ragci.text.names import is_file_name
from ragci.text.wording import count, some

FLAG_FIELDS = [name for name in Case.__struct_fields__ if getattr(Case("", ""), name) is False]
LIST_FIELDS = [name for name in OPTIONAL_FIELDS if name not in ("history", "inputs", *FLAG_FIELDS)]
_MOST_BY_A_PATTERN, _SHORTEST_PART = 20, 15
_NUMBERED_DOCUMENT = re.compile(r"(?:\A|\n\s*\n)Document [\w-]{1,40}: ")
_SEPARATORS = (r"\|+", r"\n\s*(?:[-=*]{3,}\s*)?\n", r"\n", ";")
_QUOTING = r"""[\[(]?(?:\.{3,}|…)[\])]?|^["“„«]|["”“»]$"""
"""What people add to a quote: marks around it, and an ellipsis for the words that they skip."""
_TABLE_RULE = re.compile(r"[ \t]*+\|?(?:[ \t]*+:?-++:?[ \t]*+\|)++(?:[ \t]*+:?-++:?)?\s*+")
_ONE_A_COLUMN = "Give each passage that is needed a column of its own, such as quote 2"


def read_columns(source: Source, places: list[str], layout: Layout) -> None:
    """`places` has each row's `file:line`."""
    reader = _RowReader(layout, splits_at_pipes=source.format == "deepeval")
    for where, row in zip(places, layout.rows, strict=True):
        source.add(where, reader.case, row)
    checks = [name for name in reader.left_out if name.startswith(("assert", "_expected"))]
    checks = [name for name in checks if is_named(name, roles.ASSERTIONS)]
    columns = {role: layout.by_role.get(role, []) for role in roles.ROLES}
    columns["inputs"] = columns["inputs"] + reader.inputs
    columns |= {"strata": reader.strata, "assertions": checks}
    source.columns = {role: names for role, names in columns.items() if names}
    source.left_out = [name for name in reader.left_out if name not in checks]
    source.emptied = {roles.FIELD_OF.get(role, role) for role in layout.chosen if not columns[role]}
    source.notes = layout.notes
    source.examples = {name: each.values[0] for name, each in layout.columns.items() if each.values}
    if signs := reader.taken_as_unanswerable:
        source.notes.append(
            f"{count(len(signs), 'question')} with no passage will count as unanswerable, going by "
            f"{some(list(dict.fromkeys(signs)), 3)}. If that is wrong, add "
            "golden.columns.unanswerable=none."
        )


class _RowReader:
    def __init__(self, layout: Layout, splits_at_pipes: bool) -> None:
        self._layout = layout
        self._roles = layout.by_role
        self._cell = layout.cell
        self._passages = _PassageReader(layout, splits_at_pipes)
        self._said: dict[str, list[Row]] = {}
        """The turns so far, by conversation."""
        self.taken_as_unanswerable: list[str] = []
        """The sign of it, for each row that has no column to say so."""
        self.inputs = [c.name for c in layout.free if re.fullmatch(r"inputs?\.[^.]+", c.name)]
        others = [column for column in layout.free if column.name not in self.inputs]
        # `source` may name a document and still be worth slicing by.
        documents = self._roles.get("document", ()) if "document" not in layout.chosen else ()
        origins = [layout.columns[name] for name in documents if is_named(name, "source(?:file)?")]
        self.strata = [column.name for column in others + origins if column.holds_labels()]
        self.left_out = [column.name for column in others if column.name not in self.strata]

    def case(self, row: Row) -> Row:
        question = "\n".join(cells.texts_in(self._cell(row, "question"), "question")).strip()
        inputs = cells.parsed(self._cell(row, "inputs")) or {}
        if not isinstance(inputs, dict):
            inputs = {leaf(self._roles["inputs"][0]): inputs}
        fields: Row = {
            "id": (cells.text_of(self._cell(row, "id"), "id") or "").strip(),
            "question": question,
            "required_passages": self._passages.of(row),
            "inputs": inputs | self._by_leaf(row, self.inputs),
            "group": cells.text_of(self._cell(row, "group"), "group"),
            "strata": self._by_leaf(row, self.strata),
            "source_fields": self._by_leaf(row, self.left_out),
            **{name: cells.flag_of(self._cell(row, name), name) for name in FLAG_FIELDS},
            **{name: self._phrases(row, name) for name in LIST_FIELDS},
        }
        style = [value for name, value in row.items() if leaf(name) in roles.STYLES]
        fields["multi_hop"] |= "multi" in str(style).lower()
        answer, other_wordings = self._answers(row)
        fields["reference_answer"] = answer
        if other_wordings:
            accepted = other_wordings + fields["accepted_answers"]
            fields["accepted_answers"] = list(dict.fromkeys(accepted))
        fields["history"] = self._history(row, question, answer)
        if (answerable := self._cell(row, "answerable")) is not None:
            fields["unanswerable"] = cells.as_flag(answerable) is False
        elif "unanswerable" not in self._roles and not fields["required_passages"]:
            signs = list(self._signs_of_no_answer(row, answer))[:1]
            self.taken_as_unanswerable += signs
            fields["unanswerable"] = bool(signs)
        return {name: value for name, value in fields.items() if value}

    def _answers(self, row: Row) -> tuple[str, list[str]]:
        """The reference answer, and all that are accepted if the cell lists several."""
        column = next((name for name in self._roles.get("answer", ()) if name in row), "")
        answers = cells.texts_in(row.get(column), "answer", plural=column.endswith("s"))
        # ragas and MLflow list the parts of one answer. Other lists hold its other wordings.
        are_facts = is_named(column, ".*(?:facts|points)")
        in_parts = are_facts or is_named(column, "groundtruths")
        reference = "\n".join(answers if in_parts else answers[:1])
        return reference, answers if len(set(answers)) > 1 and not are_facts else []

    def _by_leaf(self, row: Row, columns: list[str]) -> Row:
        """The row's values by the last part of their path, unless another column has that name."""
        taken = self._layout.columns
        return {c if leaf(c) in taken else leaf(c): row[c] for c in columns if c in row}

    def _phrases(self, row: Row, role: str) -> list[str]:
        items = []
        for column in self._roles.get(role, ()):
            separator = r"\|" if role == "accepted_answers" else "[;|]"
            if is_named(column, ".*(?:word|term|phrase|value|number|figure|document|doc)s"):
                # A comma between digits is part of a figure.
                separator += r"|(?<!\d),|,(?!\d)"
            items += cells.items_of(row.get(column), role, separator)
        return [item for item in items if item.upper() not in ("-", "N/A")]

    def _history(self, row: Row, question: str, answer: str) -> list[dict[str, str]]:
        conversation = self._cell(row, "conversation")
        if conversation is None or "history" in self._roles:
            turns = cells.turns_of(self._cell(row, "history"))
            return turns[:-1] if turns[-1:] == [{"role": "user", "content": question}] else turns
        said = self._said.setdefault(str(conversation), [])
        # A question may take several rows, one for each passage.
        if not said or said[-1]["q"] != question:
            said.append({"q": question, "a": answer})
        return cells.turns_of(said[:-1])

    def _signs_of_no_answer(self, row: Row, answer: str) -> Iterator[str]:
        # Where other rows have passages, this one's lack of them is half of the proof.
        kinds = roles.KIND if self._layout.has_passages else roles.BEHAVIOUR
        for name in [name for name in row if name not in self._roles["question"]]:
            pattern = f"{roles.UNANSWERABLE}|{roles.NOT_IN_THE_DOCUMENTS}"
            if name not in self._roles.get("answer", ()):
                if is_named(name, roles.KIND):
                    pattern += "|.*unanswerable.*"
                if is_named(name, kinds):
                    pattern += f"|{roles.MAYBE_UNANSWERABLE}"
            for label in cells.loose_strings(row[name]):
                if len(label) < 60 and is_named(label, f"(?:{pattern})(?:questions?|expected)?"):
                    yield f"{name}={label}"
        if answer and Declines()(answer):
            yield "an answer that declines"


class _PassageReader:
    """Reads the quotes, documents and pages of a row. The corpus says where a cell splits."""

    def __init__(self, layout: Layout, splits_at_pipes: bool) -> None:
        self._layout, self._catalog = layout, layout.catalog
        self._splits_at_pipes = splits_at_pipes
        # One pass over the corpus answers all that the rows will ask of it.
        asked = [text for row in layout.rows for text in self._telling_texts(row)]
        self._held = homes_of(self._catalog.corpus, set(asked))
        """For each of those texts that the corpus has, the documents that hold it."""

    def _telling_texts(self, row: Row) -> Iterator[str]:
        """The texts whose place in the corpus shows where a cell splits, or whose quote it is."""
        values = [row.get(name) for name in self._layout.by_role.get("quote", ())]
        values += [v for cell in values for each in cells.objects_in(cell) for v in each.values()]
        names = cells.loose_strings(self._layout.cell(row, "document"))
        has_several_documents = len(cells.document_names(names, self._catalog)) > 1
        for value in values:
            for text in cells.loose_strings(value):
                # The items of a list need no splitting, but may have marks of quoting.
                separators = [*_SEPARATORS, " OR ", _QUOTING] if text == value else [_QUOTING]
                parts = [part for parts in _cuts(text, separators) for part in parts]
                if text == value and "|" in text:
                    pipes = _pipes(text)
                    parts += [_seam(text, at) for at in pipes] + _between(text, pipes)
                if parts or has_several_documents:
                    yield from (text, *parts)

    def of(self, row: Row) -> list[Row]:
        shared = {
            name: self._layout.cell(row, name) for name in ("grade", "char_start", "char_end")
        }
        passages: list[Row] = []
        for slot in self._slots(row):
            found = [p for part in self._parts(slot) for p in self._either(shared | part)]
            others = self._alternatives(slot.get("alternatives"))
            if others and len(found) > 1 and not slot["any"]:
                raise BadRowError(f"it has alternatives to several passages. {_ONE_A_COLUMN}")
            if others and not found and passages:
                found = [passages.pop()]
            passages += cells.any_of(found + others) if others or slot["any"] else found
        # Of two that differ only in their grade, the last is kept.
        distinct = {str(passage | {"grade": 1}): passage for passage in passages}
        return list(distinct.values())

    def _slots(self, row: Row) -> Iterator[Row]:
        """Columns with one number, such as `quote 2` and `document 2`, describe one passage."""
        slots: dict[str, Row] = {}
        for role in roles.OF_A_PASSAGE:
            for column in filter(row.__contains__, self._layout.by_role.get(role, ())):
                number = re.sub(r".*?(\d*\+?)$", r"\1", column, count=1) or "1"
                if role in slots.get(number, ()):
                    number = "0"  # As for `quote 1` beside `quote`.
                slot = slots.setdefault(number, {"any": False})
                slot[role] = row[column]
                slot["any"] |= is_named(column, roles.ANY_OF)
        first_document = {"document": slots.get("1", {}).get("document")}
        return (first_document | slot if slot.get("quote") else slot for slot in slots.values())

    def _parts(self, slot: Row) -> list[Row]:
        """The slot itself, or each passage that an object in it describes."""
        quote, document = slot.get("quote"), slot.get("document")
        if objects := cells.objects_in(quote):
            around = None if cells.objects_in(document) else document
            return [self._described(each, around) for each in objects]
        documents = [self._described(each) for each in cells.objects_in(document)]
        if documents and quote:
            return [slot | {"document": [each["document"] for each in documents]}]
        return documents or [slot]

    def _described(self, described: Row, document: object = None) -> Row:
        """The roles in an object that describes one passage."""
        inner = described.get("metadata")
        fields = (inner if isinstance(inner, dict) else {}) | described
        found = {"quote": None, "document": document, "nested": fields.get("alternatives")}
        for role, names in roles.IN_A_PASSAGE.items():
            keys = [k for k in fields if fields[k] is not None and is_named(k, "|".join(names))]
            if keys:
                found[role] = fields[keys[0]]
        if isinstance(span := fields.get("span"), list) and len(span) == 2:
            quote = fields.get("answer") or fields.get("text")
            found |= {"quote": quote, "char_start": span[0], "char_end": span[1]}
        if not found["document"]:
            unsure = [str(v) for k, v in fields.items() if v and is_named(k, roles.UNSURE)]
            unsure = [name for name in unsure if name != found["quote"]]
            fitting = [name for name in unsure if len(self._catalog.fitting(name)) == 1]
            if not found["quote"]:
                fitting += sorted(unsure, key=lambda name: not is_file_name(name))
            found["document"] = fitting[:1]
        if not found["quote"] and not found["document"]:
            column = (self._layout.by_role.get("quote") or self._layout.by_role["document"])[0]
            longest = max(described, key=lambda key: len(str(described[key])))
            raise BadRowError(
                f"a passage has only {', '.join(described)}; name its text with a path, as in "
                f"golden.columns.quote='{column}[].{longest}'"
            )
        return found

    def _either(self, fields: Row) -> list[Row]:
        """The passages of a quote and a document, each of which may have options between `OR`s."""
        quote, document = fields.get("quote"), fields.get("document")
        quotes = cells.options_of(quote, inline=False)
        if isinstance(quote, str) and len(quotes) == 1:
            quotes = self._cut(quote, [" OR "])
        is_id = isinstance(document, str) and self._catalog.is_id(document)
        documents = cells.options_of(document, inline=not is_id)
        most = max(len(quotes), len(documents))
        passages: list[Row] = []
        for at in range(most):
            # Where the numbers differ, each quote is looked for in all of the documents.
            option = {"document": documents[at] if len(documents) == most else documents}
            if len(quotes) == most:
                option["quote"] = quotes[at]
            passages += self._placed(fields | option)
            if most > 1 and len(passages) > at + 1:
                raise BadRowError(f"a cell has both OR and a list. {_ONE_A_COLUMN}")
        nested = self._alternatives(fields.get("nested"))
        return cells.any_of(passages + nested) if nested or most > 1 else passages

    def _alternatives(self, cell: object) -> list[Row]:
        parts = [self._described(each) for each in cells.objects_in(cell)]
        if cell and not parts:
            for option in cells.options_of(cell, inline=False):
                named = cells.document_names(cells.loose_strings(option), self._catalog)
                is_document = all(is_file_name(n) or self._catalog.is_id(n) for n, _ in named)
                parts.append({"document" if is_document else "quote": option})
        return [passage for part in parts for passage in self._placed(part)]

    def _placed(self, fields: Row) -> Iterator[Row]:
        """The passages of one quote, document and page, each of which may be a list."""
        grade = fields.get("grade")
        grade = int(grade) if isinstance(grade, bool) else cells.number_of(grade, "grade")
        rest: Row = {} if grade is None else {"grade": grade}
        quotes, pages = self._quotes(fields.get("quote")), cells.pages_of(fields.get("page"))
        names = cells.strings_of(fields.get("document"), "document")
        named = cells.document_names(names, self._catalog)
        start, end = (cells.number_of(fields.get(at), at) for at in ("char_start", "char_end"))
        if start is not None and end is not None and len(quotes or named) == 1:
            rest |= {"char_start": int(start), "char_end": int(end)}
        if quotes:
            names = [name for name, _ in named]
            for at, quote in enumerate(quotes):
                beside = names[at % len(names)] if len(names) in (1, len(quotes)) else None
                yield {"doc_id": self._home(quote, beside, names), "text": quote} | rest
            return
        if pages and not named and self._catalog.only_book:
            named = [(self._catalog.only_book, [])]
        for at, (name, its_pages) in enumerate(named):
            if not its_pages and len(named) in (1, len(pages)):
                its_pages = pages if len(named) == 1 else [pages[at]]
            for doc_id in self._documents(name):
                for page in [{PAGE: page} for page in its_pages] or [{}]:
                    yield {"doc_id": doc_id} | rest | page

    def _home(self, quote: str, beside: str | None, names: list[str]) -> str | None:
        """Of a row's documents, one that has the quote; else the one in the quote's position."""
        homes = set(self._held.get(quote, ()))
        holding = [name for name in names if homes and homes & set(self._catalog.fitting(name))]
        return holding[0] if holding and beside not in holding else beside

    def _documents(self, name: str) -> list[str]:
        """A pattern stands for all that it fits. `*north*` means the word, where a name has it."""
        fitting = self._catalog.fitting(name) if "*" in name else []
        as_words = ".*".join(rf"(?<![a-z]){re.escape(p)}(?![a-z])" for p in name.split("*") if p)
        fitting = [each for each in fitting if re.search(as_words, each, re.I)] or fitting
        return fitting if 0 < len(fitting) <= _MOST_BY_A_PATTERN else [name]

    def _quotes(self, value: Any) -> list[str]:
        quotes = cells.strings_of(value, "quote")
        if all(map(_NUMBERED_DOCUMENT.match, quotes)) and str(value) not in self._held:
            quotes = [part for quote in quotes for part in _NUMBERED_DOCUMENT.split(quote)]
        elif quotes == [value] and value not in self._held:
            # A pipe that the corpus also has there is text.
            cuts = [at for at in _pipes(value) if _seam(value, at) not in self._held]
            quotes = _between(value, cuts)
            if not self._splits_at_pipes and not all(quote in self._held for quote in quotes):
                quotes = self._cut(value, _SEPARATORS)
        quotes = [re.sub(r"^<\d+-hop>\s*", "", q) for q in quotes if not cells.is_blank(q)]
        return [part for quote in quotes for part in self._cut(quote, [_QUOTING])]

    def _cut(self, text: str, separators: Sequence[str]) -> list[str]:
        """The parts between separators, if the corpus has them all and not the whole."""
        cuts = _cuts(text, separators) if self._held and text not in self._held else ()
        return next((parts for parts in cuts if set(parts) <= self._held.keys()), [text])


def _cuts(text: str, separators: Sequence[str]) -> Iterator[list[str]]:
    for separator in separators:
        parts = [part.strip() for part in re.split(separator, text) if part.strip()]
        # Scraps such as a table's cells are found anywhere.
        is_long = all(len(part.encode()) >= _SHORTEST_PART for part in parts)
        if is_long and parts not in ([], [text.strip()]):
            yield parts


def _pipes(text: str) -> list[int]:
    """DeepEval joins contexts with a bare `|`. Those of a table, or between spaces, are text."""
    bare = [found.start() for found in re.finditer(r"(?<=\S)\|(?!$)|(?<!^)\|(?=\S)", text)]
    in_tables = _pipes_of_tables(text) if bare else set()
    return [at for at in bare if at not in in_tables]


def _pipes_of_tables(text: str) -> set[int]:
    """A Markdown table has as many pipes in each line as in the rule under its header."""
    found: set[int] = set()
    above: list[int] = []
    width = 0
    for line in re.finditer(r".*\n?", text):
        pipes = [line.start() + at for at, letter in enumerate(line[0]) if letter == "|"]
        if _TABLE_RULE.fullmatch(line[0]):
            width = len(pipes)
            found.update(above[-width:], pipes)
        elif len(pipes) >= width:
            found.update(pipes[:width])
        # A pipe more than the table is wide ends the context, and the table with it.
        if len(pipes) != width:
            width = 0
        above = pipes
    return found


def _seam(text: str, at: int) -> str:
    """A pipe with the text on either side of it."""
    before, after = text[max(0, at - 20) : at], text[at + 1 : at + 21]
    return f"{before.rpartition('|')[2]}|{after.partition('|')[0]}"


def _between(text: str, cuts: list[int]) -> list[str]:
    return [text[start + 1 : end] for start, end in pairwise([-1, *cuts, len(text)])]
