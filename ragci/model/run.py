"""A run: one result a question, and what is needed to say how it was made."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from msgspec.structs import force_setattr

from ragci.model.trace import ChunkText
from ragci.record import Record, SparseRecord

Failure: TypeAlias = Literal[
    "pipeline", "stale", "judge", "scorer", "edited", "removed", "unmatched", "outdated"
]
NANODOLLARS = 10**9
LATENCY = "latency_ms"
COMMON_SCORES = {n / d: n / d for d in range(1, 11) for n in range(d + 1)}
"""Most scores are one of these. Sharing them saves a tenth of a large gate's memory."""
_EMPTY: dict[str, Any] = {}


class Unscored(Record, frozen=True):
    kind: Failure
    reason: str


class Explained(Record, frozen=True):
    value: float
    explanation: str


Score: TypeAlias = float | Explained | Unscored


class Metric(SparseRecord, frozen=True):
    """What the gate and the reports need to know about a metric."""

    name: str
    definition: str
    """Scores are compared only where this is equal. It is `METHOD;SETTINGS`: the number of ragci's
    way to compute it, and what the user chose, such as a threshold or a judge's version."""
    needs: Literal["passages", "answer", "nothing"] = "nothing"
    lower_is_better: bool = False
    """Such a metric is an amount, not a share, and its `min_effect` is relative."""
    timed: bool = False
    """Blocks only against a baseline from the same job."""
    judge: str | None = None
    calibration: Literal["passed", "failed", "none"] | None = None
    """The verdict of `judge calibrate` on this version of the judge."""
    reads: tuple[str, ...] = ()
    """The labels that it uses: a question on which one was edited is not compared. An answer
    metric that also looks at the retrieved text lists `chunks`."""
    grows_with: Literal["context", "answer"] | None = None
    """More of this text raises the score, so a gain that came with much more is not `improved`."""

    @property
    def method(self) -> str:
        return self.definition.partition(";")[0]

    @property
    def settings(self) -> str:
        return self.definition.partition(";")[2]

    def supersedes(self, recorded: "Metric") -> bool:
        """Whether ragci's method has changed since `recorded`, and not the user's metric.

        A custom metric's settings are a hash that two methods compute differently.
        """
        is_same_judge = self.judge is None or self.settings == recorded.settings
        return self.method != recorded.method and is_same_judge


class ChunkPlace(SparseRecord, frozen=True, array_like=True, gc=False):
    """Where a chunk lies in the corpus. One that lies nowhere has no `doc_id`."""

    doc_id: str | None
    start: int
    end: int
    checksum: int = 0
    """Of the text there, which tells whether the place still holds."""


class Result(SparseRecord, frozen=True, gc=False):
    """One question's scores. A metric in neither `scores` nor `unscored` doesn't apply to it."""

    id: str
    key: str
    question: str = ""
    """Empty in a baseline, which holds no text."""
    group: str | None = None
    documents: tuple[str, ...] = ()
    strata: dict[str, str] = {}
    ranks: tuple[int | None, ...] = ()
    """The rank at which each relevant passage was found."""
    scores: dict[str, float] = {}
    unscored: dict[str, Unscored] = {}
    explanations: dict[str, str] = {}
    digests: dict[str, str] = {}
    """Short hashes of the `chunks`, the `answer`, and each label that the case has."""
    sizes: dict[str, int] = {}
    """Characters of `context` and of `answer`, and the `cost` in nanodollars."""
    chunk_text: ChunkText | None = None
    origin: dict[str, float] = {}
    """In a baseline: the gated metrics' scores at its origin, where they differ from `scores`."""
    trials: dict[str, tuple[float, ...]] = {}
    """Each trial's score, where they differ or another trial has none. `scores` has their mean."""
    asked_with: str = ""
    """The case's inputs and previous question in brief, for reports. Empty in a baseline."""
    near_miss: bool = False
    """A passage was missed, but a chunk that seems rewritten has most of its words."""
    forbidden: tuple[str, ...] | None = ()
    """The case's `forbidden_documents` that came back. None where that can't be told."""
    chunk_chars: int | None = None
    """The mean length of the chunks, where the labels name only whole documents."""
    places: tuple[ChunkPlace, ...] = ()
    """In a baseline: where each chunk lies in the corpus, which stands in for its text."""

    @property
    def shares_passage(self) -> bool:
        """Whether its group is one that ragci made, of the questions on one passage."""
        return (self.group or "").startswith("~")

    def __post_init__(self) -> None:
        # Empty dicts of their own would be a tenth of a large gate's memory.
        for name in ("strata", "unscored", "explanations", "origin", "trials"):
            if not getattr(self, name):
                force_setattr(self, name, _EMPTY)


