"""Pooling: has what came back for missed questions rated, so that a right result becomes a label.

Every side of a comparison is pooled together. A rater gets their results mixed, in the order of
a hash, and as the corpus has them, so nothing tells which pipeline returned which.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from msgspec.structs import replace

from ragci.contract import Chunk
from ragci.engine.dataset import Dataset, document_text, locate, make_dataset
from ragci.engine.project import Project
from ragci.errors import UntrustworthyError
from ragci.golden.decisions import LABELLED_BY
from ragci.golden.records import MARK, PROPOSED
from ragci.io.pool import concurrently
from ragci.judges.loading import load_judge, metrics_of
from ragci.judges.ratings import (
    RaterKind,
    Rating,
    Ratings,
    blank_rating,
    is_rated,
    located,
    passage_hash,
)
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import found_ranks
from ragci.model.case import Case, Passage, Question
from ragci.model.trace import Item, Trace
from ragci.record import fingerprint
from ragci.text.folding import FoldedText, fold
from ragci.text.locate import copies
from ragci.text.tokens import sentences, words

if TYPE_CHECKING:
    from ragci.judges.rater import Rater
    from ragci.llm.model import Forecast

Side: TypeAlias = Mapping[str, Trace]
"""What one pipeline returned, by the question's id."""
_BY_RANK = ("mrr", "ndcg", "map")
"""These lose by a result that comes before the passage, even where the passage is found."""
_CLOSING_MARKS = re.compile(r"( ?[.!?。؟”)])+")
_MOST_VERSIONS = 200
_TOO_COMMON = ("yes", "no", "true", "false", "")


class Task(NamedTuple):
    """One question, with the results that nobody has rated."""

    case: Case
    results: list[Passage]


