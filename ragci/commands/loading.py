"""Builds the golden set, the corpus and the pipeline that the config names."""

from dataclasses import replace
from pathlib import Path

from ragci.adapters.pipeline import Pipeline, constructor
from ragci.commands.context import Context
from ragci.commands.models import answer_writer
from ragci.core.errors import InputError
from ragci.runner.bench import Bench, make_bench
from ragci.store.corpus import SampledCorpus, open_corpus
from ragci.store.golden import read_golden
from ragci.store.packaged import packaged_config


def has_pipeline(context: Context) -> bool:
    """The default adapter is no pipeline until it has a corpus."""
    is_default = (
        context.settings.adapter["_target_"] == packaged_config("adapter/builtin")["_target_"]
    )
    return not is_default or context.settings.corpus.path is not None


def load_bench(context: Context) -> Bench:
    settings = context.settings
    cases = read_golden(Path(settings.golden.path))
    bench = make_bench(cases, open_corpus(settings.corpus, context.console.warn))
    if settings.corpus.sample is None:
        return bench
    if bench.corpus is None or bench.scan is None:
        raise InputError("corpus.sample needs corpus.path.")
    needed = bench.scan.texts.keys()
    return replace(
        bench, corpus=SampledCorpus(bench.corpus, needed, settings.corpus.sample, settings.seed)
    )


def load_pipeline(context: Context) -> Pipeline:
    if not has_pipeline(context):
        raise InputError(
            "There is no pipeline to run. Set corpus.path for the built-in one, or adapter.file "
            "for your own. `ragci init` writes a project to start from."
        )
    node = constructor(context.settings.adapter)
    adapter = context.build("adapter", node, write_answer=answer_writer(context))
    pipeline = Pipeline(adapter, context.settings.runner.timeout)
    context.cleanup.callback(pipeline.close)
    return pipeline
