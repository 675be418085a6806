"""Public layouts that need code: SQuAD, HotpotQA, LlamaIndex's pairs, BEIR and TREC's qrels."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from ragci.contract import Document
from ragci.errors import InputError
from ragci.golden.records import BadRowError, Source
from ragci.golden.sources import cells
from ragci.golden.sources.nesting import Rows
from ragci.io.corpus import RowCorpus
from ragci.io.files import read_text, suffix_of
from ragci.io.rows import Row, convert_row, is_json, json_rows, read_lines
from ragci.io.tables import WORKBOOK_SUFFIXES, table_rows
from ragci.model.case import Passage
from ragci.model.protocols import Corpus
from ragci.record import fingerprint
from ragci.text.folding import FoldedText, fold
from ragci.text.locate import copies
from ragci.text.wording import count, some

_JUDGMENT = re.compile(r'"?(\S+?)"?(?:\s+(?:\d+(?:\.\d+)?|Q0))?\s+"?(\S+?)"?\s+"?([+-]?\d{1,5})"?')
_BEIR_HEADER = re.compile(r"\W*query.id\W+corpus.id\W+score\W*", re.IGNORECASE)
_TOPIC_COLUMNS = ("query", "question", "text", "title")
_ID_COLUMNS = ("_id", "id", "qid", "query_id", "topic_id")


def _pairs(row: Row, name: str, keys: tuple[str, str], kind: Any) -> Any:
    """A list of pairs, or of objects, or the object of lists that Hugging Face makes of them."""
    value = cells.parsed(row.get(name, []), lists=True)
    objects = cells.objects_in(value)
    if objects or isinstance(value, dict):
        value = [[each.get(key) for key in keys] for each in objects]
    return convert_row(f"its {name}", value, kind)


def _asked(row: Row) -> Row:
    question = cells.text_of(row.get("question"), "question") or ""
    return {"id": row.get("id", row.get("_id")), "question": question.strip()}


class _Paragraph(msgspec.Struct):
    context: str
    title: str = ""
    qas: list[Row] = []


class _Article(msgspec.Struct):
    paragraphs: list[_Paragraph]
    title: str = ""


def read_squad(source: Source, rows: Rows) -> None:
    """An article is a document, a paragraph a group, and the first answer's span the passage."""
    texts: dict[str, str] = defaultdict(str)
    places: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)

    def add(title: str, context: str, questions: Rows) -> None:
        doc_id = title.strip() or f"paragraph-{fingerprint(context)[:10]}"
        if context not in places[doc_id]:
            places[doc_id][context] = len(places[doc_id]), len(texts[doc_id])
            texts[doc_id] += f"{context}\n\n"
        for where, asked in questions:
            source.add(where, _squad_case, asked, doc_id, context, *places[doc_id][context])

    for where, row in rows:
        if "data" not in row:
            flat = convert_row(where, row, _Paragraph)
            add(flat.title, flat.context, [(where, row)])
        for a, article in enumerate(convert_row(where, row.get("data", []), list[_Article])):
            for p, paragraph in enumerate(article.paragraphs):
                at = f"{source.name}:data[{a}].paragraphs[{p}]"
                questions = [(f"{at}.qas[{q}]", asked) for q, asked in enumerate(paragraph.qas)]
                add(article.title, paragraph.context, questions)
    source.columns = {"question": ["question"], "answer": ["answers"], "quote": ["answers"]}
    source.columns["document"] = ["title", "context"]
    source.documents = [Document(doc_id, text[:-2]) for doc_id, text in texts.items()]


def _squad_case(row: Row, doc_id: str, context: str, number: int, offset: int) -> Row:
    case = _asked(row) | {"group": f"{doc_id}#{number}"}
    answers = _pairs(row, "answers", ("text", "answer_start"), list[tuple[str, int | None]])
    if cells.flag_of(row.get("is_impossible"), "is_impossible") or not answers:
        return case | {"unanswerable": True}
    text, given = answers[0][0], answers[0][1] or 0
    start, end = given, given + len(text)
    if context[start:end] != text or start < 0:
        # The right copy is in this paragraph, even where one in the next stands closer.
        if not (found := copies(FoldedText(context), text)):
            raise BadRowError("its answer is not in its paragraph")
        start, end = min(found, key=lambda span: abs(span[0] - given))
    passage = Passage(doc_id, offset + start, offset + end, context[start:end])
    accepted = list(dict.fromkeys(text for text, _ in answers))
    case |= {"required_passages": [passage], "reference_answer": text}
    return case | {"accepted_answers": accepted if accepted[1:] else []}


