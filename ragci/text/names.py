"""Says which document a name means: an id in another spelling, a path, a URL or a title."""

import re
from collections.abc import Iterable, KeysView
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import takewhile
from unicodedata import normalize
from urllib.parse import unquote

from ragci.contract import Document
from ragci.text.tokens import words

SUFFIX = r"\.(?:md|mdx|markdown|te?xt|rst|adoc|pdf|docx?|x?html?|php|aspx?|pptx?|xlsx?|csv|json)"
_URL = r"[a-z]+://[^/]*|www\.[^/]*"
# `a.md#intro`, `a_chunk_3`, `a.md:3` and `a::3` name a part of a document, whatever else exists.
_PART = re.compile(r"(?:#\S+|[-_:/. ]+chunk[-_:=/ ]?\d+|::\d+)$|(\.[a-z]{2,4})[-_:/]+\d+$", re.I)
# `a-page-3` and `a:3` may be other documents.
_POSSIBLE_PART = re.compile(r"(?:\?\S*|[-_:/ ]+(?:page|part|split)[-_= ]?\d+|:\d+|\.0)$", re.I)
_SCHEME = re.compile(r"^(?:file://|https?://(?:www\.)?|\./)")
_SEPARATORS = r"[\s_\-–—:;,.!?'’\"“”()\[\]#*/]+"
_LONGEST_NAME, _REMEMBERED_NAMES = 2000, 20_000


class DocumentNames:
    """The corpus is read only when a name has to be looked up in it."""

    def __init__(self, corpus: Iterable[Document] | None, doc_ids: Iterable[str] = ()) -> None:
        self.corpus = corpus
        self._doc_ids = doc_ids or (document.doc_id for document in corpus or ())
        self.same = lru_cache(_REMEMBERED_NAMES)(self._same)
        self.namesakes = lru_cache(_REMEMBERED_NAMES)(self._namesakes)
        self.fitting = lru_cache(_REMEMBERED_NAMES)(self._fitting)

    @cached_property
    def doc_ids(self) -> KeysView[str]:
        return dict.fromkeys(self._doc_ids).keys()

    def _same(self, name: str) -> str | None:
        """The id that the name's spelling alone proves it to be."""
        if name in self.doc_ids:
            return name
        found = self._by_plain.get(_plain(name)) or self._by_plain.get(_whole(name), [])
        return found[0] if len(found) == 1 and not self._is_another_part(name) else None

    def _namesakes(self, name: str) -> list[str]:
        """The ids with this file name, whatever their folder, extension or letter case."""
        if self._is_another_part(name):
            return []
        for spelling in (name, _whole(name), _POSSIBLE_PART.sub("", _whole(name))):
            if found := self._by_file_name.get(_paths(spelling)[0][-1]):
                return found
        return []

    def may_mean(self, name: str, doc_id: str) -> bool:
        """Whether only a chunk's text could tell that the name is not this document's."""
        if name in self.doc_ids:
            return name == doc_id or doc_id.endswith(f"/{name}")
        return doc_id in self.namesakes(name) and _folders_agree(name, doc_id)

    def likely(self, name: str) -> list[str]:
        """All the documents that the name may mean."""
        return [doc_id for doc_id in self.namesakes(name) if _folders_agree(name, doc_id)]

    def _fitting(self, name: str) -> list[str]:
        """The documents that an id, a path, a URL, a title or a pattern such as `*fares*` fits."""
        if name in self.doc_ids or len(self._by_plain.get(_plain(name), ())) == 1:
            return [self.same(name) or name]
        if len(name) > _LONGEST_NAME or self._is_another_part(name):
            return []
        if "*" in name:
            patterns = name.casefold(), f"*/{name.casefold()}"
            return [d for d in self.doc_ids if any(fnmatchcase(d.casefold(), p) for p in patterns)]
        for path in _paths(name):
            depths = {d: self._depth(path, d) for d in self._by_file_name.get(path[-1], ())}
            if deepest := max(depths.values(), default=0):
                return [doc_id for doc_id, depth in depths.items() if depth == deepest]
        titled = self._by_title.get(_slug(name)) or self._by_title.get("/".join(path))
        is_short_url = re.match(_URL, name) and len(path) < 3
        return titled or (self._by_title.get(path[-1], []) if is_short_url else [])

    def candidates(self, name: str) -> list[str]:
        """Those that it fits, or whose file name has its words, as `ISO 9001` or a rare one."""
        wanted = words(name)
        if self.fitting(name) or is_file_name(name) or "/" in name or not wanted:
            return self.fitting(name)
        found = self._by_word.get(wanted[0], [])
        found = [d for d in found if _slug(name) in _slug(d) and {*wanted} <= {*words(d)}]
        is_telling = len(wanted) > 1 or (len(found) == 1 and not wanted[0].isdigit())
        return found if is_telling else []

    def meaning(self, name: str) -> list[str]:
        """The documents that the name fits, or else the only one that has its words."""
        found = self.candidates(name)
        return found if len(found) == 1 else self.fitting(name)

    def is_id(self, name: str) -> bool:
        return name in self.doc_ids

    def has_file(self, name: str) -> bool:
        """Whether it names a document in a way that no quote would."""
        return self.is_id(name) or (is_file_name(name) and bool(self.fitting(name)))

    @property
    def only_book(self) -> str | None:
        """The document that a page number alone must mean: the only one, or the only PDF."""
        books = list(self.doc_ids) if len(self.doc_ids) == 1 else self.fitting("*.pdf")
        return books[0] if len(books) == 1 else None

    def _depth(self, path: tuple[str, ...], doc_id: str) -> int:
        """How many parts agree, if one path ends with the other. `api/views` is not `ui/views`."""
        deepest = 0
        for known in (each[self._shared_folders :] for each in _paths(doc_id)):
            depth = min(len(known), len(path))
            if known[-depth:] == path[-depth:]:
                deepest = max(deepest, depth)
        return deepest

    def _is_another_part(self, name: str) -> bool:
        """Where the parts are the documents, another part is another document."""
        return _plain(name) not in self._by_plain and _whole(name) in self._in_parts

    @cached_property
    def _shared_folders(self) -> int:
        """How many folders all ids begin with. They tell no document from another."""
        levels = zip(*(_paths(doc_id)[-1][:-1] for doc_id in self.doc_ids), strict=False)
        return len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))

    @cached_property
    def _in_parts(self) -> set[str]:
        return {_whole(plain) for plain in self._by_plain if _PART.search(plain)}

    @cached_property
    def _by_plain(self) -> dict[str, list[str]]:
        return _grouped((_plain(doc_id), doc_id) for doc_id in self.doc_ids)

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        return _grouped((path[-1], doc_id) for doc_id in self.doc_ids for path in _paths(doc_id))

    @cached_property
    def _by_word(self) -> dict[str, list[str]]:
        stems = ((re.sub(rf"(?i){SUFFIX}$", "", doc_id), doc_id) for doc_id in self.doc_ids)
        return _grouped((word, doc_id) for stem, doc_id in stems for word in words(stem))

    @cached_property
    def _by_title(self) -> dict[str, list[str]]:
        return _grouped((title, d.doc_id) for d in self.corpus or () for title in _titles(d))


