"""Has a model write one candidate from one task, in at most three calls."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ragci.contract import Chunk
from ragci.core.calls import Message, Prompt, Purpose
from ragci.core.cases import Case, Passage
from ragci.golden.generation.sampling import Excerpt, Kind, Task
from ragci.golden.generation.screening import in_another_script, needs_its_passage
from ragci.golden.intake import GENERATED
from ragci.llm.model import Forecast, Model
from ragci.llm.quoting import QUOTING_RULE, numbered, tagged
from ragci.llm.schemas import BOOLEAN, TEXT, object_of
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
_SHORTEST_QUOTE_BYTES = 10


class Dropped(NamedTuple):
    reason: str
    question: str = ""


class _Unfit(Exception):
    """Told to the model, which gets one more try."""


class Writer:
    """`search` finds the chunks that come closest to answering a question."""

    def __init__(
        self, model: Model, search: Callable[[str], list[Chunk]], stratum_name: str
    ) -> None:
        self._model, self._search, self._stratum_name = model, search, stratum_name

    def forecast(self, task: Task) -> Forecast:
        return self._model.forecast(_prompt(task), Purpose(_NAME, question=task.id))

    def write(self, task: Task) -> Case | Dropped:
        prompt, purpose = _prompt(task), Purpose(_NAME, question=task.id)
        for _ in range(2):
            call = self._model.ask(prompt, purpose)
            if call.verdict is None:
                return Dropped(str(call.error))
            if not (question := " ".join(call.verdict["question"].split())):
                return Dropped("the model found nothing to ask about")
            try:
                case = self._case(task, question, call.verdict)
            except _Unfit as unfit:
                dropped = Dropped(str(unfit), question)
                retry = Message("user", f"That won't do: {unfit}. Try again.")
                messages = (*prompt.messages, Message("assistant", call.reply), retry)
                prompt = Prompt(prompt.system, messages, prompt.schema)
            else:
                return self._if_unanswered(case, purpose) if case.unanswerable else case
        return dropped

    def _case(self, task: Task, question: str, reply: dict[str, Any]) -> Case:
        first = task.excerpts[0]
        pairs = zip(task.excerpts, _QUOTES[task.kind], strict=False)
        passages = tuple(_passage(excerpt, reply[field]) for excerpt, field in pairs)
        if needs_its_passage(question):
            raise _Unfit("the question makes no sense without the passage")
        if all(in_another_script(question, excerpt.text) for excerpt in task.excerpts):
            raise _Unfit("the question is not in the passage's language")
        if passages and not reply["answer"].strip():
            raise _Unfit("the answer is empty")
        stratum = {} if first.stratum is None else {self._stratum_name: first.stratum}
        return Case(
            task.id,
            question,
            passages,
            reply["answer"].strip() if passages else None,
            unanswerable=task.kind == "unanswerable",
            strata={"kind": task.kind, **stratum},
            multi_hop=task.kind == "multi_hop",
            provenance={"origin": GENERATED, "model": self._model.name, "document": first.doc_id},
        )

    def _if_unanswered(self, case: Case, purpose: Purpose) -> Case | Dropped:
        """The model saw one passage, and another may well hold the answer."""
        if not (chunks := [chunk.text for chunk in self._search(case.question)]):
            return case
        request = f"{numbered('chunk', chunks)}\n{tagged('question', case.question)}"
        system = f"Say in JSON whether the chunks answer the question.\n\n{QUOTING_RULE}"
        prompt = Prompt(system, (Message("user", request),), object_of(answered=BOOLEAN))
        call = self._model.ask(prompt, purpose)
        if call.verdict is None or call.verdict["answered"]:
            reason = call.error or "it was to be unanswerable, but the corpus answers it"
            return Dropped(reason, case.question)
        return case


def _prompt(task: Task) -> Prompt:
    shown = [f"{tagged('document', e.doc_id)}\n{tagged('passage', e.text)}" for e in task.excerpts]
    quotes = _QUOTES[task.kind]
    fields = [*quotes, "question", *(["answer"] if quotes else [])]
    request = Message("user", "\n\n".join([_REQUESTS[task.kind], *shown]))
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
