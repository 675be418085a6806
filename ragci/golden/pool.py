"""Pooling: has what came back for missed questions rated, so that a right result becomes a label.

Every side of a comparison is pooled together. A rater gets their results mixed, in the order of
a hash, and as the corpus has them, so nothing tells which pipeline returned which.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, islice, product
from typing import Any, TypeAlias, cast

from msgspec.structs import replace

from ragci.contract import Chunk
from ragci.engine.dataset import Dataset, document_text, locate, make_dataset
from ragci.engine.project import Project
from ragci.errors import UntrustworthyError
from ragci.golden.records import MARK, PROPOSED
from ragci.io.pool import concurrently
from ragci.judges.loading import load_judge, metrics_of
from ragci.judges.rater import (
    LABELLED_BY,
    Rater,
    RaterKind,
    Rating,
    Ratings,
    located,
    quoted_in,
    to_rate,
)
from ragci.llm.calls import Prompt, Purpose
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import found_ranks
from ragci.model.case import Case, Passage, Question
from ragci.model.trace import Trace
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.tokens import sentences, words

Side: TypeAlias = Mapping[str, Trace]
"""What one pipeline returned, by the question's id."""
Task: TypeAlias = tuple[Case, list[Passage]]
"""One question, with the results that nobody has rated."""
_BY_RANK = ("mrr", "ndcg", "map")
"""These lose by a result that comes before the passage, even where the passage is found."""
_CLOSING_MARKS = re.compile(r"( ?[.!?。؟”)])*")
_MOST_VERSIONS = 200
_TOO_COMMON = {"yes", "no", "true", "false", ""}
# Less new text than this, such as a few words past a rated stretch, holds no answer.
_TOO_SHORT_TO_RATE = 30


class Pool:
    def __init__(self, project: Project, dataset: Dataset, primary: str) -> None:
        self.project = project
        self._cut = parse_cut(primary)
        self.dataset = dataset
        """With the labels that count so far."""
        self.ratings = Ratings(project.root, project.settings.golden.path)
        self.made: list[Rating] = []
        self.failures: dict[str, str] = {}
        """Why the model gave no rating, by the question's id."""
        self.unplaced: set[str] = set()
        """The missed questions in none of whose results a label could be anchored."""

    @cached_property
    def rater(self) -> Rater:
        project = self.project
        rater = cast(Rater, load_judge(project, "rater", project.settings.judge.get("rater", {})))
        if metrics_of(project, rater)[0].calibration == "failed":
            raise UntrustworthyError(
                f"{rater.model_name} failed its calibration as a rater, so its labels can't be "
                "trusted. Set another llm.model, and test it with "
                "`ragci judge calibrate judge=rater`."
            )
        return rater

    def tasks(self, sides: Sequence[Side], by: RaterKind = "model") -> list[Task]:
        questions = self.dataset.questions
        tasks = ((each.case, self.unrated(each.case.id, sides, by)) for each in questions)
        return [(case, results) for case, results in tasks if results]

    def unrated(self, id_: str, sides: Sequence[Side], by: RaterKind = "model") -> list[Passage]:
        """The results of the sides that miss, which no rater as good as `by` has seen."""
        question = self.dataset.by_id[id_]
        chunks = [chunk for side in sides for chunk in self._missed(question, side.get(id_))]
        if not chunks:
            return []
        if not (placed := [result for result in map(self._result, chunks) if result]):
            self.unplaced.add(id_)
        rated = list(self._located(self.ratings.of(question.case, by)).values())
        results = {fingerprint(id_, each): each for each in placed if not _is_covered(each, rated)}
        return [results[key] for key in sorted(results)]

    def take_labels(self, at_least: RaterKind) -> None:
        """Count the quotes that wait for review as labels."""
        cases = [question.case for question in self.dataset.questions]
        labelled = [self.labelled(case, at_least) for case in cases]
        if labelled != cases:
            self.dataset = make_dataset(labelled, self.dataset.corpus)

    def labelled(self, case: Case, at_least: RaterKind) -> Case:
        return with_labels(case, self._located(self.ratings.quotes(case, at_least)))

    def request(self, case: Case, results: list[Passage]) -> tuple[Prompt, Purpose]:
        passages = [each.text or f"The document {each.doc_id}" for each in case.relevant]
        purpose = Purpose(self.rater.name, self.rater.version, case.id)
        return self.rater.prompt(to_rate(case, results), passages), purpose

    def rate_by_model(self, sides: Sequence[Side]) -> None:
        """A quote settles the sides that returned it. The others are asked about once more."""
        model, workers = self.rater.model, self.project.settings.runner.concurrency
        self.take_labels("model")
        while tasks := [task for task in self.tasks(sides) if task[0].id not in self.failures]:
            calls = concurrently(lambda task: model.ask(*self.request(*task)), tasks, workers)
            with self.project.console.progress("Rating", len(tasks)) as advance:
                for (case, results), call in calls:
                    if call is None or call.verdict is None:
                        self.failures[case.id] = str(call and call.error)
                    else:
                        self._take_verdict(case, results, call.verdict)
                    advance()
            self.take_labels("model")

    def rate_by_reference(self, sides: Sequence[Side]) -> None:
        """Propose the sentence of each result that holds the reference answer."""
        self.take_labels("reference")
        for case, results in self.tasks(sides, "reference"):
            answers = {" ".join(words(text)) for text in to_rate(case, ()).references}
            answers -= _TOO_COMMON
            # Only a rater can say for which of several passages a result stands.
            if not answers or len(case.relevant) > 1:
                continue
            for result in results:
                quote = _holding(result.text or "", answers)
                self._add(case, result, rater="reference", quote=quote, waiting=bool(quote))
        self.take_labels("reference")

    def _take_verdict(self, case: Case, results: list[Passage], verdict: dict[str, Any]) -> None:
        add = partial(self._add, case, rater="model", by=self.rater.model_name)
        quote, number = verdict["quote"].strip(), verdict.get("passage", 1)
        if not quote or not number:
            for result in results:
                add(result)
            return
        # A quote says nothing of the other results, which stay unrated.
        holders = [(result, found) for result in results if (found := quoted_in(result, quote))]
        if not holders:
            self.failures[case.id] = "its quote is not in the documents that came back"
        stands_for = _hash(case.relevant[number - 1]) if "passage" in verdict else ""
        for result, found in holders:
            add(result, quote=found.text, stands_for=stands_for, waiting=True)

    def _add(self, case: Case, result: Passage, **verdict: object) -> None:
        self.made.append(Rating.of(case, result, **verdict))
        self.ratings.add(self.made[-1])

    def _missed(self, question: Question, trace: Trace | None) -> list[Chunk]:
        """The results that could raise the question's score, were one of them a label."""
        if trace is None or trace.retrieval is None or question.stale or question.case.unanswerable:
            return []
        chunks, cut = trace.retrieval.all_chunks, self._cut
        if cut is not None and cut.in_chars:
            starts = accumulate((len(each.text) for each in chunks), initial=0)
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

    def _result(self, chunk: Chunk) -> Passage | None:
        """What a rater reads of a chunk. None where no label could be anchored in it."""
        if self.dataset.corpus is None:
            return Passage(chunk.doc_id, text=chunk.text) if chunk.text.strip() else None
        place = locate(self.dataset, chunk)
        document = document_text(self.dataset, place.doc_id or "") or ""
        if not document[place.start : place.end].strip():
            return None
        # A cleaned chunk ends at its last letter, which would tell its side.
        closing = _CLOSING_MARKS.match(document, place.end)
        text = document[place.start : closing.end() if closing else place.end].strip()
        start = document.index(text, place.start)
        return Passage(place.doc_id, start, start + len(text), text)

    def _located(self, ratings: Sequence[Rating]) -> dict[Rating, Passage]:
        return located(ratings, partial(document_text, self.dataset))


