"""Spots two spellings of one document's id."""

from collections.abc import Iterable
from pathlib import PurePosixPath
from unicodedata import normalize


def lookalikes(wanted: Iterable[str], offered: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only in folder, extension, letter case or Unicode form."""
    by_name = {_name(doc_id): doc_id for doc_id in sorted(offered, reverse=True)}
    return [
        (doc_id, by_name[name]) for doc_id in sorted(wanted) if (name := _name(doc_id)) in by_name
    ]


def _name(doc_id: str) -> str:
    path = PurePosixPath(normalize("NFC", doc_id).replace("\\", "/").casefold())
    return path.stem if path.suffix[1:].isalpha() else path.name
