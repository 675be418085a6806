"""Builds the dataset, the pipeline and the scorers that a project's settings name."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ragci.adapters.pipeline import Pipeline, constructor
from ragci.config.packaged import packaged_config
from ragci.engine.dataset import Dataset, make_dataset
from ragci.engine.evaluator import Configuration
from ragci.engine.parameters import require_read
from ragci.engine.project import Project
from ragci.engine.scoring import Scoring
from ragci.errors import InputError
from ragci.io.corpus import SampledCorpus
from ragci.metrics.answers import ANSWER_METRICS, ANSWER_RATE, GUARDS, Declines
from ragci.metrics.catalog import AMOUNTS, CustomScorer, builtin_scorers, full_name, parse_cut
from ragci.metrics.retrieval import MEASURES
from ragci.model.golden_file import read_cases, read_golden
from ragci.model.protocols import Scorer
from ragci.model.run import Metric

_JUDGES = {"_target_": "ragci.judges.loading.load_judge_scorers"}
"""Judges lie above the engine, so it reaches them as it does any component."""


def load_configuration(
    project: Project, pipeline: Pipeline | None = None, gated: bool = False
) -> Configuration:
    """Checked, and ready to evaluate.

    A run that may be `gated` also scores answers by default, and can do with probes alone.
    """
    pipeline, dataset = pipeline or load_pipeline(project), load_dataset(project, gated)
    # With no labels and no judge there is nothing to score, so answers aren't demanded either.
    only_compared = not dataset.has_labels and not project.settings.judge
    has_retrieval = (dataset.has_passages or only_compared) and pipeline.can_retrieve
    guards = _answer_guards(project, pipeline, dataset) if gated else []
    scoring = load_scoring(project, has_retrieval, guards=guards)
    configuration = Configuration(project, pipeline, dataset, scoring)
    is_unanchored = not has_retrieval and dataset.corpus is not None and project.primary_is_default
    if is_unanchored and not pipeline.can_answer:
        raise InputError(
            "No question has a passage, and the adapter has no answer(query, trace, config), so "
            "nothing can be scored. Run `ragci golden anchor golden.propose=true` to have "
            "passages proposed, and then `ragci golden review`."
        )
    if not only_compared or not pipeline.can_retrieve or scoring.needs_answers:
        configuration.check()
    require_read(project, [pipeline])
    return configuration


def _answer_guards(project: Project, pipeline: Pipeline, dataset: Dataset) -> list[str]:
    """Those that the cases have labels for, where a user's adapter answers."""
    if project.is_builtin or not pipeline.can_answer or project.settings.runner.answers is False:
        return []
    labels = {name: ANSWER_METRICS[name].reads for name in GUARDS}
    labels["answer_recall"] = ("reference_answer", "accepted_answers")
    cases = [question.case for question in dataset.questions]
    return [
        name for name in GUARDS if any(getattr(c, label) for c in cases for label in labels[name])
    ]


def load_dataset(project: Project, may_be_empty: bool = False) -> Dataset:
    settings, path = project.settings, project.root / project.settings.golden.path
    # A path that was set and leads nowhere is a mistake, and not a project without questions.
    is_usual = settings.golden.path == packaged_config("golden/default")["path"]
    can_probe = may_be_empty and settings.corpus.path is not None and settings.gate.probes > 0
    if can_probe and (path.exists() or is_usual):
        cases = list(read_cases(path)) if path.exists() else []
    else:
        cases = read_golden(path)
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
    pipeline = as_pipeline(project, project.build("adapter", node, write_answer=writer))
    project.cleanup.callback(pipeline.close)
    return pipeline


def as_pipeline(project: Project, adapter: object) -> Pipeline:
    runner = project.settings.runner
    return Pipeline(adapter, runner.timeout, project.settings.metrics.steps, runner.retries)


def load_scoring(
    project: Project,
    has_retrieval: bool = True,
    saved: Sequence[Metric] = (),
    guards: Sequence[str] = (),
) -> Scoring:
    """`saved` are a saved run's metrics, its primary first: they may be named as they are."""
    settings = project.settings
    judges = project.build("judge", _JUDGES, project=project) if settings.judge else []
    custom: list[Scorer] = [
        CustomScorer(name, project.build(f"metrics.custom.{name}", node), node)
        for name, node in settings.metrics.custom.items()
    ]
    # Without retrieval, a judge that reads the chunks can't give the default primary.
    by_need = sorted(judges, key=lambda scorer: "context" in scorer.judge.reads)
    judged = [metric.name for judge in by_need for metric in judge.metrics]
    others = [*judged, *settings.metrics.custom, *(metric.name for metric in saved)]
    _check_names([*judged, *settings.metrics.custom])
    if saved or has_retrieval:
        default = saved[0].name if saved else None
    else:
        default = [*judged, "answer_recall"][0]
    primary = primary_metric(project, others, default)
    wanted = [primary, *settings.gate.metrics, *settings.gate.limits, *settings.metrics.names]
    names = [full_name(name, primary, others) for name in wanted]
    added = [metric for scorer in (*judges, *custom) for metric in scorer.metrics]
    guards = [*guards, *(metric.name for metric in saved if metric.name in GUARDS)]
    is_demanded = ANSWER_METRICS.keys() & names or any(m.needs == "answer" for m in added)
    if is_demanded or guards:
        names += [*guards, ANSWER_RATE] if saved else [*guards, ANSWER_RATE, "checks"]
    declines = Declines.of_settings(settings.metrics)
    scorers = builtin_scorers(names, settings.metrics.threshold, declines)
    return Scoring(
        primary,
        [*scorers, *custom],
        settings.metrics.threshold,
        judges,
        settings.runner.concurrency,
        () if is_demanded else ANSWER_METRICS.keys() & names,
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
