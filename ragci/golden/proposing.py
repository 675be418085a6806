"""Proposes a passage for each answer that has only a page, or nothing, to support it."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from msgspec.structs import replace

from ragci.golden.evidence import Claim, Evidence, EvidenceIndex
from ragci.golden.records import MARK, PROPOSED, Candidate, Remark, Suggested, has_proposal
from ragci.golden.store import GoldenSet
from ragci.io.corpus import page_starts
from ragci.io.documents import page_at
from ragci.io.pool import concurrently
from ragci.judges.rater import quoted_in
from ragci.llm import calls
from ragci.llm.calls import Message, Prompt, Purpose, tagged
from ragci.llm.model import Model
from ragci.model.case import FINGERPRINTS, PAGE, RENAMED_FROM, Case, Passage, Place
from ragci.model.protocols import Corpus
from ragci.text.wording import shortened

_SHOWN_TO_A_PERSON, _SHOWN_TO_A_MODEL = 4, 8
_MARGIN, _READ_WHOLE_UP_TO, _LONGEST_QUOTE = 300, 8000, 1200
_SYSTEM = f"""\
You find the evidence for an answer. Reply in JSON.

Give the number of the excerpt that best supports the answer to the question, and quote from it, \
letter for letter, the one to three consecutive sentences that do. If no excerpt supports the \
answer, give 0 and an empty quote.

