"""Names the source files and documents that differ between two runs.

A small corpus is recorded as a checksum for each document. A large one is recorded as an invertible
Bloom lookup table, which has a fixed size: each document is added to four of its cells. Subtracting
two tables cancels the unchanged documents, and about 40 changed ones can be read from the rest.
"""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b

from ragci.gate.records import SettingChange
from ragci.model.run import DocumentList, RunInfo
from ragci.text.wording import count

_MOST_RECORDED, _MOST_SHOWN, _NAME_BYTES = 500, 10, 100
_ROWS, _COLUMNS = 4, 32
_ABSENT = "absent"


def list_documents(doc_ids: Sequence[str], checksums: Iterable[int]) -> DocumentList:
    pairs = ((doc_id, f"{n:08x}") for doc_id, n in zip(doc_ids, checksums, strict=True))
    if len(doc_ids) <= _MOST_RECORDED:
        return DocumentList(len(doc_ids), dict(pairs))
    return DocumentList(len(doc_ids), table=tuple(map(_to_bytes, _table(pairs))))


def changed_sources(before: RunInfo, after: RunInfo) -> list[SettingChange]:
    changes = []
    # Which modules get imported also depends on the caller, so that alone is no change.
    if any(after.files.get(name, digest) != digest for name, digest in before.files.items()):
        changes += _rows("file", before.files, after.files)
    old, new = before.documents, after.documents
    if old is None or new is None or old == new:
        return changes
    if not (old.table or new.table):
        return changes + _rows("document", old.checksums, new.checksums)
    cells = [b - a for a, b in zip(_cells(old), _cells(new), strict=True)]
    changes += _rows("document", *_read_difference(cells))
    if any(cells):
        totals = count(old.count, "document"), count(new.count, "document")
        changes.append(SettingChange("too many changed documents to name", *totals))
    return changes


def _rows(noun: str, before: Mapping[str, str], after: Mapping[str, str]) -> list[SettingChange]:
    names = sorted(n for n in before.keys() | after.keys() if before.get(n) != after.get(n))
    rows = [
        SettingChange(f"{noun} {name}", before.get(name, _ABSENT), after.get(name, _ABSENT))
        for name in names[:_MOST_SHOWN]
    ]
    if rest := names[_MOST_SHOWN:]:
        totals = (f"{sum(name in side for name in rest):,} present" for side in (before, after))
        rows.append(SettingChange(count(len(rest), f"more {noun}"), *totals))
    return rows


def _table(pairs: Iterable[tuple[str, str]]) -> list[int]:
    cells = [0] * (_ROWS * _COLUMNS)
    for doc_id, checksum in pairs:
        number, places = _entry(checksum.encode() + doc_id.encode(errors="replace")[-_NAME_BYTES:])
        for place in places:
            cells[place] += number
    return cells


def _entry(content: bytes) -> tuple[int, list[int]]:
    """The content as a number that starts with its own hash, and the cells that it goes into."""
    digest = blake2b(content, digest_size=_ROWS).digest()
    places = [row * _COLUMNS + byte % _COLUMNS for row, byte in enumerate(digest)]
    return int.from_bytes(digest + content, "little"), places


def _read_difference(cells: list[int]) -> tuple[dict[str, str], dict[str, str]]:
    """Take out the documents that are alone in a cell, which leaves others alone in theirs."""
    before: dict[str, str] = {}
    after: dict[str, str] = {}
    for _ in cells:
        for at, cell in enumerate(cells):
            content = _to_bytes(abs(cell))[_ROWS:]
            number, places = _entry(content)
            if number == abs(cell) and at in places:
                text = content.decode(errors="replace")
                (after if cell > 0 else before)[text[8:]] = text[:8]
                for place in places:
                    cells[place] -= cell
    return before, after


def _cells(documents: DocumentList) -> list[int]:
    stored = [int.from_bytes(cell, "little") for cell in documents.table]
    return stored if len(stored) == _ROWS * _COLUMNS else _table(documents.checksums.items())


def _to_bytes(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8, "little")
