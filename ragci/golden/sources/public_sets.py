"""Public layouts that need code: SQuAD, HotpotQA, LlamaIndex's pairs, BEIR and TREC's qrels."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ragci.contract import Document
from ragci.errors import InputError
from ragci.golden.catalog import Catalog
from ragci.golden.records import BadRowError, Source
from ragci.golden.sources.cells import structure_of
from ragci.golden.sources.nesting import Rows
from ragci.io.corpus import RowCorpus
from ragci.io.files import read_text
from ragci.io.rows import Row, convert_row, json_rows, read_lines, table_rows
from ragci.model.case import Case, Passage
from ragci.record import fingerprint
from ragci.text.folding import FoldedText, fold
from ragci.text.locate import copies
from ragci.text.wording import count, some

_T = TypeVar("_T")
_JUDGMENT = re.compile(r'"?(\S+?)"?(?:\s+(?:\d+(?:\.\d+)?|Q0))?\s+"?(\S+?)"?\s+"?([+-]?\d{1,5})"?')
_BEIR_HEADER = re.compile(r"\W*query.id\W+corpus.id\W+score\W*", re.IGNORECASE)
_LINES_TO_TELL = 5
_TOPIC_COLUMNS = ("query", "question", "text", "title")
_ID_COLUMNS = ("_id", "id", "qid", "query_id", "topic_id")
_BETWEEN_PARAGRAPHS = "\n\n"


class _Answer(msgspec.Struct):
    text: str
    answer_start: int = 0


class _Answers(msgspec.Struct):
    """Hugging Face turns a list of objects into an object of lists."""

    text: list[str]
    answer_start: list[int]


class _Asked(msgspec.Struct):
    question: str
    id: str | int = ""
    answers: list[_Answer] | _Answers = []
    is_impossible: bool = False


class _Paragraph(msgspec.Struct):
    context: str
    qas: list[Any] = []


class _Article(msgspec.Struct):
    paragraphs: list[_Paragraph]
    title: str = ""


class _Squad(msgspec.Struct):
    data: list[_Article]


class _FlatSquad(msgspec.Struct):
    context: str
    title: str = ""


def has_paragraphs(whole: Row) -> bool:
    data = whole.get("data")
    return isinstance(data, list) and any(isinstance(a, dict) and "paragraphs" in a for a in data)


def read_squad(name: str, whole: Rows) -> Source:
    rows = [
        (f"{name}:data[{a}].paragraphs[{p}].qas[{q}]", article.title, paragraph.context, asked)
        for a, article in enumerate(convert_row(*whole[0], _Squad).data)
        for p, paragraph in enumerate(article.paragraphs)
        for q, asked in enumerate(paragraph.qas or [None])
    ]
    return _squad(Source(name, "squad"), rows)


def read_flat_squad(name: str, rows: Rows) -> Source:
    parts = [(where, convert_row(where, row, _FlatSquad), row) for where, row in rows]
    return _squad(Source(name, "squad"), [(w, p.title, p.context, row) for w, p, row in parts])


def _squad(source: Source, rows: list[tuple[str, str, str, Any]]) -> Source:
    """An article is a document, a paragraph a group, and the first answer's span the passage."""
    articles: dict[str, dict[str, tuple[int, int]]] = {}
    lengths: dict[str, int] = {}
    for where, title, context, asked in rows:
        doc_id = title.strip() or f"paragraph-{fingerprint(context)[:10]}"
        paragraphs = articles.setdefault(doc_id, {})
        if context not in paragraphs:
            paragraphs[context] = len(paragraphs), lengths.get(doc_id, 0)
            lengths[doc_id] = lengths.get(doc_id, 0) + len(context) + len(_BETWEEN_PARAGRAPHS)
        if asked is not None:
            source.add(where, _squad_case, asked, doc_id, context, *paragraphs[context])
    source.columns = {
        "question": ["question"],
        "answer": ["answers"],
        "quote": ["answers"],
        "document": ["title", "context"],
    }
    source.documents = [
        Document(d, _BETWEEN_PARAGRAPHS.join(paragraphs)) for d, paragraphs in articles.items()
    ]
    return source


