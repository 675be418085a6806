"""Pooling in the gate: `gate.pool`, and the checks on unrated results and new labels."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

import msgspec
from msgspec.structs import replace

from ragci.engine.dataset import Dataset, question_key
from ragci.engine.loading import load_dataset
from ragci.engine.project import Project
from ragci.engine.recordings import Recording, returned, run_path
from ragci.engine.scoring import Scoring
from ragci.errors import InputError
from ragci.gate import words
from ragci.gate.finding import Finding
from ragci.gate.merge_base import labelled_key
from ragci.gate.pairing import Pairing
from ragci.gate.rescoring import ALTERNATIVES, has_new_labels
from ragci.golden.pool import Pool, new_passages, with_fewer_labels
from ragci.golden.records import is_proposed
from ragci.judges.rater import LABELLED_BY, RaterKind
from ragci.metrics.digests import label_digests
from ragci.model.case import Case, Passage
from ragci.model.run import Result, Run
from ragci.model.run_file import StoredRun
from ragci.report.view import Block, Table
from ragci.stats.resampling import TOLERANCE
from ragci.stats.rule import Verdict
from ragci.text.wording import count, share, shortened, some

_QUOTE_CHARS = 400


class Pooling:
    """The two sides of a gate, with their ratings. It reads nothing until a check needs that."""

    def __init__(
        self,
        project: Project,
        baseline: Recording,
        stored: StoredRun,
        dataset: Dataset | None,
        committed: Mapping[str, str],
    ) -> None:
        """`committed` has the keys of a merge base's questions, since it ran on the branch's."""
        self._project, self._baseline, self._dataset = project, baseline, dataset
        self._committed = committed
        self._run = Recording("the run", stored.run, project.root / run_path(project), stored)
        self.missed = 0
        """How many questions this gate had the model rate."""

    @cached_property
    def pool(self) -> Pool:
        project, dataset = self._project, Dataset([], None, None)
        # A saved run can be gated where there is no golden set.
        with suppress(InputError):
            dataset = self._dataset or load_dataset(project)
        return Pool(project, dataset, self._run.run.info.primary)

    def rate(self, scoring: Scoring) -> StoredRun:
        """Have the model rate both sides, and return the run as it scores with the new labels."""
        pool, stored = self.pool, self._run.stored
        assert stored is not None
        before = pool.dataset.by_id
        sides = [returned(side, pool.dataset) for side in (self._run, self._baseline)]
        self.missed = len(pool.tasks(sides))
        try:
            pool.rate_by_model(sides)
        finally:
            pool.ratings.save(in_git=False)
        today = pool.dataset.by_id
        changed = {id_ for id_ in sides[0] if today[id_].case != before[id_].case}
        again = {
            seen.question.case.id: pool.dataset.observe_again(seen, today[seen.question.case.id])
            for seen in stored.observations(changed)
        }
        on_chunks = scoring.only(lambda metric: metric.needs == "passages")
        scored = {result.id: result for result in on_chunks.results(again.values())}
        results = [_with_scores(row, scored.get(row.id)) for row in stored.run.results]

        def lines() -> Iterator[bytes]:
            for row, line in zip(results, stored.lines(), strict=True):
                yield msgspec.json.encode(again[row.id]) if row.id in again else line

        rated = StoredRun(Run(stored.run.info, results), lines)
        self._run = Recording("the run", rated.run, self._run.traces, rated)
        return rated

    @cached_property
    def _earlier(self) -> dict[str, Case]:
        """Each question that has gained labels, as it was before."""
        now = {result.id: result for result in self._run.run.results}
        rows = (row for row in self._baseline.run.results if row.id in now)
        changed = {row.id: row for row in rows if has_new_labels(row, now[row.id])}
        earlier = {}
        for question in self.pool.dataset.questions if changed or self._committed else ():
            case = question.case
            row, key = changed.get(case.id), self._committed.get(case.id)
            if row:
                # Where its earlier version can't be told, all its alternatives count as new.
                bare = tuple(replace(each, alternatives=()) for each in case.required_passages)
                versions = (old for old in with_fewer_labels(case) if _was_scored_on(row, old))
                earlier[case.id] = next(versions, replace(case, required_passages=bare))
            if key and key != labelled_key(case):
                versions = (old for old in with_fewer_labels(case) if labelled_key(old) == key)
                if old := next(versions, None):
                    earlier[case.id] = old
        return earlier

    @cached_property
    def new_labels(self) -> dict[str, list[Passage]]:
        """By question: its first passages, or the alternatives that it has gained."""
        return {
            id_: passages
            for id_, old in self._earlier.items()
            if (passages := new_passages(old, self.pool.dataset.by_id[id_].case))
        }

    def unrated_in_run(self, ids: Collection[str]) -> list[str]:
        side = returned(self._run, self.pool.dataset, ids)
        return [id_ for id_ in ids if id_ in side and self.pool.unrated(id_, [side])]

    def one_sided(self, pairing: Pairing) -> set[str]:
        """The questions whose new labels may favour the run, as the baseline's side is unrated."""
        first = {id_ for id_, old in self._earlier.items() if not old.relevant}
        rows = self._baseline.run.results
        unlabelled = first | {row.id for row in rows if not (row.ranks or row.documents)}
        gains = {
            pairing.before[at].id
            for column in pairing.columns
            if column.metric.needs == "passages"
            for at, gain in enumerate(column.gains.tolist())
            if gain > TOLERANCE and pairing.before[at].id in self.new_labels
        }
        side = returned(self._baseline, self.pool.dataset, gains | (unlabelled if first else set()))
        unrated = {id_ for id_ in side if self.pool.unrated(id_, [side], self._rater_of(id_))}
        # Which questions got a first label may itself have been chosen by what the run found.
        return (unrated & gains) | (first if unrated & unlabelled else set())

    def _rater_of(self, id_: str) -> RaterKind:
        """The baseline's results must have had a rater as good as the one who gave the labels."""
        return "reference" if all(map(is_proposed, self.new_labels.get(id_, ()))) else "model"


