"""Groups the failing questions by cause, with what mending each would win and what to try."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from ragci.config.settings import Settings
from ragci.explain.experiments import Inquiry
from ragci.record import Record
from ragci.report.questions import Cause
from ragci.text.wording import count, shortened, some


class CauseGroup(Record, frozen=True):
    cause: Cause
    questions: list[str]
    """Their ids."""
    gain: float
    """What `setting` wins, or without one `at_most`. 0.02 is 2 points."""
    fix: str
    setting: str | None
    """An override that was tried on the failing questions."""
    at_most: float
    """What would be won if none of these questions failed."""
    metrics: list[str]
    """Those on which the questions fail."""


def cause_groups(
    inquiries: Sequence[Inquiry],
    weights: Mapping[str, float],
    top_k: int | None,
    settings: Settings,
) -> list[CauseGroup]:
    """The largest gain first. `weights` give each question's share of the mean, by its id."""
    measured = sum(
        (inquiry.with_setting - inquiry.score) * weights[inquiry.case.id]
        for inquiry in inquiries
        if inquiry.with_setting is not None
    )
    groups = []
    for cause in Cause:
        if not (members := [i for i in inquiries if i.diagnosis.cause == cause]):
            continue
        gain = at_most = sum((i.best - i.score) * weights[i.case.id] for i in members)
        fix, setting = _fix(cause, members, settings), None
        if cause == Cause.RANKED_LOW and measured > 0:
            gain, setting = measured, f"adapter.query.top_k={top_k}"
            fix = f"Set {setting} and check it with `ragci gate`."
            if at_most > measured:
                fix += " A reranker could win the rest."
        groups.append(
            CauseGroup(
                cause,
                [inquiry.case.id for inquiry in members],
                round(gain, 6),
                fix,
                setting,
                round(max(gain, at_most), 6),
                list(dict.fromkeys(inquiry.failure.metric.name for inquiry in members)),
            )
        )
    return sorted(groups, key=lambda group: -group.gain)


def _fix(cause: Cause, members: Sequence[Inquiry], settings: Settings) -> str:
    match cause:
        case Cause.FAILED:
            error = Counter(inquiry.diagnosis.detail for inquiry in members).most_common(1)[0][0]
            return f"Mend the pipeline's commonest error: {shortened(error, 100)}"
        case Cause.NOT_INDEXED:
            homes = Counter(inquiry.target.doc_id or "their documents" for inquiry in members)
            return f"Index all of {some([doc_id for doc_id, _ in homes.most_common()], 3)}."
        case Cause.RANKED_LOW:
            return _reranking(members)
        case Cause.CUT_BY_BOUNDARY:
            if "chunk_size" in settings.adapter.get("index", {}):
                return "Try larger or overlapping chunks: `ragci sweep +experiment=chunking`."
            return "Try larger or overlapping chunks, or return each with its neighbours."
        case Cause.WORDING:
            return _rewording(members)
        case Cause.LABEL_DOUBTFUL | Cause.ANCHOR_STALE:
            if all(inquiry.seen.question.stale for inquiry in members):
                return "`ragci golden anchor` finds passages that have moved."
            return "What came back may be right too. Rate it with `ragci golden pool`."
        case Cause.DECLINED:
            return "Loosen the prompt's or the threshold's rule for declining."
        case Cause.ANSWER_WRONG if any(inquiry.untold for inquiry in members):
            return "Read what came back: if it holds the answer, change the prompt or the model."
        case Cause.ANSWER_WRONG:
            return "Change the prompt or the model that answers; better retrieval won't help."
        case Cause.SCORED_LOWER:
            return "Read these questions: no passage is missing."
    return "Check that the passages are indexed, and then try hybrid search or a reranker."


def _reranking(members: Sequence[Inquiry]) -> str:
    depths = sorted(max(inquiry.depths) for inquiry in members if inquiry.depths)
    if not depths:
        return "Try a reranker: the passages come back, but not first."
    near = sum(depth <= 10 for depth in depths)
    fix = f"Try a reranker over the first {depths[-1]} results."
    if 0 < near < len(members):
        fix += f" For {count(near, 'question')}, the first 10 would do."
    return fix


def _rewording(members: Sequence[Inquiry]) -> str:
    shares = [inquiry.shared_words for inquiry in members if inquiry.shared_words is not None]
    if shares and median(shares) >= 0.5:
        return "They share words with their passages, so try hybrid search with keywords."
    return "Try rewriting the query, hybrid search, or a stronger embedding model."
