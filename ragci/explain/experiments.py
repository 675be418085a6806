"""Narrows each failure's cause down by asking the pipeline again with one thing changed.

No question is asked more than `MOST_CALLS` times.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace

from ragci.adapters.pipeline import Pipeline, Responder
from ragci.contract import Chunk, RetrievalTrace, Step
from ragci.engine.evaluator import Configuration, Evaluator
from ragci.gate.causes import (
    ABSENT,
    Diagnosis,
    Retrieval,
    documents_of,
    fails,
    overlap,
    stems,
    why_answer_fails,
)
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import ALL
from ragci.model.case import Case, Passage, Place, Question, Target
from ragci.model.run import Metric, Result
from ragci.model.run_file import StoredRun
from ragci.model.trace import Observation, Trace
from ragci.record import fingerprint
from ragci.report.questions import Cause
from ragci.text.tokens import sentence_spans
from ragci.text.wording import count, number, shortened

MOST_CALLS = 3
DEPTH = 50
_USUAL_TOP_KS = (3, 5, 10, 20)
_OF_RETRIEVAL = (*ABSENT, Cause.RANKED_LOW, Cause.CUT_BY_BOUNDARY)
# A label is in doubt where a chunk shares so many long words with the question, fits it so well,
# and the label fits it only this share as well.
_TELLING_WORDS, _FITS, _FAR_LESS = 4, 0.4, 0.4
_LONGEST_SENTENCE, _QUERY_CHARS, _CONTEXT_CHARS, _GIVEN_CHARS = 300, 500, 300, 8000


@dataclasses.dataclass(eq=False)
class Inquiry:
    """What is known so far of one failing question."""

    result: Result
    seen: Observation
    metric: Metric
    diagnosis: Diagnosis
    with_passage: float | None = None
    """Its score when given the labelled passages, if that mends the answer."""
    with_setting: float | None = None
    """Its score with `Experiments.larger_top_k`, where that was tried."""
    depths: Sequence[int] = ()
    """How many results each of its missing passages needs."""
    untold: str = ""
    """What no experiment could tell apart, and why."""
    calls: int = 0

    @property
    def score(self) -> float:
        return self.result.scores.get(self.metric.name, 0.0)

    @property
    def target(self) -> Target:
        return self.seen.question.targets[self.diagnosis.target or 0]

    def conclude(self, cause: Cause, detail: str) -> None:
        self.diagnosis = self.diagnosis._replace(cause=cause, detail=detail)


class Experiments:
    def __init__(self, configuration: Configuration, evaluator: Evaluator, run: StoredRun) -> None:
        self._configuration, self._evaluator, self._run = configuration, evaluator, run
        self._dataset, self._settings = configuration.dataset, configuration.project.settings
        self._texts = self._dataset.scan.texts if self._dataset.scan else {}
        # One that the index is built with can't be changed without building another.
        is_free = "top_k" in self._settings.adapter.get("query", {})
        self._top_k = configuration.top_k if is_free else None
        self._depth: int | None = None
        """The length of a longer list, once the pipeline has shown that it gives one."""
        self.larger_top_k: int | None = None
        self._returned: dict[tuple[str, str | None], dict[object, Chunk]] = defaultdict(dict)
        """Every chunk that came back, by the question's inputs, which may filter, and document."""

    def conduct(self, inquiries: Sequence[Inquiry]) -> None:
        def having(*causes: Cause) -> list[Inquiry]:
            return [inquiry for inquiry in current if inquiry.diagnosis.cause in causes]

        # A saved run may hold questions that the golden set no longer has.
        keys = {question.case.id: question.key for question in self._dataset.questions}
        current = [i for i in inquiries if keys.get(i.result.id) == i.seen.question.key]
        for inquiry in having(Cause.ANCHOR_STALE):
            self._look_in_the_corpus(inquiry)
        if self._settings.metrics.steps == "cited":
            for inquiry in having(*ABSENT):
                self._look_among_the_uncited(inquiry)
        self._give_the_passages([i for i in having(*_OF_RETRIEVAL) if i.metric.needs == "answer"])
        self._ask_for_more(having(*_OF_RETRIEVAL))
        self._try_larger_top_k(having(*_OF_RETRIEVAL))
        for inquiry in having(*ABSENT, Cause.RANKED_LOW):
            self._look_beside_the_passage(inquiry)
        self._ask_with_the_passage(having(*ABSENT))

    def _look_in_the_corpus(self, inquiry: Inquiry) -> None:
        """A stale passage has left with its document, or else the document was edited."""
        homes = map(documents_of, inquiry.seen.question.targets)
        is_gone = any(ids and self._texts.keys().isdisjoint(ids) for ids in homes)
        cause = Cause.NOT_INDEXED if is_gone else Cause.LABEL_DOUBTFUL
        inquiry.conclude(cause, inquiry.diagnosis.detail)

    def _look_among_the_uncited(self, inquiry: Inquiry) -> None:
        if self._first_rank(inquiry, inquiry.target, _all_chunks(inquiry.seen)):
            inquiry.conclude(Cause.ANSWER_WRONG, "it was retrieved, but the answer doesn't cite it")

    def _give_the_passages(self, inquiries: Sequence[Inquiry]) -> None:
        """Where the answer is still wrong with the labelled passages, retrieval isn't the cause."""
        adapter = self._configuration.pipeline.adapter
        given = {}
        untold = "whether the answer would be right with the passage"
        for inquiry in inquiries:
            case, targets = inquiry.seen.question.case, inquiry.seen.question.targets
            chunks = [self._as_chunk(target) for target in targets]
            if isinstance(adapter, Responder) or not hasattr(adapter, "retrieve"):
                inquiry.untold = f"{untold}: the pipeline can't be handed one"
            elif not all(0 < len(chunk.text) <= _GIVEN_CHARS for chunk in chunks):
                inquiry.untold = f"{untold}: the label is a whole document"
            else:
                given[_request(case.question, **case.context)] = chunks

        def retrieve(query: str, history: Any = None, inputs: Any = None) -> list[Chunk]:
            return given[_request(query, history, inputs)]

        if not given:
            return
        oracle = SimpleNamespace(retrieve=retrieve, answer=adapter.answer)
        pipeline = Pipeline(oracle, self._settings.runner.timeout)
        asked = [inquiry for inquiry in inquiries if not inquiry.untold]
        label = "Answers from the passage"
        replies = self._ask(label, _cases(asked), untold, answers=True, pipeline=pipeline)
        for inquiry, result in self._scored(replies):
            metric = inquiry.metric
            if (score := result.scores.get(metric.name)) is None:
                inquiry.untold = f"{untold}: that answer got no score"
            elif fails(result, metric):
                detail = f"given the labelled passage, {metric.name} is still {number(score)}"
                inquiry.diagnosis = Diagnosis(why_answer_fails(metric, result).cause, detail)
            else:
                inquiry.with_passage = score

    def _ask_for_more(self, inquiries: Sequence[Inquiry]) -> None:
        """A passage that a longer list holds is ranked too low."""
        untold = "whether the passage is just ranked too low"
        depth = max(DEPTH, 2 * (self._top_k or 0))
        # Where it is known to have come back, a longer list tells nothing new.
        asked = [inquiry for inquiry in inquiries if self._top_k and not all(inquiry.result.ranks)]
        longer = self._ask("Longer lists", _cases(asked), untold, depth)
        if any(_length(deeper) > _length(inquiry.seen) for inquiry, deeper in longer.items()):
            self._depth = depth
        for inquiry in inquiries:
            retrieval = self._retrieval(inquiry, longer.get(inquiry))
            inquiry.depths = retrieval.depths()
            if inquiry in longer:
                self._note_chunks(longer[inquiry])
                inquiry.diagnosis = retrieval.shortfall() or inquiry.diagnosis
            if inquiry.diagnosis.cause in ABSENT and not (self._depth or inquiry.untold):
                inquiry.untold = f"{untold}: the pipeline can't be asked for more results"

    def _try_larger_top_k(self, inquiries: Sequence[Inquiry]) -> None:
        """Measures the `top_k` that the metric counts, or else one that most passages need."""
        low = [i for i in inquiries if i.diagnosis.cause == Cause.RANKED_LOW and i.depths]
        if not low or not self._top_k:
            return
        needed = sorted(min(inquiry.depths) for inquiry in low)[(2 * len(low) - 1) // 3]
        top_k = next((size for size in _USUAL_TOP_KS if size >= needed), _USUAL_TOP_KS[-1])
        cut = parse_cut(low[0].metric.name)
        if cut and not cut.in_chars and cut.size < ALL:
            top_k = cut.size
        if top_k <= self._top_k:
            return
        asked = [
            inquiry
            for inquiry in inquiries
            # One call stays in reserve for a question whose cause is still open.
            if inquiry.calls + (inquiry.diagnosis.cause in ABSENT) < MOST_CALLS
            if inquiry.depths and min(inquiry.depths) <= top_k
        ]
        answers = any(inquiry.metric.needs == "answer" for inquiry in asked)
        replies = self._ask(f"With top_k={top_k}", _cases(asked), "", top_k, answers)
        for inquiry, result in self._scored(replies):
            inquiry.with_setting = result.scores.get(inquiry.metric.name)
            self.larger_top_k = top_k

    def _look_beside_the_passage(self, inquiry: Inquiry) -> None:
        """Takes no call. A chunk with the rest of the passage's sentence was cut off from it."""
        target, chunks = inquiry.target, self._retrieval(inquiry).counted_chunks
        is_mended = (inquiry.with_setting or 0) > inquiry.score
        if is_mended or any(inquiry.result.ranks) or self._first_rank(inquiry, target, chunks):
            return
        if rank := self._first_rank(inquiry, self._widened(target), chunks):
            detail = f"rank {rank} holds the rest of its sentence, but not the passage"
            inquiry.conclude(Cause.CUT_BY_BOUNDARY, detail)
            inquiry.untold = ""

    def _ask_with_the_passage(self, inquiries: Sequence[Inquiry]) -> None:
        """A passage that its own text doesn't find, and that no question got, is not indexed."""
        if not inquiries:
            return
        for seen in self._run.observations():
            self._note_chunks(seen)
        untold = "whether the passage is indexed"
        asked = {}
        for inquiry in inquiries:
            case = inquiry.seen.question.case
            inputs = fingerprint(case.inputs)
            homes = documents_of(inquiry.target)
            returned = [chunk for home in homes for chunk in self._returned[inputs, home].values()]
            query = self._as_chunk(inquiry.target, 0).text.strip()[:_QUERY_CHARS]
            if self._first_rank(inquiry, inquiry.target, returned):
                self._blame_wording(inquiry, "another search finds it")
            elif not self._configuration.takes_any_question:
                inquiry.untold = f"{untold}: recorded results can't be asked anything new"
            elif not query:
                inquiry.untold = f"{untold}: without corpus.path, there is no text to ask with"
            else:
                asked[inquiry] = replace(case, question=query, history=())
        replies = self._ask("Passages as questions", asked, untold, self._depth)
        for inquiry, seen in replies.items():
            chunks, home = _all_chunks(seen), inquiry.target.doc_id
            if rank := self._first_rank(inquiry, self._widened(inquiry.target), chunks):
                self._blame_wording(inquiry, f"its own text finds it at rank {rank}")
                continue
            inquiry.untold = ""
            detail = "not even its own text finds it"
            if home and any(chunk.doc_id == home for chunk in chunks):
                detail += f", though other parts of {home} are indexed"
            inquiry.conclude(Cause.NOT_INDEXED, detail)

    def _note_chunks(self, seen: Observation) -> None:
        inputs = fingerprint(seen.question.case.inputs)
        for chunk in _all_chunks(seen):
            self._returned[inputs, chunk.doc_id][chunk.identity()] = chunk

    def _blame_wording(self, inquiry: Inquiry, evidence: str) -> None:
        """Unless a chunk that came back fits the question far better than its label does."""
        searched = self._depth if self._depth and not inquiry.untold else _length(inquiry.seen)
        inquiry.conclude(Cause.WORDING, f"not in {count(searched, 'result')}, but {evidence}")
        asked, chunks = stems(inquiry.result.question), self._retrieval(inquiry).counted_chunks
        if not chunks or not self._texts or any(inquiry.result.ranks):
            return
        labelled = overlap(asked, stems(self._as_chunk(inquiry.target).text))
        shared = max((asked & stems(c.text) for c in chunks), key=lambda s: overlap(asked, s))
        best, long_words = overlap(asked, shared), sum(len(stem) > 3 for stem in shared)
        if long_words >= _TELLING_WORDS and best >= _FITS and labelled <= _FAR_LESS * best:
            detail = (
                f"the text around the passage has {labelled:.0%} of the question's words, and a "
                f"chunk that came back has {best:.0%}"
            )
            inquiry.conclude(Cause.LABEL_DOUBTFUL, detail)

    def _ask(
        self,
        label: str,
        asked: dict[Inquiry, Case],
        untold: str,
        top_k: int | None = None,
        answers: bool = False,
        pipeline: Pipeline | None = None,
    ) -> dict[Inquiry, Observation]:
        """Leaves out a call that failed, and notes on its question what is left `untold`."""
        by_id = {inquiry.result.id: inquiry for inquiry in asked}
        query = {"top_k": top_k} if top_k else {}
        configuration = self._configuration
        if pipeline:
            configuration = dataclasses.replace(configuration, pipeline=pipeline)
        replies = {}
        with configuration.project.console.progress(label, len(asked)) as advance:
            for case, trace in self._evaluator.ask(configuration, asked.values(), query, answers):
                inquiry = by_id[case.id]
                inquiry.calls += 1
                advance()
                if not trace.error:
                    replies[inquiry] = self._dataset.observe(self._dataset.by_id[case.id], trace)
                elif untold:
                    inquiry.untold = f"{untold}: the pipeline failed ({shortened(trace.error, 80)})"
        return replies

    def _scored(self, replies: dict[Inquiry, Observation]) -> Iterator[tuple[Inquiry, Result]]:
        by_id = {inquiry.result.id: inquiry for inquiry in replies}
        names = {inquiry.metric.name for inquiry in replies}
        scoring = self._configuration.scoring.only(lambda m: m.name in names or not m.judge)
        return ((by_id[result.id], result) for result in scoring.results(replies.values()))

    def _retrieval(self, inquiry: Inquiry, deeper: Observation | None = None) -> Retrieval:
        match = deeper.match if deeper else None
        return Retrieval(inquiry.seen, inquiry.metric, self._settings.metrics.threshold, match)

    def _first_rank(self, inquiry: Inquiry, target: Target, chunks: list[Chunk]) -> int | None:
        """Of the first chunk that holds any part of the target."""
        question = Question(inquiry.seen.question.case, "", targets=(target,))
        match = self._dataset.observe(question, Trace(RetrievalTrace([Step("", chunks)]))).match
        return match.pieces[0].rank if match and match.pieces else None

    def _widened(self, target: Target, margin: int = 0) -> Target:
        """With a margin, and out to whole sentences: a label may be only a word or a figure."""
        if target.passage.is_whole_document or not (target.places and self._texts):
            return target
        place = target.places[0]
        text = self._texts[place.doc_id].text
        start, end = max(0, place.start - margin), min(len(text), place.end + margin)
        earliest = max(0, start - _LONGEST_SENTENCE)
        sentences = [
            (earliest + first, earliest + last)
            for first, last in sentence_spans(text[earliest : end + _LONGEST_SENTENCE])
            if earliest + first < end and start < earliest + last
        ]
        if sentences:
            start, end = min(start, sentences[0][0]), max(end, sentences[-1][1])
        wider = Passage(place.doc_id, start, end, text[start:end])
        return Target(wider, (Place(place.doc_id, start, end),), target.alternatives)

    def _as_chunk(self, target: Target, margin: int = _CONTEXT_CHARS) -> Chunk:
        passage = self._widened(target, margin).passage
        if passage.is_whole_document and passage.doc_id in self._texts:
            return Chunk(self._texts[passage.doc_id].text, passage.doc_id)
        return Chunk(passage.text or "", passage.doc_id, passage.char_start, passage.char_end)


def _cases(inquiries: Sequence[Inquiry]) -> dict[Inquiry, Case]:
    return {inquiry: inquiry.seen.question.case for inquiry in inquiries}


def _request(question: str, history: Any = None, inputs: Any = None) -> str:
    return fingerprint(question, history or None, inputs or None)


def _all_chunks(seen: Observation) -> list[Chunk]:
    """Of every search, whichever of them `metrics.steps` counts."""
    return seen.trace.whole_retrieval.all_chunks if seen.trace.whole_retrieval else []


def _length(seen: Observation) -> int:
    return len(seen.trace.retrieval.all_chunks) if seen.trace.retrieval else 0
