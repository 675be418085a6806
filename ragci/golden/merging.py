"""Brings a case up to date with its row, by a three-way merge of each field.

An imported case remembers a short hash of each field of its row. That tells a change to the
source, which is taken, from a change to the golden set, which is kept.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ragci.golden.records import (
    AUTO_GROUP,
    Change,
    Provenance,
    Source,
    is_proposed,
    with_provenance,
)
from ragci.golden.sources.roles import leaf
from ragci.model.case import PAGE, Case, Passage
from ragci.model.golden_file import OPTIONAL_FIELDS, case_from_row, case_to_row
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.names import bare_name

PASSAGES = "required_passages"
_FIRST_FIELDS = (
    *("question", PASSAGES, "reference_answer", "strata", "source_fields", "history", "inputs"),
    *("accepted_answers", "must_contain", "must_not_contain", "unanswerable", "group", "multi_hop"),
)
FIELDS = tuple(dict.fromkeys([*_FIRST_FIELDS, *OPTIONAL_FIELDS]))
"""Stored hashes are in this order, so a new field goes at the end."""
_DIGITS = 6


def labels_of(case: Case) -> tuple[tuple[str, float, str], ...]:
    """Its passages as a source would give them: the same before and after anchoring."""
    labels = []
    for passage in case.required_passages:
        options = "\n".join([_label(passage), *sorted(map(_label, passage.alternatives))])
        page = "" if passage.text else str(passage.extra.get(PAGE))
        labels.append((options, float(passage.grade), page))
    return tuple(sorted(labels))


def _label(passage: Passage) -> str:
    quote = passage.extra.get("quoted") or passage.text
    return fold(str(quote)) if quote else f"\0{bare_name(str(passage.first_doc_id))}"


def short_hash(value: object) -> str:
    return fingerprint(value)[:_DIGITS] if value else ""


def _hashes(case: Case) -> dict[str, str]:
    row = case_to_row(case)
    # The first half outlasts anchoring. The second shows that a source moved a quote.
    places = [(passage.doc_id, passage.char_start) for passage in case.required_passages]
    hashes = {name: short_hash(row.get(name)) for name in FIELDS}
    hashes[PASSAGES] = short_hash(labels_of(case)) + short_hash(places)
    return hashes | {"group": ""} if str(case.group).startswith(AUTO_GROUP) else hashes


def row_hashes(case: Case) -> str:
    return ".".join(_hashes(case).values()).rstrip(".")


def merge(ours: Case, theirs: Case, source: Source, but: str = "") -> tuple[Case, list[Change]]:
    """The case with the row's changes `but` those to one field, and those that review overrules."""
    last, exported = Provenance.of(ours), source.exported.get(theirs.id)
    # What the case remembers of another source says nothing about a row typed into an export.
    is_foreign = source.format == "ragci" or source.format == "sheet" != last.format
    stored = last.row if not is_foreign or Provenance.of(theirs).format == last.format else ""
    if exported:
        stamp, _, edited = last.sheet.partition(":")
        stored = edited if stamp == short_hash(exported) else exported
    base = _assumed_base(ours, theirs, source) if not stored else dict.fromkeys(FIELDS, "")
    base |= zip(FIELDS, stored.split(".") if stored else (), strict=False)

    now, new, kept = _hashes(ours), _hashes(theirs), []
    row, given = case_to_row(ours), case_to_row(theirs)
    for name in FIELDS:
        if name == but or name not in source.fields or new[name] == base[name]:
            continue
        is_edited = now[name][:_DIGITS] != base[name][:_DIGITS]
        if name == "strata" and is_edited:
            columns = {
                leaf(c) for each in (source.left_out, *source.columns.values()) for c in each
            }
            row[name] = {k: v for k, v in ours.strata.items() if k not in columns} | theirs.strata
        elif is_edited and ours.reviewed_at and name != "source_fields":
            if now[name][:_DIGITS] != new[name][:_DIGITS]:
                kept.append(Change(ours.id, name, shown(given.get(name)), shown(row.get(name))))
                continue
        elif name == PASSAGES:
            row[name] = list(map(case_to_row, _with_known_places(theirs, ours, is_edited)))
        else:
            row[name] = given.get(name)
        base[name] = new[name]
        if not row.get(name):
            row.pop(name, None)

    case, taken = case_from_row("", row), ".".join(base.values()).rstrip(".")
    if taken == stored or (not stored and (is_foreign or case == ours)):
        return case, kept
    if exported:
        return with_provenance(case, Provenance(sheet=f"{short_hash(exported)}:{taken}")), kept
    origin = Provenance() if is_foreign else Provenance.of(theirs)
    return with_provenance(case, replace(origin, row=taken)), kept


def _assumed_base(ours: Case, theirs: Case, source: Source) -> dict[str, str]:
    """With no hashes, a row can fill or change a field. It empties one only if told to."""
    now, new = _hashes(ours), _hashes(theirs)
    base = {name: "?" if now[name] and new[name] != now[name] else now[name] for name in FIELDS}
    base |= {name: "" for name in FIELDS if not new[name] and name != "strata"}
    base["question"] = short_hash(ours.edited_from or ours.question)
    has_quotes = [any(p.text for p in case.required_passages) for case in (ours, theirs)]
    if labels_of(ours) == labels_of(theirs) or has_quotes == [True, False]:
        base[PASSAGES] = new[PASSAGES]
    return base | {name: now[name] for name in source.emptied & now.keys() if not ours.reviewed_at}


def _with_known_places(theirs: Case, ours: Case, is_edited: bool) -> Iterator[Passage]:
    """The row's passages. A known quote keeps its place, and a document its proposed passages.

    Where the case was edited since the last import, it keeps the alternatives that it was given.
    """
    known = {_label(option): option for each in ours.required_passages for option in each.options}
    proposed = list(filter(is_proposed, ours.required_passages))

    def placed(new: Passage) -> Passage:
        old = known.get(_label(new), new)
        is_same = old.text and new.doc_id in (None, old.doc_id) and new.char_start is None
        return replace(old if is_same else new, grade=new.grade, alternatives=())

    for new in theirs.required_passages:
        earlier = known.get(_label(new), new).alternatives if is_edited else ()
        others = {_label(other): placed(other) for other in (*earlier, *new.alternatives)}
        same = [p for p in proposed if bare_name(str(p.doc_id)) == bare_name(str(new.doc_id))]
        if same and new.is_whole_document and PAGE not in new.extra and not new.alternatives:
            yield from (replace(passage, grade=new.grade) for passage in same)
        else:
            yield replace(placed(new), alternatives=tuple(others.values()))


def changes(before: Case, after: Case) -> Iterator[Change]:
    rows = case_to_row(before), case_to_row(after)
    homes = [
        [(p.doc_id, p.grade, p.extra.get(PAGE)) for p in case.required_passages]
        for case in (before, after)
    ]
    for name in FIELDS:
        old, new = (shown(row.get(name)) for row in rows)
        is_derived = name == "group" and (new or old).startswith(AUTO_GROUP)
        if (old != new and not is_derived) or (name == PASSAGES and homes[0] != homes[1]):
            yield Change(before.id, name, old, new)


def shown(value: Any) -> str:
    """A field of a golden file's row, in a few words."""
    if isinstance(value, list | tuple):
        return " | ".join(map(shown, value))
    if not isinstance(value, dict):
        return str(value or "")
    if text := value.get("text") or value.get("doc_id") or value.get("content"):
        return " OR ".join([str(text), *map(shown, value.get("alternatives", ()))])
    return ", ".join(f"{key}={inner}" for key, inner in value.items())
