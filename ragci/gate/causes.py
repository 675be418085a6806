"""Why a question fails, or got worse, as far as its trace shows.

Nothing here calls the pipeline. `ragci explain` narrows these causes down by experiment.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ragci.metrics.answers import ANSWER_RATE, GUARDS
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import ALL, Cut, covered_share, found_ranks, within_budget
from ragci.model.case import Target
from ragci.model.run import Metric, Result
from ragci.model.run_file import StoredRun
from ragci.model.trace import Match, Observation, Piece
from ragci.report.questions import Cause
from ragci.text.tokens import words
from ragci.text.wording import number, shortened

_NO_DOCUMENT = (Cause.DOCUMENT_NOT_RETRIEVED, Cause.PASSAGE_NOT_RETRIEVED)
ABSENT = (*_NO_DOCUMENT, Cause.WRONG_PART)
"""None of the passage came back. Only an experiment tells why."""
CAUSE_OF_FAILURE = {"pipeline": Cause.FAILED, "stale": Cause.ANCHOR_STALE}
"""By the kind of failure that left a question without a score."""

_ONLY_THE_FIRST_COUNTS = ("mrr", "hit")
_NEVER_FULL = ("precision", "iou")
_WRONG_ANSWER = 0.5
_ON_THE_SUBJECT = 0.6
_NAMING_CHARS = 50


class Diagnosis(NamedTuple):
    cause: Cause
    detail: str = ""
    target: int | None = None
    """Which of the question's passages it is about."""


class Failure(NamedTuple):
    """A question that fails today, with the first metric on which it does."""

    result: Result
    seen: Observation
    metric: Metric
    diagnosis: Diagnosis


def find_cause(
    metric: Metric, old: Result, new: Result, seen: Observation, threshold: float
) -> Diagnosis:
    """Why a question got worse. Of the earlier run it needs only the ranks and the scores."""
    if metric.lower_is_better:
        return Diagnosis(Cause.COST_MORE)
    coverage = f"coverage@{metric.name.partition('@')[2]}"
    covers_less = new.scores.get(coverage, 0) < old.scores.get(coverage, 0)
    lacking = Retrieval(seen, metric, threshold).shortfall(old.ranks, covers_less)
    return named(lacking or why_answer_fails(metric, new), seen)


def failures(stored: StoredRun, threshold: float) -> Iterator[Failure]:
    """Each failing question, with the cause that its trace shows."""
    metrics = yardsticks(stored.run.info.metrics)
    failing = {}
    for result in stored.run.results:
        if metric := next((metric for metric in metrics if fails(result, metric)), None):
            failing[result.id] = result, metric
    for seen in stored.observations(failing) if failing else ():
        result, metric = failing[seen.question.case.id]
        seen = worst_trial(seen, result, metric.name)
        if why := result.unscored.get(metric.name):
            diagnosis = Diagnosis(CAUSE_OF_FAILURE[why.kind], why.reason)
        else:
            lacking = Retrieval(seen, metric, threshold).shortfall()
            diagnosis = lacking or why_answer_fails(metric, result)
        yield Failure(result, seen, metric, diagnosis)


def yardsticks(metrics: Sequence[Metric]) -> list[Metric]:
    """The primary, then those that say whether an answer is right.

    Recall stands in for a primary on which no question can be said to fail, such as latency.
    """
    first, cut = [metrics[0]], parse_cut(metrics[0].name)
    if metrics[0].lower_is_better or (cut and cut.measure in _NEVER_FULL):
        first = [metric for metric in metrics if metric.name.startswith("recall@")][:1]
    return first + [m for m in metrics[1:] if m.judge or m.name in GUARDS]


def fails(result: Result, metric: Metric) -> bool:
    """Retrieval fails short of a full score. Few right answers get one, so they fail at half."""
    if why := result.unscored.get(metric.name):
        return why.kind in CAUSE_OF_FAILURE
    score = result.scores.get(metric.name, 1)
    return score < 1 - 1e-9 if metric.needs == "passages" else score <= _WRONG_ANSWER


def worst_trial(seen: Observation, result: Result, metric: str) -> Observation:
    trials, scores = (seen, *seen.others), result.trials.get(metric, ())
    return trials[scores.index(min(scores))] if len(scores) == len(trials) else seen


def why_answer_fails(metric: Metric, result: Result) -> Diagnosis:
    if metric.needs != "answer":
        return Diagnosis(Cause.SCORED_LOWER)
    detail = f"{metric.name} is {number(result.scores.get(metric.name))}"
    if result.ranks:
        detail = "every passage was retrieved" if all(result.ranks) else "a passage is missing"
    if result.scores.get(ANSWER_RATE, 1) < 1:
        return Diagnosis(Cause.DECLINED, detail)
    # A judge's explanation is long, and is shown apart.
    explanation = "" if metric.judge else result.explanations.get(metric.name)
    return Diagnosis(Cause.ANSWER_WRONG, explanation or detail)


