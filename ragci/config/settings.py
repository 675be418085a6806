"""The config's keys, typed. `schemas/config.schema.json` is generated from them.

The text in a key's `Annotated` is what the schema, `--help` and the manual say of it. Defaults are
in `conf/`. The keys of adapters, models, judges and reports are in `targets`.
"""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import cache
from typing import Annotated, Any, Literal, TypeAlias, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

Node: TypeAlias = Annotated[dict[str, Any], Meta(extra_json_schema={"$ref": "#/$defs/Component"})]
"""A component's config: `_target_` names a class, and the other keys are its arguments."""
Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(gt=0)]


class Role(Enum):
    """What the gate does when a key differs from the baseline's. It goes in the key's `Annotated`.

    A key with none has its section's, and a section with none is `MEASURE`.
    """

    MEASURE = auto()
    """It changes what the scores mean, so the runs can't be compared."""
    DOCUMENTS = auto()
    """The same, unless the corpus comes out the same."""
    PIPELINE = auto()
    """It is part of what is being tested, and is listed as a change."""
    RULE = auto()
    """It shapes the verdict, so `gate.baseline_ref` takes it from the target branch."""
    STRICT = auto()
    """The same, but a branch may leave the default, which is the lenient value."""
    FREE = auto()
    """It has no bearing on the verdict."""


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Config keys. They have no defaults here: those are written once, in `conf/`."""


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a nested config, with its dotted key."""
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


class Columns(Section, frozen=True):
    id: Annotated[Text | None, "The source's column of ids: a name, a JMESPath or `none`."]
    question: Annotated[Text | None, "Its column of questions."]
    answer: Annotated[Text | None, "Its column of reference answers."]
    quote: Annotated[Text | None, "Its column of quoted passages."]
    document: Annotated[Text | None, "Its column of document names."]
    group: Annotated[Text | None, "Its column that joins questions from one passage."]
    page: Annotated[Text | None, "Its column of page numbers."]
    history: Annotated[Text | None, "Its column of earlier turns."]
    inputs: Annotated[Text | None, "Its column of inputs, such as a tenant."]
    accepted_answers: Annotated[Text | None, "Its column of other right answers."]
    must_contain: Annotated[Text | None, "Its column of strings that an answer must have."]
    must_not_contain: Annotated[Text | None, "Its column of strings that it must not."]
    unanswerable: Annotated[Text | None, "Its column that marks questions with no answer."]
    alternatives: Annotated[Text | None, "Its column of passages that answer as well."]
    must_pass: Annotated[Text | None, "Its column that marks questions which block alone."]
    forbidden_documents: Annotated[Text | None, "Its column of documents not to return."]


class Mix(Section, frozen=True):
    multi_hop: Annotated[Share, "The share of `golden gen`'s tries that join two passages."]
    unanswerable: Annotated[Share, "The share that the corpus is not to answer."]


class GoldenSettings(Section, frozen=True):
    path: Annotated[Text, "The golden set.", Role.PIPELINE]
    source: Annotated[
        Text | None, "The file or folder that `golden import`, `anchor` or `review` reads."
    ]
    format: Annotated[
        Text, "The source's format, such as `table` or `log`; `auto` goes by its fields."
    ]
    columns: Columns
    topics: Annotated[Text | None, "The questions that go with TREC qrels."]
    prune: Annotated[bool, "Remove the questions that the imported source no longer has."]
    out: Annotated[Text | None, "The xlsx or CSV file that `golden export` writes."]
    count: Annotated[
        Count,
        Meta(le=100_000),
        "How many questions `golden gen` aims at in all, or one import takes from traffic.",
    ]
    mix: Mix
    stratify_by: Annotated[
        Text | None,
        "The metadata field over which `golden gen` spreads; else folders or documents.",
    ]
    accept_all: Annotated[bool, "Accept every candidate whose passages are placed, with no review."]
    propose: Annotated[
        bool | Literal["model"],
        "Propose passages for answers that have none. With `model`, `llm` picks them.",
    ]
    mask: Annotated[bool, "Mask e-mail addresses and phone numbers in imported traffic."]


class CorpusColumns(Section, frozen=True):
    id: Annotated[Text | None, "The field of a row that is its `doc_id`: a name or JMESPath."]
    text: Annotated[Text | None, "The field that is its text."]