def read_hotpot(source: Source, rows: Rows) -> None:
    texts: dict[str, str] = {}
    for where, row in rows:
        source.add(where, _hotpot_case, row, texts)
    source.columns = {"question": ["question"], "answer": ["answer"]}
    source.columns |= {"quote": ["supporting_facts"], "document": ["context"]}
    source.documents = [Document(doc_id, text) for doc_id, text in texts.items()] or None


def _hotpot_case(row: Row, texts: dict[str, str]) -> Row:
    facts = _pairs(row, "supporting_facts", ("title", "sent_id"), list[tuple[str, int]])
    pages = dict(_pairs(row, "context", ("title", "sentences"), list[tuple[str, list[str]]]))
    doc_ids, passages = {}, []
    for title, sentences in pages.items():
        text = "".join(sentences)
        # Two versions of one page are two documents.
        is_free = texts.get(title, text) == text
        doc_ids[title] = title if is_free else f"{title}-{fingerprint(text)[:6]}"
        texts[doc_ids[title]] = text
    for title, number in dict.fromkeys(facts):
        if not 0 <= number < len(sentences := pages.get(title, [])):
            raise BadRowError(f"its context has no sentence {number} of {title!r}")
        if text := sentences[number].strip():
            start = len("".join(sentences[:number])) + sentences[number].index(text)
            passages.append(Passage(doc_ids[title], start, start + len(text), text))
    strata = {name: row[name] for name in ("type", "level") if row.get(name)}
    labels = {"required_passages": passages, "reference_answer": row.get("answer")}
    return _asked(row) | labels | {"strata": strata, "multi_hop": True}


class _Pairs(msgspec.Struct):
    queries: dict[str, str]
    corpus: dict[str, str]
    relevant_docs: dict[str, list[str]]


def has_pairs(whole: Row) -> bool:
    return "relevant_docs" in whole and isinstance(whole.get("queries"), dict)


def read_pairs(source: Source, rows: Rows) -> None:
    """Its documents are one index's chunks, whose ids no other index has. So labels are text."""
    pairs = convert_row(*rows[0], _Pairs)

    def case(id_: str) -> Row:
        nodes = dict.fromkeys(pairs.relevant_docs.get(id_, []))
        if not nodes or not nodes.keys() <= pairs.corpus.keys():
            raise BadRowError("its relevant_docs are not in the file's corpus")
        passages = [{"text": pairs.corpus[node]} for node in nodes]
        return {"id": id_, "question": pairs.queries[id_].strip(), "required_passages": passages}

    for id_ in pairs.queries:
        source.add(f"{source.name}:queries.{id_}", case, id_)
    source.columns = {"question": ["queries"], "quote": ["relevant_docs", "corpus"]}
    source.documents = [Document(node, text) for node, text in pairs.corpus.items()] or None


def looks_like_qrels(path: Path) -> bool:
    if suffix_of(path) in (*WORKBOOK_SUFFIXES, ".parquet") or is_json(path):
        return False
    first = [line for _, line in islice(read_lines(path), 5)]
    lines = [line for line in first if len(line) < 1000 and not line.startswith("#")]
    has_header = any(map(_BEIR_HEADER.fullmatch, lines))
    return has_header or (bool(lines) and all(map(_JUDGMENT.fullmatch, lines)))


def beir_qrels(folder: Path) -> Path | None:
    """The labels of a folder in BEIR's layout: its test split, else dev, else train."""
    splits = [folder / "qrels" / f"{split}.tsv" for split in ("test", "dev", "train")]
    found = next((path for path in (*splits, folder / "qrels.tsv") if path.is_file()), None)
    return found if (folder / "queries.jsonl").is_file() else None


