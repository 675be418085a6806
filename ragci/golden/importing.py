"""Imports a source into a golden set, or anchors the set again, and says what happened."""

import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.contract import Document
from ragci.engine.questions import question_key
from ragci.engine.renames import fingerprinted_by_baseline, page_labels, with_fingerprints
from ragci.errors import InputError
from ragci.golden.adding import add_sources, result_of
from ragci.golden.anchoring import anchor
from ragci.golden.catalog import Catalog
from ragci.golden.records import (
    GENERATED,
    UPDATE,
    ImportResult,
    Source,
    has_proposal,
    origin_of,
)
from ragci.golden.sources.reading import read_sources
from ragci.golden.store import GoldenSet, GoldenStore
from ragci.golden.traffic import traffic_sign
from ragci.golden.traffic.sampling import Uncovered, import_traffic
from ragci.io.corpus import FolderCorpus, file_names, open_corpus
from ragci.io.documents import READERS
from ragci.io.files import Root
from ragci.io.rows import suffix_of, write_rows
from ragci.model.case import Case
from ragci.model.golden_file import read_golden
from ragci.model.protocols import Corpus
from ragci.record import fingerprint

if TYPE_CHECKING:
    from ragci.llm.model import Model

_PLAIN_NAME = re.compile(r"\w[\w (),.'&+-]{0,59}")
_KEEP_DOCUMENTS = "The source has documents. To keep them, add corpus.path=tests/corpus.jsonl."
_UNCHECKED = "With no corpus.path the quotes are unchecked. Runs compare them with chunks' text."


def import_source(
    root: Root,
    settings: Settings,
    warn: Callable[[str], None],
    save: bool,
    hold_all: bool = False,
    model: "Model | None" = None,
    is_sampled: bool = False,
    uncovered: Uncovered | None = None,
) -> ImportResult:
    """Cases whose passages are all placed join the set, unless `hold_all` sends them to review.

    With `is_sampled`, the user asked for a number of questions, so a bare list of them is traffic.
    """
    path = root / (settings.golden.source or "")
    named = settings.corpus.path
    existing = (
        open_corpus(settings.corpus, warn, root, save)
        if named and not _is_vacant(root / named)
        else None
    )
    if sign := traffic_sign(path, settings, is_sampled):
        if hold_all:
            settings = replace(settings, golden=replace(settings.golden, accept_all=False))
        store = GoldenStore(root, settings.golden.path)
        return import_traffic(path, sign, store, existing, settings, save, uncovered)
    is_traffic = partial(traffic_sign, settings=settings)
    sources = read_sources(path, settings.golden, warn, root, Catalog(existing), is_traffic)
    if not any(source.cases for source in sources):
        first = next((s for source in sources for s in source.skipped), None)
        why = f" {first.where}: {first.reason}." if first else ""
        raise InputError(f"No row of {path} gives a question.{why}")
    with GoldenStore(root, settings.golden.path).editing(save) as golden:
        corpus, written = _corpus(root, settings, sources, existing, warn, save)
        result = add_sources(golden, sources, corpus, hold_all, settings.golden.prune)
        result = _completed(golden, corpus, settings, model, result)
    return replace(result, documents_written=written)


def _corpus(
    root: Root,
    settings: Settings,
    sources: list[Source],
    existing: Corpus | None,
    warn: Callable[[str], None],
    save: bool,
) -> tuple[Corpus | None, int]:
    """The corpus to anchor in, and how many of the sources' own documents were written to it."""
    carried = [source.documents for source in sources if source.documents is not None]
    if settings.corpus.path is None:
        passages = [p for s in sources for _, case in s.cases for p in case.required_passages]
        if carried or any(passage.text for passage in passages):
            sources[-1].notes.append(_KEEP_DOCUMENTS if carried else _UNCHECKED)
        return _Joined(carried) if carried and any(p.doc_id for p in passages) else None, 0
    path, origin, written = root / settings.corpus.path, root / (settings.golden.source or ""), 0
    if _is_vacant(path) and not carried and origin.is_dir():
        names = [name for name in file_names(origin) if Path(name).suffix.lower() in READERS]
        carried = [FolderCorpus(origin, names, warn)] if names else []
    if _is_vacant(path) and carried:
        if not save:
            return _Joined(carried), sum(1 for _ in _Joined(carried))
        written = _write_corpus(path, _Joined(carried))
    if carried and path.is_dir():
        files = set(file_names(path))
        for source in sources:
            source.cases = [(where, _in_folder(case, files)) for where, case in source.cases]
    return existing or open_corpus(settings.corpus, warn, root, save), written