class Probe(SparseRecord, frozen=True):
    """Whether the pipeline can bring back one part of the corpus."""

    id: str
    """A hash of the question that brought it back. Empty if none did."""
    doc_id: str
    reached: bool
    tries: int = 1
    line: int = 1
    """Where the part starts in its document."""
    missed: tuple[str, ...] = ()
    """For a part that wasn't reached: a hash of each question that it was asked with."""
    failed: bool = False
    """Too many of its calls failed to tell."""
    chars: int = 0
    """The length of all the chunks in the reply that reached it."""


class DocumentList(SparseRecord, frozen=True):
    """A corpus, in just enough detail to name the documents that differ from another's."""

    count: int
    checksums: dict[str, str] = {}
    """By doc_id, for a small corpus."""
    table: tuple[bytes, ...] = ()
    """For a large one: an invertible Bloom table of the same."""


class Origin(Record, frozen=True):
    """The earlier baseline from which slow decay is measured."""

    run_id: str
    created_at: str
    commit: str | None


class RunInfo(Record, frozen=True):
    id: str
    created_at: str
    primary: str
    metrics: tuple[Metric, ...]
    config: dict[str, Any]
    """The composed config, with variable names in place of their values."""
    fingerprints: dict[str, str]
    versions: dict[str, str]
    commit: str | None = None
    dirty: bool = False
    job: str | None = None
    """The CI job that timed this run."""
    warnings: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    """The labels that the results' digests cover."""
    files: dict[str, str] = {}
    """A short hash of each of the pipeline's source files, by its path from the project."""
    documents: DocumentList | None = None
    repeats: int = 1
    unasked: int = 0
    """How many questions a gate that stopped early left out."""
    origin: Origin | None = None
    """None where a baseline is its own origin."""
    probes: tuple[Probe, ...] = ()
    unread: tuple[str, ...] = ()
    """Keys of `config` that have a default, and that the adapter never reads."""

    @property
    def first(self) -> Origin:
        """The origin of a baseline, which may be itself."""
        return self.origin or Origin(self.id, self.created_at, self.commit)


class Run(Record, frozen=True):
    """Traces stay on disk: `run_file.StoredRun` streams them."""

    info: RunInfo
    results: list[Result]


class Estimate(Record, frozen=True):
    """A mean with its interval. All three are None where no question was scored."""

    mean: float | None
    ci_low: float | None
    ci_high: float | None
    n: int
    unscored: int = 0


class Problem(Record, frozen=True):
    """Questions that have no score for one reason."""

    kind: str
    reason: str
    ids: list[str]


class Variation(Record, frozen=True, kw_only=True):
    """How much a pipeline disagrees with itself, over the trials of one run."""

    metric: str
    repeats: int
    questions: int
    varying: int
    """Questions whose trials didn't all score alike."""
    disagreement: float
    """The chance that two trials of a question score differently."""
    variance: float
    """Between a question's trials, on average."""


class Summary(Record, frozen=True):
    """The result of `ragci run`."""

    run_id: str
    primary: str
    questions: int
    failed: int
    """Questions on which the pipeline failed."""
    trustworthy: bool
    metrics: dict[str, Estimate]
    slices: dict[str, dict[str, Estimate]]
    """By `name=value` of a stratum."""
    problems: list[Problem]
    warnings: list[str]
    variation: Variation | None = None
    unlabelled: int = 0
    """Questions with no passage, answer or check."""


def problems_in(unscored: Iterable[tuple[str, Unscored]]) -> list[Problem]:
    """From pairs of a question's id and why it has no score; the commonest reason first."""
    ids: dict[Unscored, dict[str, None]] = {}
    for question_id, why in unscored:
        ids.setdefault(why, {})[question_id] = None
    problems = [Problem(why.kind, why.reason, list(affected)) for why, affected in ids.items()]
    return sorted(problems, key=lambda problem: -len(problem.ids))