@dataclass
class Pool:
    project: Project
    dataset: Dataset
    """With the labels that count so far."""
    ratings: Ratings
    primary: str
    made: list[Rating] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """Why the model gave no rating, by the question's id."""
    unplaced: set[str] = field(default_factory=set)
    """The missed questions none of whose results has text in which a label could be anchored."""

    def missed(self, question: Question, trace: Trace | None) -> list[Chunk]:
        """The results that could raise the question's score, were one of them a label."""
        if trace is None or trace.retrieval is None or question.stale or question.case.unanswerable:
            return []
        chunks, cut = trace.retrieval.all_chunks, parse_cut(self.primary)
        if cut is not None and cut.in_chars:
            starts = [sum(len(each.text) for each in chunks[:at]) for at in range(len(chunks))]
            chunks = chunks[: sum(start < cut.size for start in starts)]
        elif cut is not None:
            chunks = chunks[: cut.size]
        if not question.targets:
            return chunks
        match = self.dataset.observe(question, trace).match
        if match is None or match.impossible:
            return []
        ranks = found_ranks(question.targets, match, self.project.settings.metrics.threshold)
        found = [rank for rank in ranks if rank is not None and rank <= len(chunks)]
        if len(found) == len(ranks):
            chunks = chunks[: max(found)] if cut and cut.measure in _BY_RANK else []
        return [chunk for rank, chunk in enumerate(chunks, 1) if rank not in found]

    def unrated(self, id_: str, sides: Sequence[Side], by: RaterKind = "model") -> list[Passage]:
        """The results of the sides that miss, which no rater as good as `by` has seen."""
        question = self.dataset.by_id[id_]
        chunks = [chunk for side in sides for chunk in self.missed(question, side.get(id_))]
        if not chunks:
            return []
        if not (placed := [result for result in map(self._result, chunks) if result]):
            self.unplaced.add(id_)
        rated = self._located(self.ratings.of(question.case, by)).values()
        results = {fingerprint(id_, each): each for each in placed if not is_rated(each, rated)}
        return [results[key] for key in sorted(results)]

    def tasks(self, sides: Sequence[Side], by: RaterKind = "model") -> list[Task]:
        questions = self.dataset.questions
        tasks = (Task(each.case, self.unrated(each.case.id, sides, by)) for each in questions)
        return [task for task in tasks if task.results]

    def take_labels(self, at_least: RaterKind) -> None:
        """Count the quotes that wait for review as labels."""
        cases = [question.case for question in self.dataset.questions]
        labelled = []
        for case in cases:
            quoted = [each for each in self.ratings.of(case, at_least) if each.quote]
            waiting = [rating for rating in quoted if rating.waiting]
            labelled.append(with_labels(case, self._located(waiting)) if waiting else case)
        if labelled != cases:
            self.dataset = make_dataset(labelled, self.dataset.corpus)

    def rate_by_model(self, sides: Sequence[Side]) -> None:
        """A quote settles the sides that returned it. The others are asked about once more."""
        rater, console = load_rater(self.project), self.project.console
        workers = self.project.settings.runner.concurrency
        self.take_labels("model")
        while tasks := [task for task in self.tasks(sides) if task.case.id not in self.failures]:
            with console.progress("Rating", len(tasks)) as advance:
                calls = concurrently(lambda task: rater.rate(*_request(task)), tasks, workers)
                for task, call in calls:
                    if call is None or call.verdict is None:
                        self.failures[task.case.id] = str(call and call.error)
                    else:
                        self._take_verdict(task, call.verdict, rater.model_name)
                    advance()
            self.take_labels("model")

    def forecasts(self, sides: Sequence[Side]) -> Iterator["Forecast"]:
        """One call for each side that misses, which is the most that it takes."""
        rater = load_rater(self.project)
        self.take_labels("model")
        for side in sides:
            yield from (rater.forecast_rating(*_request(task)) for task in self.tasks([side]))

    def rate_by_reference(self, sides: Sequence[Side]) -> None:
        """Propose the sentence of each result that holds the reference answer."""
        self.take_labels("reference")
        for case, results in self.tasks(sides, "reference"):
            answers = [" ".join(words(text)) for text in _item(case, results).references]
            answers = [answer for answer in answers if answer not in _TOO_COMMON]
            # Only a rater can say for which of several passages a result stands.
            if answers and len(_relevant(case)) < 2:
                for result in results:
                    quote = _holding(result.text or "", answers)
                    self._add(case, result, rater="reference", quote=quote, waiting=bool(quote))
        self.take_labels("reference")

    def _take_verdict(self, task: Task, verdict: Mapping[str, object], model: str) -> None:
        case, quote, passages = task.case, str(verdict["quote"]).strip(), _relevant(task.case)
        number = cast(int, verdict.get("passage", 1))
        if not quote or not number:
            for result in task.results:
                self._add(case, result, rater="model", by=model)
            return
        # A quote says nothing of the other results, which stay unrated.
        quotes = {at: quote for at, each in enumerate(task.results) if quote in (each.text or "")}
        for at, result in enumerate(() if quotes else task.results):
            # Models mend the spacing, the case and the punctuation of what they quote.
            for start, end in copies(FoldedText(text := result.text or ""), quote)[:1]:
                quotes[at] = text[start:end]
        if not quotes:
            self.failures[case.id] = "its quote is not in the documents that came back"
        stands_for = passage_hash(passages[number - 1]) if len(passages) > 1 else ""
        for at, found in quotes.items():
            verdict = {"quote": found, "stands_for": stands_for, "waiting": True}
            self._add(case, task.results[at], rater="model", by=model, **verdict)

    def _add(self, case: Case, result: Passage, **verdict: object) -> None:
        self.made.append(rating := replace(blank_rating(case, result), **verdict))
        self.ratings.add(rating)

    def _result(self, chunk: Chunk) -> Passage | None:
        """What a rater reads of a chunk. None where no label could be anchored in it."""
        if self.dataset.corpus is None:
            return Passage(chunk.doc_id, text=chunk.text) if chunk.text.strip() else None
        place = locate(self.dataset, chunk)
        if place.start == place.end:
            return None
        document = document_text(self.dataset, place.doc_id or "") or ""
        # A cleaned chunk ends at its last letter, which would tell its side.
        closing = _CLOSING_MARKS.match(document, place.end)
        end = closing.end() if closing else place.end
        text = document[place.start : end]
        start = end - len(text.lstrip())
        text = text.strip()
        return Passage(place.doc_id, start, start + len(text), text) if text else None

    def _located(self, ratings: Sequence[Rating]) -> dict[Rating, Passage]:
        doc_ids = {rating.doc_id or "" for rating in ratings}
        return located(ratings, {id_: document_text(self.dataset, id_) or "" for id_ in doc_ids})


