"""The checks on what a branch does to the baseline.

Like a lock file, the baseline that a branch leaves behind must agree with its questions and its
run. Otherwise every later change would be held to the wrong scores.
"""

from collections import Counter
from collections.abc import Iterator

from ragci.gate import words
from ragci.gate.baseline_change import changed_rules, watched_losses, what_changed
from ragci.gate.comparable import incomparable_settings, is_builtin, is_comparable
from ragci.gate.finding import Finding, Severity
from ragci.gate.pairing import Pairing
from ragci.gate.rules import RULE_LABELS, check_growth
from ragci.metrics.digests import is_unlabelled
from ragci.model.run import Result, Run
from ragci.stats.rule import Verdict
from ragci.text.wording import count, some


def check_reference(pairing: Pairing) -> Iterator[Finding]:
    """What was noticed while the reference was chosen."""
    yield from pairing.reference.findings if pairing.reference else ()


def check_acceptance(pairing: Pairing) -> Iterator[Finding]:
    if pairing.reference and pairing.reference.acceptance:
        message = what_changed(pairing.reference.change, pairing.words)
        yield Finding("accepted", "note", message)


def check_recorded_scores(pairing: Pairing) -> Iterator[Finding]:
    reference, run = pairing.reference, pairing.run
    if not reference or not reference.recorded or reference.acceptance or reference.runs_both:
        return
    recorded = reference.recorded.run
    lead = "This branch's baseline doesn't agree with its run"
    keys = [change.key for change in incomparable_settings(recorded.info, run.info)]
    keys += ["adapter"] if is_builtin(recorded.info) != is_builtin(run.info) else []
    if keys:
        message = f"{lead}: it was recorded with another {some(keys)}."
        yield Finding("stale_baseline", "untrusted", message, *_recording(pairing))
        return
    forward = Pairing(recorded, run, pairing.settings)
    backward = Pairing(run, recorded, pairing.settings, [c.metric for c in forward.columns])
    is_steady = all(column.identical for column in pairing.columns)
    differing = [
        c
        for c in forward.comparisons
        if c.slice is None and not c.lower_is_better and abs(c.delta) >= c.min_effect > 0
    ]
    is_far = any(
        side.collapsed or any(c.blocks and not c.lower_is_better for c in side.comparisons)
        for side in (forward, backward)
        if side.columns
    )
    if is_far or differing:
        c = (differing or forward.comparisons or backward.comparisons)[0]
        # A pipeline that varies can't match its recording. One that matches the target's can.
        severity: Severity = "untrusted" if is_far or is_steady else "warn"
        message = f"{lead}: {words.size(c, pairing.words)} in that baseline."
        yield Finding("stale_baseline", severity, message, *_recording(pairing))
    elif gap := next(_gaps(pairing, forward, backward), None):
        yield Finding("stale_baseline", "untrusted", f"{lead}: {gap}.", *_recording(pairing))


def _gaps(pairing: Pairing, forward: Pairing, backward: Pairing) -> Iterator[str]:
    """What is gated today, and would no longer be once the branch's baseline is merged."""
    recorded, run = forward.baseline, pairing.run
    if unreached := _reached(pairing.baseline) & _reached(run) & _missed(recorded, run):
        yield f"it lacks {count(len(unreached), 'part')} of the corpus that both reach"
    if failed := backward.new_crashes.keys() & {new.id for _, new in pairing.pairs if new.scores}:
        yield f"the pipeline failed on {count(len(failed), 'question')} when it was recorded"
    rows = {result.id: result for result in recorded.results}
    for column in pairing.columns:
        name = column.metric.name
        scored = [old.id for old, new in pairing.pairs if name in old.scores and name in new.scores]
        lacking = sum(id_ in rows and name not in rows[id_].scores for id_ in scored)
        # Dropping a named metric is a change of the rule, which is reported as one.
        is_kept = column.metric in pairing.guards or is_comparable(recorded.info, column.metric)
        if is_kept and lacking > pairing.settings.gate.max_missing * len(scored):
            yield f"it has no {name} for {count(lacking, 'question')}"
    for finding in check_growth(backward):
        yield f"it has far more {finding.kind.removesuffix('_growth')} than this run"


