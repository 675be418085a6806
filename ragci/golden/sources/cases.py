"""Makes a case of each row of any table or JSON, once its columns have their roles."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict

from ragci.config.settings import Columns
from ragci.golden.catalog import Catalog
from ragci.golden.records import BadRowError, Source
from ragci.golden.sources import cells, roles
from ragci.golden.sources.layout import Layout
from ragci.golden.sources.nesting import Rows
from ragci.golden.sources.roles import is_named, leaf, rank
from ragci.io.rows import Row
from ragci.metrics.answers import Declines
from ragci.model.case import PAGE, Case
from ragci.model.golden_file import OPTIONAL_FIELDS
from ragci.text.names import is_file_name
from ragci.text.wording import count, some

_PLAIN_FIELDS = [name for name in OPTIONAL_FIELDS if name not in ("history", "inputs")]
_MOST_BY_A_PATTERN = 20
_NUMBERED_DOCUMENT = re.compile(r"(?:\A|\n\s*\n)Document [\w-]{1,40}: ")
_SEPARATORS = (r"\|+", r"\n\s*(?:[-=*]{3,}\s*)?\n", r"\n", ";")
_INLINE_OR = r" OR "
_ONE_A_COLUMN = "Give each passage that is needed a column of its own, such as quote 2"
_QUOTING = r"""[\[(]?(?:\.{3,}|…)[\])]?|^["“„«]|["”“»]$"""
"""What people add to a quote: marks around it, and an ellipsis for the words that they skip."""


def read_columns(name: str, kind: str, rows: Rows, columns: Columns, catalog: Catalog) -> Source:
    layout = Layout(name, kind, rows, columns, catalog)
    source = Source(name, layout.preset.name, notes=layout.notes, left_out=layout.left_out)
    by_role = {role: [column.name for column in found] for role, found in layout.by_role.items()}
    source.headings = {leaf(column) for column in layout.columns}
    source.columns = {role: by_role[role] for role in roles.ROLES if by_role.get(role)}
    source.columns |= {"inputs": layout.inputs} if layout.inputs else {}
    source.columns |= {"strata": layout.strata} if layout.strata else {}
    if checks := [name for name in layout.left_out if re.fullmatch(roles.ASSERTIONS, name)]:
        source.columns["assertions"] = checks
        source.left_out = [name for name in layout.left_out if name not in checks]
    named = [role for role, path in asdict(columns).items() if path]
    source.emptied = {roles.FIELD_OF.get(role, role) for role in named if not by_role[role]}
    reader = _RowReader(layout, by_role, catalog)
    for where, row in layout.rows:
        source.add(where, reader.case, row)
    if reader.taken_as_unanswerable:
        source.notes.append(
            f"{count(len(reader.taken_as_unanswerable), 'question')} with no passage will count as "
            f"unanswerable, going by {some(list(dict.fromkeys(reader.taken_as_unanswerable)), 3)}. "
            "If that is wrong, add golden.columns.unanswerable=none."
        )
    return source


class _RowReader:
    def __init__(self, layout: Layout, by_role: dict[str, list[str]], catalog: Catalog) -> None:
        self._layout, self._roles, self._catalog = layout, by_role, catalog
        values = [row.get(c) for _, row in layout.rows for c in by_role.get("quote", ())]
        values += [
            v for value in values for fields in cells.objects_in(value) for v in fields.values()
        ]
        texts = [
            value
            for value in values
            if isinstance(value, str) and cells.loose_strings(value) == [value]
        ]
        # The items of a list need no splitting, but may have marks of quoting.
        listed = (text for value in values for text in cells.loose_strings(value))
        texts += [text for text in listed if re.search(_QUOTING, text)]
        parts = [part for text in texts for part in _telling_parts(text)]
        for _, row in layout.rows:
            if cells.document_names(self._cell(row, "document"), catalog, True)[1:]:
                parts += cells.loose_strings(self._cell(row, "quote"))
        self._homes = catalog.homes(parts)
        self._held = set(self._homes)
        self._said: dict[str, list[Row]] = {}
        """The turns so far, by conversation."""
        self.taken_as_unanswerable: list[str] = []
        """The sign of it, for each row that has no column to say so."""

    def _cell(self, row: Row, role: str) -> Any:
        return row.get(next(iter(self._roles.get(role, ())), ""))

    def _named(self, row: Row, columns: list[str]) -> Row:
        """The row's values by the last part of their path, unless another column has that name."""
        taken = self._layout.columns
        return {c if leaf(c) in taken else leaf(c): row[c] for c in columns if c in row}

    def case(self, row: Row) -> Case:
        if not (question := "\n".join(cells.texts_in(self._cell(row, "question"), "question"))):
            raise BadRowError("it has no question")
        history = cells.turns_of(self._cell(row, "history"))
        if history and history[-1] == {"role": "user", "content": question}:
            history.pop()
        inputs = cells.parsed(self._cell(row, "inputs"))
        if inputs is not None and not isinstance(inputs, dict):
            inputs = {leaf(self._roles["inputs"][0]): inputs}
        style = str([v for k, v in row.items() if is_named(k, "synthesizername|evolutiontype")])
        fields: Row = {
            "id": (cells.text_of(self._cell(row, "id"), "id") or "").strip(),
            "question": question.strip(),
            "required_passages": self._passages(row),
            "history": history,
            "inputs": (inputs or {}) | self._named(row, self._layout.inputs),
            "group": cells.text_of(self._cell(row, "group"), "group"),
            "strata": self._named(row, self._layout.strata),
            "multi_hop": cells.flag_of(self._cell(row, "multi_hop"), "multi_hop")
            or "multi" in style.lower(),
            "source_fields": self._named(row, self._layout.left_out),
        }
        for role in _PLAIN_FIELDS:
            fields[role] = self._plain_field(role, row)
        column = next(iter(self._roles.get("answer", ())), "")
        answers = cells.texts_in(row.get(column), "answer", column.endswith("s"))
        # ragas and MLflow list the parts of one answer. Other lists hold its other wordings.
        are_facts = is_named(column, ".*(?:facts|points)")
        in_parts = are_facts or is_named(column, "groundtruths")
        fields["reference_answer"] = "\n".join(answers if in_parts else answers[:1])
        if len(set(answers)) > 1 and not are_facts:
            fields["accepted_answers"] = list(dict.fromkeys(answers + fields["accepted_answers"]))
        fields["unanswerable"] = self._is_unanswerable(row, fields)
        if (name := self._cell(row, "conversation")) is not None and "history" not in self._roles:
            said = self._said.setdefault(str(name), [])
            # A question may take several rows, one for each passage.
            if not said or said[-1]["q"] != question:
                said.append({"q": question, "a": fields["reference_answer"]})
            fields["history"] = cells.turns_of(said[:-1])
        return cells.case_of({name: value for name, value in fields.items() if value})

    def _plain_field(self, role: str, row: Row) -> bool | list[str]:
        """A yes or no, or the phrases of all of the role's columns."""
        if getattr(Case("", ""), role) is False:
            return cells.flag_of(self._cell(row, role), role)
        items = []
        for column in self._roles.get(role, ()):
            separator = r"\|" if role == "accepted_answers" else "[;|]"
            if is_named(column, ".*(?:word|term|phrase|value|number|figure|document|doc)s"):
                # A comma between digits is part of a figure.
                separator += r"|(?<!\d),|,(?!\d)"
            items += cells.items_of(row.get(column), role, separator)
        return [item for item in items if item.upper() not in ("-", "N/A")]

    def _is_unanswerable(self, row: Row, fields: Row) -> bool:
        """As a column says; else a row with no passage may say so in a label or its answer."""
        if (answerable := self._cell(row, "answerable")) is not None:
            return not (cells.is_blank(str(answerable)) or cells.flag_of(answerable, "answerable"))
        if "unanswerable" in self._roles or fields["required_passages"]:
            return cells.flag_of(self._cell(row, "unanswerable"), "unanswerable")
        # Where other rows have passages, this one's lack of them is half of the proof.
        lacks = any(self._roles.get(role) for role in ("quote", "document", "page"))
        signs = []
        for name in [name for name in row if name not in self._roles["question"]]:
            pattern = f"{roles.UNANSWERABLE}|{roles.NOT_IN_THE_DOCUMENTS}"
            is_label = name not in self._roles.get("answer", ())
            if is_label and is_named(name, roles.KIND):
                pattern += "|.*unanswerable.*"
            if is_label and is_named(name, roles.KIND if lacks else roles.BEHAVIOUR):
                pattern += f"|{roles.MAYBE_UNANSWERABLE}"
            labels = [text for text in cells.loose_strings(row[name]) if len(text) < 60]
            pattern = f"(?:{pattern})(?:questions?|expected)?"
            signs += [f"{name}={label}" for label in labels if is_named(label, pattern)]
        if (answer := fields["reference_answer"]) and Declines()(answer):
            signs.append("an answer that declines")
        self.taken_as_unanswerable += signs[:1]
        return bool(signs)

    def _passages(self, row: Row) -> list[Row]:
        """Columns with one number, such as `quote 2` and `document 2`, describe one passage."""
        slots: dict[str, Row] = {}
        for role in ("quote", "document", "page", "alternatives"):
            for column in self._roles.get(role, ()):
                number = re.sub(r".*?(\d*\+?)$", r"\1", column, count=1) or "1"
                number = "0" if role in slots.get(number, ()) else number
                slots.setdefault(number, {})[role] = row.get(column)
                slots[number] |= {"any": True} if is_named(column, roles.ANY_OF) else {}
        shared = {role: self._cell(row, role) for role in ("grade", "char_start", "char_end")}
        passages: list[Row] = []
        for slot in slots.values():
            if slot.get("quote") and not slot.get("document"):
                slot["document"] = self._cell(row, "document")
            objects = cells.objects_in(slot.get("quote")) or cells.objects_in(slot.get("document"))
            if objects and not cells.objects_in(slot.get("quote")) and slot.get("quote"):
                objects, slot["document"] = [], [self._fields(o)["document"] for o in objects]
            around = {} if cells.objects_in(slot.get("document")) else slot
            parts = [self._fields(fields, around) for fields in objects] or [slot]
            found = [passage for part in parts for passage in self._either(shared | part)]
            if others := self._alternatives(slot.get("alternatives")):
                # With several passages in one cell, an alternative has no passage to belong to.
                if len(found) > 1 and not slot.get("any"):
                    raise BadRowError("it has alternatives to several passages. " + _ONE_A_COLUMN)
                if not found and passages:
                    found = [passages.pop()]
            passages += cells.any_of(found + others) if others or slot.get("any") else found
        distinct = {str({**p, "grade": 1}): p for p in passages}
        return list(distinct.values())

    def _either(self, fields: Row) -> list[Row]:
        """The passages of a quote and a document, each of which may have options between `OR`s."""
        document = fields.get("document")
        options = {
            "quote": cells.options_of(quote := fields.get("quote"), inline=False),
            "document": cells.options_of(document, not self._catalog.is_id(str(document))),
        }
        if isinstance(quote, str) and len(options["quote"]) == 1:
            options["quote"] = self._cut(quote, [_INLINE_OR])
        if (most := max(map(len, options.values()))) == 1:
            found, nested = list(self._of(fields)), self._alternatives(fields.get("nested"))
            return cells.any_of(found + nested) if nested else found
        passages = []
        for at in range(most):
            # Where the numbers differ, each quote is looked for in all of the documents.
            one = {role: parts[at] for role, parts in options.items() if len(parts) == most}
            one.setdefault("document", options["document"])
            if len(found := list(self._of(fields | one))) > 1:
                raise BadRowError("a cell has both OR and a list. " + _ONE_A_COLUMN)
            passages += found
        return cells.any_of(passages)

    def _alternatives(self, cell: object) -> list[Row]:
        if objects := cells.objects_in(cell):
            return [passage for each in objects for passage in self._of(self._fields(each))]
        passages: list[Row] = []
        for option in cells.options_of(cell, inline=False) if cell else ():
            names = [name for name, _ in cells.document_names(option, self._catalog, True)]
            is_named_file = all(is_file_name(n) or self._catalog.is_id(n) for n in names)
            passages += self._of({"document" if is_named_file else "quote": option})
        return passages

    def _fields(self, described: Row, around: Row | None = None) -> Row:
        """The roles in an object that describes one passage."""
        inner = described.get("metadata")
        fields = (inner if isinstance(inner, dict) else {}) | described
        found = {"document": (around or {}).get("document"), "nested": fields.get("alternatives")}
        for role, patterns in roles.IN_A_PASSAGE.items():
            keys = [k for k in fields if fields[k] is not None and rank(k, patterns) is not None]
            found |= {role: fields[keys[0]]} if keys else {}
        if isinstance(span := fields.get("span"), list) and len(span) == 2:
            found |= {"quote": fields.get("answer"), "char_start": span[0], "char_end": span[1]}
        if not found["document"]:
            unsure = [str(v) for k, v in fields.items() if v and is_named(k, roles.UNSURE)]
            unsure = [name for name in unsure if name != found.get("quote")]
            fitting = [name for name in unsure if len(self._catalog.fitting(name)) == 1]
            if not found.get("quote"):
                fitting += sorted(unsure, key=lambda name: not is_file_name(name))
            found["document"] = fitting[:1]
        if not found.get("quote") and not found["document"]:
            raise BadRowError(
                f"a passage has only {', '.join(described)}; name its text with a path, as in "
                f"golden.columns.quote='{(self._roles.get('quote') or self._roles['document'])[0]}"
                f"[].{max(described, key=lambda key: len(str(described[key])), default='text')}'"
            )
        return found

    def _of(self, fields: Row) -> Iterator[Row]:
        """The passages of one quote, document and page, each of which may be a list."""
        grade = fields.get("grade")
        grade = int(grade) if isinstance(grade, bool) else cells.number_of(grade, "grade")
        rest: Row = {} if grade is None else {"grade": grade}
        quotes = self._quotes(fields.get("quote"))
        named = cells.document_names(fields.get("document"), self._catalog)
        start, end = (cells.number_of(fields.get(at), at) for at in ("char_start", "char_end"))
        if start is not None and end is not None and len(quotes or named) == 1:
            rest |= {"char_start": int(start), "char_end": int(end)}
        if quotes:
            for at, quote in enumerate(quotes):
                # Of several documents, the one that has the quote; else the one in its position.
                beside = named[at % len(named) :][:1] if len(named) in (1, len(quotes)) else []
                homes = set(self._homes.get(quote, ()))
                holding = [n for n in beside + named if homes & set(self._catalog.fitting(n[0]))]
                home = {"doc_id": (holding or beside)[0][0]} if holding or beside else {}
                yield home | {"text": quote} | rest
            return
        pages = cells.pages_of(fields.get("page"))
        if pages and not named and self._catalog.only_book is not None:
            named = [(self._catalog.only_book, [])]
        for at, (name, its_pages) in enumerate(named):
            if not its_pages and len(named) in (1, len(pages)):
                its_pages = pages if len(named) == 1 else [pages[at]]
            for doc_id in self._documents(name):
                for page in [{PAGE: page} for page in its_pages] or [{}]:
                    yield {"doc_id": doc_id} | rest | page

    def _documents(self, name: str) -> list[str]:
        """A pattern stands for all that it fits. `*north*` means the word, where a name has it."""
        fitting = self._catalog.fitting(name) if "*" in name else []
        parts = [re.escape(part) for part in name.split("*") if part]
        as_words = re.compile(".*".join(rf"(?<![a-z]){part}(?![a-z])" for part in parts), re.I)
        fitting = list(filter(as_words.search, fitting)) or fitting
        return fitting if 0 < len(fitting) <= _MOST_BY_A_PATTERN else [name]

    def _quotes(self, value: object) -> list[str]:
        quotes = cells.strings_of(value, "quote")
        if isinstance(value, str) and quotes == [value]:
            quotes = self._split(value)
        elif all(map(_NUMBERED_DOCUMENT.match, quotes)):
            quotes = [part for quote in quotes for part in _NUMBERED_DOCUMENT.split(quote)]
        quotes = [re.sub(r"^<\d+-hop>\s*", "", quote) for quote in quotes]
        parts = (self._cut(quote, [_QUOTING]) for quote in quotes if not cells.is_blank(quote))
        return [part for pieces in parts for part in pieces]

    def _cut(self, text: str, separators: Sequence[str]) -> list[str]:
        """The parts between separators, if the corpus has them all and not the whole."""
        cuts = [] if text in self._held else _cuts(text, separators)
        return next(filter(self._held.issuperset, cuts), [text])

    def _split(self, cell: str) -> list[str]:
        """Several quotes in one cell. A separator that the corpus also has there is text."""
        if cell in self._held:
            return [cell]
        if _NUMBERED_DOCUMENT.match(cell):
            return _NUMBERED_DOCUMENT.split(cell)
        pieces = cells.split_at_pipes(cell)
        for at in range(len(pieces) - 1, 0, -1):
            if _seam(pieces[at - 1], pieces[at]) in self._held:
                pieces[at - 1 : at + 1] = [f"{pieces[at - 1]}|{pieces[at]}"]
        is_split = self._layout.preset.name == "deepeval" or self._held.issuperset(pieces)
        return pieces if is_split else self._cut(cell, _SEPARATORS)


def _seam(before: str, after: str) -> str:
    return f"{before.rpartition('|')[2][-20:]}|{after.partition('|')[0][:20]}"


def _cuts(cell: str, separators: Sequence[str]) -> Iterator[list[str]]:
    for separator in separators:
        pieces = [piece.strip() for piece in re.split(separator, cell) if piece.strip()]
        # Scraps such as a table's cells are found anywhere.
        if pieces not in ([], [cell.strip()]) and all(
            len(piece.encode()) >= 15 for piece in pieces
        ):
            yield pieces


def _telling_parts(cell: str) -> Iterator[str]:
    """The texts whose presence in the corpus shows how a cell is to be split."""
    if re.search(f"[|\n;]|{_INLINE_OR}|{_QUOTING}", cell) or _NUMBERED_DOCUMENT.match(cell):
        pieces = cells.split_at_pipes(cell)
        yield from (cell, *pieces, *map(_seam, pieces, pieces[1:]))
        yield from (
            piece
            for pieces in _cuts(cell, [*_SEPARATORS, _INLINE_OR, _QUOTING])
            for piece in pieces
        )
