"""Answers what an import asks of a corpus: which document a name means, and which texts it has."""

import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, cached_property
from itertools import takewhile
from unicodedata import normalize
from urllib.parse import unquote

from ragci.contract import Document
from ragci.golden.search import QuoteSearch
from ragci.model.protocols import Corpus
from ragci.text.folding import fold

SUFFIX = r"\.(?:md|mdx|markdown|txt|rst|adoc|pdf|docx?|html?|php|aspx?|pptx?|xlsx?|csv|json)"
_URL = r"[a-z]+://[^/]*|www\.[^/]*"


def is_file_name(text: str) -> bool:
    """Whether it looks like the name of a file, a URL or a pattern, and not like prose."""
    pattern = rf"(?i)[^\n]{{1,200}}{SUFFIX}(#\S*)?|(?:{_URL})\S*|\*[^*\n]+\*"
    return len(text) < 2000 and re.fullmatch(pattern, text.strip()) is not None


class Catalog:
    """It reads the corpus only when it is first asked something."""

    def __init__(self, corpus: Corpus | None) -> None:
        self.corpus = corpus
        self.fitting = cache(self._fitting)

    def homes(self, texts: Iterable[str]) -> dict[str, list[str]]:
        """For those of the texts that are in the corpus, the documents that have them."""
        if self.corpus is None or not (wanted := set(texts)):
            return {}
        search, found = QuoteSearch(wanted), defaultdict(list)
        for document in self.corpus:
            for text in search.held_by(fold(document.text)):
                found[text].append(document.doc_id)
        return dict(found)

    @cached_property
    def _titles(self) -> dict[str, list[str]]:
        return {document.doc_id: _titles_of(document) for document in self.corpus or ()}

    @cached_property
    def doc_ids(self) -> list[str]:
        return list(self._titles)

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[list[str], str]]]:
        """Each document's path below the folder that all share, by the last part of that path."""
        paths = {doc_id: _parts(doc_id) for doc_id in self.doc_ids}
        levels = zip(*(path[:-1] for path in paths.values()), strict=False)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        found = defaultdict(list)
        for doc_id, path in paths.items():
            found[path[-1]].append((path[shared:], doc_id))
        return found

    @cached_property
    def _by_title(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for doc_id, titles in self._titles.items():
            for title in dict.fromkeys(titles):
                found[title].append(doc_id)
        return found

    @property
    def only_book(self) -> str | None:
        """The document that a page number alone must mean: the only one, or the only PDF."""
        books = self.doc_ids if len(self.doc_ids) == 1 else self.fitting("*.pdf")
        return books[0] if len(books) == 1 else None

    def is_id(self, name: str) -> bool:
        return name in self._titles

    def has_file(self, name: str) -> bool:
        """Whether it names a document in a way that no quote would."""
        return name in self._titles or (is_file_name(name) and bool(self.fitting(name)))

    def named_in_part(self, name: str) -> list[str]:
        """The documents whose file name has these two or more words: `ISO 9001` and the like."""
        words = _words(name)
        is_short_name = words.count(" ") > 2 and not is_file_name(name) and "/" not in name
        return [d for d in self.doc_ids if words in _words(d)] if is_short_name else []

    def meaning(self, name: str) -> list[str]:
        """The documents that the name fits, or else the only one that has its words."""
        in_part = self.fitting(name) or self.named_in_part(name)
        return self.fitting(name) or (in_part if len(in_part) == 1 else [])

    def _fitting(self, name: str) -> list[str]:
        """The documents that an id, a path, a URL, a title or a pattern such as `*fares*` fits."""
        if name in self._titles or not self._titles or len(name) > 2000:
            return [name] if name in self._titles else []
        path = _parts(name)
        by_depth = defaultdict(list)
        for own, doc_id in self._by_name.get(path[-1], ()):
            # One path must end with the other: `api/views` is not `tutorial/views`.
            if (depth := min(len(own), len(path))) and own[-depth:] == path[-depth:]:
                by_depth[depth].append(doc_id)
        if "*" in name:
            patterns = name.casefold(), f"*/{name.casefold()}"
            return [d for d in self.doc_ids if any(fnmatchcase(d.casefold(), p) for p in patterns)]
        if by_depth:
            return by_depth[max(by_depth)]
        is_url = re.match(_URL, name)
        titled = self._by_title.get(_slug(name)) or self._by_title.get("/".join(path))
        return titled or (self._by_title.get(path[-1], []) if is_url and len(path) < 3 else [])


def _slug(text: str) -> str:
    return re.sub(r"[\s_\-–—:;,.!?'’\"“”()\[\]#*/]+", "", normalize("NFKC", text).casefold())


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", normalize("NFKC", text).casefold()), ""])


def bare_name(name: str) -> str:
    """The same for most spellings of one document's name."""
    return _parts(name)[-1]


def _parts(name: str) -> list[str]:
    """A path or URL without its host, extension, index page, punctuation and letter case."""
    if re.match(_URL, name := name.strip()):
        name = unquote(re.sub(rf"^(?:{_URL})|[?#].*", "", name))
    name = re.sub(rf"(?i)(?:{SUFFIX})+(?:#.*)?$", "", name.replace("\\", "/").rstrip("/"))
    parts = [part for part in map(_slug, name.split("/")) if part]
    return (parts[:-1] if parts[1:] and parts[-1] == "index" else parts) or ["index"]


def _titles_of(document: Document) -> list[str]:
    """What else a document goes by: its title, its address and its first line."""
    known = [document.metadata.get(key) for key in ("title", "name", "url", "source", "file_name")]
    head = document.text[:2000]
    heading = re.search(r"(?m)^(?:title:|#|=) +(.+)", head)
    first = re.search(r"(?m)^(?!\.\. |---).*\w.*", head)
    lines = [heading[1] if heading else None, first[0] if first else None]
    titles = [_slug(title) for title in (*known, *lines) if isinstance(title, str)]
    titles += ["/".join(_parts(url)) for url in known if isinstance(url, str) and "/" in url]
    return [title for title in titles if 0 < len(title) < 300]
