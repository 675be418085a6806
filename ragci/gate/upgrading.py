"""Gives a run or a baseline of version 1 what version 2 records, as far as its data allows."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from ragci.engine.dataset import Dataset
from ragci.engine.project import Project
from ragci.engine.questions import group_names, question_key
from ragci.engine.scoring import Scoring
from ragci.errors import InputError
from ragci.gate.finding import Recording
from ragci.io import git
from ragci.metrics.answers import ANSWER_RATE, AnswerScorer
from ragci.metrics.catalog import builtin_scorers
from ragci.metrics.declines import Declines
from ragci.metrics.digests import digests_of, label_digests, sizes_of
from ragci.metrics.matching import chunk_text
from ragci.model.case import Case
from ragci.model.golden_file import case_from_row
from ragci.model.item import NO_CLAIM
from ragci.model.run import Metric, Result, Run
from ragci.model.run_file import StoredRun

_LABELS_OF_VERSION_1 = ("reference_answer", "unanswerable", "grades")


def upgraded_run(stored: StoredRun) -> StoredRun:
    """Everything that version 2 added follows from the observations."""
    run = stored.run
    if run.info.labels:
        return stored
    results, questions, rates = [], [], AnswerScorer([ANSWER_RATE], Declines())
    for result, seen in zip(run.results, stored.observations(), strict=True):
        held = None
        if seen.match and seen.trace.retrieval:
            chunks = seen.trace.retrieval.all_chunks
            held = chunk_text(seen.question.targets, chunks, seen.match.pieces, None)
        rate = {
            name: score for name, score in rates.score(seen).items() if isinstance(score, float)
        }
        if rate and any(text.startswith(NO_CLAIM) for text in result.explanations.values()):
            rate[ANSWER_RATE] = 0.0
        added = {"digests": digests_of(seen), "sizes": sizes_of(seen), "chunk_text": held}
        results.append(replace(result, scores=rate | result.scores, **added))
        questions.append(seen.question)
    groups = group_names([q.case for q in questions], [q.targets for q in questions])
    results = [replace(result, group=group) for result, group in zip(results, groups, strict=True)]
    added_metrics = rates.metrics * any(ANSWER_RATE in result.scores for result in results)
    info = replace(
        run.info, labels=_LABELS_OF_VERSION_1, metrics=(*run.info.metrics, *added_metrics)
    )
    return StoredRun(Run(info, results), stored.lines)


def upgraded_baseline(
    project: Project, baseline: Recording, gated: Sequence[Metric], dataset: Dataset | None
) -> Run:
    """From its traces. Without them, git may still have the labels that it was recorded on."""
    run = baseline.run
    if run.info.labels:
        return run
    # The gate needs only the baseline, so damaged traces don't stop it.
    with suppress(InputError):
        if baseline.stored:
            return _from_traces(run, baseline.stored, dataset, project.settings.metrics.threshold)
    if not any(metric.reads for metric in gated) or not (cases := _cases_in_git(project, run)):
        return run
    results = [
        replace(old, digests=label_digests(cases[old.id, old.key]))
        for old in run.results
        if (old.id, old.key) in cases
    ]
    if len(results) < len(run.results):
        return run
    return Run(replace(run.info, labels=_LABELS_OF_VERSION_1), results)


def _from_traces(run: Run, traces: StoredRun, dataset: Dataset | None, threshold: float) -> Run:
    upgraded = upgraded_run(traces).run
    known = {result.id: result for result in upgraded.results}
    again = _matched_again(run, traces, dataset, threshold) if dataset else {}
    results = []
    for old in run.results:
        full = known.get(old.id, old)
        new = again.get(old.id) or replace(old, chunk_text=full.chunk_text)
        results.append(
            replace(
                old,
                scores=full.scores | old.scores | new.scores,
                ranks=new.ranks,
                chunk_text=new.chunk_text,
                group=full.group,
                digests=full.digests,
                sizes=full.sizes,
            )
        )
    metrics = (*run.info.metrics, *(m for m in upgraded.info.metrics if m.name == ANSWER_RATE))
    return Run(replace(run.info, labels=upgraded.info.labels, metrics=metrics), results)


def _matched_again(
    run: Run, traces: StoredRun, dataset: Dataset, threshold: float
) -> dict[str, Result]:
    """The stored chunks under today's matching, where the corpus and the passages are the same."""
    if dataset.fingerprints.get("corpus") != run.info.fingerprints.get("corpus"):
        return {}
    recorded = {m.name: m.definition for m in run.info.metrics if m.needs == "passages"}
    alike = [
        metric.name
        for scorer in builtin_scorers(recorded, threshold)
        for metric in scorer.metrics
        if metric.definition == recorded.get(metric.name)
    ]
    scoring = Scoring(run.info.primary, builtin_scorers(alike, threshold), threshold)
    observations = (
        dataset.observe(today, seen.trace)
        for seen in traces.observations()
        if (today := dataset.by_id.get(seen.question.case.id))
        and today.case.required_passages == seen.question.case.required_passages
    )
    return {result.id: result for result in scoring.results(observations)}


def _cases_in_git(project: Project, run: Run) -> dict[tuple[str, str], Case]:
    """The golden set at the commit that the baseline was recorded on, or else committed in."""
    gate, root = project.settings.gate, project.root
    path = str(run.info.config.get("golden", {}).get("path"))
    committed_in = git.last_change(root, gate.baseline_ref or "HEAD", gate.baseline)
    for commit in filter(None, [None if run.info.dirty else run.info.commit, committed_in]):
        with suppress(InputError, msgspec.DecodeError):
            baseline = git.file_at(root, commit, gate.baseline) or ""
            text = git.file_at(root, commit, path)
            if text and (commit == run.info.commit or run.info.id in baseline):
                rows = msgspec.json.Decoder(dict).decode_lines(text)
                cases = [case_from_row(path, row) for row in rows]
                return {(case.id, question_key(case)): case for case in cases}
    return {}