def is_file_name(text: str) -> bool:
    """Whether it looks like the name of a file, a URL or a pattern, and not like prose."""
    pattern = rf"(?i)[^\n]{{1,200}}{SUFFIX}(#\S*)?|(?:{_URL})\S*|\*[^*\n]+\*"
    return len(text) < _LONGEST_NAME and re.fullmatch(pattern, text.strip()) is not None


def bare_name(name: str) -> str:
    """The same for most spellings of one document's name."""
    return _paths(name)[-1][-1]


def _folders_agree(first: str, second: str) -> bool:
    """True for `docs/api/a.md` and `api/a.md`, and false for `v1/a.md` and `v2/a.md`."""
    folders = (_paths(_whole(name))[0][-2::-1] for name in (first, second))
    return all(one == other for one, other in zip(*folders, strict=False))


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, doc_id in dict.fromkeys(pairs):
        groups.setdefault(key, []).append(doc_id)
    return groups


def _plain(name: str) -> str:
    return _SCHEME.sub("", normalize("NFC", unquote(name)).strip().replace("\\", "/")).strip("/")


def _whole(name: str) -> str:
    return _PART.sub(r"\1", _plain(name))


def _slug(text: str) -> str:
    """Without case and separators, but for those that keep `1-23` from being `12-3`."""
    text = re.sub(rf"(?<=\d){_SEPARATORS}(?=\d)", "\0", normalize("NFKC", text).casefold())
    return re.sub(_SEPARATORS, "", text).replace("\0", "-")


@lru_cache(_REMEMBERED_NAMES)
def _paths(name: str) -> tuple[tuple[str, ...], ...]:
    """A path or URL without its host and extension. An index page also goes by its folder."""
    if re.match(_URL, name := name.strip()):
        name = unquote(re.sub(rf"^(?:{_URL})|[?#].*", "", name))
    name = re.sub(rf"(?i)(?:{SUFFIX})+(?:#.*)?$", "", name.replace("\\", "/").rstrip("/"))
    path = tuple(part for part in map(_slug, name.split("/")) if part) or ("index",)
    return (path, path[:-1]) if len(path) > 1 and path[-1] == "index" else (path,)


def _titles(document: Document) -> set[str]:
    """What else a document goes by: its front matter's id, its title, address and first line."""
    known = [document.metadata.get(key) for key in ("title", "name", "url", "source", "file_name")]
    head = document.text[:2000].removeprefix("\ufeff")
    if front := re.match(r"(?s)(---|\+\+\+)\r?\n(.*?)\n\1", head):
        known += re.findall(r"(?m)^(?:id|doc_id|uid|slug|permalink) *[:=] *(.+)", front[2])
    titles = ["/".join(_paths(url)[-1]) for url in known if isinstance(url, str) and "/" in url]
    known += re.findall(r"(?m)^(?:title:|#|=) +(.+)", head)[:1]
    known += re.findall(r"(?m)^(?!\.\. |---).*\w.*", head)[:1]
    titles += [_slug(title) for title in known if isinstance(title, str)]
    return {title for title in titles if 0 < len(title) < 300}
