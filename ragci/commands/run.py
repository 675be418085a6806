"""`ragci run`"""

from pathlib import Path

from ragci.commands.context import Context, Outcome
from ragci.commands.dry_run import dry_run
from ragci.commands.measuring import Measurement
from ragci.commands.saved import SavedRun
from ragci.core.runs import Summary
from ragci.report.run_view import run_view
from ragci.report.view import Paragraph
from ragci.runner.summary import summarise

OUTPUT = Summary


def execute(context: Context) -> Outcome:
    settings = context.settings
    saved = settings.gate.run
    source = Measurement(context) if saved is None else SavedRun(context, Path(saved), retry=True)
    if settings.dry_run:
        return dry_run(context, source)
    stored = source.run()
    if saved is not None:
        stored.write(Path(settings.runner.out))
    summary = summarise(stored.run, settings.stats.cluster, settings.gate.max_missing)
    view = run_view(summary, source.metrics, [Paragraph(f"Saved to {settings.runner.out}.")])
    return Outcome(summary, view, "ok" if summary.trustworthy else "untrustworthy", stored)
