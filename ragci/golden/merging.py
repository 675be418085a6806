"""Brings a case up to date with its row, by a three-way merge of each field.

An imported case remembers a short hash of each field of its row. That tells a change to the
source, which is taken, from a change to the golden set, which is kept.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from ragci.golden.records import (
    AUTO_GROUP,
    Change,
    Provenance,
    Source,
    is_proposed,
    with_provenance,
)
from ragci.model.case import PAGE, RENAMED_FROM, Case, Passage
from ragci.model.golden_file import OPTIONAL_FIELDS, case_from_row, case_to_row, passage_to_row
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.names import bare_name

_FIRST_FIELDS = (
    *("question", "required_passages", "reference_answer", "strata", "source_fields", "history"),
    *("inputs", "accepted_answers", "must_contain", "must_not_contain", "unanswerable", "group"),
    "multi_hop",
)
FIELDS = tuple(dict.fromkeys([*_FIRST_FIELDS, *OPTIONAL_FIELDS]))
"""Stored hashes are in this order, so a new field goes at the end."""
_DIGITS = 6


class Merged(NamedTuple):
    case: Case
    kept: list[Change]
    """Where the source changed a field that review had changed too."""


def labels_of(case: Case) -> list[tuple[str, float, str]]:
    """Its passages as a source would give them: the same before and after anchoring."""
    return sorted(
        (
            "\n".join([_label(passage), *sorted(map(_label, passage.alternatives))]),
            float(passage.grade),
            "" if passage.text else str(passage.extra.get(PAGE)),
        )
        for passage in case.required_passages
    )


def _label(passage: Passage) -> str:
    quote = passage.extra.get("quoted") or passage.text
    name = passage.extra.get(RENAMED_FROM) or passage.doc_id
    return fold(str(quote)) if quote else f"\0{bare_name(str(name))}"


def row_hashes(case: Case) -> str:
    return _joined(_hashes(case))


def _joined(hashes: dict[str, str]) -> str:
    return ".".join(hashes.values()).rstrip(".")


def _split(stored: str) -> dict[str, str]:
    return dict.fromkeys(FIELDS, "") | dict(zip(FIELDS, stored.split("."), strict=False))


def short_hash(value: object) -> str:
    return fingerprint(value)[:_DIGITS] if value else ""


def _hashes(case: Case) -> dict[str, str]:
    row = case_to_row(case)
    hashes = {name: short_hash(row.get(name)) for name in FIELDS}
    # The first half outlasts anchoring. The second shows that a source moved a quote.
    places = [(p.doc_id, p.char_start) for p in case.required_passages]
    hashes["required_passages"] = short_hash(labels_of(case)) + short_hash(places)
    return hashes | ({"group": ""} if str(case.group).startswith(AUTO_GROUP) else {})


def imported_rows(case: Case) -> list[str | None]:
    """The hashes of the case itself, and of the rows that it has taken in."""
    provenance = Provenance.of(case)
    return [row_hashes(case), provenance.row, (provenance.sheet or "").partition(":")[2]]


def _base_of(
    ours: Case, theirs: Case, source: Source
) -> tuple[str | None, Callable[[str], Provenance]]:
    """The hashes of the row as it was last taken in, and how the case is to remember the next."""
    provenance = Provenance.of(ours)
    if exported := source.exported.get(theirs.id):
        stamp, _, edited = (provenance.sheet or "").partition(":")
        base = edited if stamp == short_hash(exported) else exported
        return base, lambda hashes: Provenance(sheet=f"{short_hash(exported)}:{hashes}")
    # What the case remembers of another source says nothing about a row typed into an export.
    if source.format == "ragci" or (source.format == "sheet" and provenance.format != "sheet"):
        row = provenance.row if source.format == "ragci" and Provenance.of(theirs).row else None
        return row, lambda hashes: Provenance(row=hashes if row else None)
    return provenance.row, lambda hashes: replace(Provenance.of(theirs), row=hashes)


def merge(ours: Case, theirs: Case, source: Source, filled: set[str]) -> Merged:
    """`filled` names the fields that some row has: a column that is missing empties nothing."""
    stored, remembering = _base_of(ours, theirs, source)
    now, new = _hashes(ours), _hashes(theirs)
    base = _assumed_base(ours, theirs, source) if stored is None else _split(stored)
    row, given, kept, taken = case_to_row(ours), case_to_row(theirs), [], dict(base)
    for name in FIELDS:
        if new[name] == base[name] or not (new[name] or name in filled):
            continue
        is_edited = now[name][:_DIGITS] != base[name][:_DIGITS]
        if name == "strata" and is_edited:
            added = {k: v for k, v in ours.strata.items() if k not in source.headings}
            row[name] = added | theirs.strata
        elif is_edited and ours.reviewed_at and name != "source_fields":
            if now[name][:_DIGITS] != new[name][:_DIGITS]:
                kept.append(Change(ours.id, name, shown(given, name), shown(row, name)))
                continue
        elif name == "required_passages":
            row[name] = list(map(passage_to_row, _with_known_places(theirs, ours, is_edited)))
        else:
            row[name] = given.get(name)
        taken[name] = new[name]
        if not row.get(name):
            row.pop(name, None)
    case = case_from_row("", row)
    if case != ours or stored not in (None, _joined(taken)):
        case = with_provenance(case, remembering(_joined(taken)))
    return Merged(case, kept)


def _assumed_base(ours: Case, theirs: Case, source: Source) -> dict[str, str]:
    """With no hashes, a row can fill or change a field. It empties one only if told to."""
    now, new = _hashes(ours), _hashes(theirs)
    base = {name: "?" if now[name] and new[name] != now[name] else now[name] for name in FIELDS}
    base |= {name: "" for name in FIELDS if not new[name] and name != "strata"}
    base["question"] = short_hash(ours.edited_from or ours.question)
    has_quotes = [any(p.text for p in case.required_passages) for case in (ours, theirs)]
    if labels_of(ours) == labels_of(theirs) or has_quotes == [True, False]:
        base["required_passages"] = new["required_passages"]
    return base | {name: now[name] for name in source.emptied & now.keys() if not ours.reviewed_at}


def fill(ours: Case, theirs: Case) -> Case:
    """Give a case that came from another source the passages or answer that it lacks."""
    return replace(
        ours,
        required_passages=ours.required_passages
        or (() if ours.unanswerable else theirs.required_passages),
        reference_answer=ours.reference_answer or theirs.reference_answer,
    )


def with_passages_of(old: Case, new: Case) -> Case:
    """The new case with the old passages and their old hash, so that an import tries again."""
    field, before, after = "required_passages", Provenance.of(old), Provenance.of(new)
    case = replace(new, required_passages=old.required_passages, group=old.group)
    if after.sheet and after.sheet != before.sheet:
        stamp, _, hashes = after.sheet.partition(":")
        hashes = _joined(_split(hashes) | {field: _hashes(old)[field]})
        return with_provenance(case, Provenance(sheet=f"{stamp}:{hashes}"))
    if after.row and after.row != before.row:
        earlier = _split(before.row or row_hashes(old))[field]
        return with_provenance(case, Provenance(row=_joined(_split(after.row) | {field: earlier})))
    return case


def _with_known_places(theirs: Case, ours: Case, is_edited: bool) -> Iterator[Passage]:
    """The row's passages. A known quote keeps its place, and a document its proposed passages.

    Where the case was edited since the last import, it keeps the alternatives that it was given.
    """
    known = {_label(p): p for each in ours.required_passages for p in (each, *each.alternatives)}
    proposed = list(filter(is_proposed, ours.required_passages))

    def placed(new: Passage) -> Passage:
        old = known.get(_label(new))
        if old and old.text and new.doc_id in (None, old.doc_id) and new.char_start is None:
            return replace(old, grade=new.grade, alternatives=())
        return new

    for new in theirs.required_passages:
        others = {_label(other): placed(other) for other in new.alternatives}
        if is_edited and (old := known.get(_label(new))):
            others = {_label(other): other for other in old.alternatives} | others
        same = [p for p in proposed if bare_name(str(p.doc_id)) == bare_name(str(new.doc_id))]
        if same and new.is_whole_document and PAGE not in new.extra and not new.alternatives:
            yield from (replace(passage, grade=new.grade) for passage in same)
        else:
            yield replace(placed(new), alternatives=tuple(others.values()))


def changes(before: Case, after: Case) -> list[Change]:
    rows = case_to_row(before), case_to_row(after)
    texts = [(name, shown(rows[0], name), shown(rows[1], name)) for name in FIELDS]
    return [
        Change(before.id, name, old, new)
        for name, old, new in texts
        if (old != new or (name == "required_passages" and _homes(before) != _homes(after)))
        and not (name == "group" and f"{new or old}".startswith(AUTO_GROUP))
    ]


def _homes(case: Case) -> list[tuple[object, ...]]:
    return [(p.doc_id, p.grade, p.extra.get(PAGE)) for p in case.required_passages]


def shown(row: dict[str, Any], name: str) -> str:
    """A field in a few words."""
    value = row.get(name) or ""
    if isinstance(value, dict):
        return ", ".join(f"{key}={inner}" for key, inner in value.items())
    if not isinstance(value, list | tuple):
        return str(value)
    return " | ".join(map(_shown_item, value))


def _shown_item(item: Any) -> str:
    if not isinstance(item, dict):
        return str(item)
    options = [item, *item.get("alternatives", ())]
    return " OR ".join(str(o.get("text") or o.get("doc_id") or o.get("content")) for o in options)