def named(diagnosis: Diagnosis, seen: Observation) -> Diagnosis:
    """Where a question has several passages, the detail says which it is about."""
    targets = seen.question.targets
    if diagnosis.target is None or len(targets) == 1:
        return diagnosis
    passage = targets[diagnosis.target].passage
    start = shortened(" ".join((passage.text or passage.doc_id or "").split()), _NAMING_CHARS)
    name = f"passage {diagnosis.target + 1} of {len(targets)} (“{start}”)"
    return diagnosis._replace(detail=f"for {name}, {diagnosis.detail}")


class Retrieval:
    """One question's chunks, as a metric's cut-off sees them. With no cut-off, all count."""

    def __init__(
        self, seen: Observation, metric: Metric, threshold: float, deeper: Match | None = None
    ) -> None:
        """`deeper` is of a longer list of results for the same question."""
        cut = parse_cut(metric.name) or Cut("recall", ALL)
        match = seen.match or Match()
        self._cut, self._match, self._threshold = cut, match, threshold
        self._case = seen.question.case
        self._targets = seen.question.targets if seen.match else ()
        self._is_scored = metric.needs == "passages"
        self._chunks = seen.trace.retrieval.all_chunks if seen.trace.retrieval else []
        self._last = ALL if cut.in_chars else cut.size
        self.counted_chunks = self._chunks[: self._last]
        pieces = within_budget(match, cut.size) if cut.in_chars else match.pieces
        self._counted = [piece for piece in pieces if piece.rank <= self._last]
        self._all = (deeper or match).pieces
        self._ranks = found_ranks(self._targets, match, threshold, self._counted)
        self._uncut_ranks = found_ranks(self._targets, deeper or match, threshold)

    def depths(self) -> list[int]:
        """How many results each missing passage needs, for those that the list holds at all."""
        pairs = zip(self._ranks, self._uncut_ranks, strict=True)
        return [uncut for rank, uncut in pairs if uncut and not rank]

    def shortfall(
        self, before: Sequence[int | None] | None = None, covers_less: bool = False
    ) -> Diagnosis | None:
        """Why it is short of a full score, or of one with the ranks `before`. None if it isn't."""
        measure, expected = self._cut.measure, self._expected(before)
        lacking = [at for at in expected if not self._ranks[at]]
        if not lacking and (measure == "coverage" or (covers_less and measure in _NEVER_FULL)):
            every = dict.fromkeys([*expected, *range(len(self._targets))])
            lacking = [at for at in every if self._share(at, self._counted) < 1]
        if lacking:
            # A label that held for an earlier run is doubted only where its document is gone too.
            doubtful = (*ABSENT, Cause.RANKED_LOW) if before is None else _NO_DOCUMENT
            diagnoses = [self._or_doubted(self._why_missing(at), doubtful) for at in lacking]
            if measure in _ONLY_THE_FIRST_COUNTS:
                return min(diagnoses, key=lambda diagnosis: diagnosis.cause in ABSENT)
            counts = Counter(diagnosis.cause for diagnosis in diagnoses)
            return max(diagnoses, key=lambda diagnosis: counts[diagnosis.cause])
        if not (self._is_scored and self._targets):
            return None
        if measure == "precision":
            return Diagnosis(Cause.DILUTED, "fewer of the chunks add relevant text")
        if measure == "iou":
            chars = sum(self._match.chunk_chars[: self._last])
            return Diagnosis(Cause.DILUTED, f"the chunks hold {chars:,} characters")
        # Every passage is there, so name the one that fell furthest.
        at = max(expected, key=lambda at: (self._ranks[at] or 0) - expected[at], default=0)
        was, now = expected.get(at), self._ranks[at]
        detail = f"from rank {was} to {now}" if was else f"at rank {now}"
        return Diagnosis(Cause.RANKED_LOW, detail if now else "", at)

    def _expected(self, before: Sequence[int | None] | None) -> dict[int, int]:
        """The passages that should count, each with its earlier rank or 0, the best first."""
        most = 1 if self._cut.measure in _ONLY_THE_FIRST_COUNTS else len(self._targets)
        if before is not None:
            ranked = _best_first(before[: len(self._ranks)])
            return {at: rank for rank, at in ranked[:most] if rank <= self._last}
        found = _best_first(self._ranks)
        if found and most == 1:
            return {found[0][1]: 0}
        return dict.fromkeys(range(len(self._targets)), 0)

    def _share(self, at: int, pieces: Sequence[Piece]) -> float:
        return covered_share(self._targets, at, pieces)

    def _why_missing(self, at: int) -> Diagnosis:
        counted = [piece for piece in self._counted if piece.target == at]
        pieces = [piece for piece in self._all if piece.target == at] or counted
        if not pieces:
            return self._why_absent(at)
        share, returned = self._share(at, counted), len(self._chunks)
        # Where some of it came back, only a later chunk with all of it clears the chunking.
        enough = 1 if share else self._threshold
        rank = next((piece.rank for piece in pieces if self._share(at, [piece]) >= enough), None)
        # Where the pipeline returns fewer chunks than would count, a longer list is all it lacks.
        uncut = self._uncut_ranks[at]
        if uncut and self._last != ALL and returned < uncut <= self._last:
            rank = uncut
        if rank is not None:
            limit = self._cut.in_words()
            if returned < min(rank, self._cut.size):
                limit = f"the {returned:,} that came back"
            return Diagnosis(Cause.RANKED_LOW, f"at rank {rank}, past {limit}", at)
        ranks = [*dict.fromkeys(str(piece.rank) for piece in counted or pieces[:1])]
        holders = f"ranks {', '.join(ranks)} hold" if ranks[1:] else f"rank {ranks[0]} holds"
        percent = min(99, max(1, round(100 * (share or self._share(at, pieces[:1])))))
        return Diagnosis(Cause.CUT_BY_BOUNDARY, f"{holders} only {percent}% of the passage", at)

    def _why_absent(self, at: int) -> Diagnosis:
        homes, chunks = documents_of(self._targets[at]), self._chunks
        hits = {piece.rank for piece in self._match.pieces}
        near = [(n in hits, n, c.doc_id) for n, c in enumerate(chunks, 1) if c.doc_id in homes]
        if near:
            is_a_hit, rank, home = min(near)
            detail = f"rank {rank} is another part of {home}"
            if is_a_hit:
                detail = f"the chunks from {home} hold only other passages of the question"
            return Diagnosis(Cause.WRONG_PART, detail, at)
        if chunks and (not homes or any(chunk.doc_id is None for chunk in chunks)):
            return Diagnosis(Cause.PASSAGE_NOT_RETRIEVED, "there is no doc_id to tell more by", at)
        detail = f"no chunk is from {homes[0]}" if chunks else "nothing came back"
        return Diagnosis(Cause.DOCUMENT_NOT_RETRIEVED, detail, at)

    def _or_doubted(self, diagnosis: Diagnosis, causes: Sequence[Cause]) -> Diagnosis:
        """A chunk with the reference answer puts the label in doubt, in place of these causes.

        A short answer turns up anywhere by chance, so the chunk must also be on the subject.
        """
        if not self._is_scored or diagnosis.cause not in causes or any(self._ranks):
            return diagnosis
        references = filter(None, (self._case.reference_answer, *self._case.accepted_answers))
        asked = stems(self._case.question)
        answers = [new for text in references if (new := stems(text) - asked)]
        if not answers:
            return diagnosis
        hits = {piece.rank for piece in self._match.pieces}
        for rank, chunk in enumerate(self.counted_chunks, 1):
            said = set() if rank in hits else stems(chunk.text)
            if any(
                _holds(said, a) and overlap(a | asked, said) >= _ON_THE_SUBJECT for a in answers
            ):
                detail = f"rank {rank} is not the passage, but holds the reference answer"
                return Diagnosis(Cause.LABEL_DOUBTFUL, detail, diagnosis.target)
        return diagnosis


def _best_first(ranks: Sequence[int | None]) -> list[tuple[int, int]]:
    """The rank and the position of each passage that was found."""
    return sorted((rank, at) for at, rank in enumerate(ranks) if rank)


def _holds(text: set[str], answer: set[str]) -> bool:
    """A long answer may lack a word in ten, but never a figure."""
    lacking = answer - text
    return len(lacking) <= len(answer) // 10 and not any(map(str.isdigit, "".join(lacking)))


def documents_of(target: Target) -> list[str]:
    """Every document in which the passage, or an alternative to it, stands."""
    ids = [option.passage.doc_id for option in target.options]
    ids += [place.doc_id for option in target.options for place in option.places]
    return [doc_id for doc_id in dict.fromkeys(ids) if doc_id is not None]


def stems(text: str) -> set[str]:
    """Words without their endings, roughly and in any language."""
    return {word if word.isdigit() else word[:6] for word in words(text)}


def overlap(wanted: set[str], text: set[str]) -> float:
    """The share of the wanted stems that a text has. Short words are common, and weigh less."""
    total = sum(len(stem) ** 2 for stem in wanted)
    return sum(len(stem) ** 2 for stem in wanted & text) / total if total else 0.0
