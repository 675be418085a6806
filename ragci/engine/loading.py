"""Builds the dataset, the pipeline and the scorers that a project's settings name."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ragci.adapters.pipeline import Pipeline, constructor
from ragci.engine.dataset import Dataset, make_dataset
from ragci.engine.evaluator import Configuration
from ragci.engine.parameters import require_read
from ragci.engine.project import Project
from ragci.engine.scoring import Scoring
from ragci.errors import InputError
from ragci.io.corpus import SampledCorpus
from ragci.metrics.answers import ANSWER_METRICS, ANSWER_RATE
from ragci.metrics.catalog import AMOUNTS, builtin_scorers, full_name, parse_cut
from ragci.metrics.custom import CustomScorer
from ragci.metrics.declines import Declines
from ragci.metrics.retrieval import MEASURES
from ragci.model.golden_file import read_golden
from ragci.model.protocols import Scorer
from ragci.model.run import Metric


def load_configuration(project: Project, pipeline: Pipeline | None = None) -> Configuration:
    """Checked, and ready to evaluate."""
    pipeline, dataset = pipeline or load_pipeline(project), load_dataset(project)
    # With no labels and no judge there is nothing to score, so answers aren't demanded either.
    only_compared = not dataset.has_labels and not project.settings.judge
    scoring = load_scoring(
        project, (dataset.has_passages or only_compared) and pipeline.can_retrieve
    )
    configuration = Configuration(project, pipeline, dataset, scoring)
    if not only_compared or not pipeline.can_retrieve or scoring.needs_answers:
        configuration.check()
    require_read(project, [pipeline])
    return configuration


def load_dataset(project: Project) -> Dataset:
    settings = project.settings
    cases = read_golden(project.root / settings.golden.path)
    dataset = make_dataset(cases, project.corpus())
    if settings.corpus.sample is None:
        return dataset
    if dataset.corpus is None or dataset.scan is None:
        raise InputError("corpus.sample needs corpus.path.")
    needed = dataset.scan.texts.keys()
    return replace(
        dataset, corpus=SampledCorpus(dataset.corpus, needed, settings.corpus.sample, settings.seed)
    )


def load_pipeline(project: Project) -> Pipeline:
    if not project.has_pipeline:
        raise InputError(
            "There is no pipeline to run. Set corpus.path for the built-in one, or adapter.file "
            "for your own. `ragci init` writes a project to start from."
        )
    node = constructor(project.settings.adapter)
    writer = None
    if project.answers_by_model:
        from ragci.llm.answering import write_answer

        writer = partial(write_answer, project.model())
    adapter = project.build("adapter", node, write_answer=writer)
    runner = project.settings.runner
    pipeline = Pipeline(adapter, runner.timeout, project.settings.metrics.steps, runner.retries)
    project.cleanup.callback(pipeline.close)
    return pipeline


def load_scoring(
    project: Project, has_retrieval: bool = True, saved: Sequence[Metric] = ()
) -> Scoring:
    """`saved` are a saved run's metrics, its primary first: they may be named as they are."""
    settings = project.settings
    judges = project.load_judges(project)
    custom: list[Scorer] = [
        CustomScorer(name, project.build(f"metrics.custom.{name}", node), node)
        for name, node in settings.metrics.custom.items()
    ]
    # Without retrieval, a judge that reads the chunks can't give the default primary.
    by_need = sorted(judges, key=lambda scorer: "context" in scorer.judge.reads)
    judged = [metric.name for judge in by_need for metric in judge.metrics]
    others = [*judged, *settings.metrics.custom, *(metric.name for metric in saved)]
    recorded = project.baseline_metrics or saved
    _check_names([*judged, *settings.metrics.custom])
    if saved or has_retrieval:
        default = saved[0].name if saved else None
    else:
        # Answers stay gated on the metric that the baseline was recorded on.
        as_recorded = [metric.name for metric in recorded[:1] if metric.name in ANSWER_METRICS]
        default = [*judged, *as_recorded, "answer_recall"][0]
    primary = primary_metric(project, others, default)
    wanted = [primary, *settings.gate.metrics, *settings.metrics.names]
    names = [full_name(name, primary, others) for name in wanted]
    added = [metric for scorer in (*judges, *custom) for metric in scorer.metrics]
    if ANSWER_METRICS.keys() & names or any(metric.needs == "answer" for metric in added):
        names += [ANSWER_RATE] if saved else [ANSWER_RATE, "checks"]
    declines = Declines.of_settings(settings.metrics)
    scorers = builtin_scorers(names, settings.metrics.threshold, declines)
    return Scoring(
        primary,
        [*scorers, *custom],
        settings.metrics.threshold,
        judges,
        settings.runner.concurrency,
    )


def _check_names(names: Sequence[str]) -> None:
    """A name means one metric, or a baseline would be compared with another measurement."""
    taken = {*ANSWER_METRICS, ANSWER_RATE, *AMOUNTS, *MEASURES}
    for name in names:
        if name.lower() in taken or parse_cut(name):
            raise InputError(
                f"There is a metric {name} already. Rename your judge or your entry of "
                f"metrics.custom, such as to my_{name}."
            )
        taken.add(name.lower())


def primary_metric(project: Project, others: Collection[str], default: str | None) -> str:
    """`metrics.primary` in full, or `default` where nobody set it.

    `others` are the metrics that ragci doesn't compute itself, such as judges' and users' own.
    """
    name = (project.primary_is_default and default) or project.settings.metrics.primary
    return full_name(name, name, others)
