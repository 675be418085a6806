"""The checks that need no statistics: a team's rules, probes, and what is plainly broken."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from ragci.engine.probes import added_documents
from ragci.gate.comparable import is_comparable, limits_of
from ragci.gate.finding import Finding
from ragci.gate.pairing import Pairing
from ragci.metrics.digests import is_unlabelled
from ragci.model.run import LATENCY, NANODOLLARS, Probe, Result, RunInfo
from ragci.text.wording import count, number, sentence, share, some

RULE_LABELS = ("must_pass", "forbidden_documents")
NOTICEABLE_MS = 20
"""Shorter times differ severalfold between machines."""
_THIN_CHARS, _KEPT_LENGTH = 100, 0.75
_KEPT_DOCUMENTS = 0.6
# A part that took more tries than this was found by luck, and a sound change may lose it.
_MOST_TRIES_TO_COUNT = 3
_MOST_NAMED = 5


def check_must_pass(pairing: Pairing) -> Iterator[Finding]:
    """The mark on either side counts, so a branch can't drop it along with the score."""
    marked = {r.id for r in (*pairing.before, *pairing.run.results) if "must_pass" in r.digests}
    worse, metric = dict[str, str](), ""
    for column in pairing.columns if marked else ():
        failed = [at for at, why in column.missing.items() if why.kind == "pipeline"]
        for at in (*column.worse, *failed) if not column.metric.lower_is_better else ():
            if (id_ := pairing.before[at].id) in marked:
                after = "no score" if at in failed else number(column.after[at])
                change = f"{column.metric.name} {number(column.before[at])} -> {after}"
                worse.setdefault(id_, f"{id_} ({change})")
                metric = metric or column.metric.name
    if worse:
        yield Finding(
            "must_pass",
            "block",
            f"Of the {count(len(marked), 'question')} marked must_pass, {len(worse):,} got worse: "
            f"{some(list(worse.values()), 5)}.",
            questions=tuple(worse),
            metric=metric,
            part="the must_pass questions that got worse",
        )


def check_forbidden(pairing: Pairing) -> Iterator[Finding]:
    """Whatever the baseline did."""
    ruled = [result for result in pairing.run.results if "forbidden_documents" in result.digests]
    if leaks := [result for result in ruled if result.forbidden]:
        named = [f"{result.id} got {some(result.forbidden or (), 2)}" for result in leaks]
        yield Finding(
            "forbidden_documents",
            "block",
            f"A forbidden document came back for {share(len(leaks), len(ruled), 'question')} with "
            f"that rule: {some(named, 3)}.",
            "Mend the pipeline's filter, or change those questions' forbidden_documents.",
            questions=tuple(result.id for result in leaks),
            part="the questions that got one",
        )
    if blind := [r.id for r in ruled if r.forbidden is None and r.id not in pairing.new_crashes]:
        yield Finding(
            "unknown_documents",
            "untrusted",
            f"For {share(len(blind), len(ruled), 'question')} with forbidden_documents, nothing "
            "shows which documents the results are from.",
            "Return each chunk or citation with its doc_id, or set corpus.path.",
            questions=tuple(blind),
        )


def check_rules_kept(pairing: Pairing) -> Iterator[Finding]:
    """One question is within `gate.max_missing`, but one that carries a rule is never spare."""
    now, lost = {result.id: result for result in pairing.run.results}, []
    unscored = {
        at for c in pairing.columns for at, why in c.missing.items() if why.kind != "pipeline"
    }
    for at, (old, partner) in enumerate(zip(pairing.before, pairing.after, strict=True)):
        digests = now[old.id].digests if old.id in now else {}
        rules = [label for label in RULE_LABELS if label in old.digests]
        is_changed = any(old.digests[label] != digests.get(label) for label in rules)
        if is_changed or (rules and partner is None) or ("must_pass" in digests and at in unscored):
            lost.append(old.id)
    if lost:
        yield Finding(
            "rule_dropped",
            "untrusted",
            f"The must_pass or forbidden_documents of {count(len(lost), 'question')} no longer "
            f"holds as recorded: {some(lost, 5)}. The rule or the question was edited or removed, "
            "or it can't be scored.",
            questions=tuple(lost),
        )