class CorpusSettings(Section, frozen=True):
    path: Annotated[
        Text | None,
        "A folder of documents, one document, or a file of many, such as JSONL.",
        Role.PIPELINE,
    ]
    columns: Annotated[CorpusColumns, Role.PIPELINE]
    include: Annotated[
        list[Text],
        "Read only the documents that match one of these gitignore patterns.",
        Role.DOCUMENTS,
    ]
    exclude: Annotated[
        list[Text], "Leave out the documents that match one of these.", Role.DOCUMENTS
    ]
    sample: Annotated[
        Share | None, "Keep the documents that the golden set needs, and this share of the others."
    ]


Steps: TypeAlias = Literal["all", "last", "cited"]


class MetricsSettings(Section, frozen=True):
    primary: Annotated[Text, "The metric that the gate and sweeps decide on.", Role.FREE]
    names: Annotated[
        list[Text],
        "Other metrics; reports show all that you set. One with no cut-off takes the primary's.",
        Role.FREE,
    ]
    threshold: Annotated[
        float,
        Meta(gt=0, le=1),
        "The share of a passage that chunks must cover for it to be found.",
        Role.RULE,
    ]
    steps: Annotated[
        Steps, "The chunks to score: of all searches, of the last, or those that the answer cites."
    ]
    decline_phrases: Annotated[
        list[Text], "An answer that holds one of these declines to answer.", Role.RULE
    ]
    built_in_declines: Annotated[
        bool, "Also recognise common wordings, such as `I don't know`.", Role.RULE
    ]
    custom: Annotated[
        dict[str, Node], "Your own metrics by name, each with a `_target_`.", Role.FREE
    ]


class StatsSettings(Section, frozen=True):
    cluster: Annotated[
        Literal["group", "document"],
        "What is resampled: groups of questions, or all questions of a document.",
    ]
    resamples: Annotated[int, Meta(ge=1000, le=1_000_000), "Bootstrap and sign-flip resamples."]


class GateSettings(Section, frozen=True):
    baseline: Annotated[Text, "The baseline file.", Role.FREE]
    baseline_ref: Annotated[
        Text | None,
        "The target branch: scores come from the merge base, and thresholds from its tip.",
        Role.FREE,
    ]
    against: Annotated[
        Text | None,
        "Run the merge base with this git ref too, and compare with that. Needs no baseline.",
        Role.FREE,
    ]
    allow_accept: Annotated[
        bool, "Whether `ragci accept` may move the bar. Read from the target.", Role.STRICT
    ]
    run: Annotated[Text | None, "Use this saved run, and don't call the pipeline.", Role.FREE]
    min_effect: Annotated[
        Amount, "The smallest drop that may block. Relative for metrics where lower is better."
    ]
    alpha: Annotated[float, Meta(ge=0.0001, le=0.5), "The accepted rate of false alarms."]
    metrics: Annotated[list[Text], "Metrics that may block, besides the primary."]
    slices: Annotated[list[Text], "Strata that may block: `name` for each value, or `name=value`."]
    floor: Annotated[float | None, "Block when the primary metric's mean is worse than this."]
    limits: Annotated[
        dict[str, float], "The worst mean that is allowed, by metric, whatever the baseline."
    ]
    max_growth: Annotated[
        Annotated[float, Meta(gt=1)] | None,
        "How many times the baseline's context, cost or time a change may take.",
    ]
    probes: Annotated[Natural, "How many parts of the corpus are probed; 0 for none."]
    pool: Annotated[
        bool, "Have `llm` rate what missed questions brought back, on both sides.", Role.FREE
    ]
    warn_code: Annotated[
        int,
        Meta(ge=0, le=63),
        "The exit code of a result that may merge, but has a warning.",
        Role.FREE,
    ]
    max_missing: Annotated[
        Share, "The share of questions that may go unscored in a trusted result."
    ]
    count_failures: Annotated[bool, "Score the pipeline's failures as misses.", Role.STRICT]
    on_inconclusive: Annotated[
        Literal["pass", "untrustworthy"], "Whether `inconclusive` exits 0 or 2.", Role.STRICT
    ]
    require_calibration: Annotated[
        bool, "Exit 2 when a gated judge hasn't passed `judge calibrate`."
    ]
    early_stop: Annotated[
        bool, "Stop asking once the outcome of the full run is nearly certain.", Role.FREE
    ]
    keep_traces: Annotated[
        bool, "Keep the baseline's chunks and answers in a file under `.ragci/`.", Role.FREE
    ]


