"""The checks on scores, and on whether they can be relied on.

A check takes a `Pairing` and yields what it finds, with the wording. `verdict.py` lists them all.
"""

import dataclasses
import json
from collections.abc import Iterator

import numpy as np

from ragci.gate import words
from ragci.gate.comparable import (
    answer_guards,
    incomparable_settings,
    is_builtin,
    is_comparable,
    limits_of,
)
from ragci.gate.finding import Finding, Severity
from ragci.gate.pairing import Pairing, crash_of
from ragci.metrics.answers import ANSWER_RATE
from ragci.metrics.digests import is_unlabelled
from ragci.model.run import Metric, Run, Unscored, problems_in
from ragci.stats.power import too_little_to_lose
from ragci.stats.resampling import TOLERANCE
from ragci.stats.rule import Comparison, Verdict
from ragci.text.wording import count, sentence, share, shortened, some

IF_STALE = (
    "`ragci golden anchor` finds passages that have moved. If they are meant to be gone, take "
    "their questions out of the golden set, and then accept the change."
)
_FEWEST_DECLINES = 3
_MOST_COLLAPSES = 3
_REASON_CHARS = 200


def check_comparable(pairing: Pairing) -> Iterator[Finding]:
    """Needs no result, so the gate runs it before any question is asked too."""
    old, new = pairing.baseline.info, pairing.run.info
    if is_builtin(new) and not is_builtin(old):
        yield Finding(
            "adapter_lost",
            "untrusted",
            "The baseline is of your own adapter, and this run is of the built-in pipeline.",
            "Put the `adapter:` block back into ragci.yaml.",
        )
    for change in incomparable_settings(old, new):
        yield Finding(
            "another_measurement",
            "untrusted",
            f"{change.key} was {json.dumps(change.before)} in the baseline and is now "
            f"{json.dumps(change.after)}, so the two runs don't measure the same thing.",
            *_by_recording(pairing, "Change it back.", "To keep it, record the baseline with it:"),
        )
    for metric in pairing.named:
        if not is_comparable(old, metric):
            message = _why_incomparable(pairing, metric)
            yield Finding("another_definition", "untrusted", message, *_by_scoring_again(pairing))


def _why_incomparable(pairing: Pairing, metric: Metric) -> str:
    baseline = pairing.baseline.info
    if (old := next((m for m in baseline.metrics if m.name == metric.name), None)) is None:
        return f"The baseline has no {metric.name}; its primary is {baseline.primary}."
    what = f"version of the judge {metric.judge}" if metric.judge else "definition"
    return (
        f"The baseline's {metric.name} comes from another {what} "
        f"({old.settings}, now {metric.settings})."
    )


def _by_recording(pairing: Pairing, first: str, lead: str, *overrides: str) -> tuple[str, str]:
    """Advice and its command. Recording on a branch would leave the target's baseline as it is."""
    if pairing.reference and pairing.reference.is_from_target:
        return first, ""
    return f"{first} {lead}".strip(), pairing.command("baseline", *overrides)


def _by_scoring_again(pairing: Pairing) -> tuple[str, str]:
    primary, *others = (metric.name for metric in pairing.named)
    overrides = [f"metrics.primary={primary}"]
    overrides += [f"gate.metrics=[{','.join(others)}]"] if others else []
    if pairing.reference and (old := pairing.reference.baseline) and old.traces.is_file():
        traces = old.traces
        lead = "Score the baseline's stored chunks and answers again, with this run's settings:"
        return _by_recording(pairing, "", lead, f"gate.run={traces}", *overrides)
    lead = "Record it again, with the baseline's pipeline and this run's rubrics and metrics:"
    return _by_recording(pairing, "", lead, *overrides)


def check_outdated(pairing: Pairing) -> Iterator[Finding]:
    """A change of method, or of labels, must never be reported as a gain or a drop."""
    names = [column.metric.name for column in pairing.columns]
    outdated = {
        old.id: why
        for old, _ in pairing.pairs
        for name, why in old.unscored.items()
        if why.kind == "outdated" and name in names
    }
    if outdated:
        yield Finding(
            "outdated_baseline",
            "untrusted",
            f"The baseline's scores for {share(len(outdated), len(pairing.before), 'question')} "
            f"{next(iter(outdated.values())).reason}, and it lacks the results to score again.",
            "On the baseline's commit, where the pipeline is as it was, run this. Commit the "
            "baseline there, and merge that into any branch:",
            pairing.command("baseline"),
            tuple(outdated),
        )