{calls.QUOTING_RULE}"""
_NOTE = "ragci proposed the passage. Check that it supports the answer."
_Searches: TypeAlias = dict[Place | None, list[Evidence]]
"""What was found for one label in each place that was searched. None is the whole corpus."""


class _NoQuoteError(Exception):
    """The model gave no quote that can be used."""


def queue_proposals(
    golden: GoldenSet, corpus: Corpus, model: Model | None, workers: int
) -> list[Remark]:
    """Make each proposal a candidate, and say what became of each label."""
    cases = [case for case in golden.known.values() if _lacks_a_passage(golden, case)]
    proposer = _Proposer(corpus, cases, _SHOWN_TO_A_MODEL if model else _SHOWN_TO_A_PERSON)
    work = concurrently(partial(proposer.propose, model=model), cases, workers if model else 1)
    proposals = {case.id: proposal for case, proposal in work if proposal}
    remarks = []
    for candidate, said in (proposals[case.id] for case in cases):
        remarks += said
        if has_proposal(candidate.case):
            golden.candidates[candidate.case.id] = candidate
    return remarks


def _lacks_a_passage(golden: GoldenSet, case: Case) -> bool:
    queued = golden.candidates.get(case.id, Candidate(case))
    is_settled = queued.rejected or queued.doubts or queued.is_update or has_proposal(queued.case)
    return not (is_settled or case.unanswerable) and all(p.is_whole_document for p in case.relevant)


def _claim(case: Case) -> Claim:
    return Claim(case.question, case.reference_answer or " ".join(case.accepted_answers))


def _labels(case: Case) -> list[Passage]:
    """A case with none has one that names no document."""
    return case.relevant or [Passage()]


class _Proposer:
    """Searches for all the cases at once, and then keeps the documents that were found."""

    def __init__(self, corpus: Corpus, cases: Sequence[Case], most: int) -> None:
        cases = [case for case in cases if _claim(case).answer]
        named = {label.doc_id or "" for case in cases for label in _labels(case)}
        searched = corpus if cases else ()
        index = EvidenceIndex(searched, map(_claim, cases), None if "" in named else named)
        self._page_starts = page_starts(corpus)
        self._searches: dict[tuple[str, int], _Searches] = {}
        for case in cases:
            for at, label in enumerate(_labels(case)):
                scopes = self._scopes(label)
                found = {scope: index.find(_claim(case), scope, most) for scope in scopes}
                named.update(each.place.doc_id for places in found.values() for each in places)
                self._searches[case.id, at] = found
        self._texts = {each.doc_id: each.text for each in searched if each.doc_id in named}

    def _scopes(self, label: Passage) -> list[Place | None]:
        """Where to look, in turn. A printed page number is often off from the PDF's own count."""
        if label.doc_id is None:
            return [None]
        whole = Place(label.doc_id, 0, 1 << 60)
        starts, page = [*self._page_starts.get(label.doc_id, ()), whole.end], label.extra.get(PAGE)
        if str(page).isdecimal() and 0 < (number := int(str(page))) < len(starts):
            return [Place(label.doc_id, starts[number - 1], starts[number]), whole]
        return [whole]

    def propose(self, case: Case, model: Model | None) -> tuple[Candidate, list[Remark]]:
        """A label on which nothing fits stays as it is."""
        if not _claim(case).answer:
            return Candidate(case), [Remark(case.id, "unsupported", "it has no answer to look for")]
        passages, others, remarks = [], [], []
        for at, label in enumerate(_labels(case)):
            searches = self._searches[case.id, at]
            try:
                found = self._ask(model, case, searches) if model else self._best(searches)
            except _NoQuoteError as error:
                passages.append(label)
                remarks.append(Remark(case.id, "failed", str(error)))
                continue
            if found is None:
                reason = f"nothing in {label.doc_id or 'the corpus'} fits the answer"
                passages.append(label)
                remarks.append(Remark(case.id, "unsupported", reason))
                continue
            passages.append(self._in_place_of(label, found))
            remarks.append(Remark(case.id, PROPOSED, _described(passages[-1], label)))
            widest = list(searches.values())[-1]
            fitting = (self._read(evidence.place) for evidence in widest if evidence.fits)
            others += [self._in_place_of(label, p) for p in fitting if p.text != found.text]
        is_quoted = all(passage.text for passage in passages)
        extra = {k: v for k, v in case.extra.items() if k != FINGERPRINTS or not is_quoted}
        passages += [passage for passage in case.required_passages if passage.grade <= 0]
        case = replace(case, required_passages=tuple(passages), extra=extra)
        return Candidate(case, suggested=Suggested(tuple(others[:9]), note=_NOTE)), remarks

    def _read(self, place: Place, margin: int = 0) -> Passage:
        start = max(0, place.start - margin)
        text = self._texts.get(place.doc_id, "")[start : place.end + margin]
        return Passage(place.doc_id, start, start + len(text), text)

    def _in_place_of(self, label: Passage, found: Passage) -> Passage:
        extra = {name: value for name, value in label.extra.items() if name != RENAMED_FROM}
        extra |= {MARK: PROPOSED, **found.extra}
        if page := page_at(self._page_starts.get(found.doc_id or "", ()), found.char_start or 0):
            extra[PAGE] = page
        return replace(found, grade=label.grade, extra=extra, alternatives=label.alternatives)

    def _best(self, searches: _Searches) -> Passage | None:
        """The page that was named wins, unless another holds clearly more of the answer."""
        fitting = [next((e for e in found[:2] if e.fits), None) for found in searches.values()]
        if not any(fitting):
            return None
        best = max(filter(None, fitting), key=lambda e: e.support + (0.3 if e is fitting[0] else 0))
        return replace(self._read(best.place), extra={"support": best.support})

    def _ask(self, model: Model, case: Case, searches: _Searches) -> Passage | None:
        excerpts = []
        for scope, found in searches.items():
            # A short page or document is shown whole, since it may share no word with the answer.
            if scope and 0 < len(str(self._read(scope).text)) <= _READ_WHOLE_UP_TO:
                excerpts.append(self._read(scope))
            else:
                excerpts += [self._read(each.place, _MARGIN) for each in found]
        distinct = {(each.doc_id, each.char_start, each.char_end): each for each in excerpts}
        excerpts = list(distinct.values())[:_SHOWN_TO_A_MODEL]
        if not excerpts:
            return None
        parts = [calls.numbered("excerpt", [str(each.text) for each in excerpts])]
        parts += [tagged("earlier_turn", turn.content) for turn in case.history[-2:]]
        parts += [tagged("question", case.question), tagged("answer", _claim(case).answer)]
        schema = calls.object_of(excerpt=calls.INTEGER, quote=calls.TEXT)
        prompt = Prompt(_SYSTEM, (Message("user", "\n".join(parts)),), schema)
        call = model.ask(prompt, Purpose("golden propose", question=case.id))
        if call.verdict is None:
            raise _NoQuoteError(call.error)
        number, quote = call.verdict["excerpt"], call.verdict["quote"].strip()
        if not (number and quote):
            return None
        if len(quote) > _LONGEST_QUOTE:
            raise _NoQuoteError("its quote is longer than a few sentences")
        # The quote may stand in several excerpts, and a model may miscount them.
        for excerpt in [*excerpts[number - 1 : number], *excerpts]:
            if passage := quoted_in(excerpt, quote):
                return replace(passage, extra={"model": model.name})
        raise _NoQuoteError("its quote is not in the documents")


def _described(passage: Passage, label: Passage) -> str:
    place = str(passage.doc_id)
    if page := passage.extra.get(PAGE):
        named = label.extra.get(PAGE, page)
        place += f", page {page}" + (f" (not {named})" if str(named) != str(page) else "")
    return f"{place}: {shortened(' '.join(str(passage.text).split()), 120)}"
