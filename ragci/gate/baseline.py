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
from ragci.gate.comparable import incomparable_settings
from ragci.gate.drills import missed_drills
from ragci.gate.pairing import STRICTER, Pairing
from ragci.gate.parts import expand_slices
from ragci.gate.rescoring import Rescorer
from ragci.gate.rules import NOTICEABLE_MS
from ragci.gate.run import planned_run, summarised
from ragci.gate.target import find_target, guess_target, stored_acceptance
from ragci.gate.verdict import findings_of
from ragci.gate.view import next_step
from ragci.io import git
from ragci.model.baseline_file import same_questions, traces_path, write_baseline
from ragci.model.run import Run, RunInfo, Summary
from ragci.model.run_file import StoredRun
from ragci.report.outcome import Outcome
from ragci.report.view import Paragraph
from ragci.stats.power import never_blocks
from ragci.stats.resampling import TOLERANCE

OUTPUT = Summary
_REFUSED = "Refused to record a baseline."
_KEPT = ("primary", "metrics", "fingerprints", "files", "labels", "repeats", "probes")
_WATCHED = ("llm.model", "runner.answers")


def execute(project: Project) -> Outcome:
    settings, gate, source = project.settings, project.settings.gate, source_of_run(project)
    stored = source.run()
    summary = summarise(stored.run, settings.stats.cluster, gate.max_missing)
    if not summary.trustworthy:
        text = f"{gate.baseline} is untouched: at most {gate.max_missing:.0%} may go unscored."
        return summarised(project, summary, stored, [Paragraph(text)], _REFUSED)
    itself = against_itself(project, stored.run)
    findings = [finding for finding in findings_of(itself) if finding.severity != "note"]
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
        *missed_drills(project, stored, source.dataset),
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
    previous, is_in_the_file = _previous(project)
    if previous:
        old = Rescorer(project, run, source.dataset, source.scoring)(previous)
        pairing = Pairing(old, run, project.settings)
        run, why = with_origin(pairing)
        if is_in_the_file and old is previous.run and _is_unchanged(pairing, run):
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


def with_origin(pairing: Pairing) -> tuple[Run, str | None]:
    """The run with the origin of the baseline that it replaces, or else why it starts a new one.

    Only the origin's scores that differ are stored, so a new question starts at its first score.
    """
    previous, run = pairing.baseline, pairing.run
    names = [column.metric.name for column in pairing.columns if not column.metric.timed]
    if not names or incomparable_settings(previous.info, run.info):
        return run, "it is measured in another way than the last baseline"
    if pairing.blocks or pairing.decay:
        return run, "the gate would have blocked it"
    overall = [c for c in pairing.since_origin if c.slice is None]
    # Not the verdict, which denies `improved` to a gain that took much more text.
    alpha = pairing.rule.alpha / STRICTER
    has_gained = any(c.p_gain <= alpha and abs(c.delta) >= c.min_effect for c in overall)
    if has_gained and not any(c.falls for c in overall):
        return run, "it is clearly better than the old origin"
    results = {result.id: result for result in run.results}
    for old, new in pairing.pairs:
        edited = {name for name, why in new.unscored.items() if why.kind == "edited"}
        first, now = old.scores | old.origin, results[new.id].scores
        origin = {
            name: first[name]
            for name in names
            if name in first and name not in edited
            if name not in now or abs(first[name] - now[name]) > TOLERANCE
        }
        results[new.id] = replace(results[new.id], origin=origin)
    return Run(replace(run.info, origin=previous.info.first), list(results.values())), None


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


def _previous(project: Project) -> tuple[Recording | None, bool]:
    """The baseline that is being replaced, and whether the file still holds it.

    Where a merge conflict has damaged the file, the last commit still has its origin.
    """
    with suppress(InputError):
        return stored_baseline(project), True
    with suppress(InputError):
        committed = git.file_at(project.root, "HEAD", project.settings.gate.baseline)
        return baseline_in(project, committed, "HEAD"), False
    return None, False


def _is_unchanged(pairing: Pairing, run: Run) -> bool:
    """A file that only got a new date would conflict with every branch that recorded it too."""

    def essentials(info: RunInfo) -> tuple[object, ...]:
        config = {
            k: v for k, v in flatten(info.config) if role_of(k) is not Role.FREE or k in _WATCHED
        }
        return config, *(getattr(info, name) for name in _KEPT)

    quicker, slower = sorted(pairing.median_latencies)
    return (
        essentials(pairing.baseline.info) == essentials(run.info)
        and same_questions(pairing.baseline, run)
        and not any(metric.timed for metric in pairing.named)
        and slower <= 2 * quicker + NOTICEABLE_MS
    )
