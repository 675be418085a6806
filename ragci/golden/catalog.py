"""Answers what an import asks of a corpus: which document a name means, and which texts it has."""

from collections.abc import Iterable
from functools import cache, cached_property

from ragci.model.protocols import Corpus
from ragci.text.locate import homes_of
from ragci.text.names import DocumentNames, is_file_name


class Catalog:
    """It reads the corpus only when it is first asked something."""

    def __init__(self, corpus: Corpus | None) -> None:
        self.corpus = corpus
        self.fitting = cache(lambda name: self._names.fitting(name))

    @cached_property
    def _names(self) -> DocumentNames:
        documents = self.corpus or ()
        return DocumentNames((document.doc_id for document in documents), documents)

    def homes(self, texts: Iterable[str]) -> dict[str, list[str]]:
        """For those of the texts that are in the corpus, the documents that have them."""
        return homes_of(self.corpus or (), set(texts))

    @property
    def only_book(self) -> str | None:
        """The document that a page number alone must mean: the only one, or the only PDF."""
        doc_ids = self._names.doc_ids
        books = list(doc_ids) if len(doc_ids) == 1 else self.fitting("*.pdf")
        return books[0] if len(books) == 1 else None

    def is_id(self, name: str) -> bool:
        return name in self._names.doc_ids

    def has_file(self, name: str) -> bool:
        """Whether it names a document in a way that no quote would."""
        return self.is_id(name) or (is_file_name(name) and bool(self.fitting(name)))

    def named_in_part(self, name: str) -> list[str]:
        return self._names.named_in_part(name)

    def meaning(self, name: str) -> list[str]:
        """The documents that the name fits, or else the only one that has its words."""
        in_part = self.fitting(name) or self.named_in_part(name)
        return self.fitting(name) or (in_part if len(in_part) == 1 else [])
