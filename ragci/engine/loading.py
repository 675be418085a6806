"""Builds the dataset, the pipeline and the scorers that a project's settings name."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ragci.adapters.pipeline import Pipeline, constructor
from ragci.engine.dataset import Dataset, make_dataset
from ragci.engine.evaluator import Configuration
from ragci.engine.project import Project
from ragci.engine.scoring import Scoring
from ragci.errors import InputError
from ragci.io.corpus import SampledCorpus
from ragci.metrics.answers import ANSWER_METRICS, ANSWER_RATE, SQUAD_METRICS
from ragci.metrics.catalog import CustomScorer, builtin_scorers, full_name
from ragci.metrics.declines import Declines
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
    default = saved[0].name if saved else None if has_retrieval else [*judged, "answer_recall"][0]
    if default == "answer_recall" and recorded and recorded[0].name in SQUAD_METRICS:
        default = recorded[0].name
    primary = primary_metric(project, others, default)
    wanted = [primary, *settings.gate.metrics, *settings.metrics.names]
    names = [full_name(name, primary, others) for name in wanted]
    if default == "answer_recall" and project.primary_is_default and not saved:
        # It was the default once, and programs may still read it.
        names.append("token_f1")
    # A judge or a custom metric may have had one of these names before ragci did.
    names = [name for name in names if name not in (*judged, *settings.metrics.custom)]
    own = [metric for scorer in (*judges, *custom) for metric in scorer.metrics]
    if ANSWER_METRICS.keys() & names or any(metric.needs == "answer" for metric in own):
        names += [ANSWER_RATE] if saved or "checks" in others else [ANSWER_RATE, "checks"]
    declines = Declines.of_settings(settings.metrics)
    scorers = builtin_scorers(names, settings.metrics.threshold, declines, recorded)
    return Scoring(
        primary,
        [*scorers, *custom],
        settings.metrics.threshold,
        judges,
        settings.runner.concurrency,
    )


def primary_metric(project: Project, others: Collection[str], default: str | None) -> str:
    """`metrics.primary` in full, or `default` where nobody set it.

    `others` are the metrics that ragci doesn't compute itself, such as judges' and users' own.
    """
    name = (project.primary_is_default and default) or project.settings.metrics.primary
    return full_name(name, name, others)
