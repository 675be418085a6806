"""Writes the documents that came with a set of questions as a new corpus."""

import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ragci.contract import Document
from ragci.errors import InputError
from ragci.io.rows import write_rows
from ragci.record import fingerprint

_PLAIN_NAME = re.compile(r"\w[\w (),.'&+-]{0,59}")


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def file_name(doc_id: str) -> str:
    """What a document is called, and so its id, in a folder that ragci wrote."""
    if _PLAIN_NAME.fullmatch(doc_id):
        return doc_id if doc_id.endswith((".txt", ".md")) else f"{doc_id}.txt"
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', doc_id)[:50]}-{fingerprint(doc_id)[:8]}.txt"


def write_corpus(path: Path, documents: Iterable[Document]) -> int:
    """JSONL where the name says so, else a folder: whole or not at all. Returns the count."""
    count = 0

    def counted() -> Iterator[Document]:
        nonlocal count
        for document in documents:
            count += 1
            yield document

    if path.suffix.lower() in (".jsonl", ".json", ".ndjson"):
        write_rows(path, counted())
    else:
        _write_folder(path.resolve(), counted())
    return count


def _write_folder(path: Path, documents: Iterable[Document]) -> None:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    draft.mkdir(parents=True)
    try:
        for document in documents:
            with (draft / file_name(document.doc_id)).open("xb") as file:
                file.write(document.text.encode())
        if path.exists():
            path.rmdir()
        draft.rename(path)
    except FileExistsError as error:
        raise InputError(
            f"Two documents would both be named {Path(error.filename).name}. "
            "Give corpus.path a name that ends in .jsonl."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