class RunnerSettings(Section, frozen=True):
    concurrency: Annotated[Count, Meta(le=1024), "Questions asked at once."]
    timeout: Annotated[Seconds | None, "Seconds allowed for one try at one question."]
    index_timeout: Annotated[Seconds | None, "Seconds allowed for the adapter's `build_index`."]
    retries: Annotated[int, Meta(ge=0, le=100), "More tries after a failure or a timeout."]
    repeats: Annotated[Count, Meta(le=1000), "Trials of each question. Its score is their mean."]
    resume: Annotated[bool, "Reuse the finished questions of an interrupted run."]
    answers: Annotated[
        bool | None,
        "Whether `answer` is called and gated when no metric names it. `null`: if the cases "
        "have references or checks. `true` calls it even if they have none.",
    ]
    max_cost: Annotated[
        Amount | None, "Stop asking once the pipeline has reported this many US dollars."
    ]
    out: Annotated[Text, "Where the run is saved."]


class PowerSettings(Section, frozen=True):
    drop: Annotated[float, Meta(gt=0, le=1), "The true drop that you want to catch."]
    rate: Annotated[float, Meta(ge=0.5, le=0.99), "How often a drop must be blocked."]
    questions: Annotated[
        Annotated[Count, Meta(le=10_000_000)] | None,
        "Plan for this many questions; `null` counts the golden set's.",
    ]
    churn: Annotated[
        Share | None,
        "The share of questions whose gains and losses cancel. `null`: from runs, or 0.1.",
    ]
    correlation: Annotated[
        Share | None, "How often a group's questions change as one. `null`: from runs, or 0.3."
    ]


class SweepSettings(Section, frozen=True):
    space: Annotated[dict[str, Any], "The values to try, by key."]
    goal: Annotated[
        Literal["score", "cost"],
        "`score` adopts a better point, or else a cheaper one; `cost` only a cheaper one.",
    ]
    policy: Annotated[
        Literal["guarded", "classic", "grid"],
        "`guarded` cuts on evidence, `classic` keeps the best 1/eta, `grid` cuts nothing.",
    ]
    eta: Annotated[int, Meta(ge=2), "By how much `classic` cuts and its rungs grow."]
    first_rung: Annotated[Count, "Questions that every configuration is asked."]
    budget: Annotated[Count | None, "The most questions to put to the pipeline, in all."]
    holdout: Annotated[
        float, Meta(ge=0, lt=1), "The share of questions kept to confirm the winner."
    ]
    extrapolate_to: Annotated[
        Count | None, "Project the winner's score to a corpus of this many documents."
    ]
    independent_indexes: Annotated[
        bool | None,
        "Building one index leaves the others intact, so they can be kept and built in "
        "parallel. `null` reads the adapter's attribute of this name.",
    ]
    order: Annotated[
        Literal["auto", "rungs", "indexes"],
        "`indexes` finishes with each index before the next; `auto` does if builds are slow.",
    ]
    cache_indexes: Annotated[Count, "The most indexes that a process keeps."]
    cache_gb: Annotated[
        float,
        Meta(gt=0),
        "A process that has used this much memory keeps no more indexes than it has.",
    ]
    resume: Annotated[bool, "Reuse the finished work of an interrupted sweep."]
    out: Annotated[Text, "Where the result is saved."]
    winner_out: Annotated[Text, "Where the winner is saved, as an experiment file."]


class CalibrateSettings(Section, frozen=True):
    labels: Annotated[
        Text | None,
        "JSONL, CSV or xlsx of labelled answers, in place of the starter set and `label`'s.",
    ]
    metric: Annotated[Text | None, "One of a judge's metrics, or an answer metric."]
    tolerance: Annotated[Share, "How far apart, on 0–1, two scores still count as alike."]
    repeats: Annotated[int, Meta(ge=1, le=100), "Real calls on each answer that is probed."]
    probes: Annotated[Natural, "Answers that are repeated, and asked in another order."]
    min_consistency: Annotated[Share, "The share of those that must keep their score."]
    min_kappa: Annotated[Share, "The weighted kappa with people that a judge must reach."]
    sample: Annotated[Count, "How many labels `judge label` collects."]
    verdicts: Annotated[Text, "The folder of verdicts, one file a version of a judge."]


class CompareSettings(Section, frozen=True):
    a: Annotated[Text | None, "The run whose win rate is given; `null` is the latest."]
    b: Annotated[Text | None, "The run to compare it with; `null` is the baseline."]
    gate: Annotated[bool, "Exit 1 when A loses to B by the gate's rule."]