def with_labels(case: Case, results: Mapping[Rating, Passage]) -> Case:
    """The case with each rating's quote as its first passage, or as an alternative."""
    passages = list(case.required_passages)
    for rating, result in results.items():
        label = _label(rating, result)
        known = [_place(each) for old in passages for each in (old, *old.alternatives)]
        if not rating.quote or _place(label) in known:
            continue
        relevant = [at for at, passage in enumerate(passages) if passage.grade > 0]
        named = [at for at in relevant if passage_hash(passages[at]) == rating.stands_for]
        if not relevant:
            passages.append(label)
        elif len(homes := named if rating.stands_for else relevant) == 1:
            old = passages[homes[0]]
            passages[homes[0]] = replace(old, alternatives=(*old.alternatives, label))
    return replace(case, required_passages=tuple(passages))


def with_fewer_labels(case: Case) -> Iterator[Case]:
    """What the case may have been before it was pooled: new labels are written after old ones."""
    yield replace(case, required_passages=tuple(p for p in case.required_passages if p.grade <= 0))
    versions = [
        [replace(p, alternatives=p.alternatives[:kept]) for kept in range(len(p.alternatives) + 1)]
        for p in case.required_passages
    ]
    for passages in islice(product(*versions), _MOST_VERSIONS):
        yield replace(case, required_passages=passages)


def _place(passage: Passage) -> tuple[str | None, int | None, str]:
    return passage.doc_id, passage.char_start, fold(passage.text or "")


def _label(rating: Rating, result: Passage) -> Passage:
    extra: dict[str, Any] = {MARK: PROPOSED}
    if rating.rater == "model":
        extra = {LABELLED_BY: f"model-labelled by {rating.by}"}
    spans = copies(FoldedText(result.text or ""), rating.quote)
    if result.char_start is None or not spans:
        return Passage(result.doc_id, text=rating.quote, extra=extra)
    (start, end), offset = spans[0], result.char_start
    text = (result.text or "")[start:end]
    return Passage(result.doc_id, offset + start, offset + end, text, extra=extra)


def load_rater(project: Project) -> "Rater":
    rater = cast("Rater", load_judge(project, "rater", project.settings.judge.get("rater", {})))
    if metrics_of(project, rater)[0].calibration == "failed":
        raise UntrustworthyError(
            f"{rater.model_name} failed its calibration as a rater, so its labels can't be "
            "trusted. Set another llm.model, and test it with `ragci judge calibrate judge=rater`."
        )
    return rater


def _relevant(case: Case) -> list[Passage]:
    return [passage for passage in case.required_passages if passage.grade > 0]


def _item(case: Case, results: Sequence[Passage]) -> Item:
    return Item(
        id=case.id,
        question=case.question,
        context=tuple(result.text or "" for result in results),
        reference=case.reference_answer,
        accepted_answers=case.accepted_answers,
        history=case.history,
        inputs=case.inputs,
    )


def _request(task: Task) -> tuple[Item, list[str]]:
    passages = [each.text or f"The document {each.doc_id}" for each in _relevant(task.case)]
    return _item(*task), passages if len(passages) > 1 else []


def _holding(text: str, answers: Sequence[str]) -> str:
    """The first sentence that has all the words of an answer in a row, or else the whole text."""
    for part in (*sentences(text), text):
        spaced = f" {' '.join(words(part))} "
        if any(f" {answer} " in spaced for answer in answers):
            return part
    return ""
