"""How one question did, before and after, and why: the record that every list of them shows."""

from enum import StrEnum
from typing import Literal, Self, TypeAlias

from ragci.model.run import Result
from ragci.record import SparseRecord
from ragci.text.wording import aside, number, shortened

Direction: TypeAlias = Literal["worse", "unscored", "better", "added", "same"]

PAGE_FIELDS = (
    *("id", "question", "change", "metric", "before", "after", "ranks_before", "ranks_after"),
    *("cause", "detail", "explanations", "documents", "strata", "asked_with"),
)
"""The page holds a question as an array of these. `page.js` names them in the same order."""
_QUOTED_CHARS = 300
_SHOWN_CHARS = 200
_QUESTION_CHARS = 110
_MOST_RANKS = 5


class Cause(StrEnum):
    """In the order in which a question passes through a pipeline."""

    label: str
    _predicate: str

    def __new__(cls, value: str, predicate: str = "", label: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member._predicate = value, predicate
        member.label = label or value.replace("_", " ")
        return member

    FAILED = "failed", "failed in the pipeline", "pipeline failed"
    ANCHOR_STALE = "anchor_stale", "lost the passage from the documents", "passage gone"
    LABEL_DOUBTFUL = "label_doubtful", "may have too narrow a label", "label in doubt"
    NOT_INDEXED = "not_indexed", "needed text that is not indexed"
    DOCUMENT_NOT_RETRIEVED = "document_not_retrieved", "didn't get the document"
    PASSAGE_NOT_RETRIEVED = "passage_not_retrieved", "didn't get the passage"
    WRONG_PART = "wrong_part", "got the wrong part of the document", "right document, wrong part"
    WORDING = "wording", "{were} worded unlike the passage", "missed by its wording"
    RANKED_LOW = "ranked_low", "had the passage ranked too low", "ranked too low"
    CUT_BY_BOUNDARY = "cut_by_boundary", "{were} cut by a chunk boundary", "cut by a chunk boundary"
    DILUTED = "diluted", "{were} diluted by other text", "diluted by other text"
    DECLINED = "declined", "{were} declined"
    ANSWER_WRONG = "answer_wrong", "{were} answered badly", "answered badly"
    COST_MORE = "cost_more", "took more time, context or money"
    SCORED_LOWER = "scored_lower", "scored low with no passage lost", "scored low"

    def predicate(self, questions: int) -> str:
        """What follows a number of questions in a sentence."""
        return self._predicate.format(were="was" if questions == 1 else "were")


class Quote(SparseRecord, frozen=True):
    """The start of a passage, a chunk or an answer."""

    text: str
    doc_id: str | None = None
    page: int | None = None

    @classmethod
    def of(cls, text: str, doc_id: str | None = None, page: object = None) -> Self:
        return cls(shortened(text, _QUOTED_CHARS), doc_id, page if isinstance(page, int) else None)

    def __str__(self) -> str:
        home = f"{self.doc_id}, page {self.page}" if self.page else self.doc_id
        text = shortened(" ".join(self.text.split()), _SHOWN_CHARS)
        return ": ".join(filter(None, (home, text))) or "(empty)"


class QuestionChange(SparseRecord, frozen=True, gc=False):
    id: str
    question: str
    metric: str
    change: Direction
    """`unscored`: the later run has no score for it. `added`: only the later run has one."""
    before: float | None = None
    after: float | None = None
    ranks_before: tuple[int | None, ...] = ()
    ranks_after: tuple[int | None, ...] = ()
    cause: Cause | None = None
    detail: str = ""
    explanations: dict[str, str] = {}
    """What judges said of the later run, by metric."""
    documents: tuple[str, ...] = ()
    strata: dict[str, str] = {}
    passage: Quote | None = None
    """The passage that was lost or won. Only `ragci diff` quotes."""
    instead: Quote | None = None
    """The best chunk that holds none of the question's passages."""
    answer: Quote | None = None
    asked_with: str = ""
    """The case's inputs and previous question, in brief."""

    @classmethod
    def of(cls, result: Result, metric: str, change: Direction) -> Self:
        """With `result` as the later side."""
        return cls(
            result.id,
            result.question,
            metric,
            change,
            after=result.scores.get(metric),
            ranks_after=result.ranks,
            explanations=result.explanations,
            documents=result.documents,
            strata=result.strata,
            asked_with=result.asked_with,
        )

    @property
    def heading(self) -> str:
        return shortened(" ".join(self.question.split()), _QUESTION_CHARS) + aside(self.asked_with)

    @property
    def scores(self) -> str:
        return f"{number(self.before)} -> {number(self.after)}"

    @property
    def ranks(self) -> str:
        """Of its passages. Empty for a question with none."""
        if not (self.ranks_before or self.ranks_after):
            return ""
        return f"{_listed(self.ranks_before)} -> {_listed(self.ranks_after)}"

    @property
    def score_change(self) -> str:
        return f"{self.metric} {self.scores}" + (f", rank {self.ranks}" if self.ranks else "")

    @property
    def reason(self) -> str:
        return ": ".join(filter(None, (self.cause and self.cause.label, self.detail)))


def _listed(ranks: tuple[int | None, ...]) -> str:
    text = ",".join(str(rank or "-") for rank in ranks[:_MOST_RANKS]) or "-"
    return f"{text}…" if len(ranks) > _MOST_RANKS else text