class LogSettings(Section, frozen=True):
    path: Annotated[Text, "The call log, which is also the cache."]
    call: Annotated[
        Annotated[int, Meta(ge=1, le=2**62)] | None, "Show the call with this id in full."
    ]
    judge: Annotated[Text | None, "Only this judge's calls."]
    version: Annotated[Text | None, "Only calls of this version of a judge."]
    model: Annotated[Text | None, "Only calls to this model."]
    run: Annotated[Text | None, "Only calls that the run with this id made or reused."]
    question: Annotated[Text | None, "Only calls about the question with this id."]
    failed: Annotated[bool, "Only calls that gave no verdict."]
    inconsistent: Annotated[bool, "Only calls whose prompt got different scores."]
    limit: Annotated[Count, Meta(le=1_000_000), "How many calls to list."]
    export: Annotated[Text | None, "Write all the matching calls to this JSONL file."]
    otlp: Annotated[Text | None, "Send them to this OTLP/HTTP traces URL."]


class DiffSettings(Section, frozen=True):
    before: Annotated[Text | None, "A run or a baseline. With `null`, the gate's baseline."]
    after: Annotated[Text | None, "A run. With `null`, `gate.run`, or else the latest run."]
    limit: Annotated[Count | None, "Worse questions to print, and better ones. `null` prints all."]


class ReviewSettings(Section, frozen=True):
    decisions: Annotated[
        Text | list[Text] | None,
        "The file, or files, saved from a page of `golden review` or `judge label`.",
    ]
    overrule: Annotated[bool, "Let those decisions replace the ones that they conflict with."]

    @property
    def files(self) -> list[str]:
        return [self.decisions] if isinstance(self.decisions, str) else self.decisions or []


class BlameSettings(Section, frozen=True):
    max_runs: Annotated[
        float,
        Meta(gt=0, le=1000),
        "How many full runs' worth of calls the reverted settings may take in all.",
    ]


class InitSettings(Section, frozen=True):
    ci: Annotated[Literal["gitlab", "github"] | None, "Also write this host's CI files."]
    source: Annotated[
        Text | None,
        "What CI gives to `pip install` to get ragci. By default, the git URL it came from.",
    ]


class Settings(Section, frozen=True):
    adapter: Annotated[Node, "The pipeline.", Role.PIPELINE]
    golden: Annotated[GoldenSettings, Role.FREE]
    corpus: CorpusSettings
    metrics: MetricsSettings
    stats: Annotated[StatsSettings, Role.RULE]
    gate: Annotated[GateSettings, Role.RULE]
    runner: Annotated[RunnerSettings, Role.FREE]
    sweep: Annotated[SweepSettings, Role.FREE]
    llm: Annotated[Node, "The model behind judges and `golden gen`.", Role.FREE]
    judge: Annotated[dict[str, dict[str, Any]], "The judges, by name.", Role.FREE]
    calibrate: Annotated[CalibrateSettings, Role.FREE]
    review: Annotated[ReviewSettings, Role.FREE]
    compare: Annotated[CompareSettings, Role.FREE]
    log: Annotated[LogSettings, Role.FREE]
    report: Annotated[dict[str, Node], "The reports to write, by name.", Role.FREE]
    diff: Annotated[DiffSettings, Role.FREE]
    blame: Annotated[BlameSettings, Role.FREE]
    power: Annotated[PowerSettings, Role.FREE]
    init: Annotated[InitSettings, Role.FREE]
    seed: Annotated[Natural, "Seeds all sampling and resampling.", Role.RULE]
    format: Annotated[Literal["text", "json"], "What stdout gets.", Role.FREE]
    dry_run: Annotated[bool, "Say what the command would do and cost, and stop.", Role.FREE]
    reason: Annotated[str | None, "Why `ragci accept` moves the bar.", Role.FREE]
    config_dir: Annotated[
        Text | None, "A folder of your own config groups, such as `experiment/`.", Role.FREE
    ]


_hints = cache(get_type_hints)


@cache
def role_of(key: str) -> Role:
    """The role of a dotted key. One that this version doesn't have is `FREE`."""
    kind: Any = Settings
    role = Role.MEASURE
    for name in key.split("."):
        if not (isinstance(kind, type) and issubclass(kind, Section)):
            break
        if (hint := _hints(kind, include_extras=True).get(name)) is None:
            return Role.FREE
        kind, *marks = get_args(hint) if get_origin(hint) is Annotated else [hint]
        role = next((mark for mark in marks if isinstance(mark, Role)), role)
    return role
