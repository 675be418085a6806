"""`ragci golden export`"""

from functools import partial

from ragci.engine.project import Project
from ragci.golden.files import command_line, golden_store
from ragci.golden.import_words import export_view
from ragci.golden.records import Exported
from ragci.golden.sheets import export_sheet
from ragci.report.outcome import Outcome

OUTPUT = Exported


def execute(project: Project, save: bool = True) -> Outcome:
    result = export_sheet(golden_store(project), project.root, project.settings.golden.out, save)
    step = command_line(project, "golden import", f"golden.source={result.file}")
    return Outcome(result, export_view(result, not save, step))


plan = partial(execute, save=False)
