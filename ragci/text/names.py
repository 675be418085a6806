"""Says which document a name means: an id in another spelling, a path, a URL or a title."""

import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import takewhile
from unicodedata import normalize
from urllib.parse import unquote

from ragci.contract import Document

SUFFIX = r"\.(?:md|mdx|markdown|te?xt|rst|adoc|pdf|docx?|x?html?|php|aspx?|pptx?|xlsx?|csv|json)"
_URL = r"[a-z]+://[^/]*|www\.[^/]*"
# `a.md#intro`, `a_chunk_3`, `a.md:3` and `a::3` name a part of a document, whatever else exists.
_PART = re.compile(r"(?:#\S+|[-_:/. ]+chunk[-_:=/ ]?\d+|::\d+)$|(\.[a-z]{2,4})[-_:/]+\d+$", re.I)
# `a-page-3` and `a:3` may be other documents.
_POSSIBLE_PART = re.compile(r"(?:\?\S*|[-_:/ ]+(?:page|part|split)[-_= ]?\d+|:\d+|\.0)$", re.I)
_SCHEME = re.compile(r"^(?:file://|https?://(?:www\.)?|\./)")
_SEPARATORS = r"[\s_\-–—:;,.!?'’\"“”()\[\]#*/]+"
_LONGEST_NAME = 2000


class DocumentNames:
    """`documents` are read only if a name has to be looked up among their titles."""

    def __init__(self, doc_ids: Iterable[str], documents: Iterable[Document] = ()) -> None:
        self.doc_ids = dict.fromkeys(doc_ids).keys()
        self._documents = documents

    def same(self, name: str) -> str | None:
        """The id that the name's spelling alone proves it to be."""
        if name in self.doc_ids:
            return name
        if self._is_another_part(plain := _plain(name)):
            return None
        found = self._by_plain.get(plain) or self._by_plain.get(_whole(plain), [])
        return found[0] if len(found) == 1 else None

    def namesakes(self, name: str) -> list[str]:
        """The ids with this file name, whatever their folder, extension or letter case."""
        if self._is_another_part(_plain(name)):
            return []
        for file_name in _file_names(name):
            if found := self._by_name.get(file_name):
                return list(dict.fromkeys(doc_id for _, doc_id in found))
        return []

    def may_mean(self, name: str, doc_id: str) -> bool:
        """Whether only a chunk's text could tell that the name is not this document's."""
        if name in self.doc_ids:
            return name == doc_id or doc_id.endswith(f"/{name}")
        is_namesake = any(path[-1] in _file_names(name) for path in _paths(doc_id))
        return is_namesake and folders_agree(name, doc_id) and doc_id in self.namesakes(name)

    def fitting(self, name: str) -> list[str]:
        """The documents that an id, a path, a URL, a title or a pattern such as `*fares*` fits."""
        if len(name) > _LONGEST_NAME or not self.doc_ids:
            return []
        if name in self.doc_ids or len(self._by_plain.get(_plain(name), ())) == 1:
            return [self.same(name) or name]
        if self._is_another_part(_plain(name)):
            return []
        if "*" in name:
            patterns = name.casefold(), f"*/{name.casefold()}"
            return [d for d in self.doc_ids if any(fnmatchcase(d.casefold(), p) for p in patterns)]
        for path in _paths(name):
            by_depth = defaultdict(list)
            for known, doc_id in self._by_name.get(path[-1], ()):
                # One path must end with the other: `api/views` is not `tutorial/views`.
                depth = min(len(known), len(path))
                if known[-depth:] == path[-depth:]:
                    by_depth[depth].append(doc_id)
            if by_depth:
                return list(dict.fromkeys(by_depth[max(by_depth)]))
        titled = self._by_title.get(_slug(name)) or self._by_title.get("/".join(path))
        is_short_url = re.match(_URL, name) and len(path) < 3
        return titled or (self._by_title.get(path[-1], []) if is_short_url else [])

    def named_in_part(self, name: str) -> list[str]:
        """The documents whose file name has these words, as `ISO 9001`. One word must fit one."""
        words = _words(name)
        if is_file_name(name) or "/" in name or not words:
            return []
        found = [d for d in self._by_word.get(words[0], ()) if _holds(_words(d), words)]
        is_telling = len(words) > 1 or (len(found) == 1 and not words[0].isdigit())
        return found if is_telling else []

    def _is_another_part(self, plain: str) -> bool:
        """Where the parts are the documents, another part is another document."""
        return plain not in self._by_plain and _whole(plain) in self._in_parts

    @cached_property
    def _in_parts(self) -> set[str]:
        return {_whole(plain) for plain in self._by_plain if _PART.search(plain)}

    @cached_property
    def _by_plain(self) -> dict[str, list[str]]:
        return _grouped((_plain(doc_id), doc_id) for doc_id in self.doc_ids)

    @cached_property
    def _by_word(self) -> dict[str, list[str]]:
        stems = ((re.sub(rf"(?i){SUFFIX}$", "", doc_id), doc_id) for doc_id in self.doc_ids)
        return _grouped((word, doc_id) for stem, doc_id in stems for word in set(_words(stem)))

    @cached_property
    def _by_title(self) -> dict[str, list[str]]:
        return _grouped((title, d.doc_id) for d in self._documents for title in _titles(d))

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[tuple[str, ...], str]]]:
        """Each document's path below the folder that all share, by the last part of that path."""
        paths = {doc_id: _paths(doc_id) for doc_id in self.doc_ids}
        levels = zip(*(spellings[-1][:-1] for spellings in paths.values()), strict=False)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        found = defaultdict(list)
        for doc_id, spellings in paths.items():
            for path in spellings:
                found[path[-1]].append((path[shared:], doc_id))
        return found