def _with_scores(row: Result, new: Result | None) -> Result:
    if new is None:
        return row
    return replace(
        new,
        scores=row.scores | new.scores,
        unscored=row.unscored | new.unscored,
        trials={name: row.trials[name] for name in row.trials.keys() - new.scores} | new.trials,
        explanations=row.explanations,
        places=row.places,
    )


def _was_scored_on(row: Result, case: Case) -> bool:
    alternatives = label_digests(case).get(ALTERNATIVES)
    return row.key == question_key(case) and row.digests.get(ALTERNATIVES) == alternatives


def check_unrated(pairing: Pairing) -> Iterator[Finding]:
    """A question that got worse may have brought back another passage that is just as right."""
    blocking = {c.metric for c in pairing.comparisons if c.blocks}
    worse = {
        pairing.before[at].id: None
        for column in pairing.columns
        if column.metric.needs == "passages"
        for at in column.worse
        if column.metric.name in blocking
        or pairing.collapsed
        or "must_pass" in pairing.before[at].digests
    }
    if pairing.pooling and worse and (unrated := pairing.pooling.unrated_in_run(worse)):
        command = _pool_command(pairing)
        yield Finding(
            "unrated",
            "note",
            f"{len(unrated):,} of the {count(len(worse), 'question')} with worse retrieval "
            "brought back text that nobody has rated, and which may be right too. "
            f"`{command}` has it rated.",
            command=command,
            questions=tuple(unrated),
        )


def check_new_labels(pairing: Pairing) -> Iterator[Finding]:
    """New labels need no acceptance, so the reviewer is told of them."""
    if (pooling := pairing.pooling) is None:
        return
    if pooling.missed and (failures := pooling.pool.failures):
        failed = share(len(failures), pooling.missed, "missed question")
        is_many = len(failures) > pairing.settings.gate.max_missing * pooling.missed
        yield Finding(
            "rating_failed",
            "untrusted" if is_many else "warn",
            f"The model gave no rating for {failed}: {next(iter(failures.values()))}.",
            "Run the gate again, or have a person rate them:",
            _pool_command(pairing),
            tuple(failures),
        )
    if labels := pooling.new_labels:
        passages = [passage for each in labels.values() for passage in each]
        by_model = sum(LABELLED_BY in passage.extra for passage in passages)
        message = f"Both sides are scored with {count(len(passages), 'new label')}"
        message += f" ({by_model:,} model-labelled)" if by_model else ""
        message += f", for {some(list(labels), 5)}."
        if pairing.settings.gate.pool and by_model:
            message += " `ragci golden review` takes those that wait into the golden set."
        yield Finding("new_labels", "note", message, questions=tuple(labels))


def check_one_sided(pairing: Pairing) -> Iterator[Finding]:
    """A branch must not gain by labelling only what its own pipeline returned."""
    pooling = pairing.pooling
    if not (pooling and pooling.new_labels and (ids := pooling.one_sided(pairing))):
        return
    rows = [row for row in pairing.baseline.results if row.id not in ids]
    fair = dataclasses.replace(pairing, baseline=Run(pairing.baseline.info, rows))
    message = (
        f"The new labels of {count(len(ids), 'question')} may favour this change, since nobody "
        "has rated all that the baseline returned."
    )
    advice = "Have both sides rated:", _pool_command(pairing), tuple(sorted(ids))
    drops = [c for c in fair.comparisons if c.blocks]
    if drops and not pairing.blocks:
        message += f" Without those questions: {words.outcome(drops[0], fair)}"
        yield Finding("one_sided_labels", "block", message, *advice)
    elif _has_improved(pairing) and not _has_improved(fair):
        message += " So it doesn't count as an improvement."
        yield Finding("one_sided_labels", "warn", message, *advice)


def _has_improved(pairing: Pairing) -> bool:
    return pairing.primary is not None and pairing.primary.verdict == Verdict.IMPROVED


def _pool_command(pairing: Pairing) -> str:
    gate = pairing.settings.gate
    targets = {"gate.baseline_ref": gate.baseline_ref, "gate.against": gate.against}
    return pairing.command("golden pool", *(f"{key}={ref}" for key, ref in targets.items() if ref))


def label_table(pairing: Pairing) -> list[Block]:
    """The new labels, for whoever reviews the change."""
    if pairing.pooling is None or not pairing.pooling.new_labels:
        return []
    today = pairing.pooling.pool.dataset.by_id
    rows = [
        [
            f"{id_}  {today[id_].case.question}",
            passage.doc_id or "",
            shortened(" ".join((passage.text or "The whole document.").split()), _QUOTE_CHARS),
            str(passage.extra.get(LABELLED_BY, "")),
        ]
        for id_, passages in pairing.pooling.new_labels.items()
        for passage in passages
    ]
    columns = ["Question", "Document", "Passage", "By"]
    return [Table("New labels", columns, rows, short=20, detail=True)]
