"""`ragci golden anchor`"""

from contextlib import suppress
from functools import partial

from ragci.engine.project import Project
from ragci.engine.recordings import stored_baseline
from ragci.errors import RagciError
from ragci.golden import import_command as golden_import
from ragci.golden.importing import anchor_again
from ragci.golden.store import other_source, required_corpus
from ragci.report.outcome import Outcome

OUTPUT = golden_import.OUTPUT


def execute(project: Project, save: bool = True) -> Outcome:
    if other_source(project) is not None:
        return golden_import.execute(project, save)
    corpus = required_corpus(project, "golden anchor")
    result = anchor_again(project, corpus, save, _checksums(project))
    return golden_import.import_outcome(project, result, save)


plan = partial(execute, save=False)


def _checksums(project: Project) -> dict[str, str]:
    with suppress(RagciError):
        baseline = stored_baseline(project)
        if baseline and baseline.run.info.documents:
            return baseline.run.info.documents.checksums
    return {}