def read_qrels(path: Path, topics: Path | None, corpus: Corpus | None) -> Source:
    source = Source(str(path), "trec")
    home = path.parent.parent if path.parent.name == "qrels" else path.parent
    if topics is None and (home / "queries.jsonl").is_file():
        source.format, topics = "beir", home / "queries.jsonl"
        if (home / "corpus.jsonl").is_file():
            source.documents = RowCorpus(home / "corpus.jsonl")
    grades, first_line = _judgments(path)
    questions = _topics(topics) if topics else {i: (first_line[i], f"topic {i}") for i in grades}
    for id_, (where, question) in questions.items():
        if id_ not in grades:
            source.skip(where, f"{path.name} has no labels for it")
        elif max(grades[id_].values()) <= 0:
            source.skip(where, "no document is relevant to it")
        else:
            passages = [{"doc_id": doc_id, "grade": grade} for doc_id, grade in grades[id_].items()]
            source.add(
                where, dict, {"id": id_, "question": question, "required_passages": passages}
            )
    for id_ in [id_ for id_ in grades if id_ not in questions]:
        source.skip(first_line[id_], f"its question is not in {topics}")
    source.columns = {"question": [topics.name] if topics else [], "document": [path.name]}
    if topics is None:
        source.notes.append(
            "These labels came without their questions, so they can only score adapter=replay. "
            "Name the questions' file with golden.topics."
        )
    asked = {case.id: fold(case.question) for _, case in source.cases}
    namesakes = (each for each in corpus or source.documents or () if each.doc_id in asked)
    selves = [each.doc_id for each in namesakes if asked[each.doc_id] in fold(each.text)]
    if selves := [id_ for id_ in selves if grades[id_].get(id_, 0) <= 0]:
        source.notes.append(
            f"The corpus has {count(len(selves), 'query', 'queries')} as a document with the same "
            f"id ({some(selves, 3)}). Such a query finds itself first. BEIR ignores that hit and "
            "ragci counts it as a miss, so MRR and nDCG will be lower than BEIR's."
        )
    return source


def _judgments(path: Path) -> tuple[dict[str, dict[str, int]], dict[str, str]]:
    """By question: each document's grade, and the `file:line` of its first."""
    grades: dict[str, dict[str, int]] = {}
    first_line: dict[str, str] = {}
    for where, line in read_lines(path):
        if line.startswith("#") or _BEIR_HEADER.fullmatch(line):
            continue
        # Between tabs, an id may hold spaces.
        parts = line.split("\t") if line.count("\t") in (2, 3) else line.split()
        parts = [part.strip().strip('"') for part in parts]
        if len(parts) not in (3, 4) or not re.fullmatch(r"[+-]?\d{1,5}(\.0+)?", parts[-1]):
            raise InputError(f"{where}: expected `query 0 document grade`, not {line[:60]!r}.")
        id_, doc_id, grade = parts[0], parts[-2], int(float(parts[-1]))
        if grades.setdefault(id_, {}).setdefault(doc_id, grade) != grade:
            raise InputError(f"{where}: {doc_id} already has another grade for {id_}. Keep one.")
        first_line.setdefault(id_, where)
    return grades, first_line


def _topics(path: Path) -> dict[str, tuple[str, str]]:
    """Each question's `file:line` and text, by id."""
    topics = {}
    for where, row in _topic_rows(path):
        id_ = next((str(row[name]) for name in _ID_COLUMNS if name in row), None)
        question = next((row[name] for name in _TOPIC_COLUMNS if row.get(name)), None)
        if id_ is None or not isinstance(question, str):
            raise InputError(f"{where}: a topic needs an id and the text of its question.")
        if id_ in topics:
            raise InputError(f"{where}: the id {id_!r} is used twice.")
        topics[id_] = where, question.strip()
    return topics


def _topic_rows(path: Path) -> Iterator[tuple[str, Row]]:
    """Of JSONL, CSV, lines of an id and its text, or TREC's tags, which may never be closed."""
    if is_json(path):
        yield from json_rows(path)
    elif suffix_of(path) == ".csv":
        yield from table_rows(path, (*_TOPIC_COLUMNS, *_ID_COLUMNS))
    elif blocks := re.split(r"(?i)<top(?:ic)?(?=[\s>])", read_text(path))[1:]:
        for number, block in enumerate(blocks, 1):
            id_ = re.search(r"""(?i)(?:number=["']|<num>\s*(?:Number:)?\s*)([^\s<"']+)""", block)
            title = re.search(r"(?i)<(?:title|query)>\s*(?:Topic:)?([^<]+)", block)
            row = {}
            if id_ and title:
                # Early topics are numbered 051, and their labels 51.
                row["id"] = re.sub(r"^0+(?=\d+$)", "", id_[1])
                row["title"] = " ".join(title[1].split())
            yield f"{path}:topic {number}", row
    else:
        for where, line in read_lines(path):
            parts = re.split(r"\s*[\t:]\s*|\s+", line, maxsplit=1)
            yield where, dict(zip(("id", "query"), parts, strict=False))