def _in_folder(case: Case, files: set[str]) -> Case:
    passages = [
        replace(p, doc_id=_file_name(p.doc_id)) if p.doc_id and _file_name(p.doc_id) in files else p
        for p in case.required_passages
    ]
    return replace(case, required_passages=tuple(passages))


class _Joined:
    """Several sources' documents. Of two with one id, the first is kept."""

    def __init__(self, parts: Sequence[Corpus]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[Document]:
        seen = set()
        for document in chain(*self._parts):
            if document.doc_id not in seen:
                seen.add(document.doc_id)
                yield document


def _is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def _file_name(doc_id: str) -> str:
    """What a document is called, and so its id, in a folder that ragci wrote."""
    if _PLAIN_NAME.fullmatch(doc_id):
        return doc_id if doc_id.endswith((".txt", ".md")) else f"{doc_id}.txt"
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', doc_id)[:50]}-{fingerprint(doc_id)[:8]}.txt"


def _write_corpus(path: Path, documents: Iterable[Document]) -> int:
    """JSONL where the name says so, else a folder: whole or not at all. Returns the count."""
    count = 0

    def counted() -> Iterator[Document]:
        nonlocal count
        for document in documents:
            count += 1
            yield document

    if suffix_of(path) in (".jsonl", ".json", ".ndjson"):
        write_rows(path, counted())
    else:
        _write_folder(path.resolve(), counted())
    return count


def _write_folder(path: Path, documents: Iterable[Document]) -> None:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    draft.mkdir(parents=True)
    try:
        for document in documents:
            with (draft / _file_name(document.doc_id)).open("xb") as file:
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


def anchor_again(
    store: GoldenStore,
    corpus: Corpus,
    settings: Settings,
    save: bool,
    model: "Model | None",
    checksums: Mapping[str, str],
) -> ImportResult:
    """Find every passage in today's documents. A stale case stays in the set until review.

    `checksums` are of the documents as the baseline saw them.
    """
    with store.editing(save) as golden:
        if not golden.known:
            read_golden(store.path)  # Says what to do about a missing or empty set.
        cases = fingerprinted_by_baseline(list(golden.cases.values()), corpus, checksums)
        golden.cases = {case.id: case for case in cases}
        return _completed(golden, corpus, settings, model, _follow(golden, corpus))


def _completed(
    golden: GoldenSet,
    corpus: Corpus | None,
    settings: Settings,
    model: "Model | None",
    result: ImportResult,
) -> ImportResult:
    """Propose passages if that was asked for, and see to the page labels that remain."""
    if settings.golden.propose:
        from ragci.golden.proposing import propose

        if corpus is None:
            raise InputError("golden.propose needs the documents. Set corpus.path.")
        result = propose(golden, corpus, settings, model, result)
    if corpus is not None:
        golden.cases = {c.id: c for c in with_fingerprints(list(golden.cases.values()), corpus)}
    waiting = {c.case.id for c in golden.waiting if has_proposal(c.case) and not c.doubts}
    waiting &= golden.cases.keys()
    unquoted = [
        case
        for case in golden.cases.values()
        if case.id not in waiting and not case.unanswerable
        if all(passage.is_whole_document for passage in case.required_passages)
    ]
    return replace(
        result,
        to_review=result.to_review + len(waiting),
        proposals_waiting=len(waiting),
        with_passages=sum(bool(case.required_passages) for case in golden.known.values()),
        page_labels=sum(bool(page_labels(case)) for case in unquoted),
        without_passage=sum(bool(c.reference_answer or c.accepted_answers) for c in unquoted),
    )


def _follow(golden: GoldenSet, corpus: Corpus) -> ImportResult:
    waiting = {c.case.id: c for c in golden.waiting if c.case.id not in golden.cases}
    cases = [*golden.cases.values(), *(candidate.case for candidate in waiting.values())]
    anchoring = anchor(cases, corpus, fresh=False)
    before, relabelled, to_review = len(golden.cases), [], 0
    for anchored in anchoring.cases:
        candidate = anchored.candidate
        case, queued = candidate.case, golden.candidates.get(candidate.case.id)
        if case.id in golden.cases:
            golden.cases[case.id] = case
            relabelled += [case.id] if question_key(case) != question_key(anchored.before) else []
        if queued and UPDATE in queued.case.extra:
            to_review += 1
            continue
        to_review += bool(candidate.doubts)
        needs_a_person = case.id in waiting and origin_of(case) == GENERATED
        if queued and queued.doubts and not candidate.doubts and not needs_a_person:
            golden.accept(case)
        elif candidate.doubts or case.id in waiting:
            golden.candidates[case.id] = candidate
    result = result_of(golden, anchoring, to_review)
    return replace(result, added=len(golden.cases) - before, relabelled=relabelled)
