"""`ragci golden import`"""

from functools import partial
from typing import TYPE_CHECKING

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.files import command_line, golden_store, other_source
from ragci.golden.import_words import import_view, label_hints
from ragci.golden.importing import import_source
from ragci.golden.records import ImportResult
from ragci.report.outcome import Outcome

if TYPE_CHECKING:
    from ragci.llm.model import Model

OUTPUT = ImportResult
_READING = ("golden.source", "golden.format", "golden.columns", "golden.topics")


def execute(project: Project, save: bool = True) -> Outcome:
    if other_source(project) is None:
        raise InputError(
            "Name the questions to import, in a file other than golden.path: "
            "`ragci golden import golden.source=questions.csv corpus.path=docs`."
        )
    model, warn = proposing_model(project, save), project.console.warn
    result = import_source(project.root, project.settings, warn, save, model=model)
    return import_outcome(project, result, save)


plan = partial(execute, save=False)


def proposing_model(project: Project, save: bool) -> "Model | None":
    if project.settings.golden.propose != "model":
        return None
    if not save:
        project.console.note("A dry run calls no model, so these proposals go by words alone.")
    return project.model() if save else None


def import_outcome(project: Project, result: ImportResult, saved: bool) -> Outcome:
    known = golden_store(project).read().known if result.remarks else {}
    typed = [own for own in project.typed("golden") if own.startswith(_READING)]

    def command(words: str, *overrides: str) -> str:
        return command_line(project, words, *(typed if overrides else ()), *overrides)

    settings, has_pipeline = project.settings, project.has_pipeline
    hints = label_hints(result, settings, command)
    view = import_view(result, settings.golden.path, not saved, command, known, has_pipeline, hints)
    failed = not result.proposed and any(remark.kind == "failed" for remark in result.remarks)
    return Outcome(result, view, "untrustworthy" if failed else "ok")
