"""The golden set and the corpus, loaded and checked against each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ragci.engine.questions import prepare_questions
from ragci.engine.scan import CorpusScan, scan_corpus
from ragci.metrics.locating import Locator
from ragci.metrics.matching import Matcher
from ragci.model.case import Case, Question
from ragci.model.protocols import Corpus
from ragci.model.trace import Observation, Trace
from ragci.record import fingerprint
from ragci.text.names import DocumentNames


@dataclass(frozen=True)
class Dataset:
    questions: list[Question]
    corpus: Corpus | None
    scan: CorpusScan | None

    def observe(self, question: Question, trace: Trace) -> Observation:
        return self._matcher.observe(question, trace)

    @cached_property
    def locator(self) -> Locator | None:
        return Locator(self.scan.documents, self.scan.names) if self.scan else None

    @cached_property
    def _matcher(self) -> Matcher:
        if self.scan:
            return Matcher(self.scan.names, self.locator)
        options = (option for q in self.questions for t in q.targets for option in t.options)
        return Matcher(DocumentNames(filter(None, (option.doc_id for option in options))))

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