def check_failures(pairing: Pairing) -> Iterator[Finding]:
    """Each call was tried `runner.retries` more times, so a failure that is left is no accident."""
    total = len(pairing.run.results)
    if crashes := pairing.new_crashes:
        reason = shortened(problems_in(crashes.items())[0].reason, _REASON_CHARS)
        advice = "Mend the failure. If it was an outage, run the gate again."
        if answer_guards(pairing.run.info):
            advice += " If answers can't be had here, as with no key, set runner.answers: false."
        yield Finding(
            "failed",
            "block" if pairing.settings.gate.count_failures else "untrusted",
            sentence(f"the pipeline failed on {share(len(crashes), total, 'question')}: {reason}"),
            advice,
            questions=tuple(crashes),
        )
    if known := [r.id for r in pairing.run.results if crash_of(r) and r.id not in crashes]:
        message = f"The pipeline still fails on {share(len(known), total, 'question')}"
        yield Finding("still_failing", "warn", f"{message}: {some(known, 5)}.")


def check_drops(pairing: Pairing) -> Iterator[Finding]:
    """The statistical test. The primary's result is always stated."""
    gate = pairing.settings.gate
    for c in pairing.comparisons:
        is_primary = c is pairing.primary
        message = words.outcome(c, pairing)
        if c.blocks:
            is_declining = c.metric == ANSWER_RATE
            message += " Declining is not improving." if is_declining else ""
            kind = "more_declines" if is_declining else "drop"
            yield Finding(kind, "block", message, metric=c.metric, part=c.slice or "")
        elif c.verdict == Verdict.INCONCLUSIVE and is_primary:
            is_strict = gate.on_inconclusive == "untrustworthy"
            advice = "gate.on_inconclusive makes this red. " if is_strict else ""
            advice += "`ragci power` says how many questions would settle it."
            yield Finding("inconclusive", "untrusted" if is_strict else "warn", message, advice)
        elif is_primary:
            yield Finding("improved" if c.verdict == Verdict.IMPROVED else "level", "note", message)
        elif c.slice is None and c.gain <= -c.min_effect and c.falls and not _is_timed(pairing, c):
            kind = "inconclusive" if c.metric == ANSWER_RATE else "possible_drop"
            yield Finding(kind, "warn", message)


def _is_timed(pairing: Pairing, c: Comparison) -> bool:
    return any(metric.timed and metric.name == c.metric for metric in pairing.named)


def check_decay(pairing: Pairing) -> Iterator[Finding]:
    if decay := pairing.decay:
        c, origin = decay.comparisons[0], decay.origin
        commit = f" on {origin.commit[:8]}" if origin.commit else ""
        yield Finding(
            "decay",
            "block",
            f"Small drops have added up: {words.size(c, pairing.words)} in the baseline of "
            f"{origin.created_at[:10]}{commit}. {sentence(words.not_chance(c))} Since then, "
            f"{share(c.worse, c.n, 'question')} got worse and {c.better:,} better. This change "
            "alone would not block, but it adds to that.",
            "`ragci history` shows each step.",
            metric=c.metric,
        )


def check_collapse(pairing: Pairing) -> Iterator[Finding]:
    """A small part can lose everything while the mean hardly moves."""
    parts = list({(part.kind, part.name): part for part in pairing.collapsed}.values())
    for part in parts[:_MOST_COLLAPSES]:
        message = words.collapse(part)
        if len(parts) > _MOST_COLLAPSES and part is parts[_MOST_COLLAPSES - 1]:
            message += f" So did {some([rest.name for rest in parts[_MOST_COLLAPSES:]], 5)}."
        yield Finding("collapse", "block", message, metric=part.metric, part=part.name)


def check_costly_gain(pairing: Pairing) -> Iterator[Finding]:
    for cost in pairing.gain_costs:
        more = "context" if cost.size == "context" else "text in the answers"
        yield Finding(
            "costly_gain",
            "warn",
            f"The gain in {cost.metric} took {cost.after / cost.before:.1f} times as much {more} "
            f"({cost.after:,.0f} characters a question, up from {cost.before:,.0f}), so it "
            "doesn't count as an improvement.",
        )


