"""`ragci golden gen`: words for `golden gen`."""

from ragci.engine.forecasts import estimate_cost
from ragci.engine.project import Project
from ragci.golden.files import command_line, golden_store, required_corpus
from ragci.golden.generation.generating import Generation
from ragci.golden.records import Generated
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.text.wording import count, shortened


def generation_view(result: Generated, golden: str, next_step: str) -> View:
    title = f"Wrote {count(result.written, 'model-generated candidate')}"
    if result.kinds:
        title += ": " + ", ".join(f"{many:,} {kind}" for kind, many in result.kinds.items())
    blocks: list[Block] = [Paragraph(result.stopped, "warning")] if result.stopped else []
    if result.earlier:
        blocks.append(Paragraph(f"{result.earlier:,} from before count toward golden.count."))
    if result.dropped:
        rows = [[f"{d.passages:,}", d.reason, shortened(d.example, 80)] for d in result.dropped]
        blocks.append(Table("Dropped", ["Passages", "Why", "Such as"], rows, (0,), 10))
    waiting = f"; {result.to_review:,} more wait for review" if result.to_review else ""
    blocks.append(Paragraph(f"{golden} has {count(result.questions, 'question')}{waiting}."))
    if result.questions or result.to_review:
        blocks += [Paragraph("Next:"), Commands([next_step])]
    return View(title, "warning" if result.stopped else "good", blocks)


OUTPUT = Generated


def execute(project: Project) -> Outcome:
    generation = _generation(project)
    result = generation.run(project.console)
    step = command_line(project, "golden review" if result.to_review else "golden check")
    view = generation_view(result, project.settings.golden.path, step)
    return Outcome(result, view, "untrustworthy" if generation.failed else "ok")


def plan(project: Project) -> Outcome:
    calls = _generation(project).forecasts()
    more = Paragraph("Retries, dropped candidates and checks of unanswerable questions add calls.")
    title = f"{count(len(calls), 'candidate')} would be written"
    return planned(title, [more], estimate_cost(project, calls), candidates=len(calls))


def _generation(project: Project) -> Generation:
    corpus = required_corpus(project, "golden gen")
    return Generation(golden_store(project), corpus, project.model(), project.settings)
