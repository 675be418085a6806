"""Why a question fails, or got worse: the one list of causes, and what a trace shows of them.

Nothing here calls the pipeline. `ragci explain` narrows these causes down by experiment.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from ragci.contract import Chunk
from ragci.metrics.answers import ANSWER_RATE, GUARDS
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import ALL, Cut, covered_share, found_ranks, within_budget
from ragci.model.case import Target
from ragci.model.run import Metric, Result
from ragci.model.run_file import StoredRun
from ragci.model.trace import Match, Observation, Piece
from ragci.text.tokens import words
from ragci.text.wording import number, shortened


class Cause(StrEnum):
    """In the order in which a question passes through a pipeline."""

    FAILED = "failed"
    ANCHOR_STALE = "anchor_stale"
    LABEL_DOUBTFUL = "label_doubtful"
    NOT_INDEXED = "not_indexed"
    DOCUMENT_NOT_RETRIEVED = "document_not_retrieved"
    PASSAGE_NOT_RETRIEVED = "passage_not_retrieved"
    WRONG_PART = "wrong_part"
    WORDING = "wording"
    RANKED_LOW = "ranked_low"
    CUT_BY_BOUNDARY = "cut_by_boundary"
    DILUTED = "diluted"
    DECLINED = "declined"
    ANSWER_WRONG = "answer_wrong"
    COST_MORE = "cost_more"
    SCORED_LOWER = "scored_lower"

    @property
    def label(self) -> str:
        return _WORDS[self][0]

    def predicate(self, questions: int) -> str:
        """What follows a number of questions in a sentence."""
        return _WORDS[self][1].format(were="was" if questions == 1 else "were")


_WORDS = {
    Cause.FAILED: ("pipeline failed", "failed in the pipeline"),
    Cause.ANCHOR_STALE: ("passage gone", "lost the passage from the documents"),
    Cause.LABEL_DOUBTFUL: ("label in doubt", "may have too narrow a label"),
    Cause.NOT_INDEXED: ("not indexed", "needed text that is not indexed"),
    Cause.DOCUMENT_NOT_RETRIEVED: ("document not retrieved", "didn't get the document"),
    Cause.PASSAGE_NOT_RETRIEVED: ("passage not retrieved", "didn't get the passage"),
    Cause.WRONG_PART: ("right document, wrong part", "got the right document but the wrong part"),
    Cause.WORDING: ("missed by its wording", "{were} worded unlike the passage"),
    Cause.RANKED_LOW: ("ranked too low", "had the passage ranked too low"),
    Cause.CUT_BY_BOUNDARY: ("cut by a chunk boundary", "{were} cut by a chunk boundary"),
    Cause.DILUTED: ("diluted by other text", "{were} diluted by other text"),
    Cause.DECLINED: ("declined", "{were} declined"),
    Cause.ANSWER_WRONG: ("answered badly", "{were} answered badly"),
    Cause.COST_MORE: ("cost more", "took more time, context or money"),
    Cause.SCORED_LOWER: ("scored low", "scored low with no passage lost"),
}
ABSENT = (Cause.DOCUMENT_NOT_RETRIEVED, Cause.PASSAGE_NOT_RETRIEVED, Cause.WRONG_PART)
"""None of the passage came back. Only an experiment tells why."""
CAUSE_OF_FAILURE = {"pipeline": Cause.FAILED, "stale": Cause.ANCHOR_STALE}
"""By the kind of failure that left a question without a score."""

_ONLY_THE_FIRST_COUNTS = ("mrr", "hit")
_NEVER_FULL = ("precision", "iou")
_WRONG_ANSWER = 0.5
_NAMING_CHARS = 50


class Diagnosis(NamedTuple):
    cause: Cause
    detail: str = ""
    target: int | None = None
    """Which of the question's passages it is about."""


class Failure(NamedTuple):
    """A question that fails today."""

    result: Result
    seen: Observation
    metric: Metric
    """The first metric on which it fails."""
    diagnosis: Diagnosis


def find_cause(
    metric: Metric, old: Result, new: Result, seen: Observation, threshold: float
) -> Diagnosis:
    """Why a question got worse. Of the earlier run it needs only the ranks."""
    if metric.lower_is_better:
        return Diagnosis(Cause.COST_MORE)
    retrieval = Retrieval(seen, metric, threshold)
    return named(retrieval.loss(old, new) or why_answer_fails(metric, new), seen)


def failures(stored: StoredRun, threshold: float) -> Iterator[Failure]:
    """Each failing question, with the cause that its trace shows."""
    metrics, failing = yardsticks(stored.run.info.metrics), {}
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
    primary, cut = metrics[0], parse_cut(metrics[0].name)
    first = [primary]
    if primary.lower_is_better or (cut and cut.measure in _NEVER_FULL):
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


