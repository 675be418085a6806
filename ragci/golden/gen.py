"""`ragci golden gen`: has questions written in batches, until there are `golden.count`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from ragci.config.settings import Settings
from ragci.engine.forecasts import estimate_cost
from ragci.engine.project import Project
from ragci.errors import InputError, UntrustworthyError
from ragci.golden.drafting import Draft, Dropped, QuestionWriter, plan_drafts, sample
from ragci.golden.records import GENERATED, Candidate, Drop, Generated, origin_of
from ragci.golden.similarity import Wording
from ragci.golden.store import GoldenSet, GoldenStore, command_line, golden_store, required_corpus
from ragci.io.pool import concurrently
from ragci.llm.costs import BudgetSpent
from ragci.llm.model import Forecast, Model
from ragci.model.case import Case
from ragci.model.protocols import Console, Corpus
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.text.wording import count, shortened

_PASSAGES_A_QUESTION = 3
_MOST_DROPS_IN_A_ROW = 20
_SMALLEST_BATCH = 10


class Generation:
    """One `golden gen`. It saves after each batch, and counts what earlier ones wrote."""

    def __init__(self, store: GoldenStore, corpus: Corpus, model: Model, settings: Settings):
        self._store, self._settings, keys = store, settings, settings.golden
        golden = store.read()
        known = golden.known
        generated = [id_ for id_, case in known.items() if origin_of(case) == GENERATED]
        rejected = sum(map(golden.is_rejected, generated))
        self._earlier = len(generated) - rejected
        self._missing = max(0, keys.count - self._earlier)
        self._most_passages = _PASSAGES_A_QUESTION * keys.count + rejected
        self._excerpts = sample(corpus, keys.stratify_by, self._most_passages, settings.seed)
        if not self._excerpts:
            raise InputError("corpus.path: its documents hold too little text to ask about.")
        self._drafts = [d for d in plan_drafts(self._excerpts, keys.mix) if d.id not in known]
        self._writer = QuestionWriter(model, corpus, keys.stratify_by or "folder")
        self._wordings = [Wording.of(case.question) for case in known.values()]
        self._kinds = Counter[str]()
        self._dropped: dict[str, list[str]] = defaultdict(list)
        self._drops_in_a_row = 0
        self._error: UntrustworthyError | None = None

    @property
    def failed(self) -> bool:
        return self._must_stop or not self._kinds.total() + self._earlier

    @property
    def _must_stop(self) -> bool:
        return self._error is not None or self._drops_in_a_row >= _MOST_DROPS_IN_A_ROW

    def forecasts(self) -> list[Forecast]:
        return [self._writer.forecast(draft) for draft in self._drafts[: self._missing]]

    def run(self, console: Console) -> Generated:
        concurrency, drafts = self._settings.runner.concurrency, iter(self._drafts)
        size = max(_SMALLEST_BATCH, 2 * concurrency)
        with console.progress("Candidates", self._missing) as advance:
            while not self._must_stop and (batch := list(islice(drafts, min(size, self._missing)))):
                written: dict[Draft, Case | Dropped | None] = {}
                try:
                    written.update(concurrently(self._write, batch, concurrency))
                except UntrustworthyError as error:
                    self._error = error
                finally:
                    with self._store.editing() as golden:
                        for _ in self._keep(filter(None, map(written.get, batch)), golden):
                            advance()
        with self._store.editing() as golden:
            for candidate in golden.waiting if self._settings.golden.accept_all else ():
                if origin_of(candidate.case) == GENERATED and not candidate.doubts:
                    golden.accept(candidate.case)
        drops = [
            Drop(reason, len(questions), questions[0])
            for reason, questions in self._dropped.items()
        ]
        return Generated(
            written=self._kinds.total(),
            kinds=dict(self._kinds),
            earlier=self._earlier,
            dropped=sorted(drops, key=lambda drop: -drop.passages),
            stopped=self._why_short() if self._missing else None,
            to_review=len(golden.waiting),
            questions=len(golden.cases),
        )

    def _write(self, draft: Draft) -> Case | Dropped | None:
        try:
            return self._writer.write(draft)
        except BudgetSpent as refusal:
            # Held back, so that the calls that were paid for still give their candidates.
            self._error = self._error or refusal
            return None

    def _keep(self, written: Iterable[Case | Dropped], golden: GoldenSet) -> Iterable[Case]:
        """Add the new questions as candidates, and yield each."""
        for case in written:
            wording = Wording.of(case.question)
            if isinstance(case, Dropped) or any(map(wording.resembles, self._wordings)):
                reason = case.reason if isinstance(case, Dropped) else "it repeats another question"
                self._dropped[reason].append(case.question)
                self._drops_in_a_row += 1
                continue
            self._wordings.append(wording)
            self._kinds[case.strata["kind"]] += 1
            self._missing, self._drops_in_a_row = self._missing - 1, 0
            if case.id not in golden.cases:
                golden.candidates.setdefault(case.id, Candidate(case))
            yield case

    def _why_short(self) -> str:
        if self._must_stop:
            gave_up = f"Stopped after {self._drops_in_a_row} passages in a row gave no candidate."
            return str(self._error or f"{gave_up} Try another llm.model.")
        if (passages := len(self._excerpts)) < self._most_passages:
            return f"The corpus has {passages:,} passages, and each gives one question at most."
        return (
            f"Stopped after {_PASSAGES_A_QUESTION} passages a question. Another seed tries others."
        )


def generation_view(result: Generated, golden: str, next_step: str) -> View:
    title = f"Wrote {count(result.written, 'model-generated candidate')}"
    if result.kinds:
        title += ": " + ", ".join(f"{many:,} {kind}" for kind, many in result.kinds.items())
    blocks: list[Block] = [Paragraph(result.stopped, "warning")] if result.stopped else []
    if result.earlier:
        blocks.append(Paragraph(f"{result.earlier:,} from before count toward golden.count."))
    if result.dropped:
        rows = [[f"{d.passages:,}", d.reason, shortened(d.example, 80)] for d in result.dropped]
        blocks.append(Table("Dropped", ["Passages", "Why", "Such as"], rows, (0,), 10))
    waiting = f"; {result.to_review:,} more wait for review" if result.to_review else ""
    blocks.append(Paragraph(f"{golden} has {count(result.questions, 'question')}{waiting}."))
    if result.questions or result.to_review:
        blocks += [Paragraph("Next:"), Commands([next_step])]
    return View(title, "warning" if result.stopped else "good", blocks)


OUTPUT = Generated


def execute(project: Project) -> Outcome:
    generation = _generation(project)
    result = generation.run(project.console)
    step = command_line(project, "golden review" if result.to_review else "golden check")
    view = generation_view(result, project.settings.golden.path, step)
    return Outcome(result, view, "untrustworthy" if generation.failed else "ok")


def plan(project: Project) -> Outcome:
    calls = _generation(project).forecasts()
    more = Paragraph("Retries, dropped candidates and checks of unanswerable questions add calls.")
    title = f"{count(len(calls), 'candidate')} would be written"
    return planned(title, [more], estimate_cost(project, calls), candidates=len(calls))


def _generation(project: Project) -> Generation:
    corpus = required_corpus(project, "golden gen")
    return Generation(golden_store(project), corpus, project.model(), project.settings)
