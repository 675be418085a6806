"""The check on probes: what the baseline could bring back must still come back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ragci.engine.probes import added_documents
from ragci.gate.finding import Finding
from ragci.gate.pairing import Pairing
from ragci.model.run import Probe, RunInfo
from ragci.text.wording import count, share, some

# A part that took more tries than this was found by luck, and a sound change may lose it.
_MOST_TRIES_TO_COUNT = 3
_MOST_NAMED = 5


def check_reach(pairing: Pairing) -> Iterator[Finding]:
    gate, probes = pairing.settings.gate, pairing.baseline.info.probes
    if probes and not any(probe.reached for probe in probes):
        message = "No probe of the baseline reached its part, so a lost document would go unseen."
        if pairing.before:
            yield Finding("reach_untested", "note", message)
        else:
            advice = "Check that corpus.path holds the documents that the pipeline searches."
            yield Finding("zero_baseline", "untrusted", message, advice)
    elif gate.probes:
        yield from compare_reach(pairing.baseline.info, pairing.run.info, gate.max_missing)


def compare_reach(baseline: RunInfo, run: RunInfo, max_missing: float) -> Iterator[Finding]:
    if not baseline.probes or not run.probes:
        yield from _not_compared(baseline, run)
        return
    gone = no_longer_reached(baseline, run)
    if lost := [probe for probe in gone if not probe.failed]:
        yield Finding(
            "lost_documents",
            "block",
            f"The pipeline can no longer reach {share(len(lost), len(run.probes), 'probed part')} "
            f"of the corpus, even when asked with their own sentences: {_named(lost, run.probes)}.",
            advice="Look for a filter, a parser or an index that drops them.",
        )
    failed = [probe for probe in gone if probe.failed]
    if all(probe.failed for probe in run.probes):
        failed = list(run.probes)
    if failed:
        yield Finding(
            "probes_failed",
            "untrusted" if len(failed) > max_missing * len(run.probes) else "warn",
            f"The pipeline failed on the probes of {share(len(failed), len(run.probes), 'part')}, "
            f"so it is unknown whether it still reaches them: {_named(failed, run.probes)}.",
            advice="The error is in the warning above. Mend it, and run the gate again.",
        )
    if unreachable := _newly_unreachable(baseline, run, gone):
        yield Finding(
            "unreachable_documents",
            "warn",
            f"The pipeline can't reach {count(len(unreachable), 'new or rewritten document')}: "
            f"{some(unreachable, _MOST_NAMED)}.",
            advice="Index them. If they aren't meant to be found, record the baseline again.",
        )


def no_longer_reached(baseline: RunInfo, run: RunInfo) -> list[Probe]:
    """A part is paired by the sentence that found it, which outlasts edits and renames."""
    finders = {p.id for p in baseline.probes if p.reached and p.tries <= _MOST_TRIES_TO_COUNT}
    return [probe for probe in run.probes if not finders.isdisjoint(probe.missed)]


def describe_reach(probes: Sequence[Probe]) -> str:
    reached = sum(probe.reached for probe in probes)
    text = f"The pipeline reaches {share(reached, len(probes), 'probed part')} of the corpus."
    if missed := [probe for probe in probes if not probe.reached and not probe.failed]:
        text += f" Out of reach: {_named(missed, probes)}."
    if failed := sum(probe.failed for probe in probes):
        text += f" It failed on the probes of {count(failed, 'part')}."
    return text


def _not_compared(baseline: RunInfo, run: RunInfo) -> Iterator[Finding]:
    if run.probes:
        yield Finding(
            "reach_untested",
            "note",
            "The baseline has no probes, so a lost document goes unseen. Record it again.",
        )
    elif baseline.probes:
        # A branch must not turn the probes off by losing the setting.
        is_lost = "corpus" not in run.fingerprints
        yield Finding(
            "reach_untested",
            "untrusted" if is_lost else "warn",
            "The baseline has probes and this run has none, so a lost document would go unseen.",
            advice="Probes need corpus.path, and a pipeline that retrieves for any question.",
        )


def _newly_unreachable(baseline: RunInfo, run: RunInfo, gone: Sequence[Probe]) -> list[str]:
    """The documents of which no part comes back, and that weren't known to be like that."""
    added, is_complete = added_documents(baseline.documents, run.documents)
    probed = {probe.doc_id for probe in baseline.probes}
    reached = {p.doc_id for p in baseline.probes if p.reached and p.tries <= _MOST_TRIES_TO_COUNT}
    missed = {id_ for probe in baseline.probes for id_ in probe.missed}
    accounted_for = {probe.doc_id for probe in gone}
    accounted_for |= {
        p.doc_id for p in run.probes if p.reached or p.failed or not missed.isdisjoint(p.missed)
    }
    return [
        doc_id
        for doc_id in dict.fromkeys(probe.doc_id for probe in run.probes)
        if doc_id not in accounted_for
        if doc_id in reached or (doc_id in added if is_complete else doc_id not in probed)
    ]


def _named(chosen: Sequence[Probe], probes: Sequence[Probe]) -> str:
    """Their documents, each with its first such line unless all its probed parts are chosen."""
    lines: dict[str, list[int]] = defaultdict(list)
    for probe in chosen:
        lines[probe.doc_id].append(probe.line)
    in_part = {probe.doc_id for probe in probes if probe.line not in lines.get(probe.doc_id, ())}
    names = [
        f"{doc_id} (from line {min(starts):,})" if doc_id in in_part else doc_id
        for doc_id, starts in lines.items()
    ]
    return some(names, _MOST_NAMED)
