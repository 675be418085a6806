"""Sources whose labels are whole documents: BEIR, and TREC qrels with their topics."""

import re
from collections import defaultdict
from pathlib import Path

from ragci.errors import InputError
from ragci.golden.catalog import Catalog
from ragci.golden.records import Source
from ragci.io.corpus_rows import RowCorpus
from ragci.io.files import read_text
from ragci.io.rows import json_rows, read_lines, table_rows
from ragci.model.case import Case, Passage
from ragci.text.folding import fold
from ragci.text.wording import count, some

_JUDGMENT = re.compile(r'"?(\S+?)"?(?:\s+(?:\d+(?:\.\d+)?|Q0))?\s+"?(\S+?)"?\s+"?([+-]?\d{1,5})"?')
_BEIR_HEADER = re.compile(r"\W*query.id\W+corpus.id\W+score\W*", re.IGNORECASE)
_LINES_TO_TELL = 5
_TOPIC_COLUMNS = ("query", "question", "text", "title")
_ID_COLUMNS = ("_id", "id", "qid", "query_id", "topic_id")


def looks_like_qrels(path: Path) -> bool:
    lines = [line for _, (_, line) in zip(range(_LINES_TO_TELL), read_lines(path), strict=False)]
    lines = [line for line in lines if len(line) < 1000 and not line.startswith("#")]
    return bool(lines) and (
        any(map(_BEIR_HEADER.fullmatch, lines)) or all(map(_JUDGMENT.fullmatch, lines))
    )


def beir_qrels(folder: Path) -> Path | None:
    """The labels of a folder in BEIR's layout: its test split, else dev, else train."""
    splits = [folder / "qrels" / f"{split}.tsv" for split in ("test", "dev", "train")]
    found = next((path for path in (*splits, folder / "qrels.tsv") if path.is_file()), None)
    return found if (folder / "queries.jsonl").is_file() else None


def read_qrels(path: Path, topics: Path | None, catalog: Catalog) -> Source:
    home = path.parent.parent if path.parent.name == "qrels" else path.parent
    is_beir = topics is None and (home / "queries.jsonl").is_file()
    source = Source(str(path), "beir" if is_beir else "trec")
    if is_beir:
        topics = home / "queries.jsonl"
        if (home / "corpus.jsonl").is_file():
            source.documents = RowCorpus(home / "corpus.jsonl")
    grades, first_line = _judgments(path)
    if topics is None:
        questions = {id_: (first_line[id_], f"topic {id_}") for id_ in grades}
        source.notes.append(
            "These labels came without their questions, so they can only score adapter=replay. "
            "Name the questions' file with golden.topics."
        )
    else:
        questions = _topics(topics)
    for id_, (where, question) in questions.items():
        if id_ not in grades:
            source.skip(where, f"{path.name} has no labels for it")
        elif max(grades[id_].values()) <= 0:
            source.skip(where, "no document is relevant to it")
        else:
            passages = tuple(Passage(doc_id, grade=grade) for doc_id, grade in grades[id_].items())
            source.cases.append((where, Case(id_, question, passages)))
    for id_ in grades:
        if id_ not in questions:
            source.skip(first_line[id_], f"its question is not in {topics}")
    source.columns = {"question": [topics.name] if topics else [], "document": [path.name]}
    asked = {case.id: fold(case.question) for _, case in source.cases}
    if selves := [
        document.doc_id
        for document in catalog.corpus or source.documents or ()
        if document.doc_id in asked
        and grades[document.doc_id].get(document.doc_id, 0) <= 0
        and asked[document.doc_id] in fold(document.text)
    ]:
        source.notes.append(
            f"The corpus has {count(len(selves), 'query', 'queries')} as a document with the same "
            f"id ({some(selves, 3)}). Such a query finds itself first. BEIR ignores that hit and "
            "ragci counts it as a miss, so MRR and nDCG will be lower than BEIR's."
        )
    return source


def _judgments(path: Path) -> tuple[dict[str, dict[str, int]], dict[str, str]]:
    grades: dict[str, dict[str, int]] = defaultdict(dict)
    first_line: dict[str, str] = {}
    for where, line in read_lines(path):
        if line.startswith("#") or _BEIR_HEADER.fullmatch(line):
            continue
        cells = [cell.strip().strip('"') for cell in line.split("\t")]
        # Between tabs, an id may hold spaces.
        if len(cells) not in (3, 4):
            cells = line.split()
        if len(cells) not in (3, 4) or not re.fullmatch(r"[+-]?\d{1,5}(\.0+)?", cells[-1]):
            raise InputError(f"{where}: expected `query 0 document grade`, not {line[:60]!r}.")
        id_, doc_id, grade = cells[0], cells[-2], int(float(cells[-1]))
        if grades[id_].setdefault(doc_id, grade) != grade:
            raise InputError(f"{where}: {doc_id} already has another grade for {id_}. Keep one.")
        first_line.setdefault(id_, where)
    return dict(grades), first_line


def _topics(path: Path) -> dict[str, tuple[str, str]]:
    """Each question's `file:line` and text, by id."""
    text = read_text(path)
    if re.search(r"<top(ic)?[\s>]", text, re.IGNORECASE):
        return _tagged_topics(path, text)
    if text.lstrip().startswith("{"):
        rows = list(json_rows(path))
    elif path.suffix.lower() == ".csv":
        rows = list(table_rows(path, (*_TOPIC_COLUMNS, *_ID_COLUMNS)))
    else:
        split = (
            (w, re.split(r"\s*[\t:]\s*|\s+", line, maxsplit=1)) for w, line in read_lines(path)
        )
        rows = [(where, dict(zip(("id", "query"), cells, strict=False))) for where, cells in split]
    topics = {}
    for where, row in rows:
        id_ = next((row[name] for name in _ID_COLUMNS if name in row), None)
        question = next((row[name] for name in _TOPIC_COLUMNS if row.get(name)), None)
        if id_ is None or not isinstance(question, str):
            raise InputError(f"{where}: a topic needs an id and the text of its question.")
        if str(id_) in topics:
            raise InputError(f"{where}: the id {id_!r} is used twice.")
        topics[str(id_)] = where, question.strip()
    return topics


def _tagged_topics(path: Path, text: str) -> dict[str, tuple[str, str]]:
    """TREC's classic topics, whose tags are never closed, and its XML ones."""
    topics: dict[str, tuple[str, str]] = {}
    for block in re.split(r"(?i)<top(?:ic)?(?=[\s>])", text)[1:]:
        id_ = re.search(r"""(?i)number=["'](\S+?)["']|<num>\s*(?:Number:)?\s*([^\s<]+)""", block)
        title = re.search(r"(?i)<(?:title|query)>\s*(?:Topic:)?([^<]+)", block)
        if not id_ or not title:
            raise InputError(f"{path}: topic {len(topics) + 1} lacks its <num> or its <title>.")
        # Early topics are numbered 051, and their labels 51.
        name = re.sub(r"^0+(?=\d+$)", "", id_[1] or id_[2])
        topics[name] = f"{path}:topic {name}", " ".join(title[1].split())
    return topics