def _recording(pairing: Pairing) -> tuple[str, str]:
    advice = "Record it from this branch's pipeline and questions, and commit it:"
    return advice, pairing.command("baseline")


def _missed(recorded: Run, run: Run) -> set[str]:
    """The two may have probed different samples of a large corpus."""
    if not recorded.info.probes:
        return _reached(run)
    return {id_ for probe in recorded.info.probes for id_ in probe.missed}


def _reached(run: Run) -> set[str]:
    return {probe.id for probe in run.info.probes if probe.reached}


def check_recorded_questions(pairing: Pairing) -> Iterator[Finding]:
    """A question that the baseline lacks is never gated."""
    if (reference := pairing.reference) is None or (
        reference.runs_both and not reference.acceptance
    ):
        return
    kept = reference.recorded
    now = Pairing(kept.run, pairing.run, pairing.settings) if kept else pairing

    def is_gated(result: Result) -> bool:
        """A judge or a metric of the team's own may need no labels."""
        scored = (m.name in result.scores for m in pairing.named if not m.lower_is_better)
        return not is_unlabelled(result) or any(scored)

    fates = {new.id: "added" for new in now.added if is_gated(new)}
    gated = {result.id for result in pairing.run.results if is_gated(result)}
    labels = [name for name in now.run.info.labels if name in now.baseline.info.labels]
    for old, new in zip(now.before, now.after, strict=True):
        if not is_gated(old) and old.id not in gated:
            continue
        if new is None:
            fates[old.id] = now.why_gone(old).kind
        elif old.digests != new.digests and _has_new_labels(old, new, labels):
            fates[old.id] = "edited"
    if not fates:
        return
    target = reference.target
    is_the_branchs = target is not None and (kept is not None or target.has_other_questions)
    counts = ", ".join(f"{n:,} {fate}" for fate, n in Counter(fates.values()).items())
    yield Finding(
        "unrecorded_questions",
        "untrusted" if is_the_branchs else "warn",
        f"The baseline doesn't have today's questions ({counts}), so those aren't gated: "
        f"{some(list(fates), 5)}.",
        *_recording(pairing),
        questions=tuple(fates),
    )


def _has_new_labels(old: Result, new: Result, labels: list[str]) -> bool:
    """Fields of a team's own count only where a metric reads them."""
    is_edited = any(why.kind == "edited" for why in new.unscored.values())
    rules = [name for name in RULE_LABELS if name in labels]
    return is_edited or any(old.digests.get(name) != new.digests.get(name) for name in rules)


def check_baseline_change(pairing: Pairing) -> Iterator[Finding]:
    """A change with no acceptance can't help this branch, but it holds for every later one."""
    if pairing.reference is None or pairing.reference.acceptance:
        return
    if (change := pairing.reference.change) is None:
        return
    is_lower = bool(watched_losses(change, pairing.words))
    has_gained = any(c.verdict == Verdict.IMPROVED for c in pairing.comparisons)
    message = (
        f"This branch {'lowers' if is_lower else 'changes'} the baseline, with no acceptance. "
    )
    message += what_changed(change, pairing.words)
    if change.new_origin:
        message += " It resets the origin that slow decay is measured from."
    is_weaker = is_lower or changed_rules(change) or (change.new_origin and not has_gained)
    yield Finding("baseline_changed", "warn" if is_weaker else "note", message)


def check_unrecorded_gain(pairing: Pairing) -> Iterator[Finding]:
    """A branch's own baseline is held to its run by `check_recorded_scores`."""
    reference = pairing.reference
    if not reference or (not reference.acceptance and (reference.recorded or reference.runs_both)):
        return
    if gains := [c for c in pairing.comparisons if c.verdict == Verdict.IMPROVED and not c.slice]:
        yield Finding(
            "unrecorded_gain",
            "warn",
            f"The gain in {gains[0].metric} isn't in the baseline, so it can be lost again unseen.",
            "Record it, and commit that:",
            pairing.command("baseline"),
        )
