"""The gate under `gate.against`, where a run of the merge base stands in for the baseline."""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from ragci.engine.dataset import make_dataset
from ragci.engine.runs import LiveRun, SavedRun
from ragci.errors import UntrustworthyError
from ragci.gate.against import MergeBaseRun, MergeBaseRunner
from ragci.gate.comparable import named_metrics
from ragci.gate.finding import Finding
from ragci.gate.pairing import Pairing
from ragci.gate.reference import Reference
from ragci.gate.target import TargetBranch
from ragci.gate.verdict import findings_of
from ragci.io import git
from ragci.model.run import LATENCY, Result, Run
from ragci.stats.rule import Verdict
from ragci.text.wording import count


class BothSides:
    def __init__(
        self, reference: Reference, target: TargetBranch, source: LiveRun | SavedRun
    ) -> None:
        self._reference, self._target, self._source = reference, target, source
        self._project = reference.project

    @cached_property
    def merge_base(self) -> MergeBaseRun:
        return self._run_of(self._target.base)

    def _run_of(self, commit: str) -> MergeBaseRun:
        return MergeBaseRunner(self._project, self._source).run(commit)

    def reference(self) -> Reference:
        """With the merge base's run: as the baseline, or as what an acceptance has replaced."""
        if not self._reference.acceptance:
            return dataclasses.replace(self._reference, baseline=self.merge_base.recording)
        # The change may well be the repair of a merge base that can't be run.
        with suppress(UntrustworthyError):
            return dataclasses.replace(self._reference, replaced=self.merge_base.recording)
        return self._reference

    def has_the_target_improved(self) -> bool:
        """Since the acceptance, which would then let the branch give that gain away too."""
        acceptance, project = self._reference.acceptance, self._project
        if not acceptance or project.settings.dry_run or acceptance.merge_base == self._target.base:
            return False
        if not acceptance.merge_base or not git.commit_of(project.root, acceptance.merge_base):
            return True
        try:
            then, now = self._run_of(acceptance.merge_base), self.merge_base
        except UntrustworthyError:
            return True
        since = Pairing(then.recording.run, now.recording.run, project.settings)
        return any(c.verdict == Verdict.IMPROVED for c in since.comparisons)

    def settled(self, reference: Reference, run: Run) -> tuple[Reference, Run]:
        """With what the two runs leave untested, and any gated latency timed side by side."""
        reference = reference.noting(*self.merge_base.findings(run))
        if not any(metric.timed for metric in named_metrics(run.info, self._project.settings)):
            return reference, run
        baseline, run = self.merge_base.timed_beside(run)
        return dataclasses.replace(reference, baseline=baseline), run

    def check_removed(self, pairing: Pairing) -> Iterator[Finding]:
        """A branch can't hide a break by deleting the questions that show it.

        Both sides are asked those too, and what is red only with them is reported.
        """
        source, removed = self._source, self.merge_base.reply.removed
        if not removed or not isinstance(source, LiveRun):
            return
        cases = [
            replace(case, id=f"{case.id} (as it was)") if case.id in source.dataset.by_id else case
            for case in removed
        ]
        dataset = make_dataset(cases, source.dataset.corpus)
        # A question whose passage is gone from the corpus has good reason to go too.
        if not (questions := [question for question in dataset.questions if not question.stale]):
            return
        before = MergeBaseRunner(self._project, source, questions).ask(self._target.base)[0].run
        baseline = Run(
            pairing.baseline.info, [*pairing.baseline.results, *map(_untimed, before.results)]
        )
        configuration = dataclasses.replace(source.configuration, dataset=dataset)

        def asked(_: object = None) -> Pairing:
            after = (result for _, result in source.evaluator.evaluate(configuration, questions))
            run = Run(pairing.run.info, [*pairing.run.results, *after])
            return Pairing(baseline, run, pairing.settings)

        known = {finding.kind for finding in findings_of(pairing) if finding.is_red}
        hidden = [f for f in findings_of(asked(), asked) if f.is_red and f.kind not in known]
        if hidden:
            yield Finding(
                "removed_questions",
                hidden[0].severity,
                f"This branch takes {count(len(questions), 'question')} out of the gate, and "
                f"doesn't pass when those are asked too. {hidden[0].message}",
                "Put them back to see what broke, and mend that.",
                questions=tuple(question.case.id for question in questions),
            )


def _untimed(result: Result) -> Result:
    """These questions weren't timed side by side, so their latencies don't compare."""
    return replace(result, scores={k: v for k, v in result.scores.items() if k != LATENCY})
