"""Proposes a passage for each answer that has only a page, or nothing, to support it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from ragci.config.settings import Settings
from ragci.engine.questions import question_key, relevant_passages
from ragci.engine.scan import CorpusScan
from ragci.golden.evidence import Claim, Evidence, EvidenceIndex
from ragci.golden.records import (
    MARK,
    PROPOSED,
    UPDATE,
    Candidate,
    ImportResult,
    Remark,
    Suggested,
    has_proposal,
    with_suggestions,
)
from ragci.golden.store import GoldenSet
from ragci.io.corpus import page_starts
from ragci.io.documents import page_at
from ragci.io.pool import concurrently
from ragci.llm.calls import (
    INTEGER,
    QUOTING_RULE,
    TEXT,
    Message,
    Prompt,
    Purpose,
    numbered,
    object_of,
    tagged,
)
from ragci.model.case import FINGERPRINTS, PAGE, RENAMED_FROM, Case, Passage, Place
from ragci.model.protocols import Corpus
from ragci.text.folding import FoldedText
from ragci.text.locate import copies
from ragci.text.wording import shortened

if TYPE_CHECKING:
    from ragci.llm.model import Model

_SHOWN_TO_A_PERSON, _SHOWN_TO_A_MODEL = 4, 8
_MARGIN, _READ_WHOLE_UP_TO, _LONGEST_QUOTE = 300, 8000, 1200
_SYSTEM = f"""\
You find the evidence for an answer. Reply in JSON.

Give the number of the excerpt that best supports the answer to the question, and quote from it, \
letter for letter, the one to three consecutive sentences that do. If no excerpt supports the \
answer, give 0 and an empty quote.

