"""Keys for golden sets and corpora."""

from typing import Annotated

from ragci.core.settings.base import Section, Share, Text, about


class GoldenSettings(Section, frozen=True):
    path: Annotated[Text, about("The golden set.")]


class CorpusSettings(Section, frozen=True):
    path: Annotated[
        Text | None, about("A folder of documents, or JSONL of `{doc_id, text, metadata}`.")
    ]
    sample: Annotated[
        Share | None,
        about("Keep the documents that the golden set needs, and this share of the others."),
    ]