def check_limits(pairing: Pairing) -> Iterator[Finding]:
    for limit in limits_of(pairing.run.info, pairing.settings):
        metric, words = limit.metric, pairing.words
        scores = [r.scores[metric.name] for r in pairing.run.results if metric.name in r.scores]
        if not scores:
            message = f"{limit.key} can't be checked: no question has a score for {metric.name}."
            advice = "Have the pipeline return what the metric needs, or remove the limit."
            yield Finding(limit.kind, "untrusted", message, advice)
        elif limit.is_past(mean := fmean(scores)):
            side = "most" if metric.lower_is_better else "least"
            column = pairing.column(metric)
            worse = column.worse if is_comparable(pairing.baseline.info, metric) else []
            yield Finding(
                limit.kind,
                "block",
                f"{sentence(words.level(metric.name, mean))} It must be at {side} "
                f"{words.value(metric.name, limit.value)} ({limit.key}), whatever the baseline.",
                f"To allow this, change {limit.key} in ragci.yaml before you accept it.",
                questions=tuple(pairing.before[at].id for at in worse),
                metric=metric.name,
            )


def check_growth(pairing: Pairing) -> Iterator[Finding]:
    """Scores alone would reward the whole corpus as one chunk, or a hundred calls a question."""
    most = pairing.settings.gate.max_growth
    amounts = {"context": ("context_chars", 1.0), "cost": ("cost_usd", NANODOLLARS)}
    for size, (name, unit) in amounts.items():
        before, after = pairing.mean_sizes(size)
        if most is not None and after > most * before > 0:
            change = pairing.words.change(name, before / unit, after / unit)
            yield Finding(
                f"{size}_growth",
                "block",
                f"{sentence(change)} That is {after / before:,.1f} times as much, and "
                f"gate.max_growth allows {most:g}.",
                questions=_most_grown(pairing, size),
                metric=name,
            )


def check_latency(pairing: Pairing) -> Iterator[Finding]:
    """Machines differ, so across jobs only a large slowdown tells, and it blocks only if gated."""
    before, after = pairing.median_latencies
    if (most := pairing.settings.gate.max_growth) and after > most * before + NOTICEABLE_MS:
        is_gated = any(metric.name == LATENCY for metric in pairing.named)
        yield Finding(
            "latency_growth",
            "block" if is_gated else "warn",
            f"A typical question takes {after:,.0f} ms, up from {before:,.0f}: over {most:g} times "
            "as long (gate.max_growth).",
            "If only the machine is slower, record the baseline on one like this.",
            questions=_most_grown(pairing, LATENCY),
            metric=LATENCY,
        )


def _most_grown(pairing: Pairing, name: str) -> tuple[str, ...]:
    """`name` is that of a size or of a score."""

    def amount(result: Result) -> float:
        return result.sizes.get(name) or result.scores.get(name, 0)

    growth = {new.id: amount(new) - amount(old) for old, new in pairing.pairs}
    return tuple(sorted((id_ for id_ in growth if growth[id_] > 0), key=lambda id_: -growth[id_]))


def check_thin_chunks(pairing: Pairing) -> Iterator[Finding]:
    """A label that names only a document is met by any scrap of it, and so is a probe."""
    before, after = pairing.mean_sizes("context")
    judged = [new.chunk_chars for _, new in pairing.pairs if new.chunk_chars is not None]
    if 2 * len(judged) > len(pairing.pairs):
        # Fewer chunks of the same length are no scraps.
        had = [old.chunk_chars for old, _ in pairing.pairs if old.chunk_chars]
        is_shorter = not had or fmean(judged) < _KEPT_LENGTH * fmean(had)
        is_thin = 0 < fmean(judged) < _THIN_CHARS and is_shorter and after < before / 2
    else:
        # A probe records only the length of all its chunks together.
        has_only_probes = all(map(is_unlabelled, pairing.before))
        is_thin = has_only_probes and 0 < after <= 2 * _THIN_CHARS and after < before / 4
    if is_thin:
        yield Finding(
            "thin_chunks",
            "block",
            f"The chunks are scraps: a question gets {after:,.0f} characters in all, down from "
            f"{before:,.0f}. Where no label names a passage, no score shows what that loses.",
        )


def check_corpus(pairing: Pairing) -> Iterator[Finding]:
    """Deleted documents leave no probe to fail, and make the rest easier to search."""
    old, new = pairing.baseline.info.documents, pairing.run.info.documents
    if old and new and new.count <= min(_KEPT_DOCUMENTS * old.count, old.count - 2):
        yield Finding(
            "corpus_shrank",
            "untrusted",
            f"The corpus has {count(new.count, 'document')}, down from {old.count:,}.",
            "Restore the documents, or mend corpus.path.",
        )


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
