"""The gate under `gate.against`, where a run of the merge base stands in for the baseline."""

import dataclasses
import os
import random
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from statistics import median

from msgspec.structs import replace

from ragci.engine.dataset import make_dataset
from ragci.engine.provenance import PROGRAM_SUFFIXES
from ragci.engine.runs import LiveRun, SavedRun
from ragci.errors import UntrustworthyError
from ragci.gate.against import MergeBase, other_side
from ragci.gate.checks import answers_lost
from ragci.gate.comparable import answer_guards, named_metrics
from ragci.gate.finding import Finding
from ragci.gate.merge_base import latencies
from ragci.gate.pairing import Pairing
from ragci.gate.reference import Reference
from ragci.gate.shared_index import INSTEAD
from ragci.gate.target import TargetBranch
from ragci.gate.verdict import findings_of
from ragci.io import git
from ragci.model.case import Question
from ragci.model.run import LATENCY, Result, Run
from ragci.record import fingerprint
from ragci.stats.rule import Verdict
from ragci.text.wording import count, some

_PROSE = (".md", ".rst", ".txt", ".adoc")
_AS_IT_WAS = " (as it was)"
_TIMING_ROUNDS, _TIMING_SECONDS, _SLOW_MS = 3, 30, 100


class BothSides:
    def __init__(
        self, reference: Reference, target: TargetBranch, source: LiveRun | SavedRun
    ) -> None:
        self._reference, self._target, self._source = reference, target, source
        self._project = reference.project

    @cached_property
    def merge_base(self) -> MergeBase:
        return MergeBase(self._project, self._source, self._target.base)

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
            then, now = MergeBase(project, self._source, acceptance.merge_base), self.merge_base
        except UntrustworthyError:
            return True
        since = Pairing(then.recording.run, now.recording.run, project.settings)
        return any(c.verdict == Verdict.IMPROVED for c in since.comparisons)

    def settled(self, reference: Reference, run: Run) -> tuple[Reference, Run]:
        """With what the two runs leave untested, and any gated latency timed side by side."""
        reference = reference.noting(*self._findings(run))
        is_timed = any(metric.timed for metric in named_metrics(run.info, self._project.settings))
        if not is_timed or not isinstance(self._source, LiveRun):
            return reference, run
        before, run = self._timed_side_by_side(self._source, run)
        baseline = dataclasses.replace(self.merge_base.recording, run=before)
        return dataclasses.replace(reference, baseline=baseline), run

    def check_removed(self, pairing: Pairing) -> Iterator[Finding]:
        """A branch can't hide a break by deleting or relabelling the questions that show it.

        Both sides are asked those as they were. What is red only with the branch's replies to them
        is reported. A typo or a wrong label is as bad for the merge base, and so is no break.
        """
        source = self._source
        if not self.merge_base.reply.edited or not isinstance(source, LiveRun):
            return
        cases = [
            replace(case, id=case.id + _AS_IT_WAS) if case.id in source.dataset.by_id else case
            for case in self.merge_base.reply.edited
        ]
        dataset = make_dataset(cases, source.dataset.corpus)
        # A question whose passage is gone from the corpus has good reason to go too.
        if not (questions := [question for question in dataset.questions if not question.stale]):
            return
        before = MergeBase(self._project, source, self._target.base, questions).recording.run
        configuration = dataclasses.replace(source.configuration, dataset=dataset)
        # A question as it was stands in for the branch's version, so that it counts once.
        replaced = _later_versions(questions, source.questions)

        def joined(run: Run, results: Iterable[Result]) -> Run:
            kept = [result for result in run.results if result.id not in replaced]
            # These weren't timed side by side, so their latencies don't compare.
            return Run(run.info, [*kept, *(_with_latency(result, None) for result in results)])

        def paired(results: Iterable[Result]) -> Pairing:
            baseline = joined(pairing.baseline, before.results)
            return Pairing(baseline, joined(pairing.run, results), pairing.settings)

        def asked(_: object = None) -> Pairing:
            evaluated = source.evaluator.evaluate(configuration, questions)
            return paired(result for _, result in evaluated)

        known = {finding.kind for finding in findings_of(pairing) if finding.is_red}
        inherited = [finding for finding in findings_of(paired(before.results)) if finding.is_red]
        for finding in findings_of(asked(), asked):
            if finding.is_red and finding.kind not in known and not _is_among(finding, inherited):
                yield Finding(
                    "removed_questions",
                    finding.severity,
                    f"This branch removes or edits {count(len(questions), 'question')}, and "
                    f"doesn't pass when those are asked as they were. {finding.message}",
                    "Put them back to see what broke, and mend that.",
                    questions=tuple(question.case.id for question in questions),
                )
                return

    def _timed_side_by_side(self, source: LiveRun, run: Run) -> tuple[Run, Run]:
        """Both runs with latencies that compare, even on a machine whose load comes and goes."""
        baseline = self.merge_base.recording.run
        was = {r.id: r.scores[LATENCY] for r in baseline.results if LATENCY in r.scores}
        if not (ids := [r.id for r in run.results if LATENCY in r.scores and r.id in was]):
            return baseline, run
        # Quick calls would only queue for Python's global lock.
        size = self._project.settings.runner.concurrency if median(was.values()) > _SLOW_MS else 1
        blocks = [ids[at : at + size] for at in range(0, len(ids), size)]
        with other_side(self.merge_base.job) as theirs:
            sides = theirs.latencies, partial(latencies, source)
            before, after = self._least_times(sides, blocks)
        timed = before.keys() & after.keys()
        job = secrets.token_hex(8)

        def with_times(old: Run, times: dict[str, float]) -> Run:
            results = [_with_latency(r, times[r.id]) if r.id in timed else r for r in old.results]
            return Run(replace(old.info, job=job), results)

        return with_times(baseline, before), with_times(run, after)

    def _least_times(
        self, sides: Sequence[Callable[[list[str]], dict[str, float]]], blocks: list[list[str]]
    ) -> list[dict[str, float]]:
        """Each block of questions goes to one side and at once to the other, in random order.

        Noise only ever adds time, so a question's latency is the least of a few rounds.
        """
        least: list[dict[str, float]] = [{} for _ in sides]
        order = random.Random(self._project.settings.seed)
        deadline = time.monotonic() + _TIMING_SECONDS
        for _ in range(_TIMING_ROUNDS):
            with self._project.console.progress("Timing both sides", len(blocks)) as advance:
                for block in blocks:
                    for side in order.sample(range(len(sides)), len(sides)):
                        for id_, ms in sides[side](block).items():
                            least[side][id_] = min(ms, least[side].get(id_, ms))
                    advance()
            if time.monotonic() > deadline:
                break
        return least

    def _findings(self, run: Run) -> Iterator[Finding]:
        """How the two sides came about, and what that leaves untested."""
        project, base = self._project, self.merge_base
        reply = base.reply
        how = "from the cache" if base.was_cached else "just now"
        message = f"The baseline is a run of the merge base, {base.commit[:8]}, {how}."
        yield Finding("merge_base", "note", message)
        if shared := reply.sources.shared_with(project.build.reads):
            yield self._about_sharing(run, some(shared, 3))
        named = [m for m in named_metrics(run.info, project.settings) if m.needs == "answer"]
        if reply.gates_answers and not (named or answer_guards(run.info)):
            yield answers_lost("The merge base gates answers")
        if reply.withheld:
            yield Finding(
                "branch_only_overrides",
                "warn",
                f"The command line sets {some(reply.withheld, 5)} for this branch only. The merge "
                "base ran as it was committed.",
                "To give both sides a setting, commit it to ragci.yaml on the target.",
            )
        if edited := [case.id for case in reply.edited]:
            yield Finding(
                "questions_edited",
                "warn",
                f"This branch edits or removes {count(len(edited), 'question')}, and both sides "
                f"ran on its golden set: {some(edited)}.",
            )
        ours = {metric.name: metric.definition for metric in run.info.metrics}
        redefined = [name for name, was in reply.definitions.items() if ours.get(name, was) != was]
        if reply.steps != base.job.steps and not project.is_typed("metrics.steps"):
            redefined.append("retrieval metrics (metrics.steps)")
        if redefined:
            yield Finding(
                "metrics_edited",
                "warn",
                f"This branch changes the definition of {some(redefined)}, and both sides were "
                "scored by the new one.",
            )

    def _about_sharing(self, run: Run, shared: str) -> Finding:
        message = f"Both sides got their chunks from {shared}, which is part of neither commit."
        if untested := self._untested_files(run):
            message += f" So a drop that comes from {some(untested, 3)} would not show."
        advice = f"{INSTEAD} Or have the adapter's build_index make the index anew on each run."
        return Finding("shared_index", "untrusted" if untested else "warn", message, advice)

    def _untested_files(self, run: Run) -> list[str]:
        """A change that went into a shared index or service shows on both sides, or on neither."""
        root, settings = self._project.root, self._project.settings
        baseline = self.merge_base.recording.run
        _, _, untracked = git.working_tree(root)
        new = (os.path.relpath(file, root.folder) for file in untracked)
        changed = git.changed_since(root, self.merge_base.commit) - {settings.golden.path}
        changed |= {Path(name).as_posix() for name in new if name.endswith(PROGRAM_SUFFIXES)}
        chunks = {result.id: result.digests.get("chunks") for result in baseline.results}
        if any(chunks.get(r.id) != r.digests.get("chunks") for r in run.results):
            # The chunks differ, so the files that either side read do have their effect.
            changed -= {*baseline.info.files, *run.info.files, "ragci.yaml", "ragci.yml"}
        stems = {PurePosixPath(doc_id).stem for r in run.results for doc_id in r.documents}
        corpus = (root.folder / (settings.corpus.path or os.devnull)).resolve()

        def matters(name: str) -> bool:
            """Prose does only if it is a document."""
            is_prose = name.endswith(_PROSE) and "requirements" not in name
            in_corpus = Path(os.path.normpath(root.folder / name)).is_relative_to(corpus)
            return not is_prose or in_corpus or PurePosixPath(name).stem in stems

        return sorted(name for name in changed if matters(name) and not name.startswith(".ragci/"))


def _later_versions(old: Sequence[Question], branchs: Sequence[Question]) -> set[str]:
    """The ids of the branch's questions that are one of the old ones, relabelled or reworded."""
    asked = {fingerprint(question.case.question, question.case.context) for question in old}
    passages = {q.case.id.removesuffix(_AS_IT_WAS): q.case.required_passages for q in old}
    return {
        case.id
        for case in (question.case for question in branchs)
        if fingerprint(case.question, case.context) in asked
        or passages.get(case.id) == case.required_passages
    }


def _is_among(finding: Finding, others: Sequence[Finding]) -> bool:
    """Whether one of the others finds the same fault, in at least the same questions."""
    return any(
        (other.kind, other.metric) == (finding.kind, finding.metric)
        and set(other.questions).issuperset(finding.questions)
        for other in others
    )


def _with_latency(result: Result, ms: float | None) -> Result:
    scores = {name: score for name, score in result.scores.items() if name != LATENCY}
    return replace(result, scores=scores if ms is None else scores | {LATENCY: ms})
