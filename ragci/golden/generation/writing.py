"""Has a model write one question, in at most three calls, and checks that it is fit to keep."""

import re
import threading
import unicodedata
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

from ragci.adapters.builtin import Bm25Index
from ragci.config.packaged import packaged_config
from ragci.golden.generation.sampling import Draft, Excerpt, Kind
from ragci.golden.records import GENERATED
from ragci.llm.calls import QUOTING_RULE, Message, Prompt, Purpose, numbered, tagged
from ragci.llm.model import Forecast, Model
from ragci.llm.schemas import BOOLEAN, TEXT, object_of
from ragci.model.case import Case, Passage
from ragci.model.protocols import Corpus
from ragci.text.folding import FoldedText, fold
from ragci.text.locate import copies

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
