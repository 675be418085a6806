"""What the page's list of questions holds: a row for each, and as many traces as fit."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from operator import attrgetter
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ragci.contract import Chunk
from ragci.errors import InputError
from ragci.metrics.answers import unsupported_spans
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import ALL, Cut, within_budget
from ragci.model.case import PAGE, Target
from ragci.model.run_file import holds_run, read_observations
from ragci.model.trace import Match, Observation, Piece, item_of
from ragci.report.questions import PAGE_FIELDS, QuestionChange
from ragci.report.summary import case_context
from ragci.report.view import Questions
from ragci.text.answers import thinking_spans, without_thinking
from ragci.text.wording import number

_SMALLEST_TRACE_BYTES, _BATCH = 200, 2000
_MOST_CHUNKS, _PLAIN_CHARS, _MARKED_CHARS, _LEAD_CHARS, _ANSWER_CHARS = 20, 500, 3000, 240, 4000


class TextSlice:
    """`text[start:end]` of a text that stands at `offset` in its document, if that is known."""

    def __init__(
        self, text: str, start: int, end: int, doc_id: str | None = None, offset: int | None = None
    ) -> None:
        self.text, self.cuts = text[start:end], (start > 0) + 2 * (end < len(text))
        self.key = (doc_id or "", (offset or 0) + start, self.text)


def pooled(data: object) -> tuple[str, msgspec.Raw]:
    """Stores overlapping excerpts once, since questions and runs retrieve much of the same text.

    Returns one string, and the data as JSON in which each excerpt is `[start, length, cuts]` of
    it. Offsets only suggest overlaps. The texts are compared, so a wrong offset loses nothing.
    """
    excerpts: list[TextSlice] = []
    msgspec.json.encode(data, enc_hook=excerpts.append)
    parts, places, size = [], {}, 0
    last_start, last_text = 0, ""
    for key in sorted({excerpt.key for excerpt in excerpts}):
        _, start, text = key
        overlap = last_text[max(0, start - last_start) :]
        if not (text.startswith(overlap) or overlap.startswith(text)):
            overlap = ""
        places[key] = size - _length(overlap), _length(text)
        if rest := text[len(overlap) :]:
            parts.append(rest)
            size += _length(rest)
            last_start, last_text = start, text
    encoded = msgspec.json.encode(data, enc_hook=lambda quote: (*places[quote.key], quote.cuts))
    return "".join(parts), msgspec.Raw(encoded)


def _length(text: str) -> int:
    """As JavaScript counts it."""
    return len(text.encode("utf-16-le")) // 2


def row_batches(block: Questions) -> Iterator[list[list[object]]]:
    """The rows as the page shows them, a few at a time to save memory."""

    def shown(row: QuestionChange) -> list[object]:
        cause = row.cause.label if row.cause else ""
        written = {"before": number(row.before), "after": number(row.after), "cause": cause}
        return [written.get(name, getattr(row, name)) for name in PAGE_FIELDS]

    for at in range(0, len(block.rows), _BATCH):
        yield [*map(shown, block.rows[at : at + _BATCH])]


def trace_data(block: Questions, max_bytes: int) -> dict[str, object]:
    """Each question's chunks. Past `max_bytes`, the least harmed questions lose theirs."""
    cuts = {row.id: row.metric for row in block.rows[: max_bytes // _SMALLEST_TRACE_BYTES]}
    wanted: dict[str, dict[str, object]] = {question_id: {} for question_id in cuts}
    marks = any("word_support" in row.explanations for row in block.rows)
    sizes, documents = Counter[str](), dict[str | None, int]()
    absent, size = {}, 0
    for side, file in (("after", block.after), ("before", block.before)):
        if file is None or not wanted:
            continue
        try:
            if not holds_run(Path(file.path), file.id):
                raise InputError(f"{file.path} holds another run.")
            for seen in read_observations(Path(file.path), wanted):
                id_ = seen.question.case.id
                wanted[id_][side] = trace = _trace(seen, parse_cut(cuts[id_]), documents, marks)
                added = len(msgspec.json.encode(trace, enc_hook=attrgetter("text")))
                sizes[id_] += added
                size += added
                while size > max_bytes:
                    size -= sizes[wanted.popitem()[0]]
        except InputError:
            absent[side] = Path(file.path).name
    pool, traces = pooled(list(wanted.values()))
    return {"pool": pool, "traces": traces, "documents": list(documents), "absent": absent}


def _trace(
    seen: Observation, cut: Cut | None, documents: dict[str | None, int], marks: bool
) -> object:
    """`documents` numbers the documents' ids. With `marks`, unsupported words are highlighted."""
    trace, case, targets = seen.trace, seen.question.case, seen.question.targets
    match, chunks = seen.match or Match(), trace.retrieval.all_chunks if trace.retrieval else []
    counted, last = match.pieces, cut.size if cut else ALL
    if cut and cut.in_chars:
        counted = tuple(within_budget(match, cut.size))
        last = bisect_left(list(accumulate(match.chunk_chars)), cut.size) + 1
    passages = [
        [
            _passage(
                option, [p for p in counted if (p.target, p.option) == (at, n) and p.rank <= last]
            )
            for n, option in enumerate(target.options)
        ]
        for at, target in enumerate(targets)
    ]
    shown = []
    for rank, chunk in enumerate(chunks, 1):
        held = [piece for piece in match.pieces if piece.rank == rank]
        # A whole document is no passage to highlight.
        marked = [
            p for p in held if not targets[p.target].options[p.option].passage.is_whole_document
        ]
        if held or rank <= _MOST_CHUNKS:
            document = documents.setdefault(chunk.doc_id, len(documents))
            shown.append((rank, document, int(bool(held)), *_excerpt(chunk, marked)))
    fields: dict[str, object] = {
        "cut": {"last": last, "label": cut.in_words()} if cut and last < len(chunks) else None,
        "reference": " / ".join(filter(None, (case.reference_answer, *case.accepted_answers))),
        "context": case_context(case),
        "error": trace.error,
    }
    if item := item_of(seen):
        # A model's thinking stands apart, so that it can't push the answer out of the excerpt.
        said = without_thinking(item.answer)
        thinking = "".join(item.answer[start:end] for start, end in thinking_spans(item.answer))
        fields["answer"], fields["declined"] = TextSlice(said, 0, _ANSWER_CHARS), item.declined
        fields["thinking"] = thinking and TextSlice(thinking, 0, _ANSWER_CHARS)
        if marks and item.context is not None:
            fields["unsupported"] = unsupported_spans(replace(item, answer=said))
    count = len(chunks) if trace.retrieval else None
    return {"passages": passages, "chunks": shown, "count": count} | _present(fields)


def _passage(target: Target, pieces: Sequence[Piece]) -> dict[str, object]:
    passage = target.passage
    start = target.places[0].start if target.places else passage.char_start
    text = TextSlice(passage.text or "", 0, _MARKED_CHARS, target.doc_id, start)
    where = {
        "doc": target.doc_id,
        "whole": passage.is_whole_document,
        "page": passage.extra.get(PAGE),
    }
    return {"text": text, "pieces": [(p.start, p.end) for p in pieces]} | _present(where)


def _excerpt(chunk: Chunk, pieces: Sequence[Piece]) -> tuple[TextSlice, list[tuple[int, int]]]:
    """A long chunk is cut down to the stretch around its marks."""
    spans = sorted((p.chunk_offset, p.chunk_offset + p.end - p.start) for p in pieces)
    start, end = 0, _PLAIN_CHARS
    if spans:
        start = max(0, spans[0][0] - _LEAD_CHARS)
        end = min(max(span[1] for span in spans) + _LEAD_CHARS, start + _MARKED_CHARS)
    # An ellipsis stands before an excerpt that doesn't start its chunk.
    shift = (start > 0) - start
    moved = [(first + shift, min(last, end) + shift) for first, last in spans if first < end]
    return TextSlice(chunk.text, start, end, chunk.doc_id, chunk.char_start), moved


def _present(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value}
