"""`ragci golden anchor`"""

from pathlib import Path

from ragci.commands.context import Context, Outcome
from ragci.commands.golden_files import other_source, required_corpus
from ragci.commands.golden_import import import_source, intake_outcome
from ragci.core.candidates import Intake
from ragci.golden.intake import follow
from ragci.store.candidates import GoldenStore
from ragci.store.golden import read_golden

OUTPUT = Intake


def execute(context: Context) -> Outcome:
    if (source := other_source(context)) is not None:
        return intake_outcome(context, import_source(context, source))
    corpus = required_corpus(context, "golden anchor")
    store = GoldenStore(Path(context.settings.golden.path))
    with store.editing(save=not context.settings.dry_run) as shelf:
        if not shelf.known:
            read_golden(store.path)
        intake = follow(shelf, corpus)
    return intake_outcome(context, intake)
