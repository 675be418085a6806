"""Why one question got worse.

It needs only the new run's trace and the old run's ranks, because a baseline holds no chunks.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ragci.gate.records import Cause
from ragci.metrics.answers import ANSWER_RATE
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import Cut, found_ranks, within_budget
from ragci.model.case import Target
from ragci.model.run import Metric, Result
from ragci.model.trace import Match, Observation, Piece
from ragci.text.locate import union_length
from ragci.text.wording import shortened

_ONLY_THE_FIRST_COUNTS = ("mrr", "hit")
_NAMING_CHARS = 50


class Finding(NamedTuple):
    cause: Cause
    detail: str = ""
    target: int | None = None
    """Which of the question's passages it is about."""


def new_decline(old: Result, new: Result | None) -> str:
    declines = new and new.scores.get(ANSWER_RATE, 1) < old.scores.get(ANSWER_RATE, 0)
    return "it now declines to answer" if declines else ""


def find_cause(
    metric: Metric, old: Result, new: Result, seen: Observation, threshold: float
) -> Finding:
    if metric.lower_is_better:
        return Finding(Cause.COST_MORE)
    if seen.match is not None:
        retrieval = _Retrieval(seen, seen.match, parse_cut(metric.name), threshold)
        if finding := retrieval.loss(old, new):
            return _naming_the_passage(finding, seen.question.targets)
    if metric.needs != "answer":
        return Finding(Cause.SCORED_LOWER)
    # A judge's explanation is long, and is shown apart.
    detail = new_decline(old, new) or (
        "" if metric.judge else new.explanations.get(metric.name, "")
    )
    if new.ranks and all(new.ranks):
        return Finding(Cause.ANSWERED_BADLY, detail or "every passage was retrieved")
    return Finding(
        Cause.ANSWER_WORSE, detail or "a passage is missing, as before" * bool(new.ranks)
    )


def _naming_the_passage(finding: Finding, targets: Sequence[Target]) -> Finding:
    """Where a question has several passages, the detail says which it is about."""
    if finding.target is None or len(targets) == 1:
        return finding
    passage = targets[finding.target].passage
    start = shortened(" ".join((passage.text or passage.doc_id or "").split()), _NAMING_CHARS)
    name = f"passage {finding.target + 1} of {len(targets)} (“{start}”)"
    return finding._replace(detail=f"for {name}, {finding.detail}")


class _Retrieval:
    """One question's chunks, as the metric's cut-off sees them. With no cut-off, all count."""

    def __init__(self, seen: Observation, match: Match, cut: Cut | None, threshold: float) -> None:
        self._seen, self._match, self._cut = seen, match, cut
        self._targets = seen.question.targets
        self._counted = [piece for piece in match.pieces if not cut or piece.rank <= cut.size]
        if cut and cut.in_chars:
            self._counted = within_budget(match, cut.size)
        self._ranks = found_ranks(self._targets, match, threshold, self._counted)
        self._ranks_uncut = found_ranks(self._targets, match, threshold)

    def loss(self, old: Result, new: Result) -> Finding | None:
        cut, had = self._cut, self._found_before(old)
        if lost := [at for at in had if self._ranks[at] is None]:
            return self._why_missing(lost[0])
        if cut is None:
            return None
        partial = [at for at in (*had, *range(len(self._targets))) if not self._is_whole(at)]
        coverage = str(cut._replace(measure="coverage"))
        covers_less = new.scores.get(coverage, 0) < old.scores.get(coverage, 0)
        if partial and covers_less and cut.measure in ("coverage", "iou", "precision"):
            return self._why_missing(partial[0])
        if cut.measure == "precision":
            return Finding(Cause.DILUTED, "fewer of the chunks add relevant text")
        if cut.measure == "iou":
            chars = sum(self._match.chunk_chars[: cut.size])
            return Finding(Cause.DILUTED, f"the chunks hold {chars:,} characters")
        for at, before in had.items():
            if (now := self._ranks[at] or 0) > before:
                return Finding(Cause.RANKED_LOWER, f"from rank {before} to {now}", at)
        # The golden set now lists the passages in another order, so the ranks don't pair up.
        return self._why_missing(partial[0]) if partial else Finding(Cause.RANKED_LOWER)

    def _found_before(self, old: Result) -> dict[int, int]:
        """The rank of each passage that counted in the earlier run, the best first."""
        cut = self._cut
        ranked = sorted((rank, at) for at, rank in enumerate(old.ranks[: len(self._ranks)]) if rank)
        if cut and not cut.in_chars:
            ranked = [(rank, at) for rank, at in ranked if rank <= cut.size]
        if cut and cut.measure in _ONLY_THE_FIRST_COUNTS:
            ranked = ranked[:1]
        return {at: rank for rank, at in ranked}

    def _share(self, at: int, pieces: Sequence[Piece]) -> float:
        spans = [(piece.start, piece.end) for piece in pieces if piece.target == at]
        if self._targets[at].passage.is_whole_document:
            return float(bool(spans))
        return union_length(spans) / max(1, self._match.target_chars[at])

    def _is_whole(self, at: int) -> bool:
        return self._share(at, self._counted) >= 1

    def _why_missing(self, at: int) -> Finding:
        pieces = [piece for piece in self._match.pieces if piece.target == at]
        if not pieces:
            return self._why_absent(at)
        share = self._share(at, self._counted)
        # A sliver in a counted chunk is beside the point where a later chunk holds all of it.
        rank = next((p.rank for p in pieces if self._share(at, [p]) >= 1), None)
        if rank is None and not share:
            rank = self._ranks_uncut[at]
        if rank is not None and self._cut is not None:
            limit = self._cut.in_words()
            return Finding(Cause.FELL_BELOW_K, f"now at rank {rank}, past {limit}", at)
        ranks = sorted({p.rank for p in self._counted if p.target == at}) or [pieces[0].rank]
        share = share or self._share(at, pieces[:1])
        holders = ", ".join(map(str, ranks))
        holders = f"rank {holders} holds" if len(ranks) == 1 else f"ranks {holders} hold"
        percent = min(99, max(1, round(100 * share)))
        return Finding(Cause.CHUNK_BOUNDARY, f"{holders} only {percent}% of the passage", at)

    def _why_absent(self, at: int) -> Finding:
        target, retrieval = self._targets[at], self._seen.trace.retrieval
        chunks = retrieval.all_chunks if retrieval else []
        homes = _documents(target)
        if not chunks:
            return Finding(Cause.DOCUMENT_NOT_RETRIEVED, "nothing came back", at)
        hits = {piece.rank for piece in self._match.pieces}
        near = [
            (rank in hits, rank, c.doc_id) for rank, c in enumerate(chunks, 1) if c.doc_id in homes
        ]
        if near:
            is_a_hit, rank, home = min(near)
            detail = f"rank {rank} is another part of {home}"
            if is_a_hit:
                detail = f"the chunks from {home} hold only other passages of the question"
            return Finding(Cause.WRONG_PART, detail, at)
        if homes and all(chunk.doc_id is not None for chunk in chunks):
            return Finding(Cause.DOCUMENT_NOT_RETRIEVED, f"no chunk is from {homes[0]}", at)
        return Finding(Cause.PASSAGE_NOT_RETRIEVED, "there is no doc_id to tell more by", at)


def _documents(target: Target) -> list[str]:
    named = [target.passage.doc_id, *(place.doc_id for place in target.places)]
    return [doc_id for doc_id in named if doc_id is not None]
