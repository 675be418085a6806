"""`ragci init`"""

from ragci.engine.project import Project
from ragci.hosts.scaffold import scaffold
from ragci.report.outcome import Outcome, planned
from ragci.report.view import View


def execute(project: Project) -> Outcome:
    files = scaffold(project.root, project.settings)
    files.write()
    view = View("A ragci project", "plain", files.describe("Wrote"))
    return Outcome(files.summary, view)


def plan(project: Project) -> Outcome:
    files = scaffold(project.root, project.settings)
    return planned("a ragci project", files.describe("Would write"), **files.summary)