def new_decline(old: Result, new: Result | None) -> str:
    declines = new and new.scores.get(ANSWER_RATE, 1) < old.scores.get(ANSWER_RATE, 0)
    return "it now declines to answer" if declines else ""


def why_answer_fails(metric: Metric, result: Result) -> Diagnosis:
    if metric.needs != "answer":
        return Diagnosis(Cause.SCORED_LOWER)
    details = []
    if result.ranks:
        details.append(
            "every passage was retrieved" if all(result.ranks) else "a passage is missing"
        )
    if result.scores.get(ANSWER_RATE, 1) < 1:
        return Diagnosis(Cause.DECLINED, "".join(details))
    # A judge's explanation is long, and is shown apart.
    if metric.name in result.explanations and not metric.judge:
        return Diagnosis(Cause.ANSWER_WRONG, result.explanations[metric.name])
    details.append(f"{metric.name} is {number(result.scores.get(metric.name))}")
    return Diagnosis(Cause.ANSWER_WRONG, details[0])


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
        self._seen, self._targets, self._threshold = seen, seen.question.targets, threshold
        self._cut = parse_cut(metric.name) or Cut("recall", ALL)
        self._is_scored = metric.needs == "passages"
        self._match = match = seen.match or Match()
        self._all = deeper or match
        self._chunks = seen.trace.retrieval.all_chunks if seen.trace.retrieval else []
        self._last = len(self._chunks)
        if self._cut.in_chars:
            self._counted = within_budget(match, self._cut.size)
        else:
            self._last = min(self._last, self._cut.size)
            self._counted = [piece for piece in match.pieces if piece.rank <= self._last]
        self._ranks = found_ranks(self._targets, match, threshold, self._counted)
        self._uncut_ranks = found_ranks(self._targets, self._all, threshold)
        if seen.match is None:
            self._ranks = []

    @property
    def counted_chunks(self) -> list[Chunk]:
        return self._chunks[: self._last]

    def depths(self) -> list[int]:
        """How many results each missing passage needs, for those that the list holds at all."""
        pairs = zip(self._ranks, self._uncut_ranks, strict=False)
        return [uncut for rank, uncut in pairs if uncut and not rank]

    def shortfall(self) -> Diagnosis | None:
        """Why the retrieval is short of a full score. None where it isn't."""
        measure, found = self._cut.measure, sorted(filter(None, self._ranks))
        lacking = [at for at, rank in enumerate(self._ranks) if rank is None]
        if measure == "coverage":
            lacking = self._partial(range(len(self._ranks)))
        if lacking and not (found and measure in _ONLY_THE_FIRST_COUNTS):
            diagnoses = [
                self._or_doubted(self._why_missing(at), *ABSENT, Cause.RANKED_LOW) for at in lacking
            ]
            if measure in _ONLY_THE_FIRST_COUNTS:
                return min(diagnoses, key=lambda diagnosis: diagnosis.cause in ABSENT)
            counts = Counter(diagnosis.cause for diagnosis in diagnoses)
            return max(diagnoses, key=lambda diagnosis: counts[diagnosis.cause])
        if not found or not self._is_scored:
            return None
        rank = found[0] if measure in _ONLY_THE_FIRST_COUNTS else found[-1]
        return Diagnosis(Cause.RANKED_LOW, f"at rank {rank}", self._ranks.index(rank))

    def loss(self, old: Result, new: Result) -> Diagnosis | None:
        """Why the retrieval is worse than it was. None where it isn't."""
        cut, had = self._cut, self._found_before(old)
        if lost := [at for at in had if self._ranks[at] is None]:
            # The label held for the earlier run, so what became of its document says more.
            unseen = Cause.DOCUMENT_NOT_RETRIEVED, Cause.PASSAGE_NOT_RETRIEVED
            return self._or_doubted(self._why_missing(lost[0]), *unseen)
        if not self._is_scored or not self._ranks:
            return None
        partial = self._partial([*had, *range(len(self._ranks))])
        coverage = str(cut._replace(measure="coverage"))
        covers_less = new.scores.get(coverage, 0) < old.scores.get(coverage, 0)
        if partial and covers_less and cut.measure in ("coverage", *_NEVER_FULL):
            return self._why_missing(partial[0])
        if cut.measure == "precision":
            return Diagnosis(Cause.DILUTED, "fewer of the chunks add relevant text")
        if cut.measure == "iou":
            chars = sum(self._match.chunk_chars[: cut.size])
            return Diagnosis(Cause.DILUTED, f"the chunks hold {chars:,} characters")
        for at, before in had.items():
            if (now := self._ranks[at] or 0) > before:
                return Diagnosis(Cause.RANKED_LOW, f"from rank {before} to {now}", at)
        # The golden set now lists the passages in another order, so the ranks don't pair up.
        return self._why_missing(partial[0]) if partial else Diagnosis(Cause.RANKED_LOW)

    def _found_before(self, old: Result) -> dict[int, int]:
        """The rank of each passage that counted in the earlier run, the best first."""
        ranked = sorted((rank, at) for at, rank in enumerate(old.ranks[: len(self._ranks)]) if rank)
        if not self._cut.in_chars:
            ranked = [(rank, at) for rank, at in ranked if rank <= self._cut.size]
        if self._cut.measure in _ONLY_THE_FIRST_COUNTS:
            ranked = ranked[:1]
        return {at: rank for rank, at in ranked}

    def _share(self, at: int, pieces: Sequence[Piece]) -> float:
        return covered_share(self._targets, at, pieces)

    def _partial(self, targets: Sequence[int]) -> list[int]:
        return [at for at in targets if self._share(at, self._counted) < 1]

    def _why_missing(self, at: int) -> Diagnosis:
        counted = [piece for piece in self._counted if piece.target == at]
        pieces = [piece for piece in self._all.pieces if piece.target == at] or counted
        if not pieces:
            return self._why_absent(at)
        share = self._share(at, counted)
        # Where some of it came back, only a later chunk with all of it clears the chunking.
        enough = 1 if share else self._threshold
        rank = next((piece.rank for piece in pieces if self._share(at, [piece]) >= enough), None)
        counts_to = 0 if self._cut.in_chars or self._cut.size == ALL else self._cut.size
        if (uncut := self._uncut_ranks[at]) and len(self._chunks) < uncut <= counts_to:
            rank = uncut
        if rank is not None:
            limit = self._cut.in_words()
            if rank > len(self._chunks) and len(self._chunks) < self._cut.size:
                limit = f"the {len(self._chunks):,} that came back"
            return Diagnosis(Cause.RANKED_LOW, f"at rank {rank}, past {limit}", at)
        ranks = sorted({piece.rank for piece in counted}) or [pieces[0].rank]
        holders = ", ".join(map(str, ranks))
        holders = f"rank {holders} holds" if len(ranks) == 1 else f"ranks {holders} hold"
        percent = min(99, max(1, round(100 * (share or self._share(at, pieces[:1])))))
        return Diagnosis(Cause.CUT_BY_BOUNDARY, f"{holders} only {percent}% of the passage", at)

    def _or_doubted(self, diagnosis: Diagnosis, *causes: Cause) -> Diagnosis:
        """A chunk with the reference answer puts the label in doubt, in place of these causes."""
        if self._is_scored and diagnosis.cause in causes and (rank := self._rank_of_reference()):
            detail = f"rank {rank} is not the passage, but holds the reference answer"
            return Diagnosis(Cause.LABEL_DOUBTFUL, detail, diagnosis.target)
        return diagnosis

    def _rank_of_reference(self) -> int | None:
        """The first chunk that counts, and seems to answer the question without its passages.

        A short answer turns up anywhere by chance, so the chunk must also be on the subject.
        """
        case = self._seen.question.case
        references = [text for text in (case.reference_answer, *case.accepted_answers) if text]
        if not references or any(self._ranks):
            return None
        asked, holding = stems(case.question), {piece.rank for piece in self._match.pieces}
        answers = [new for text in references if (new := stems(text) - asked)]
        for rank, chunk in enumerate(self.counted_chunks, 1):
            said = set() if rank in holding else stems(chunk.text)
            for answer in answers:
                if _holds(said, answer) and overlap(answer | asked, said) >= 0.6:
                    return rank
        return None

    def _why_absent(self, at: int) -> Diagnosis:
        homes, chunks = documents_of(self._targets[at]), self._chunks
        if not chunks:
            return Diagnosis(Cause.DOCUMENT_NOT_RETRIEVED, "nothing came back", at)
        hits = {piece.rank for piece in self._match.pieces}
        near = [
            (rank in hits, rank, c.doc_id) for rank, c in enumerate(chunks, 1) if c.doc_id in homes
        ]
        if near:
            is_a_hit, rank, home = min(near)
            detail = f"rank {rank} is another part of {home}"
            if is_a_hit:
                detail = f"the chunks from {home} hold only other passages of the question"
            return Diagnosis(Cause.WRONG_PART, detail, at)
        if homes and all(chunk.doc_id is not None for chunk in chunks):
            return Diagnosis(Cause.DOCUMENT_NOT_RETRIEVED, f"no chunk is from {homes[0]}", at)
        return Diagnosis(Cause.PASSAGE_NOT_RETRIEVED, "there is no doc_id to tell more by", at)


def _holds(text: set[str], answer: set[str]) -> bool:
    """A long answer may lack a word in ten, but never a figure."""
    lacking = answer - text
    has_figure = any(letter.isdigit() for stem in lacking for letter in stem)
    return len(lacking) <= len(answer) // 10 and not has_figure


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
