"""What `run`, `baseline` or `gate` would do."""

from ragci.commands.context import Context, Outcome
from ragci.commands.measuring import Measurement
from ragci.commands.models import answers_by_model
from ragci.commands.saved import SavedRun
from ragci.report.view import Block, Paragraph, View
from ragci.report.wording import count


def dry_run(context: Context, source: Measurement | SavedRun) -> Outcome:
    from ragci.commands.forecasts import forecast_cases, forecast_observations, summed

    calls = len(source.bench.questions) if isinstance(source, Measurement) else 0
    names, judges = [metric.name for metric in source.metrics], source.scoring.judges
    data = {"dry_run": True, "evaluations": calls, "metric_names": names}
    blocks: list[Block] = [Paragraph(f"Metrics: {', '.join(names)}.")]
    if isinstance(source, SavedRun) and judges:
        to_score = source.stored.observations(source.to_score)
        fields, cost = summed(context, forecast_observations(judges, to_score))
        data, blocks = data | fields, [*blocks, cost]
    elif (
        isinstance(source, Measurement) and source.answers and (judges or answers_by_model(context))
    ):
        cases = [question.case for question in source.bench.questions]
        forecasts = forecast_cases(context, judges, cases, source.pipeline.can_retrieve)
        fields, cost = summed(context, forecasts)
        guess = Paragraph("This assumes answers of a usual length, and none of them in the log.")
        data, blocks = data | fields, [*blocks, cost, guess]
    title = f"Dry run: {count(calls, 'question')} would be put to the pipeline"
    return Outcome(data, View(title, "plain", blocks))
