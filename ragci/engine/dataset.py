"""The golden set and the corpus, loaded and checked against each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ragci.engine.questions import prepare_questions
from ragci.engine.scan import CorpusScan, scan_corpus
from ragci.metrics.matching import Matcher
from ragci.model.case import Case, Question
from ragci.model.protocols import Corpus
from ragci.model.trace import Observation, Trace
from ragci.record import fingerprint
from ragci.text.folding import fold
from ragci.text.names import DocumentIds

_MOST_SEARCHED_CHARS = 100_000_000


@dataclass(frozen=True)
class Dataset:
    questions: list[Question]
    corpus: Corpus | None
    scan: CorpusScan | None

    def observe(self, question: Question, trace: Trace) -> Observation:
        return self._matcher.observe(question, trace)

    @cached_property
    def _matcher(self) -> Matcher:
        named = [doc_id for question in self.questions for doc_id in question.documents]
        if self.scan is None:
            return Matcher(DocumentIds(named))
        ids = DocumentIds([*named, *self.scan.doc_ids])
        return Matcher(ids, self.scan.texts, lambda folded: folded in self._searchable)

    @cached_property
    def _searchable(self) -> str:
        """The folded corpus, read only once a chunk without a doc_id has to be located in it."""
        texts, size = [], 0
        for document in self.corpus or ():
            texts.append(fold(document.text))
            if (size := size + len(texts[-1])) > _MOST_SEARCHED_CHARS:
                break
        return "\n".join(texts)

    @property
    def has_passages(self) -> bool:
        return any(question.targets for question in self.questions)

    @property
    def has_labels(self) -> bool:
        return any(question.case.is_labelled for question in self.questions)

    @cached_property
    def by_id(self) -> dict[str, Question]:
        return {question.case.id: question for question in self.questions}

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        golden = fingerprint(sorted((q.case.id, q.key) for q in self.questions))
        return {"golden": golden} | ({"corpus": self.scan.fingerprint} if self.scan else {})


def make_dataset(cases: Sequence[Case], corpus: Corpus | None) -> Dataset:
    scan = None if corpus is None else scan_corpus(corpus, cases)
    return Dataset(prepare_questions(cases, scan), corpus, scan)
