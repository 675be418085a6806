"""`ragci golden gen`: has a model write a question from each of some passages, chosen by seed.

Each draft is checked, and batches are written until there are `golden.count` that are fit.
"""

import re
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from ragci.adapters.builtin import Bm25Index
from ragci.config.packaged import packaged_config
from ragci.contract import Document
from ragci.engine.project import Project
from ragci.engine.runs import estimate_cost
from ragci.errors import InputError, UntrustworthyError, did_you_mean
from ragci.golden.duplicates import LooseIndex
from ragci.golden.records import GENERATED, Candidate, origin_of
from ragci.golden.store import command_line, golden_store, required_corpus
from ragci.io.pool import concurrently
from ragci.judges.rater import quoted_in
from ragci.llm import calls
from ragci.llm.calls import QUOTING_RULE, Message, Prompt, Purpose, object_of, tagged
from ragci.model.case import Case, Passage
from ragci.record import Record, fingerprint
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.text.folding import fold
from ragci.text.tokens import chunk_spans, words
from ragci.text.wording import aside, count, shortened

_PASSAGE_CHARS, _FEWEST_WORDS = 700, 6
_SHORTEST_QUOTE_BYTES = 10
_CHUNKS_TO_CHECK, _PARTNERS_TO_TRY = 5, 10
_PASSAGES_A_QUESTION = 3
_MOST_DROPS_IN_A_ROW = 20
_SMALLEST_BATCH = 10
_GAVE_UP = (
    f"Stopped after {_MOST_DROPS_IN_A_ROW} passages in a row gave no candidate. "
    "Try another llm.model."
)
_SYSTEM = f"""\
You write test questions for a search system. Reply in JSON.

Write in the passage's language. Ask as a person would who has never seen the passage: name the \
subject, don't point to "the text", and use your own words rather than the passage's. A quote is \
one or two whole sentences, copied letter for letter. If the passage holds nothing worth asking \
about, leave `question` empty.

{QUOTING_RULE}"""
_REQUESTS = {
    "single": "Quote a fact from this passage, ask a question that the quote answers, and answer "
    "it briefly.",
    "multi_hop": "Quote a fact from each passage, ask one question that takes both to answer, and "
    "answer it briefly.",
    "unanswerable": "Ask a plausible, specific question on this passage's subject that neither it "
    "nor the rest of its document is likely to answer.",
}
_QUOTES = {"single": ["quote"], "multi_hop": ["quote_1", "quote_2"], "unanswerable": []}
_TEXT = (
    r"(?:the|this|that|these|both) (?:(?:given|provided|above|following|first|second|two) )?"
    r"(?:text|passage|excerpt|paragraph|snippet|chunk|document|article|context|section)s?"
)
NEEDS_ITS_PASSAGE = re.compile(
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
"""A question that points to a text which its asker can't see."""


class Drop(Record, frozen=True):
    """Passages that gave no candidate, for one reason."""

    reason: str
    passages: int
    example: str


class Generated(Record, frozen=True):
    """The result of `golden gen`."""

    written: int
    kinds: dict[str, int]
    earlier: int
    """Generated questions that were already accepted or waiting."""
    dropped: list[Drop]
    stopped: str | None
    """Why it ended short of `golden.count`."""
    to_review: int
    questions: int
    """In the golden set now."""


OUTPUT = Generated


class _Draft(NamedTuple):
    """A question still to be written. An excerpt's `extra` holds its stratum."""

    id: str
    kind: str
    excerpts: list[Passage]

    @property
    def request(self) -> tuple[Prompt, Purpose]:
        parts = [_REQUESTS[self.kind]]
        for excerpt in self.excerpts:
            document = tagged("document", excerpt.doc_id or "")
            parts.append(f"{document}\n{tagged('passage', str(excerpt.text))}")
        quotes = _QUOTES[self.kind]
        fields = [*quotes, "question", "answer"] if quotes else ["question"]
        schema = object_of(**dict.fromkeys(fields, calls.TEXT))
        prompt = Prompt(_SYSTEM, (Message("user", "\n\n".join(parts)),), schema)
        return prompt, Purpose("golden gen", question=self.id)


class _Generation:
    """One `golden gen`. It saves after each batch, and counts what earlier ones wrote."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.model = project.model()
        golden, wanted = golden_store(project).read(), project.settings.golden.count
        known = golden.known
        generated = [id_ for id_, case in known.items() if origin_of(case) == GENERATED]
        rejected = sum(map(golden.is_rejected, generated))
        self.earlier = len(generated) - rejected
        self.missing = max(0, wanted - self.earlier)
        corpus = required_corpus(project, "golden gen")
        self.excerpts = _sample(project, corpus, _PASSAGES_A_QUESTION * wanted + rejected)
        self.drafts = (each for each in _drafts(project, self.excerpts) if each.id not in known)
        self._asked = LooseIndex[Case]()
        for case in known.values():
            self._asked.add(case.question, case)
        self._index = cache(lambda: _index_of(corpus))
        self._searching = threading.Lock()
        self.kinds = Counter[str]()
        self.dropped: dict[str, list[str]] = defaultdict(list)
        self._drops_in_a_row = 0
        self.failure: str | None = None

    def run(self, advance: Callable[[], None]) -> None:
        workers = self._project.settings.runner.concurrency
        size = max(_SMALLEST_BATCH, 2 * workers)
        while not self.failure and (batch := list(islice(self.drafts, min(size, self.missing)))):
            written = {draft.id: reply for draft, reply in concurrently(self._try, batch, workers)}
            with golden_store(self._project).editing() as golden:
                for case, flaw in filter(None, (written[draft.id] for draft in batch)):
                    if self._is_kept(case, flaw) and case.id not in golden.cases:
                        golden.candidates.setdefault(case.id, Candidate(case))
                        advance()

    def _is_kept(self, case: Case, flaw: str | None) -> bool:
        """Count the question as written or as dropped."""
        if flaw or self._asked.find(case.question):
            self.dropped[flaw or "it repeats another question"].append(case.question)
            self._drops_in_a_row += 1
            if self._drops_in_a_row == _MOST_DROPS_IN_A_ROW:
                self.failure = _GAVE_UP
            return False
        self._asked.add(case.question, case)
        self.kinds[case.strata["kind"]] += 1
        self.missing -= 1
        self._drops_in_a_row = 0
        return True

    def _try(self, draft: _Draft) -> tuple[Case, str | None] | None:
        try:
            return None if self.failure else self._write(draft)
        except UntrustworthyError as error:
            # Held back, so that the calls that were paid for still give their candidates.
            self.failure = str(error)
            return None

    def _write(self, draft: _Draft) -> tuple[Case, str | None]:
        """The question, and why it is unfit. The model is told why, and gets one more try."""
        prompt, purpose = draft.request
        for _ in range(2):
            call = self.model.ask(prompt, purpose)
            if call.verdict is None or not call.verdict["question"].strip():
                return Case(draft.id, ""), call.error or "the model found nothing to ask about"
            case = self._case(draft, call.verdict)
            if not (flaw := _flaw(draft, case)):
                if case.unanswerable:
                    flaw = self._answered(case, purpose)
                break
            retry = Message("user", f"That won't do: {flaw}. Try again.")
            messages = *prompt.messages, Message("assistant", call.reply), retry
            prompt = Prompt(prompt.system, messages, prompt.schema)
        return case, flaw

    def _case(self, draft: _Draft, reply: dict[str, Any]) -> Case:
        first = draft.excerpts[0]
        quotes = [reply[field].strip() for field in _QUOTES[draft.kind]]
        passages = [
            quoted_in(excerpt, quote) or quoted_in(excerpt, quote.strip("\"'“”«»…."))
            for excerpt, quote in zip(draft.excerpts, quotes, strict=False)
        ]
        return Case(
            draft.id,
            " ".join(reply["question"].split()),
            tuple(filter(None, passages)),
            reply.get("answer", "").strip() or None,
            unanswerable=draft.kind == "unanswerable",
            strata={"kind": draft.kind, **first.extra},
            multi_hop=draft.kind == "multi_hop",
            provenance={"origin": GENERATED, "model": self.model.name, "document": first.doc_id},
        )

    def _answered(self, case: Case, purpose: Purpose) -> str | None:
        """An unanswerable question is unfit if a passage that the model didn't see answers it."""
        with self._searching:
            chunks = [chunk.text for chunk in self._index().search(case.question, _CHUNKS_TO_CHECK)]
        if not chunks:
            return None
        request = f"{calls.numbered('chunk', chunks)}\n{tagged('question', case.question)}"
        system = f"Say in JSON whether the chunks answer the question.\n\n{QUOTING_RULE}"
        prompt = Prompt(system, (Message("user", request),), object_of(answered=calls.BOOLEAN))
        call = self.model.ask(prompt, purpose)
        if call.verdict and call.verdict["answered"]:
            return "it was to be unanswerable, but the corpus answers it"
        return call.error


def execute(project: Project) -> Outcome:
    generation = _Generation(project)
    with project.console.progress("Candidates", generation.missing) as advance:
        generation.run(advance)
    with golden_store(project).editing() as golden:
        if project.settings.golden.accept_all:
            for candidate in golden.waiting:
                if origin_of(candidate.case) == GENERATED and not candidate.doubts:
                    golden.accept(candidate.case)
    drops = [Drop(reason, len(asked), asked[0]) for reason, asked in generation.dropped.items()]
    exhausted = (
        f"The draw from the corpus has {count(len(generation.excerpts), 'passage')}, and each "
        "gives one question at most. In a larger corpus, another seed draws others."
    )
    result = Generated(
        written=generation.kinds.total(),
        kinds=dict(generation.kinds),
        earlier=generation.earlier,
        dropped=sorted(drops, key=lambda drop: -drop.passages),
        stopped=(generation.failure or exhausted) if generation.missing else None,
        to_review=len(golden.waiting),
        questions=len(golden.cases),
    )
    has_failed = generation.failure or not (result.written or result.earlier)
    return Outcome(result, _view(project, result), "untrustworthy" if has_failed else "ok")


def _view(project: Project, result: Generated) -> View:
    kinds = ", ".join(f"{many:,} {kind}" for kind, many in result.kinds.items())
    title = f"Wrote {count(result.written, 'model-generated candidate')}{aside(kinds)}"
    blocks: list[Block] = [Paragraph(result.stopped, "warning")] if result.stopped else []
    if result.earlier:
        blocks.append(Paragraph(f"{result.earlier:,} from before count toward golden.count."))
    if result.dropped:
        rows = [[f"{d.passages:,}", d.reason, shortened(d.example, 80)] for d in result.dropped]
        blocks.append(Table("Dropped", ["Passages", "Why", "Such as"], rows, (0,), 10))
    if result.questions or result.to_review:
        text = f"{project.settings.golden.path} has {count(result.questions, 'question')}"
        step = command_line(project, "golden review" if result.to_review else "golden check")
        blocks += [Paragraph(f"{text}, and {result.to_review:,} wait. Next:"), Commands([step])]
    return View(title, "warning" if result.stopped else "good", blocks)


def plan(project: Project) -> Outcome:
    generation = _Generation(project)
    drafts = list(islice(generation.drafts, generation.missing))
    cost = estimate_cost(project, [generation.model.forecast(*draft.request) for draft in drafts])
    more = Paragraph("Retries, dropped candidates and checks of unanswerable questions add calls.")
    title = f"{count(len(drafts), 'candidate')} would be written"
    return planned(title, [more], cost, candidates=len(drafts))


def _sample(project: Project, corpus: Iterable[Document], most: int) -> list[Passage]:
    """Up to `most` passages, spread evenly over strata and over the documents of each."""
    field, seed = project.settings.golden.stratify_by, project.settings.seed
    strata: dict[str, list[tuple[int, Passage]]] = defaultdict(list)
    fields: set[str] = set()

    def draw(entry: tuple[int, Passage]) -> tuple[int, str]:
        """Each document's first passage comes before any document's second."""
        return entry[0], fingerprint(seed, entry[1].text)

    for document in corpus:
        fields.update(document.metadata)
        stratum = _stratum(document, field)
        tags = {} if stratum is None else {field or "folder": stratum}
        excerpts = sorted(_excerpts(document, tags), key=lambda each: fingerprint(seed, each.text))
        kept = strata[fingerprint(seed, stratum)]
        kept += enumerate(excerpts[:most])
        if len(kept) > 2 * most:
            kept[:] = sorted(kept, key=draw)[:most]
    if field and field not in fields:
        hint = did_you_mean(field, fields)
        raise InputError(f"golden.stratify_by: no document has the metadata {field!r}.{hint}")
    turns = zip_longest(*(sorted(strata[key], key=draw) for key in sorted(strata)))
    distinct = {excerpt.text: excerpt for turn in turns for _, excerpt in filter(None, turn)}
    if not distinct:
        raise InputError("corpus.path: its documents hold too little text to ask about.")
    return list(distinct.values())[:most]


def _stratum(document: Document, field: str | None) -> str | None:
    """The value of that metadata field, or else the top folder. A URL's scheme is no folder."""
    if field:
        value = document.metadata.get(field)
        return None if value is None else str(value)
    folder, slash, _ = document.doc_id.partition("/")
    return folder if folder and slash and not folder.endswith(":") else None


def _excerpts(document: Document, tags: dict[str, str]) -> Iterator[Passage]:
    for start, end in chunk_spans(document.text, _PASSAGE_CHARS):
        text = document.text[start:end]
        if sum(not word.isdigit() for word in words(text)) >= _FEWEST_WORDS:
            yield Passage(document.doc_id, start, end, text, extra=tags)


def _drafts(project: Project, excerpts: Sequence[Passage]) -> Iterator[_Draft]:
    """One for each passage, ordered so that stopping early keeps the shares of `golden.mix`."""
    mix, planned = project.settings.golden.mix, Counter[str]()
    single = 1 - mix.multi_hop - mix.unanswerable
    if single < -1e-9:
        raise InputError("golden.mix: multi_hop and unanswerable add up to more than 1.")
    shares = {"single": single, "multi_hop": mix.multi_hop, "unanswerable": mix.unanswerable}
    index = _index_of(Document(str(at), str(each.text)) for at, each in enumerate(excerpts))
    for at, excerpt in enumerate(excerpts, 1):
        kind = max(shares, key=lambda name: shares[name] * at - planned[name])
        partners = []
        if kind == "multi_hop":
            hits = index.search(str(excerpt.text), _PARTNERS_TO_TRY)
            alike = (excerpts[int(hit.doc_id or 0)] for hit in hits)
            partners = [other for other in alike if _are_apart(excerpt, other)][:1]
            kind = "multi_hop" if partners else "single"
        planned[kind] += 1
        yield _Draft(f"gen-{fingerprint(excerpt.text)[:10]}", kind, [excerpt, *partners])


def _are_apart(one: Passage, other: Passage) -> bool:
    """One chunk could hold two neighbours, so a question on both needs no second hop."""
    distance = abs((one.char_start or 0) - (other.char_start or 0))
    return one.doc_id != other.doc_id or distance > 2 * _PASSAGE_CHARS


def _index_of(documents: Iterable[Document]) -> Bm25Index:
    return Bm25Index(documents, packaged_config("adapter/builtin")["index"])


def _flaw(draft: _Draft, case: Case) -> str | None:
    sizes = [len(fold(str(passage.text)).encode()) for passage in case.required_passages]
    if len(sizes) < len(_QUOTES[draft.kind]):
        return "the quote is not in the passage"
    if any(size < _SHORTEST_QUOTE_BYTES for size in sizes):
        return "the quote is too short to answer anything"
    if NEEDS_ITS_PASSAGE.search(case.question):
        return "the question makes no sense without the passage"
    if all(in_another_script(case.question, str(each.text)) for each in draft.excerpts):
        return "the question is not in the passage's language"
    if not (case.reference_answer or case.unanswerable):
        return "the answer is empty"
    return None


def in_another_script(question: str, passage: str) -> bool:
    """The question has no letter of the script in which most of the passage is written."""
    return any(main not in _scripts(question) for main, _ in _scripts(passage).most_common(1))


def _scripts(text: str) -> Counter[str]:
    scripts = Counter[str]()
    for letter in filter(str.isalpha, text):
        name = unicodedata.name(letter, "").partition(" ")[0]
        # Bytes weigh scripts about evenly. Japanese mixes three.
        scripts["CJK" if name in ("HIRAGANA", "KATAKANA") else name] += len(letter.encode())
    return scripts