def check_missing(pairing: Pairing) -> Iterator[Finding]:
    """Questions of the baseline that have no score now, though the pipeline didn't fail."""
    total, most = len(pairing.before), pairing.settings.gate.max_missing
    if (shared := len(pairing.pairs)) < total / 2:
        message = (
            f"This is another golden set: it has {shared} of the baseline's {total} questions."
        )
        remedy = _by_recording(pairing, "", "If that is intended, record the baseline again:")
        yield Finding("another_golden_set", "untrusted", message, *remedy)
        return
    lacking, is_too_many = dict[str, Unscored](), False
    for column in pairing.columns:
        ids = {pairing.before[at].id: why for at, why in column.missing.items()}
        ids = {id_: why for id_, why in ids.items() if id_ not in pairing.new_crashes}
        is_too_many |= len(ids) > most * int((~np.isnan(column.before)).sum()) + TOLERANCE
        lacking |= ids
    if not lacking:
        return
    commonest = problems_in(lacking.items())[0]
    message = f"There is no score now for {len(lacking):,} of the baseline's {total:,} questions"
    severity: Severity = "untrusted"
    if is_too_many:
        message += f"; at most {most:.0%} may go without one."
    elif _would_block_as_misses(pairing):
        message += ". Counted as misses, they would block this change."
    else:
        message, severity = f"{message}.", "warn"
    if commonest.kind == "unmatched":
        message += " Their chunks nearly hold the passages, as when a model has rewritten them."
        advice = "Return each chunk's original text, or its doc_id and offsets with no text."
        yield Finding("near_misses", severity, message, advice, questions=tuple(lacking))
    else:
        advice = IF_STALE if commonest.kind == "stale" else ""
        yield Finding("missing", severity, message, advice, questions=tuple(lacking))


def _would_block_as_misses(pairing: Pairing) -> bool:
    def blocks(case: Pairing) -> bool:
        limits = limits_of(case.run.info, case.settings)
        past = (
            column.metric == limit.metric and limit.is_past(float(np.nanmean(column.after)))
            for column in case.columns
            for limit in limits
            if not np.isnan(column.after).all()
        )
        return case.blocks or bool(case.collapsed) or any(past)

    return not blocks(pairing) and blocks(dataclasses.replace(pairing, missing_as_misses=True))


def check_answers(pairing: Pairing) -> Iterator[Finding]:
    """Answers are gated without being asked for, so they must not slip out of the gate either."""
    old, new = pairing.baseline, pairing.run
    gated = [*pairing.named, *pairing.guards]
    rates = [r.scores[ANSWER_RATE] for r in new.results if ANSWER_RATE in r.scores]
    is_silent = len(rates) >= _FEWEST_DECLINES and not any(rates)
    if is_silent and any(metric.needs == "answer" for metric in gated):
        message = f"The pipeline declines all {count(len(rates), 'answerable question')}."
        yield Finding("all_declined", "block", message, "Look at its answers with `ragci explain`.")
    for metric in pairing.guards:
        has_scores = any(metric.name in result.scores for result in new.results)
        if has_scores and not _has_scores(old, metric):
            yield _unrecorded_answers(pairing, metric)
    dropped = set(answer_guards(old.info)) - {metric.name for metric in gated}
    if any(name in result.scores for result in old.results for name in dropped):
        yield answers_lost(f"The baseline gates answers on {some(sorted(dropped))}")


def answers_lost(lead: str) -> Finding:
    advice = "Keep the adapter's `answer` and the cases' labels, and leave runner.answers unset."
    return Finding("answers_lost", "untrusted", f"{lead}, and this run doesn't.", advice)


def _has_scores(run: Run, metric: Metric) -> bool:
    return is_comparable(run.info, metric) and any(metric.name in r.scores for r in run.results)


def _unrecorded_answers(pairing: Pairing, metric: Metric) -> Finding:
    kind = "answers_unrecorded"
    message = f"The baseline has no {metric.name} to compare this run's answers with."
    advice = "Record it again, with the pipeline as it was, and commit that:"
    if metric.name == ANSWER_RATE:
        # Declines are guarded only where they already earn something.
        return Finding(kind, "untrusted", message, *_by_recording(pairing, "", advice))
    if pairing.reference and (ours := pairing.reference.recorded) and _has_scores(ours.run, metric):
        return Finding(kind, "note", f"{message} This branch records it, for later changes.")
    return Finding(kind, "warn", message, advice, pairing.command("baseline"))


