"""`ragci golden gen`: has a model write a question from each of some passages, chosen by seed.

Each draft is checked, and batches are written until there are `golden.count` that are fit.
"""

import heapq
import math
import re
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, zip_longest
from typing import Any, Literal, NamedTuple, TypeAlias

from ragci.adapters.builtin import Bm25Index
from ragci.config.packaged import packaged_config
from ragci.config.settings import Mix, Settings
from ragci.contract import Document
from ragci.engine.project import Project
from ragci.engine.runs import estimate_cost
from ragci.errors import InputError, UntrustworthyError, did_you_mean
from ragci.golden.check import Wording
from ragci.golden.records import GENERATED, Candidate, Drop, Generated, origin_of
from ragci.golden.store import GoldenSet, GoldenStore, command_line, golden_store, required_corpus
from ragci.io.pool import concurrently
from ragci.llm.calls import (
    BOOLEAN,
    QUOTING_RULE,
    TEXT,
    Message,
    Prompt,
    Purpose,
    numbered,
    object_of,
    tagged,
)
from ragci.llm.model import BudgetSpent, Forecast, Model
from ragci.model.case import Case, Passage
from ragci.model.protocols import Console, Corpus
from ragci.record import fingerprint
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.text.folding import FoldedText, fold
from ragci.text.locate import copies
from ragci.text.tokens import chunk_spans, words
from ragci.text.wording import count, shortened

Kind: TypeAlias = Literal["single", "multi_hop", "unanswerable"]
_PASSAGE_CHARS, _FEWEST_WORDS = 700, 6
# A word that more passages share than this says nothing about which two belong together.
_MOST_HOLDERS = 20

_PASSAGES_A_QUESTION = 3
_MOST_DROPS_IN_A_ROW = 20
_SMALLEST_BATCH = 10


class Excerpt(NamedTuple):
    doc_id: str
    start: int
    text: str
    stratum: str | None


class Draft(NamedTuple):
    """A question still to be written: its kind, and the passages to write it from."""

    kind: Kind
    excerpts: tuple[Excerpt, ...]

    @property
    def id(self) -> str:
        return f"gen-{fingerprint(self.excerpts[0].text)[:10]}"


def sample(corpus: Iterable[Document], field: str | None, most: int, seed: int) -> list[Excerpt]:
    """Up to `most` passages, spread evenly over strata and over the documents of each."""
    kept: dict[str | None, list[tuple[int, int, Excerpt]]] = defaultdict(list)
    fields: set[str] = set()
    for document in corpus:
        fields.update(document.metadata)
        stratum = _stratum(document, field)
        drawn = [(int(fingerprint(seed, e.text), 16), e) for e in _excerpts(document, stratum)]
        for turn, (draw, excerpt) in enumerate(sorted(drawn)[:most]):
            push = heapq.heappush if len(kept[stratum]) < most else heapq.heappushpop
            push(kept[stratum], (-turn, -draw, excerpt))
    if field is not None and field not in fields:
        raise InputError(
            f"golden.stratify_by: no document has the metadata {field!r}."
            f"{did_you_mean(field, fields)}"
        )
    queues = [
        sorted(kept[s], reverse=True) for s in sorted(kept, key=lambda s: fingerprint(seed, s))
    ]
    in_turns = (entry[2] for turn in zip_longest(*queues) for entry in turn if entry)
    distinct: dict[str, Excerpt] = {}
    for excerpt in in_turns:
        distinct.setdefault(excerpt.text, excerpt)
    return list(distinct.values())[:most]


def plan_drafts(excerpts: Sequence[Excerpt], mix: Mix) -> Iterator[Draft]:
    """One draft for each passage, ordered so that stopping early keeps the shares of `mix`."""
    shares: dict[Kind, float] = {
        "single": 1 - mix.multi_hop - mix.unanswerable,
        "multi_hop": mix.multi_hop,
        "unanswerable": mix.unanswerable,
    }
    if shares["single"] < -1e-9:
        raise InputError("golden.mix: multi_hop and unanswerable add up to more than 1.")
    partners, planned = _Partners(excerpts), Counter[Kind]()
    for at, excerpt in enumerate(excerpts):
        owed = {kind: share * (at + 1) - planned[kind] for kind, share in shares.items()}
        kind = max(owed, key=owed.__getitem__)
        partner = partners.of(at) if kind == "multi_hop" else None
        kind = "single" if kind == "multi_hop" and partner is None else kind
        planned[kind] += 1
        yield Draft(kind, (excerpt,) if partner is None else (excerpt, partner))


def _stratum(document: Document, field: str | None) -> str | None:
    if field is not None:
        value = document.metadata.get(field)
        return None if value is None else str(value)
    folder, slash, _ = document.doc_id.partition("/")
    return folder if slash and not folder.endswith(":") else None


