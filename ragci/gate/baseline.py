"""`ragci baseline`"""

from contextlib import suppress

from msgspec.structs import replace

from ragci.config.settings import Role, flatten, role_of
from ragci.engine.dataset import Dataset, with_places
from ragci.engine.project import Project
from ragci.engine.recordings import Recording, baseline_in, stored_baseline
from ragci.engine.runs import LiveRun, SavedRun, source_of_run
from ragci.engine.scoring import summarise
from ragci.errors import InputError
from ragci.gate.drills import drills_for_baseline, missed_drills
from ragci.gate.origin import with_origin
from ragci.gate.pairing import Pairing, expand_slices
from ragci.gate.rescoring import Rescorer
from ragci.gate.rules import NOTICEABLE_MS, median_latencies
from ragci.gate.run import planned_run, summarised
from ragci.gate.target import find_target, guess_target, stored_acceptance
from ragci.gate.verdict import decide
from ragci.gate.view import next_step
from ragci.io import git
from ragci.model.baseline_file import same_questions, traces_path, write_baseline
from ragci.model.run import Run, Summary
from ragci.model.run_file import StoredRun
from ragci.report.outcome import Outcome
from ragci.report.view import Paragraph
from ragci.stats.power import never_blocks

OUTPUT = Summary
_REFUSED = "Refused to record a baseline."


def execute(project: Project) -> Outcome:
    settings, gate, source = project.settings, project.settings.gate, source_of_run(project)
    stored = source.run()
    summary = summarise(stored.run, settings.stats.cluster, gate.max_missing)
    if not summary.trustworthy:
        text = f"{gate.baseline} is untouched: at most {gate.max_missing:.0%} may go unscored."
        return summarised(project, summary, stored, [Paragraph(text)], _REFUSED)
    itself = against_itself(project, stored.run)
    findings = [finding for finding in decide(itself).findings if finding.severity != "note"]
    if zero := next((finding for finding in findings if finding.kind == "zero_baseline"), None):
        text = f"{gate.baseline} is untouched: no question scores above 0, so nothing could fall. "
        text += "`ragci explain` says why they fail."
        if not stored.run.results:
            text = f"{gate.baseline} is untouched: no probe reached its part. {zero.advice}"
        refusal = summarised(project, summary, stored, [Paragraph(text)], _REFUSED)
        return replace(refusal, status="untrustworthy")
    warnings = [f"A gate on this baseline will say: {finding.message}" for finding in findings]
    if groups := [r.group for r in stored.run.results if stored.run.info.primary in r.scores]:
        is_told = any(finding.kind == "too_few_questions" for finding in findings)
        warnings += [] if is_told else never_blocks(groups, itself.rule)
    is_new, moved = _record(project, stored, source)
    summary = replace(summary, warnings=[*summary.warnings, *warnings, *moved])
    where = f"The baseline is in {gate.baseline}. Commit that file."
    closing = [
        *missed_drills(drills_for_baseline(project, stored, source.dataset)),
        Paragraph(
            where if is_new else f"Nothing changed, so {gate.baseline} is as it was.", "good"
        ),
        *next_step(project, stored.run),
    ]
    return summarised(project, summary, stored, closing, "Recorded the baseline.")


def plan(project: Project) -> Outcome:
    return planned_run(project, source_of_run(project))


def against_itself(project: Project, run: Run) -> Pairing:
    """What the gate would find if nothing changed, such as a broken rule or too few questions."""
    timed = Run(replace(run.info, job=run.info.id), run.results)
    return Pairing(timed, timed, project.settings)


def _record(
    project: Project, stored: StoredRun, source: LiveRun | SavedRun
) -> tuple[bool, list[str]]:
    """Whether the file changed, and warnings about what that does to later gates."""
    run, warnings = placed(stored, source.dataset), []
    if previous := _previous(project):
        old = Rescorer(project, run, source.dataset, source.scoring)(previous)
        pairing = Pairing(old, run, project.settings)
        run, why = with_origin(pairing)
        if old is previous.run and _is_unchanged(project, pairing, run):
            _write_traces(project, StoredRun(Run(old.info, stored.run.results), stored.lines))
            return False, []
        if why and pairing.before:
            warnings.append(
                f"This resets the origin, because {why}. Slow decay is measured from this run on."
            )
    with suppress(InputError):
        acceptance = stored_acceptance(project)
        target = acceptance and (find_target(project) or guess_target(project))
        if acceptance and target and not target.has_merged(acceptance, target.tip):
            warnings.append(
                "This branch's acceptance was for the baseline that is now replaced. "
                "Run `ragci accept` again."
            )
    write(project, stored, run)
    return True, warnings


def placed(stored: StoredRun, dataset: Dataset | None) -> Run:
    """With each chunk's place in the corpus, from which a fresh clone can score it again."""
    if dataset is None or dataset.corpus is None:
        return stored.run
    pairs = zip(stored.run.results, stored.observations(), strict=True)
    return Run(stored.run.info, [with_places(dataset, r, seen.trace) for r, seen in pairs])


def write(project: Project, stored: StoredRun, run: Run) -> None:
    gate = project.settings.gate
    # The baseline stores the gate's settings, so it must not store ones that can't be applied.
    expand_slices(gate.slices, (result.strata for result in run.results))
    _write_traces(project, stored)
    write_baseline(project.root / gate.baseline, run)


def _write_traces(project: Project, stored: StoredRun) -> None:
    if project.settings.gate.keep_traces:
        stored.write(traces_path(project.root, project.settings.gate.baseline))


def _previous(project: Project) -> Recording | None:
    """Where a merge conflict has damaged the baseline, the last commit still has its origin."""
    with suppress(InputError):
        return stored_baseline(project)
    with suppress(InputError):
        committed = git.file_at(project.root, "HEAD", project.settings.gate.baseline)
        return baseline_in(project, committed, "HEAD")
    return None


def _is_unchanged(project: Project, pairing: Pairing, run: Run) -> bool:
    """A file that only got a new date would conflict with every branch that recorded it too."""
    old, new = pairing.baseline.info, run.info
    with suppress(InputError):
        if stored_baseline(project) is None:
            return False
        kept = ("primary", "metrics", "fingerprints", "files", "labels", "repeats", "probes")
        settings = [
            {k: v for k, v in flatten(info.config) if role_of(k) is not Role.FREE or k in _WATCHED}
            for info in (old, new)
        ]
        before, after = median_latencies(pairing)
        is_timed_anew = any(metric.timed for metric in pairing.named) or (
            max(before, after) > 2 * min(before, after) + NOTICEABLE_MS
        )
        return (
            all(getattr(old, name) == getattr(new, name) for name in kept)
            and settings[0] == settings[1]
            and same_questions(pairing.baseline, run)
            and not is_timed_anew
        )
    return False


_WATCHED = ("llm.model", "runner.answers")
