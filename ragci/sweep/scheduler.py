"""A sweep's one table of scores, which it fills from an interrupted sweep's work or by jobs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean, median

from ragci.errors import InputError
from ragci.model.run import LATENCY
from ragci.stats.resampling import TOLERANCE
from ragci.sweep.launcher import Launcher, LaunchError
from ragci.sweep.planner import Plan
from ragci.sweep.worker import Fault, Job, Trial, Variant
from ragci.text.wording import count

_ASKED_AGAIN = 8


class Scheduler:
    def __init__(self, plan: Plan, launcher: Launcher) -> None:
        self._plan, self._launcher, self._console = plan, launcher, plan.project.console
        self._journal = plan.worker.journal(plan.signature())
        self._table: dict[Variant, dict[str, Trial]] = defaultdict(dict)
        self._journaled: dict[str, dict[str, Trial]] = defaultdict(dict)
        """By the variant's key. A trial enters the table only when the sweep comes to ask it."""
        self._faults: dict[Variant, Fault] = {}
        self._homes: dict[str, str] = {}
        """The worker that has each index."""
        self._spent = 0.0
        self.warnings: dict[Variant, list[str]] = {}
        self.effort: dict[str, float] = defaultdict(float)
        self.resumed = 0

    @property
    def evaluations(self) -> int:
        return sum(map(len, self._table.values()))

    def trials(self, variant: Variant, ids: Sequence[str]) -> list[Trial]:
        """The variant's scores on those of the questions that it has been asked."""
        known = self._table[variant]
        return [known[id_] for id_ in ids if id_ in known]

    def costs(self, variant: Variant, ids: Sequence[str]) -> dict[str, float]:
        """What one of these questions costs: the mean, or for latency the median."""
        costs = defaultdict(list)
        for trial in self.trials(variant, ids):
            for name, cost in trial.costs.items():
                costs[name].append(cost)
        return {name: (median if name == LATENCY else fmean)(costs[name]) for name in costs}

    def fault(self, variant: Variant, ids: Sequence[str]) -> Fault | None:
        """A variant is out once a run on all these questions could no longer be trusted."""
        trials = self.trials(variant, ids)
        if variant in self._faults or not trials:
            return self._faults.get(variant)
        reasons = Counter(trial.unscored.reason for trial in trials if trial.unscored)
        allowed = self._plan.settings.gate.max_missing * len(ids) + TOLERANCE
        if reasons.total() > min(allowed, len(trials) / 2):
            lost = f"no score on {reasons.total():,} of {len(trials):,} questions"
            return Fault("failed", f"{lost}: {reasons.most_common(1)[0][0]}")
        if len(trials) == len(ids) and all(trial.score is None for trial in trials):
            return Fault("failed", "the metric applies to none of the questions")
        return None

    def ask(self, label: str, variants: Sequence[Variant], ids: Sequence[str]) -> None:
        """Ask each variant those of the questions that it has no score for."""
        missing = self._missing(dict.fromkeys(variants, ids))
        self.resumed += len(self._reuse(missing))
        missing = self._missing(missing)
        if missing and self._launcher.is_parallel:
            self._console.note(f"{label}: {count(len(missing), 'configuration')}")
        homes = defaultdict(list)
        for variant in missing:
            if variant.index in self._homes:
                homes[self._homes[variant.index]].append(variant)
        if homes:
            # First where the indexes are. What that leaves undone is built again, anywhere.
            jobs = [self._job(label, homes[home], missing, home) for home in homes]
            with suppress(LaunchError):
                self._launch(jobs)
        self._ask_anywhere(label, self._missing(missing))

    def resume(self) -> list[int]:
        """Take up an interrupted sweep. Returns how many questions it had asked each variant.

        A service or an index may have changed in ways that no file shows, so a few of them are
        asked again. Only chunks are compared, because a model words its answer anew each time.
        """
        if not self._plan.settings.sweep.resume:
            self._journal.forget_earlier()
        self._read_journal()
        progress = [len(self._journaled[variant.key]) for variant in self._plan.variants]
        variant = max(self._plan.measured, key=lambda variant: len(self._journaled[variant.key]))
        earlier = self._journaled[variant.key]
        ids = [id_ for id_ in self._plan.ids if id_ in earlier][:_ASKED_AGAIN]
        checked = {id_: earlier.pop(id_) for id_ in ids}
        if not checked:
            return progress
        self.ask("Checking the earlier work", [variant], ids)
        now = self._table[variant]
        if all(id_ in now and _chunks(now[id_]) == _chunks(checked[id_]) for id_ in checked):
            self._console.note("Resuming an interrupted sweep; sweep.resume=false starts anew.")
            return progress
        self._console.note("Starting anew: the pipeline has changed since the interrupted sweep.")
        self._journal.forget_earlier()
        for known in (self._journaled, self._table, self._faults):
            known.clear()
        return []

    def finish(self) -> None:
        """The journal removes the files that it has read, so that nothing is resumed."""
        self._read_journal()
        self._journal.finished = True

    def _ask_anywhere(
        self, label: str, missing: dict[Variant, list[str]], is_retry: bool = False
    ) -> None:
        """A variant that kills its worker must not end the sweep, so it is singled out."""
        if not missing:
            return
        try:
            self._launch([self._job(label, batch, missing) for batch in self._packed(missing)])
            return
        except LaunchError as error:
            reason = str(error)
        try:
            # An empty job shows whether the launcher itself is at fault.
            self._launch([self._job(label, [], missing)])
        except LaunchError as error:
            raise InputError(f"hydra/launcher can't run a job: {error}") from error
        left = list(self._missing(missing).items())
        # One death may be the machine's doing.
        if is_retry and len(missing) == len(left) == 1:
            self._faults[left[0][0]] = Fault("failed", reason)
            return
        self._console.warn(f"Trying the unfinished jobs again after: {reason}")
        for half in (left[: len(left) // 2], left[len(left) // 2 :]):
            self._ask_anywhere(label, dict(half), is_retry=True)

    def _packed(self, missing: dict[Variant, list[str]]) -> list[list[Variant]]:
        """Variants that share an index, or whose indexes may overwrite each other, share a job."""
        indexes = defaultdict(list)
        for variant in missing:
            is_alone = self._plan.worker.configuration(variant.point).independent
            indexes[variant.index if is_alone else None].append(variant)
        parts = list(indexes.values())
        most = min(len(parts), self._launcher.most_jobs or len(parts))
        return [[variant for part in parts[at::most] for variant in part] for at in range(most)]

    def _job(
        self,
        label: str,
        batch: list[Variant],
        missing: dict[Variant, list[str]],
        home: str | None = None,
    ) -> Job:
        """It may spend its share of what is left of the cap on cost."""
        cap = self._plan.settings.runner.max_cost
        share = None if cap is None else (cap - self._spent) * len(batch) / len(missing)
        return Job(label, {v: missing[v] for v in batch}, self._journal.signature, share, home)

    def _launch(self, jobs: list[Job]) -> None:
        try:
            replies = self._launcher.launch(jobs)
        except LaunchError:
            # What the lost jobs had finished is in the journal.
            self._read_journal()
            self._pay([trial for job in jobs for trial in self._reuse(job.questions)])
            raise
        for reply in replies:
            self._faults |= reply.faults
            self.warnings |= reply.warnings
            for kind, amount in reply.effort.items():
                self.effort[kind] += amount
            for variant, trials in reply.trials.items():
                self._table[variant] |= trials
                self._pay(list(trials.values()))
                loaded = self._plan.worker.configuration(variant.point)
                if self._launcher.keeps_workers and loaded.builds and loaded.independent:
                    self._homes[variant.index] = reply.worker

    def _pay(self, trials: list[Trial]) -> None:
        repeats = self._plan.settings.runner.repeats
        self._spent += repeats * sum(trial.costs.get("cost_usd", 0) for trial in trials)

    def _missing(self, wanted: Mapping[Variant, Sequence[str]]) -> dict[Variant, list[str]]:
        missing = {v: [id_ for id_ in wanted[v] if id_ not in self._table[v]] for v in wanted}
        return {v: ids for v, ids in missing.items() if ids and v not in self._faults}

    def _reuse(self, missing: dict[Variant, list[str]]) -> list[Trial]:
        """Move those of the trials that the journal has into the table."""
        reused: list[Trial] = []
        for variant, ids in missing.items():
            journaled = self._journaled[variant.key]
            found = {id_: journaled.pop(id_) for id_ in ids if id_ in journaled}
            self._table[variant] |= found
            reused += found.values()
        return reused

    def _read_journal(self) -> None:
        for key, id_, trial in self._journal.unread():
            self._journaled[key][id_] = trial


def _chunks(trial: Trial) -> str | None:
    return trial.result.digests.get("chunks")
