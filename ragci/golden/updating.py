"""Brings a case up to date with its row, by a three-way merge of each field.

An imported case remembers a short hash of each field of its row. That tells a change to the
source, which is taken, from a change to the golden set, which is kept.
"""

from typing import Any, NamedTuple

from msgspec.structs import replace

from ragci.golden.catalog import bare_name
from ragci.golden.records import AUTO_GROUP, EDITED_FROM, Change, Source, provenance_of
from ragci.golden.suggested import is_proposed
from ragci.model.case import PAGE, RENAMED_FROM, Case, Passage
from ragci.model.golden_file import case_from_row, case_to_row
from ragci.record import fingerprint
from ragci.text.folding import fold

# Stored hashes are in this order, so a new field goes at the end.
FIELDS = (
    *("question", "required_passages", "reference_answer", "strata", "source_fields", "history"),
    *("inputs", "accepted_answers", "must_contain", "must_not_contain", "unanswerable", "group"),
    "multi_hop",
)
_SHEET_ROW = "sheet_row"
"""The field of a case that holds the hashes of its row in an exported sheet, once it was edited."""
_DIGITS = 6


class Merged(NamedTuple):
    case: Case
    kept: list[Change]
    """Where the source changed a field that review had changed too."""


def labels_of(case: Case) -> list[tuple[str, float, str]]:
    """Its passages as a source would give them: the same before and after anchoring."""
    return sorted(
        (_label(p), float(p.grade), str(p.extra.get(PAGE)) * (not p.text))
        for p in case.required_passages
    )


def _label(passage: Passage) -> str:
    quote = passage.extra.get("quoted") or passage.text
    name = passage.extra.get(RENAMED_FROM) or passage.doc_id
    return fold(str(quote)) if quote else f"\0{bare_name(str(name))}"


def row_hashes(case: Case) -> str:
    return ".".join(_hashes(case).values()).rstrip(".")


def short_hash(value: object) -> str:
    return fingerprint(value)[:_DIGITS] if value else ""


def _hashes(case: Case) -> dict[str, str]:
    row = case_to_row(case)
    hashes = {name: short_hash(row.get(name)) for name in FIELDS}
    # The first half outlasts anchoring. The second shows that a source moved a quote.
    places = [(p.doc_id, p.char_start) for p in case.required_passages]
    hashes["required_passages"] = short_hash(labels_of(case)) + short_hash(places)
    return hashes | ({"group": ""} if str(case.group).startswith(AUTO_GROUP) else {})


def remembered(case: Case) -> str | None:
    """The hashes of the row that it was imported from. The first release stored none."""
    return hashes if isinstance(hashes := provenance_of(case).get("row"), str) else None


def imported_rows(case: Case) -> list[str | None]:
    """The hashes of the case itself, and of the rows that it has taken in."""
    return [row_hashes(case), remembered(case), str(case.extra.get(_SHEET_ROW)).partition(":")[2]]


def merge(ours: Case, theirs: Case, source: Source, filled: set[str]) -> Merged:
    """`filled` names the fields that some row has: a column that is missing empties nothing."""
    exported = source.exported.get(theirs.id)
    stamp, _, edited = str(ours.extra.get(_SHEET_ROW)).partition(":")
    stored = (edited if stamp == short_hash(exported) else exported) if exported else None
    # What the case remembers of another source says nothing about a row typed into an export.
    is_typed_in = source.format == "sheet" and provenance_of(ours).get("format") != "sheet"
    if stored is None and remembered(theirs) is not None and not is_typed_in:
        stored = remembered(ours)
    now, new = _hashes(ours), _hashes(theirs)
    base = dict.fromkeys(FIELDS, "") | dict(zip(FIELDS, (stored or "").split("."), strict=False))
    row, given, kept = case_to_row(ours), case_to_row(theirs), []
    if stored is None:
        base = _assumed_base(ours, theirs, now, new)
        base |= {name: now[name] for name in source.emptied if name in now and not ours.reviewed_at}
    for name in FIELDS:
        if new[name] == base[name] or not (new[name] or name in filled):
            new[name] = base[name]
            continue
        is_edited = now[name][:_DIGITS] != base[name][:_DIGITS]
        if name == "strata" and is_edited:
            own = {k: v for k, v in ours.strata.items() if k not in source.headings}
            row[name] = own | theirs.strata
        elif is_edited and ours.reviewed_at and name != "source_fields":
            if now[name][:_DIGITS] != new[name][:_DIGITS]:
                kept.append(Change(ours.id, name, shown(given, name), shown(row, name)))
                new[name] = base[name]
        elif name == "required_passages":
            row[name] = case_to_row(_with_known_places(theirs, ours)).get(name)
        else:
            row[name] = given.get(name)
        if not row.get(name):
            row.pop(name, None)
    case = case_from_row("", row)
    hashes = ".".join(new.values()).rstrip(".")
    if exported and hashes != stored:
        case = replace(case, extra=case.extra | {_SHEET_ROW: f"{short_hash(exported)}:{hashes}"})
    elif (
        not exported
        and not is_typed_in
        and remembered(theirs)
        and (case != ours or stored not in (None, hashes))
    ):
        case = replace(
            case, provenance=provenance_of(ours) | provenance_of(theirs) | {"row": hashes}
        )
    return Merged(case, kept)


def _assumed_base(
    ours: Case, theirs: Case, now: dict[str, str], new: dict[str, str]
) -> dict[str, str]:
    """With no hashes, a row can fill or change a field, but not empty one."""
    base = {name: "?" if now[name] and new[name] != now[name] else now[name] for name in FIELDS}
    base |= {name: "" for name in FIELDS if not new[name] and name != "strata"}
    base["question"] = short_hash(ours.extra.get(EDITED_FROM, ours.question))
    has_quotes = [any(p.text for p in case.required_passages) for case in (ours, theirs)]
    if labels_of(ours) == labels_of(theirs) or has_quotes == [True, False]:
        base["required_passages"] = new["required_passages"]
    return base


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

    def mixed(now: object, then: object) -> str:
        hashes, earlier = [*str(now).split("."), ""], [*str(then or "").split("."), "?"]
        return ".".join([hashes[0], earlier[1], *hashes[2:]]).rstrip(".")

    case = replace(new, required_passages=old.required_passages, group=old.group)
    if new.extra.get(_SHEET_ROW) != old.extra.get(_SHEET_ROW):
        hashes = mixed(new.extra[_SHEET_ROW], row_hashes(old))
        return replace(case, extra=case.extra | {_SHEET_ROW: hashes})
    if remembered(new) != remembered(old):
        hashes = mixed(remembered(new), remembered(old) or row_hashes(old))
        return replace(case, provenance=provenance_of(new) | {"row": hashes})
    return case


def _with_known_places(theirs: Case, ours: Case) -> Case:
    """The row's passages. A known quote keeps its place, and a document its proposed passages."""
    known = {_label(p): p for p in ours.required_passages if p.text}
    proposed = list(filter(is_proposed, ours.required_passages))
    passages = []
    for new in theirs.required_passages:
        old = known.get(_label(new))
        same = [old] if old and new.doc_id in (None, old.doc_id) and new.char_start is None else []
        if new.is_whole_document and PAGE not in new.extra:
            same = [p for p in proposed if bare_name(str(p.doc_id)) == bare_name(str(new.doc_id))]
        passages += [replace(passage, grade=new.grade) for passage in same] or [new]
    return replace(theirs, required_passages=tuple(passages))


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
    parts = (
        item.get("text") or item.get("doc_id") or item.get("content")
        if isinstance(item, dict)
        else item
        for item in value
    )
    return " | ".join(map(str, parts))