def _excerpts(document: Document, stratum: str | None) -> Iterator[Excerpt]:
    for start, end in chunk_spans(document.text, _PASSAGE_CHARS):
        text = document.text[start:end]
        if sum(not word.isdigit() for word in words(text)) >= _FEWEST_WORDS:
            yield Excerpt(document.doc_id, start, text, stratum)


class _Partners:
    """Finds the passage that shares the rarest words with another."""

    def __init__(self, excerpts: Sequence[Excerpt]) -> None:
        self._excerpts = excerpts
        self._holders: dict[str, list[int]] = defaultdict(list)
        for at, excerpt in enumerate(excerpts):
            for word in set(words(excerpt.text)):
                self._holders[word].append(at)

    def of(self, at: int) -> Excerpt | None:
        excerpt, shared = self._excerpts[at], defaultdict[int, float](float)
        for word in sorted(set(words(excerpt.text))):
            if len(holders := self._holders[word]) <= _MOST_HOLDERS:
                for other in holders:
                    shared[other] += math.log1p(len(self._excerpts) / len(holders))
        # One chunk could hold two neighbours, so a question on both needs no second hop.
        apart = [
            other
            for other in shared
            if self._excerpts[other].doc_id != excerpt.doc_id
            or abs(self._excerpts[other].start - excerpt.start) > 2 * _PASSAGE_CHARS
        ]
        return self._excerpts[max(apart, key=shared.__getitem__)] if apart else None


_NAME = "golden gen"
_SYSTEM = f"""\
You write test questions for a search system. Reply in JSON.

Write in the passage's language. Ask as a person would who has never seen the passage: name the \
subject, don't point to "the text", and use your own words rather than the passage's. A quote is \
one or two whole sentences, copied letter for letter. If the passage holds nothing worth asking \
about, leave `question` empty.

{QUOTING_RULE}"""
_REQUESTS: dict[Kind, str] = {
    "single": "Quote a fact from this passage, ask a question that the quote answers, and answer "
    "it briefly.",
    "multi_hop": "Quote a fact from each passage, ask one question that takes both to answer, and "
    "answer it briefly.",
    "unanswerable": "Ask a plausible, specific question on this passage's subject that neither it "
    "nor the rest of its document is likely to answer.",
}
_QUOTES: dict[Kind, tuple[str, ...]] = {
    "single": ("quote",),
    "multi_hop": ("quote_1", "quote_2"),
    "unanswerable": (),
}
_SHORTEST_QUOTE_BYTES, _CHUNKS_TO_CHECK = 10, 5


class Dropped(NamedTuple):
    reason: str
    question: str = ""


class _Unfit(Exception):
    """Why a question is unfit. The model is told, and gets one more try."""


class QuestionWriter:
    def __init__(self, model: Model, corpus: Corpus, stratum_name: str) -> None:
        self._model, self._stratum_name = model, stratum_name
        self._index = cache(lambda: Bm25Index(corpus, packaged_config("adapter/builtin")["index"]))
        self._searching = threading.Lock()

    def forecast(self, draft: Draft) -> Forecast:
        return self._model.forecast(_prompt(draft), Purpose(_NAME, question=draft.id))

    def write(self, draft: Draft) -> Case | Dropped:
        prompt, purpose = _prompt(draft), Purpose(_NAME, question=draft.id)
        for _ in range(2):
            call = self._model.ask(prompt, purpose)
            if call.verdict is None:
                return Dropped(str(call.error))
            if not (question := " ".join(call.verdict["question"].split())):
                return Dropped("the model found nothing to ask about")
            try:
                case = self._case(draft, question, call.verdict)
            except _Unfit as unfit:
                dropped = Dropped(str(unfit), question)
                retry = Message("user", f"That won't do: {unfit}. Try again.")
                messages = (*prompt.messages, Message("assistant", call.reply), retry)
                prompt = Prompt(prompt.system, messages, prompt.schema)
            else:
                return self._if_unanswered(case, purpose) if case.unanswerable else case
        return dropped

    def _case(self, draft: Draft, question: str, reply: dict[str, Any]) -> Case:
        first = draft.excerpts[0]
        pairs = zip(draft.excerpts, _QUOTES[draft.kind], strict=False)
        passages = tuple(_passage(excerpt, reply[field]) for excerpt, field in pairs)
        if needs_its_passage(question):
            raise _Unfit("the question makes no sense without the passage")
        if all(in_another_script(question, excerpt.text) for excerpt in draft.excerpts):
            raise _Unfit("the question is not in the passage's language")
        if passages and not reply["answer"].strip():
            raise _Unfit("the answer is empty")
        stratum = {} if first.stratum is None else {self._stratum_name: first.stratum}
        return Case(
            draft.id,
            question,
            passages,
            reply["answer"].strip() if passages else None,
            unanswerable=draft.kind == "unanswerable",
            strata={"kind": draft.kind, **stratum},
            multi_hop=draft.kind == "multi_hop",
            provenance={"origin": GENERATED, "model": self._model.name, "document": first.doc_id},
        )

    def _if_unanswered(self, case: Case, purpose: Purpose) -> Case | Dropped:
        """Drop an unanswerable question if a passage that the model didn't see answers it."""
        with self._searching:
            chunks = [chunk.text for chunk in self._index().search(case.question, _CHUNKS_TO_CHECK)]
        if not chunks:
            return case
        request = f"{numbered('chunk', chunks)}\n{tagged('question', case.question)}"
        system = f"Say in JSON whether the chunks answer the question.\n\n{QUOTING_RULE}"
        prompt = Prompt(system, (Message("user", request),), object_of(answered=BOOLEAN))
        call = self._model.ask(prompt, purpose)
        if call.verdict is None or call.verdict["answered"]:
            reason = call.error or "it was to be unanswerable, but the corpus answers it"
            return Dropped(reason, case.question)
        return case