def is_file_name(text: str) -> bool:
    """Whether it looks like the name of a file, a URL or a pattern, and not like prose."""
    pattern = rf"(?i)[^\n]{{1,200}}{SUFFIX}(#\S*)?|(?:{_URL})\S*|\*[^*\n]+\*"
    return len(text) < _LONGEST_NAME and re.fullmatch(pattern, text.strip()) is not None


def bare_name(name: str) -> str:
    """The same for most spellings of one document's name."""
    return _paths(name)[-1][-1]


def folders_agree(first: str, second: str) -> bool:
    """True for `docs/api/a.md` and `api/a.md`, and false for `v1/a.md` and `v2/a.md`."""
    folders = (_paths(_whole(_plain(name)))[0][-2::-1] for name in (first, second))
    return all(one == other for one, other in zip(*folders, strict=False))


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, doc_id in pairs:
        groups.setdefault(key, []).append(doc_id)
    return groups


def _plain(name: str) -> str:
    return _SCHEME.sub("", normalize("NFC", unquote(name)).strip().replace("\\", "/")).strip("/")


def _whole(plain: str) -> str:
    return _PART.sub(r"\1", plain)


def _slug(text: str) -> str:
    """Without case and separators, but for those that keep `1-23` from being `12-3`."""
    text = re.sub(rf"(?<=\d){_SEPARATORS}(?=\d)", "\0", normalize("NFKC", text).casefold())
    return re.sub(_SEPARATORS, "", text).replace("\0", "-")


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", normalize("NFKC", text).casefold())


def _holds(words: list[str], part: list[str]) -> bool:
    return any(words[at : at + len(part)] == part for at in range(len(words)))


@lru_cache(4096)
def _file_names(name: str) -> list[str]:
    """Its file name as it is, and without what may name a part of the file."""
    whole = _whole(_plain(name))
    spellings = dict.fromkeys([name, whole, _POSSIBLE_PART.sub("", whole)])
    return [_paths(spelling)[0][-1] for spelling in spellings]


@lru_cache(4096)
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
    heading = re.search(r"(?m)^(?:title:|#|=) +(.+)", head)
    first = re.search(r"(?m)^(?!\.\. |---).*\w.*", head)
    lines = [heading[1] if heading else None, first[0] if first else None]
    titles = [_slug(title) for title in (*known, *lines) if isinstance(title, str)]
    titles += ["/".join(_paths(url)[-1]) for url in known if isinstance(url, str) and "/" in url]
    return {title for title in titles if 0 < len(title) < 300}