def check_can_block(pairing: Pairing) -> Iterator[Finding]:
    """A gate that nothing could fail must not be green."""
    has_probes = any(probe.reached for probe in pairing.baseline.info.probes)
    for column in pairing.columns:
        metric, c = column.metric, pairing.overall(column.metric)
        is_primary = metric == pairing.named[0]
        if metric not in pairing.named or (c is None and column.missing):
            continue
        if not pairing.can_block(metric):
            yield _barred(pairing, metric, is_primary)
        elif c is None and not all(map(is_unlabelled, pairing.before)):
            if not any(metric.name in old.unscored for old in pairing.before):
                message = f"No question has a score for {metric.name} in both runs."
                yield Finding("no_scores", "untrusted", message, "Gate on another metric.")
        elif c is None:
            if not has_probes:
                advice = "Add passages or answers to them. `ragci diff` shows what moved."
                yield Finding(
                    "no_scores", "untrusted", "The questions have no labels to gate on.", advice
                )
        elif is_primary and not c.lower_is_better and not np.nanmax(column.before):
            yield Finding(
                "zero_baseline",
                "untrusted",
                f"The baseline scores 0 on {metric.name} for every question, so nothing can fall.",
                *_by_recording(
                    pairing, "Mend the pipeline or the labels.", "Then record it again:"
                ),
            )
        elif c.verdict == Verdict.UNTRUSTWORTHY:
            severity: Severity = "warn" if has_probes else "untrusted"
            yield Finding(
                "too_few_questions",
                severity if is_primary else "note",
                "There are too few questions ever to tell a drop from chance: "
                f"{metric.name} has {count(c.groups, 'independent question')}, and it takes "
                f"at least {pairing.rule.fewest_groups()}.",
                "Add questions on other passages.",
            )
        elif is_primary and not c.lower_is_better:
            scored = ~np.isnan(column.before)
            scores, groups = column.before[scored].tolist(), pairing.groups[scored].tolist()
            for text in too_little_to_lose(c.metric, scores, groups, pairing.rule):
                yield Finding("little_to_lose", "warn", text)


def _barred(pairing: Pairing, metric: Metric, is_primary: bool) -> Finding:
    if metric.timed:
        message = f"A small change in {metric.name} can't block: the baseline is from another job."
        advice = "To time both sides in one job, use gate.against." if is_primary else ""
        return Finding("timed_elsewhere", "untrusted" if is_primary else "note", message, advice)
    which = [] if metric.name == metric.judge else [f"calibrate.metric={metric.name}"]
    return Finding(
        "uncalibrated_judge",
        "untrusted",
        f"{metric.name} can't block: gate.require_calibration is on, and this version of its judge "
        "hasn't passed calibration.",
        "Calibrate it, and commit .ragci/calibration/:",
        " ".join(["ragci judge calibrate", f"judge={metric.judge}", *which]),
    )


def check_untested(pairing: Pairing) -> Iterator[Finding]:
    """A pass says nothing of what the gate didn't look at."""
    tested = {column.metric.needs for column in pairing.columns if pairing.overall(column.metric)}
    has_probes = bool(pairing.baseline.info.probes and pairing.run.info.probes)
    if has_probes and not tested:
        yield Finding(
            "reach_only",
            "note",
            "This tested reach, and not quality: that the pipeline can still bring back each part "
            "of the documents, and not whether it finds the right part for a real question.",
        )
        return
    untested = ["retrieval"] if "passages" not in tested else []
    untested += ["answers"] if "answer" not in tested else []
    untested += ["documents that no question covers"] if not has_probes else []
    if unlabelled := sum(is_unlabelled(result) for result in pairing.run.results):
        is_judged = any(column.metric.judge for column in pairing.columns)
        untested += [] if is_judged else [f"{count(unlabelled, 'question')} with no labels"]
    if untested and tested:
        yield Finding("untested", "note", f"Not tested: {'; '.join(untested)}.")
    primary = pairing.primary
    if primary and primary.verdict == Verdict.PASS and primary.detectable > 2 * primary.min_effect:
        yield Finding(
            "small_set",
            "note",
            f"{count(primary.n, 'question')} can show only a large {words.loss(primary)}; "
            "`ragci power` says how large.",
        )


def check_run(pairing: Pairing) -> Iterator[Finding]:
    """What the engine noticed, such as a cut-off that the chunks don't fill."""
    for warning in pairing.run.info.warnings:
        yield Finding("run", "note", warning)