def _prompt(draft: Draft) -> Prompt:
    shown = [f"{tagged('document', e.doc_id)}\n{tagged('passage', e.text)}" for e in draft.excerpts]
    quotes = _QUOTES[draft.kind]
    fields = [*quotes, "question", *(["answer"] if quotes else [])]
    request = Message("user", "\n\n".join([_REQUESTS[draft.kind], *shown]))
    return Prompt(_SYSTEM, (request,), object_of(**dict.fromkeys(fields, TEXT)))


def _passage(excerpt: Excerpt, quote: str) -> Passage:
    text = FoldedText(excerpt.text)
    found = copies(text, quote.strip()) or copies(text, quote.strip().strip("\"'“”«»….").strip())
    if not found:
        raise _Unfit("the quote is not in the passage")
    start, end = found[0]
    if len(fold(excerpt.text[start:end]).encode()) < _SHORTEST_QUOTE_BYTES:
        raise _Unfit("the quote is too short to answer anything")
    at = excerpt.start
    return Passage(excerpt.doc_id, at + start, at + end, excerpt.text[start:end])


_TEXT = (
    r"(?:the|this|that|these|both) (?:(?:given|provided|above|following|first|second|two) )?"
    r"(?:text|passage|excerpt|paragraph|snippet|chunk|document|article|context|section)s?"
)
_NEEDS_THE_PASSAGE = re.compile(
    "|".join(
        [
            rf"\b(?:according to|based on|as per) {_TEXT}\b(?! (?:of|on|about)\b)",
            rf"\b(?:in|from|by|of) {_TEXT}(?: above| provided| given)?\s*(?:[?,.:;]|$)",
            rf"\b{_TEXT} (?:say|said|state|mention|describe|discuss|suggest|list|refer)",
            r"\b(?:mentioned|described|stated|listed|discussed) (?:above|below|here|earlier)\b",
            r"\baccording to the author\b(?! of)",
            r"\b(?:laut|gemäß|im|in diesem) (?:dem )?(?:text|abschnitt|absatz)\b(?! de[rs])",
            r"\b(?:selon|d['’]après|dans) (?:le|ce) (?:texte|passage|document)\b(?! d[eu])",
            r"\b(?:según|en) (?:el|este) (?:texto|pasaje|documento)\b(?! del?\b)",
            r"\b(?:segundo|de acordo com) o (?:texto|trecho|documento)\b",
            r"\bsecondo il (?:testo|brano|documento)\b",
            r"(?:согласно|в) (?:этом[у]? )?(?:текст|отрывк)[уе]\b(?=\s*[?,])|согласно тексту",
            r"(?:وفق\S* لل|حسب ال|في هذا ال|في هذه ال)(?:نص|فقرة|مقطع)|في النص\s*[؟،]",
            r"根[据據](?:本文|文本|上文|文章|[这這]段|段落)|(?<![中英论論])文中|上述",
            r"本文(?:によると|では|中)|この文章|(?:본문|지문)에",
        ]
    ),
    re.IGNORECASE,
)


def needs_its_passage(question: str) -> bool:
    """Whether the question points to a text that its asker can't see, as in "the passage"."""
    return _NEEDS_THE_PASSAGE.search(question) is not None


def in_another_script(question: str, passage: str) -> bool:
    """The question has no letter of the script in which most of the passage is written."""
    main = _scripts(passage).most_common(1)
    return bool(main) and main[0][0] not in _scripts(question)


def _scripts(text: str) -> Counter[str]:
    scripts = Counter[str]()
    for letter in filter(str.isalpha, text):
        name = unicodedata.name(letter, "").partition(" ")[0]
        # Bytes weigh scripts about evenly. Japanese mixes three.
        scripts["CJK" if name in ("HIRAGANA", "KATAKANA") else name] += len(letter.encode())
    return scripts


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
