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
    Failure,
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
from ragci.model.run import Result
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
_TELLING_WORDS, _FITS, _FAR_LESS = 4, 0.4, 0.4
_LONGEST_SENTENCE, _QUERY_CHARS, _CONTEXT_CHARS, _GIVEN_CHARS = 300, 500, 300, 8000


@dataclasses.dataclass(eq=False)
class Inquiry:
    """What is known so far of one failing question."""

    failure: Failure
    diagnosis: Diagnosis
    score: float
    """0 where it has none."""
    best: float = 1.0
    """Its score if the cause were mended."""
    is_right_with_passage: bool = False
    with_setting: float | None = None
    """Its score with `Experiments.top_k`, where that was tried."""
    depths: Sequence[int] = ()
    """How many results each of its missing passages needs."""
    searched: int = 0
    """How many results were looked through, where that is more than the pipeline returns."""
    shared_words: float | None = None
    """The share of its words that the passage has."""
    untold: str = ""
    """What no experiment could tell apart, and why."""
    calls: int = 0

    @classmethod
    def of(cls, failure: Failure) -> "Inquiry":
        score = failure.result.scores.get(failure.metric.name, 0.0)
        return cls(failure, failure.diagnosis, score)

    @property
    def seen(self) -> Observation:
        return self.failure.seen

    @property
    def case(self) -> Case:
        return self.seen.question.case

    @property
    def target(self) -> Target:
        return self.seen.question.targets[self.diagnosis.target or 0]

    def conclude(self, cause: Cause, detail: str) -> None:
        self.diagnosis = self.diagnosis._replace(cause=cause, detail=detail)


