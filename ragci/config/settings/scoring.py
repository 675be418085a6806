"""Keys for running, scoring and gating."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from ragci.config.settings.base import Count, Node, Role, Seconds, Section, Share, Text, about

Steps: TypeAlias = Literal["all", "last", "cited"]


class MetricsSettings(Section, frozen=True):
    primary: Annotated[Text, about("The metric that the gate and sweeps decide on."), Role.FREE]
    names: Annotated[
        list[Text],
        about(
            "Other metrics; reports show all that you set. One with no cut-off takes the primary's."
        ),
        Role.FREE,
    ]
    threshold: Annotated[
        Annotated[float, Meta(gt=0, le=1)],
        about("The share of a passage that chunks must cover for it to be found."),
        Role.RULE,
    ]
    steps: Annotated[
        Steps,
        about("The chunks to score: of all searches, of the last, or those that the answer cites."),
    ]
    decline_phrases: Annotated[
        list[Text], about("An answer that holds one of these declines to answer."), Role.RULE
    ]
    built_in_declines: Annotated[
        bool, about("Also recognise common wordings, such as `I don't know`."), Role.RULE
    ]
    custom: Annotated[
        dict[str, Node], about("Your own metrics by name, each with a `_target_`."), Role.FREE
    ]


class StatsSettings(Section, frozen=True):
    cluster: Annotated[
        Literal["group", "document"],
        about("What is resampled: groups of questions, or all questions of a document."),
    ]
    resamples: Annotated[
        Annotated[int, Meta(ge=1000, le=1_000_000)], about("Bootstrap and sign-flip resamples.")
    ]


class GateSettings(Section, frozen=True):
    baseline: Annotated[Text, about("The baseline file."), Role.FREE]
    baseline_ref: Annotated[
        Text | None,
        about("The target branch: scores come from the merge base, and thresholds from its tip."),
        Role.FREE,
    ]
    against: Annotated[
        Text | None,
        about(
            "Run the merge base with this git ref too, and compare with that. Needs no baseline."
        ),
        Role.FREE,
    ]
    allow_accept: Annotated[
        bool, about("Whether `ragci accept` may move the bar. Read from the target."), Role.STRICT
    ]
    run: Annotated[
        Text | None, about("Use this saved run, and don't call the pipeline."), Role.FREE
    ]
    min_effect: Annotated[
        Annotated[float, Meta(ge=0)],
        about("The smallest drop that may block. Relative for metrics where lower is better."),
    ]
    alpha: Annotated[
        Annotated[float, Meta(ge=0.0001, le=0.5)], about("The accepted rate of false alarms.")
    ]
    metrics: Annotated[list[Text], about("Metrics that may block, besides the primary.")]
    slices: Annotated[
        list[Text], about("Strata that may block: `name` for each value, or `name=value`.")
    ]
    floor: Annotated[
        float | None, about("Block when the primary metric's mean is worse than this.")
    ]
    limits: Annotated[
        dict[str, float], about("The worst mean that is allowed, by metric, whatever the baseline.")
    ]
    max_growth: Annotated[
        Annotated[float, Meta(gt=1)] | None,
        about("How many times the baseline's context, cost or time a change may take."),
    ]
    probes: Annotated[
        Annotated[int, Meta(ge=0)], about("How many parts of the corpus are probed; 0 for none.")
    ]
    pool: Annotated[
        bool, about("Have `llm` rate what missed questions brought back, on both sides."), Role.FREE
    ]
    warn_code: Annotated[
        Annotated[int, Meta(ge=0, le=63)],
        about("The exit code of a result that may merge, but has a warning."),
        Role.FREE,
    ]
    max_missing: Annotated[
        Share, about("The share of questions that may go unscored in a trusted result.")
    ]
    count_failures: Annotated[bool, about("Score the pipeline's failures as misses."), Role.STRICT]
    on_inconclusive: Annotated[
        Literal["pass", "untrustworthy"], about("Whether `inconclusive` exits 0 or 2."), Role.STRICT
    ]
    require_calibration: Annotated[
        bool, about("Exit 2 when a gated judge hasn't passed `judge calibrate`.")
    ]
    early_stop: Annotated[
        bool, about("Stop asking once the outcome of the full run is nearly certain."), Role.FREE
    ]
    keep_traces: Annotated[
        bool, about("Keep the baseline's chunks and answers in a second file beside it."), Role.FREE
    ]


class RunnerSettings(Section, frozen=True):
    concurrency: Annotated[Annotated[Count, Meta(le=1024)], about("Questions asked at once.")]
    timeout: Annotated[Seconds | None, about("Seconds allowed for one try at one question.")]
    retries: Annotated[
        Annotated[int, Meta(ge=0, le=100)], about("More tries after a failure or a timeout.")
    ]
    repeats: Annotated[
        Annotated[Count, Meta(le=1000)], about("Trials of each question. Its score is their mean.")
    ]
    resume: Annotated[bool, about("Reuse the finished questions of an interrupted run.")]
    answers: Annotated[
        bool, about("Call the adapter's `answer` even when no metric or judge needs it.")
    ]
    max_cost: Annotated[
        Annotated[float, Meta(ge=0)] | None,
        about("Stop asking once the pipeline has reported this many US dollars."),
    ]
    out: Annotated[Text, about("Where the run is saved.")]


class PowerSettings(Section, frozen=True):
    drop: Annotated[
        Annotated[float, Meta(gt=0, le=1)], about("The true drop that you want to catch.")
    ]
    rate: Annotated[
        Annotated[float, Meta(ge=0.5, le=0.99)], about("How often a drop must be blocked.")
    ]
    questions: Annotated[
        Annotated[Count, Meta(le=10_000_000)] | None,
        about("Plan for this many questions; `null` counts the golden set's."),
    ]
    churn: Annotated[
        Share | None,
        about("The share of questions whose gains and losses cancel. `null`: from runs, or 0.1."),
    ]
    correlation: Annotated[
        Share | None,
        about("How often a group's questions change as one. `null`: from runs, or 0.3."),
    ]