def _squad_case(row: Any, doc_id: str, context: str, number: int, offset: int) -> Case:
    if isinstance(row, dict) and "answers" in row:
        row = row | {"answers": structure_of(row["answers"], "answers")}
    asked = _typed(row, _Asked)
    answers = asked.answers
    if isinstance(answers, _Answers):
        answers = [_Answer(*pair) for pair in zip(answers.text, answers.answer_start, strict=False)]
    id_, question, group = str(asked.id), asked.question.strip(), f"{doc_id}#{number}"
    if asked.is_impossible or not answers:
        return Case(id_, question, unanswerable=True, group=group)
    answer = answers[0]
    start, end = answer.answer_start, answer.answer_start + len(answer.text)
    if context[start:end] != answer.text or start < 0:
        # The right copy is in this paragraph, even where one in the next stands closer.
        if not (found := copies(FoldedText(context), answer.text)):
            raise BadRowError("its answer is not in its paragraph")
        start, end = min(found, key=lambda span: abs(span[0] - answer.answer_start))
    passage = Passage(doc_id, offset + start, offset + end, context[start:end])
    texts = tuple(dict.fromkeys(answer.text for answer in answers))
    accepted = texts if texts[1:] else ()
    return Case(id_, question, (passage,), answer.text, group=group, accepted_answers=accepted)


class _Facts(msgspec.Struct):
    title: list[str]
    sent_id: list[int]


class _Pages(msgspec.Struct):
    title: list[str]
    sentences: list[list[str]]


class _Hotpot(msgspec.Struct):
    question: str
    supporting_facts: list[tuple[str, int]] | _Facts
    context: list[tuple[str, list[str]]] | _Pages
    id: str | int = ""
    answer: str | None = None
    type: str | None = None
    level: str | None = None


def read_hotpot(name: str, rows: Rows) -> Source:
    source, texts = Source(name, "hotpotqa"), dict[str, str]()
    for where, row in rows:
        source.add(where, _hotpot_case, row, texts)
    source.columns = {
        "question": ["question"],
        "answer": ["answer"],
        "quote": ["supporting_facts"],
        "document": ["context"],
    }
    source.documents = [Document(doc_id, text) for doc_id, text in texts.items()] or None
    return source


def _hotpot_case(fields: dict[str, Any], texts: dict[str, str]) -> Case:
    nested = {k: structure_of(fields.get(k), k) for k in ("context", "supporting_facts")}
    row = _typed(fields | nested, _Hotpot)
    facts, listed = row.supporting_facts, row.context
    if isinstance(facts, _Facts):
        facts = list(zip(facts.title, facts.sent_id, strict=False))
    if isinstance(listed, _Pages):
        listed = list(zip(listed.title, listed.sentences, strict=False))
    pages = {}
    for title, sentences in listed:
        text = "".join(sentences)
        # Two versions of one page are two documents.
        doc_id = title if texts.get(title, text) == text else f"{title}-{fingerprint(text)[:6]}"
        texts[doc_id], pages[title] = text, (doc_id, sentences)
    passages = []
    for title, number in dict.fromkeys(facts):
        if title not in pages or not 0 <= number < len(pages[title][1]):
            raise BadRowError(f"its context has no sentence {number} of {title!r}")
        doc_id, sentences = pages[title]
        if text := sentences[number].strip():
            start = len("".join(sentences[:number])) + sentences[number].index(text)
            passages.append(Passage(doc_id, start, start + len(text), text))
    strata = {name: value for name in ("type", "level") if (value := getattr(row, name))}
    return Case(
        str(row.id),
        row.question.strip(),
        tuple(passages),
        row.answer,
        strata=strata,
        multi_hop=True,
    )


class _Pairs(msgspec.Struct):
    queries: dict[str, str]
    corpus: dict[str, str]
    relevant_docs: dict[str, list[str]]


def has_pairs(whole: Row) -> bool:
    return "relevant_docs" in whole and isinstance(whole.get("queries"), dict)


def read_pairs(name: str, whole: Rows) -> Source:
    """Its documents are one index's chunks, whose ids no other index has. So labels are text."""
    pairs, source = convert_row(*whole[0], _Pairs), Source(name, "llamaindex")

    def case(id_: str) -> Case:
        nodes = pairs.relevant_docs.get(id_, [])
        if not nodes or not set(nodes) <= pairs.corpus.keys():
            raise BadRowError("its relevant_docs are not in the file's corpus")
        passages = tuple(Passage(text=pairs.corpus[node]) for node in dict.fromkeys(nodes))
        return Case(id_, pairs.queries[id_].strip(), passages)

    for id_ in pairs.queries:
        source.add(f"{name}:queries.{id_}", case, id_)
    source.columns = {"question": ["queries"], "quote": ["relevant_docs", "corpus"]}
    source.documents = [Document(node, text) for node, text in pairs.corpus.items()] or None
    return source


def _typed(row: object, kind: type[_T]) -> _T:
    try:
        return msgspec.convert(row, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadRowError(str(error)) from error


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