class Experiments:
    def __init__(self, configuration: Configuration, evaluator: Evaluator, run: StoredRun) -> None:
        self._configuration, self._evaluator, self._run = configuration, evaluator, run
        self._dataset, self._threshold = configuration.dataset, configuration.scoring.threshold
        self._texts = self._dataset.scan.texts if self._dataset.scan else {}
        # One that the index is built with can't be changed without building another.
        is_free = "top_k" in configuration.project.settings.adapter.get("query", {})
        self._top_k = configuration.top_k if is_free else None
        self.top_k: int | None = None
        """A larger `top_k` that was tried."""
        self._returned: dict[tuple[str, str], dict[object, Chunk]] = defaultdict(dict)
        """Every chunk that came back, by the question's inputs, which may filter, and document."""

    def conduct(self, inquiries: Sequence[Inquiry]) -> None:
        def having(*causes: Cause) -> list[Inquiry]:
            return [inquiry for inquiry in current if inquiry.diagnosis.cause in causes]

        # A saved run may hold questions that the golden set no longer has.
        keys = {question.case.id: question.key for question in self._dataset.questions}
        current = [i for i in inquiries if keys.get(i.case.id) == i.seen.question.key]
        for inquiry in having(Cause.ANCHOR_STALE):
            self._look_in_corpus(inquiry)
        for inquiry in having(*ABSENT):
            self._look_among_the_uncited(inquiry)
        self._give_the_passages(
            [
                inquiry
                for inquiry in having(*_OF_RETRIEVAL)
                if inquiry.failure.metric.needs == "answer"
            ]
        )
        self._ask_for_more(having(*_OF_RETRIEVAL))
        self._try_larger_top_k(having(*_OF_RETRIEVAL))
        for inquiry in having(*ABSENT, Cause.RANKED_LOW):
            self._look_beside_the_passage(inquiry)
        self._ask_with_the_passage(having(*ABSENT))

    def _look_in_corpus(self, inquiry: Inquiry) -> None:
        homes = [documents_of(target) for target in inquiry.seen.question.targets]
        is_gone = any(ids and not any(doc_id in self._texts for doc_id in ids) for ids in homes)
        cause = Cause.NOT_INDEXED if is_gone else Cause.LABEL_DOUBTFUL
        inquiry.conclude(cause, inquiry.diagnosis.detail)

    def _look_among_the_uncited(self, inquiry: Inquiry) -> None:
        """With `metrics.steps=cited`, a passage that was retrieved may still not count."""
        is_cited = self._configuration.project.settings.metrics.steps == "cited"
        if is_cited and self._first_rank(inquiry.case, inquiry.target, _all_chunks(inquiry.seen)):
            inquiry.conclude(Cause.ANSWER_WRONG, "it was retrieved, but the answer doesn't cite it")

    def _give_the_passages(self, inquiries: Sequence[Inquiry]) -> None:
        """Where the answer is still wrong with the labelled passages, retrieval isn't the cause."""
        adapter, given = self._configuration.pipeline.adapter, {}
        untold = "whether the answer would be right with the passage"
        for inquiry in inquiries:
            chunks = [self._as_chunk(target) for target in inquiry.seen.question.targets]
            if isinstance(adapter, Responder) or not hasattr(adapter, "retrieve"):
                inquiry.untold = f"{untold}: the pipeline can't be handed one"
            elif not all(0 < len(chunk.text) <= _GIVEN_CHARS for chunk in chunks):
                inquiry.untold = f"{untold}: the label is a whole document"
            else:
                given[_request(inquiry.case.question, **inquiry.case.context)] = chunks

        def retrieve(query: str, history: Any = None, inputs: Any = None) -> list[Chunk]:
            return given[_request(query, history, inputs)]

        if not given:
            return
        pipeline = Pipeline(
            SimpleNamespace(retrieve=retrieve, answer=adapter.answer),
            self._configuration.project.settings.runner.timeout,
        )
        oracle = dataclasses.replace(self._configuration, pipeline=pipeline)
        asked = [(inquiry, inquiry.case) for inquiry in inquiries if not inquiry.untold]
        replies = self._ask("Answers from the passage", asked, untold, oracle, answers=True)
        for inquiry, result in self._scored(list(replies)):
            metric = inquiry.failure.metric
            if (score := result.scores.get(metric.name)) is None:
                inquiry.untold = f"{untold}: that answer got no score"
            elif fails(result, metric):
                detail = f"given the labelled passage, {metric.name} is still {number(score)}"
                inquiry.diagnosis = Diagnosis(why_answer_fails(metric, result).cause, detail)
            else:
                inquiry.best, inquiry.is_right_with_passage = score, True

    def _ask_for_more(self, inquiries: Sequence[Inquiry]) -> None:
        """A passage that a longer list holds is ranked too low."""
        untold = "whether the passage is just ranked too low"
        depth = max(DEPTH, 2 * (self._top_k or 0))
        for inquiry in inquiries:
            inquiry.depths = self._retrieval(inquiry).depths()
        # Where it is known to have come back, a longer list tells nothing new.
        asked = [
            (inquiry, inquiry.case)
            for inquiry in inquiries
            if self._top_k and not all(inquiry.failure.result.ranks)
        ]
        answered, takes_top_k = [], False
        for inquiry, deeper in self._ask("Longer lists", asked, untold, top_k=depth):
            self._note_chunks(deeper)
            retrieval = self._retrieval(inquiry, deeper)
            inquiry.diagnosis = retrieval.shortfall() or inquiry.diagnosis
            inquiry.depths = retrieval.depths()
            takes_top_k |= _length(deeper) > _length(inquiry.seen)
            answered.append(inquiry)
        for inquiry in answered:
            inquiry.searched = depth if takes_top_k else 0
        for inquiry in inquiries:
            if inquiry.diagnosis.cause in ABSENT and not (inquiry.searched or inquiry.untold):
                inquiry.untold = f"{untold}: the pipeline can't be asked for more results"

    def _try_larger_top_k(self, inquiries: Sequence[Inquiry]) -> None:
        """Measures the `top_k` that the metric counts, or else one that most passages need."""
        low = [inquiry for inquiry in inquiries if inquiry.diagnosis.cause == Cause.RANKED_LOW]
        depths = sorted(min(inquiry.depths) for inquiry in low if inquiry.depths)
        if not depths or not self._top_k:
            return
        needed = depths[(2 * len(depths) - 1) // 3]
        top_k = next((size for size in _USUAL_TOP_KS if size >= needed), _USUAL_TOP_KS[-1])
        cut = parse_cut(low[0].failure.metric.name)
        if cut and not cut.in_chars and cut.size < ALL:
            top_k = cut.size
        if top_k <= self._top_k:
            return
        asked = [
            (inquiry, inquiry.case)
            for inquiry in inquiries
            # One call stays in reserve for a question whose cause is still open.
            if inquiry.calls + (inquiry.diagnosis.cause in ABSENT) < MOST_CALLS
            if inquiry.depths and min(inquiry.depths) <= top_k
        ]
        answers = any(inquiry.failure.metric.needs == "answer" for inquiry, _ in asked)
        replies = self._ask(f"With top_k={top_k}", asked, "", answers=answers, top_k=top_k)
        for inquiry, result in self._scored(list(replies)):
            inquiry.with_setting = result.scores.get(inquiry.failure.metric.name)
            self.top_k = top_k

    def _look_beside_the_passage(self, inquiry: Inquiry) -> None:
        """Takes no call. A chunk with the rest of the passage's sentence was cut off from it."""
        if inquiry.target.passage.is_whole_document or (inquiry.with_setting or 0) > inquiry.score:
            return
        chunks = self._retrieval(inquiry).counted_chunks
        is_held = self._first_rank(inquiry.case, inquiry.target, chunks)
        rank = self._first_rank(inquiry.case, self._widened(inquiry.target), chunks)
        if rank and not is_held and not any(inquiry.failure.result.ranks):
            detail = f"rank {rank} holds the rest of its sentence, but not the passage"
            inquiry.conclude(Cause.CUT_BY_BOUNDARY, detail)
            inquiry.untold = ""

    def _ask_with_the_passage(self, inquiries: Sequence[Inquiry]) -> None:
        """A passage that its own text doesn't find, and that no question got, is not indexed."""
        untold = "whether the passage is indexed"
        for seen in self._run.observations() if inquiries else ():
            self._note_chunks(seen)
        asked = []
        for inquiry in inquiries:
            query = self._as_chunk(inquiry.target, 0).text.strip()[:_QUERY_CHARS]
            if self._was_returned(inquiry):
                self._blame_wording(inquiry, "another search finds it")
            elif not self._configuration.takes_any_question:
                inquiry.untold = f"{untold}: recorded results can't be asked anything new"
            elif not query:
                inquiry.untold = f"{untold}: without corpus.path, there is no text to ask with"
            else:
                asked.append((inquiry, replace(inquiry.case, question=query, history=())))
        top_k = max((inquiry.searched for inquiry in inquiries), default=0) or None
        for inquiry, seen in self._ask("Passages as questions", asked, untold, top_k=top_k):
            chunks, home = _all_chunks(seen), inquiry.target.doc_id
            if rank := self._first_rank(inquiry.case, self._widened(inquiry.target), chunks):
                self._blame_wording(inquiry, f"its own text finds it at rank {rank}")
                continue
            detail, inquiry.untold = "not even its own text finds it", ""
            if home and any(chunk.doc_id == home for chunk in chunks):
                detail += f", though other parts of {home} are indexed"
            inquiry.conclude(Cause.NOT_INDEXED, detail)

    def _note_chunks(self, seen: Observation) -> None:
        inputs = fingerprint(seen.question.case.inputs)
        for chunk in _all_chunks(seen):
            if chunk.doc_id:
                self._returned[inputs, chunk.doc_id][chunk.identity()] = chunk

    def _was_returned(self, inquiry: Inquiry) -> bool:
        inputs, homes = fingerprint(inquiry.case.inputs), documents_of(inquiry.target)
        chunks = [chunk for home in homes for chunk in self._returned[inputs, home].values()]
        return self._first_rank(inquiry.case, inquiry.target, chunks) is not None

    def _blame_wording(self, inquiry: Inquiry, evidence: str) -> None:
        """Unless a chunk that came back fits the question far better than its label does."""
        searched = inquiry.searched or _length(inquiry.seen)
        inquiry.conclude(Cause.WORDING, f"not in {count(searched, 'result')}, but {evidence}")
        asked, chunks = stems(inquiry.case.question), self._retrieval(inquiry).counted_chunks
        inquiry.shared_words = labelled = overlap(asked, stems(self._as_chunk(inquiry.target).text))
        if not chunks or not self._texts or any(inquiry.failure.result.ranks):
            return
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
        asked: Sequence[tuple[Inquiry, Case]],
        untold: str,
        configuration: Configuration | None = None,
        answers: bool = False,
        top_k: int | None = None,
    ) -> Iterator[tuple[Inquiry, Observation]]:
        """Leaves out a call that failed, and notes on its question what is left `untold`."""
        if not asked:
            return
        by_id, configuration = (
            {i.case.id: i for i, _ in asked},
            configuration or self._configuration,
        )
        query, cases = {"top_k": top_k} if top_k else {}, [case for _, case in asked]
        with configuration.project.console.progress(label, len(asked)) as advance:
            for case, trace in self._evaluator.ask(configuration, cases, query, answers):
                inquiry = by_id[case.id]
                inquiry.calls += 1
                advance()
                if not trace.error:
                    yield inquiry, self._dataset.observe(self._dataset.by_id[case.id], trace)
                elif untold:
                    inquiry.untold = f"{untold}: the pipeline failed ({shortened(trace.error, 80)})"

    def _scored(
        self, replies: Sequence[tuple[Inquiry, Observation]]
    ) -> Iterator[tuple[Inquiry, Result]]:
        by_id = {inquiry.case.id: inquiry for inquiry, _ in replies}
        names = {inquiry.failure.metric.name for inquiry in by_id.values()}
        scoring = self._configuration.scoring.only(lambda m: m.name in names or not m.judge)
        return ((by_id[r.id], r) for r in scoring.results(seen for _, seen in replies))

    def _retrieval(self, inquiry: Inquiry, deeper: Observation | None = None) -> Retrieval:
        match = deeper.match if deeper else None
        return Retrieval(inquiry.seen, inquiry.failure.metric, self._threshold, match)

    def _first_rank(self, case: Case, target: Target, chunks: list[Chunk]) -> int | None:
        """Of the first chunk that holds any part of the target."""
        trace = Trace(RetrievalTrace([Step("", chunks)]))
        match = self._dataset.observe(Question(case, "", targets=(target,)), trace).match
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


def _request(question: str, history: Any = None, inputs: Any = None) -> str:
    return fingerprint(question, history or None, inputs or None)


def _all_chunks(seen: Observation) -> list[Chunk]:
    """Of every search, whichever of them `metrics.steps` counts."""
    return seen.trace.whole_retrieval.all_chunks if seen.trace.whole_retrieval else []


def _length(seen: Observation) -> int:
    return len(seen.trace.retrieval.all_chunks) if seen.trace.retrieval else 0
