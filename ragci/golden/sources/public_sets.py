"""Sources that bring their documents with them: SQuAD, HotpotQA and LlamaIndex's pairs."""

from typing import Any, TypeVar

import msgspec

from ragci.contract import Document
from ragci.golden.records import BadRowError, Source
from ragci.golden.sources.cells import structure_of
from ragci.golden.sources.nesting import Rows
from ragci.io.rows import Row, convert_row
from ragci.model.case import Case, Passage
from ragci.record import fingerprint
from ragci.text.folding import FoldedText
from ragci.text.locate import copies

_T = TypeVar("_T")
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
    source.documents = [Document(d, _BETWEEN_PARAGRAPHS.join(own)) for d, own in articles.items()]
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
    texts = tuple(dict.fromkeys(own.text for own in answers))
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
