"""What `run`, `baseline` or `gate` would do."""

from ragci.commands.context import Context, Outcome
from ragci.commands.measuring import Measurement
from ragci.commands.saved import SavedRun
from ragci.report.view import Paragraph, View
from ragci.report.wording import count


def dry_run(context: Context, source: Measurement | SavedRun) -> Outcome:
    calls = len(source.bench.questions) if isinstance(source, Measurement) else 0
    names = [metric.name for metric in source.metrics]
    title = f"Dry run: {count(calls, 'question')} would be put to the pipeline"
    view = View(title, "plain", [Paragraph(f"Metrics: {', '.join(names)}.")])
    return Outcome({"dry_run": True, "evaluations": calls, "metric_names": names}, view)
