"""Under `gate.against`, a branch can't hide a break by deleting the questions that show it."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from ragci.engine.dataset import make_dataset
from ragci.engine.runs import LiveRun
from ragci.gate.against import MergeBaseRun, MergeBaseRunner
from ragci.gate.finding import Finding
from ragci.gate.pairing import Pairing
from ragci.gate.rules import LATENCY
from ragci.gate.verdict import decide, suspects
from ragci.model.run import Result, Run
from ragci.text.wording import count


def check_removed(pairing: Pairing, other_side: MergeBaseRun) -> Iterator[Finding]:
    """Both sides are asked the removed questions too, and what is red only with them blocks."""
    project, source = other_side.runner.project, other_side.runner.source
    if not other_side.reply.removed or not isinstance(source, LiveRun):
        return
    cases = [
        replace(case, id=f"{case.id} (as it was)") if case.id in source.dataset.by_id else case
        for case in other_side.reply.removed
    ]
    dataset = make_dataset(cases, source.dataset.corpus)
    # A question whose passage is gone from the corpus has good reason to go too.
    if not (questions := [question for question in dataset.questions if not question.stale]):
        return
    before = MergeBaseRunner(project, source, questions).ask(other_side.commit)[0].run.results
    baseline = Run(pairing.baseline.info, [*pairing.baseline.results, *map(_untimed, before)])
    configuration = dataclasses.replace(source.configuration, dataset=dataset)

    def asked() -> Pairing:
        after = (result for _, result in source.evaluator.evaluate(configuration, questions))
        run = Run(pairing.run.info, [*pairing.run.results, *after])
        return Pairing(baseline, run, pairing.settings)

    whole = asked()
    known = {finding.kind for finding in decide(pairing).findings if finding.is_red}
    decision = decide(whole, asked() if suspects(whole) else None)
    if hidden := next((f for f in decision.findings if f.is_red and f.kind not in known), None):
        yield Finding(
            "removed_questions",
            hidden.severity,
            f"This branch takes {count(len(questions), 'question')} out of the gate, and doesn't "
            f"pass when those are asked too. {hidden.message}",
            "Put them back to see what broke, and mend that.",
            questions=tuple(question.case.id for question in questions),
        )


def _untimed(result: Result) -> Result:
    """These questions weren't timed side by side, so their latencies don't compare."""
    return replace(result, scores={k: v for k, v in result.scores.items() if k != LATENCY})