def with_labels(case: Case, results: Mapping[Rating, Passage]) -> Case:
    """The case with each rating's quote as its first passage, or as an alternative."""
    for rating, result in results.items():
        label = quoted_in(result, rating.quote) or Passage(result.doc_id, text=rating.quote)
        known = {_place(each) for passage in case.required_passages for each in passage.options}
        if not rating.quote or _place(label) in known:
            continue
        by_model = {LABELLED_BY: f"model-labelled by {rating.by}"}
        label = replace(label, extra=by_model if rating.rater == "model" else {MARK: PROPOSED})
        passages = list(case.required_passages)
        homes = [each for each in case.relevant if rating.stands_for in ("", _hash(each))]
        if not case.relevant:
            passages.append(label)
        elif len(homes) == 1:
            either = replace(homes[0], alternatives=(*homes[0].alternatives, label))
            passages[passages.index(homes[0])] = either
        case = replace(case, required_passages=tuple(passages))
    return case


def new_passages(old: Case | None, case: Case) -> list[Passage]:
    """The passages and alternatives that the case has gained since it was `old`."""
    known = {(each.doc_id, each.text) for each in old.every_passage} if old else ()
    return [each for each in case.every_passage if (each.doc_id, each.text) not in known]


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


def _hash(passage: Passage) -> str:
    return fingerprint(fold(passage.text or "") or passage.first_doc_id)[:8]


def _is_covered(result: Passage, rated: Sequence[Passage]) -> bool:
    """Whether these texts together cover the result, however each of them was cut."""
    text, offset = result.text or "", result.char_start
    unrated = set(range(len(text)))
    for other in rated:
        if "".join(text.split()) in "".join((other.text or "").split()):
            return True
        if offset is not None and other.char_end is not None and other.doc_id == result.doc_id:
            unrated -= set(range((other.char_start or 0) - offset, other.char_end - offset))
    return len(unrated) < min(_TOO_SHORT_TO_RATE, len(text))


def _holding(text: str, answers: set[str]) -> str:
    """The first sentence that has all the words of an answer in a row, or else the whole text."""
    for part in (*sentences(text), text):
        spaced = f" {' '.join(words(part))} "
        if any(f" {answer} " in spaced for answer in answers):
            return part
    return ""