{QUOTING_RULE}"""


class _Finding(NamedTuple):
    """What became of one page label, or of a case that has none."""

    passage: Passage | None
    kind: str
    remark: str
    others: Sequence[Passage] = ()


def propose(
    golden: GoldenSet, corpus: Corpus, settings: Settings, model: "Model | None", done: ImportResult
) -> ImportResult:
    """Queue the proposals, or accept them, and add that to the result of the import so far."""
    cases = [case for case in golden.known.values() if _lacks_a_passage(golden, case)]
    proposer = _Proposer(corpus, cases, model)
    workers = settings.runner.concurrency if model else 1
    findings = dict(
        concurrently(lambda at: proposer.findings(cases[at]), range(len(cases)), workers)
    )
    remarks = []
    for at, case in enumerate(cases):
        case_findings = findings[at] or []
        if has_proposal(proposal := _with_findings(case, case_findings)):
            golden.candidates[case.id] = Candidate(proposal)
        remarks += [Remark(case.id, f.kind, f.remark) for f in case_findings]
    proposals = [c.case for c in golden.waiting if has_proposal(c.case) and not c.doubts]
    result = replace(done, proposed=len(proposals), remarks=[*done.remarks, *remarks])
    if not settings.golden.accept_all:
        return result
    before = dict(golden.cases)
    for case in proposals:
        golden.accept(case)
    new = len(golden.cases) - len(before)
    edited = [c.id for c in proposals if question_key(before.get(c.id, c)) != question_key(c)]
    return replace(
        result,
        added=result.added + new,
        to_review=max(0, result.to_review - new),
        questions=len(golden.cases),
        relabelled=list(dict.fromkeys([*result.relabelled, *edited])),
    )


def _lacks_a_passage(golden: GoldenSet, case: Case) -> bool:
    if queued := golden.candidates.get(case.id):
        is_settled = queued.rejected or has_proposal(queued.case) or UPDATE in queued.case.extra
        if is_settled or queued.doubts:
            return False
    labels = relevant_passages(case)
    return not case.unanswerable and all(p.is_whole_document for p in labels)


def _claim(case: Case) -> Claim:
    return Claim(case.question, case.reference_answer or " ".join(case.accepted_answers))


def _with_findings(case: Case, findings: Sequence[_Finding]) -> Case:
    """A page label on which nothing fits stays as it is."""
    labels = _labels(case)
    found = [finding.passage or label for finding, label in zip(findings, labels, strict=False)]
    passages = (*filter(None, found), *(p for p in case.required_passages if p.grade <= 0))
    others = tuple(passage for finding in findings if finding.passage for passage in finding.others)
    note = "ragci proposed the passage. Check that it supports the answer."
    is_quoted = all(finding.passage for finding in findings)
    extra = {name: v for name, v in case.extra.items() if name != FINGERPRINTS or not is_quoted}
    case = replace(case, required_passages=passages, extra=extra)
    return with_suggestions(case, Suggested(others[:9], note=note))


class _Proposer:
    def __init__(self, corpus: Corpus, cases: Sequence[Case], model: "Model | None") -> None:
        self._model = model
        labels = [label for case in cases if _claim(case).answer for label in _labels(case)]
        named = {label.doc_id for label in labels if label and label.doc_id}
        is_all_named = all(label and label.doc_id for label in labels)
        index = EvidenceIndex(
            corpus if labels else (), map(_claim, cases), named if is_all_named else None
        )
        self._page_starts = page_starts(corpus)
        most = _SHOWN_TO_A_MODEL if model else _SHOWN_TO_A_PERSON
        self._found = {
            (case.id, at): [
                (scope, index.find(_claim(case), scope, most)) for scope in self._scopes(label)
            ]
            for case in cases
            for at, label in enumerate(_labels(case))
            if _claim(case).answer
        }
        places = [
            place
            for searches in self._found.values()
            for scope, found in searches
            for place in (scope, *(evidence.place for evidence in found))
        ]
        wanted = [Passage(place.doc_id) for place in places if place]
        self._texts: Mapping[str, FoldedText] = CorpusScan(corpus if wanted else (), wanted).texts

    def _scopes(self, label: Passage | None) -> list[Place | None]:
        """Where to look, in turn. A printed page number is often off from the PDF's own count."""
        if label is None or label.doc_id is None:
            return [None]
        whole = Place(label.doc_id, 0, 1 << 60)
        starts, page = [*self._page_starts.get(label.doc_id, ()), whole.end], label.extra.get(PAGE)
        if str(page).isdecimal() and 0 < (number := int(str(page))) < len(starts):
            return [Place(label.doc_id, starts[number - 1], starts[number]), whole]
        return [whole]

    def findings(self, case: Case) -> list[_Finding]:
        if not _claim(case).answer:
            return [_Finding(None, "unsupported", "it has no answer to look for")]
        return [self._finding(case, at, label) for at, label in enumerate(_labels(case))]

    def _finding(self, case: Case, at: int, label: Passage | None) -> _Finding:
        searches, passage = self._found[case.id, at], partial(self._passage, label)
        if self._model is None:
            fitting = [next((e for e in found[:2] if e.fits), None) for _, found in searches]
            # The page that was named wins, unless another holds clearly more of the answer.
            best = max(
                filter(None, fitting),
                key=lambda e: e.support + (0.3 if e is fitting[0] else 0),
                default=None,
            )
            chosen = passage(best.place, {"support": best.support}) if best else None
        else:
            place, failure = self._ask(self._model, case, searches)
            if failure:
                return _Finding(None, "failed", failure)
            chosen = passage(place, {"model": self._model.name}) if place else None
        if chosen is None:
            return _Finding(
                None,
                "unsupported",
                f"nothing in {label.doc_id if label else 'the corpus'} fits the answer",
            )
        others = [passage(e.place, {"support": e.support}) for e in searches[-1][1] if e.fits]
        remark = str(chosen.doc_id)
        if page := chosen.extra.get(PAGE):
            named = label.extra.get(PAGE, page) if label else page
            remark += f", page {page}" + (f" (not {named})" if str(named) != str(page) else "")
        return _Finding(
            chosen,
            PROPOSED,
            f"{remark}: {shortened(' '.join(str(chosen.text).split()), 120)}",
            [other for other in others if other.text != chosen.text],
        )

    def _passage(self, label: Passage | None, place: Place, how: dict[str, object]) -> Passage:
        text = self._texts[place.doc_id].text[place.start : place.end]
        page = page_at(self._page_starts.get(place.doc_id, ()), place.start)
        extra = (
            {name: v for name, v in (label.extra if label else {}).items() if name != RENAMED_FROM}
            | {MARK: PROPOSED}
            | how
            | ({PAGE: page} if page else {})
        )
        grade, alternatives = (label.grade, label.alternatives) if label else (1, ())
        return Passage(place.doc_id, place.start, place.end, text, grade, extra, alternatives)

    def _ask(
        self, model: "Model", case: Case, searches: Sequence[tuple[Place | None, list[Evidence]]]
    ) -> tuple[Place | None, str | None]:
        """The place that the model quotes, or why it gave none that can be used."""
        if not (places := self._excerpts(searches)):
            return None, None
        texts = [self._texts[p.doc_id].text[p.start : p.end] for p in places]
        question, answer = _claim(case)
        earlier = [tagged("earlier_turn", turn.content) for turn in case.history[-2:]]
        asked = [*earlier, tagged("question", question), tagged("answer", answer)]
        request = Message("user", "\n".join([numbered("excerpt", texts), *asked]))
        prompt = Prompt(_SYSTEM, (request,), object_of(excerpt=INTEGER, quote=TEXT))
        call = model.ask(prompt, Purpose("golden propose", question=case.id))
        if call.verdict is None:
            return None, call.error
        number, quote = call.verdict["excerpt"], call.verdict["quote"].strip()
        if not number or not quote:
            return None, None
        if len(quote) > _LONGEST_QUOTE:
            return None, "its quote is longer than a few sentences"
        for at in sorted(range(len(places)), key=lambda at: at + 1 != number):
            for start, end in copies(FoldedText(texts[at]), quote):
                first = places[at].start
                return Place(places[at].doc_id, first + start, first + end), None
        return None, "its quote is not in the documents"

    def _excerpts(self, searches: Sequence[tuple[Place | None, list[Evidence]]]) -> list[Place]:
        """A short page or document is shown whole, since it may share no word with the answer."""
        places: list[Place] = []
        for scope, found in searches:
            text = self._texts.get(scope.doc_id) if scope else None
            if scope and text and min(scope.end, len(text.text)) - scope.start <= _READ_WHOLE_UP_TO:
                places.append(scope)
            else:
                near = [evidence.place for evidence in found]
                places += [
                    Place(p.doc_id, max(0, p.start - _MARGIN), p.end + _MARGIN) for p in near
                ]
        return list(dict.fromkeys(places))[:_SHOWN_TO_A_MODEL]


def _labels(case: Case) -> Sequence[Passage | None]:
    return relevant_passages(case) or [None]
