"""The text of one document: plain, PDF, HTML or DOCX."""

import hashlib
import re
import sqlite3
import threading
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ragci.errors import InputError, missing_extra
from ragci.io.files import make_folder, read_text

_BLOCKS = (
    "address,article,aside,blockquote,caption,dd,details,div,dl,dt,figcaption,figure,footer,form,"
    "h1,h2,h3,h4,h5,h6,header,hr,li,main,nav,ol,p,pre,section,summary,table,title,tr,ul"
)
_BREAKS = {"br": "\n", "td": "\t", "th": "\t"} | dict.fromkeys(_BLOCKS.split(","), "\n\n")
_UNSEEN = ("script", "style", "template", "noscript", "svg")
_OPENS = ("aria-controls", "href", "data-target", "data-bs-target", "popovertarget")
_COLLAPSED = re.compile(
    r"accordion|collaps|panel|\btabs?\b|faq|answer|aria-labelledby", re.IGNORECASE
)
_UNUSED_SECONDS = 30 * 24 * 3600
_PAGE_BREAK = "\n\n"
# PDFium must never be called from two threads at once.
_PDFIUM = threading.Lock()


class UnreadableError(InputError):
    """One document can't be read. The others can."""


class DocumentText(NamedTuple):
    text: str
    page_starts: list[int]
    """Where each page of a PDF starts in the text. Other formats have no pages."""


class TextCache:
    """Keeps extracted text by the file's content. One that can't be used only costs time."""

    def __init__(self, folder: Path, writable: bool = True) -> None:
        self._folder, self._writable = folder, writable

    @cached_property
    def _entries(self) -> Any:
        from diskcache import Cache

        make_folder(self._folder)
        (self._folder / ".gitignore").write_bytes(b"*\n")
        return Cache(self._folder)

    def pages(self, path: Path, library: str, extract: Callable[[Path], list[str]]) -> list[str]:
        if not self._writable and not self._folder.is_dir():
            return extract(path)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(_reader_version(library)))
        key = digest.hexdigest() + path.suffix.lower()
        with suppress(OSError, sqlite3.Error, KeyError, ValueError):
            pages = msgspec.json.decode(self._entries[key], type=list[str])
            self._entries.touch(key, _UNUSED_SECONDS)
            return pages
        pages = extract(path)
        if self._writable:
            with suppress(OSError, sqlite3.Error, UnicodeError):
                self._entries.set(key, msgspec.json.encode(pages), _UNUSED_SECONDS)
        return pages


@cache
def _reader_version(library: str) -> bytes:
    """Changes with the library and with these readers, since either may change the text."""
    from importlib.metadata import version

    return version(library).encode() + Path(__file__).read_bytes()


def read_document(path: Path, cache: TextCache | None = None) -> DocumentText:
    suffix = path.suffix.lower()
    try:
        if cache is not None and suffix in _LIBRARIES:
            pages = cache.pages(path, _LIBRARIES[suffix], READERS[suffix])
        else:
            pages = READERS[suffix](path)
    except ImportError as error:
        raise missing_extra(
            f"Reading {path}, which corpus.exclude can leave out,", "documents"
        ) from error
    except InputError as error:
        raise UnreadableError(str(error)) from error
    except Exception as error:
        raise UnreadableError(f"Can't read {path}: {error}") from error
    text = _PAGE_BREAK.join(pages)
    if "\0" in text:
        raise UnreadableError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if not text.strip():
        advice = " A scan needs OCR first." if suffix == ".pdf" else ""
        raise UnreadableError(f"{path} holds no text.{advice}")
    starts = accumulate((len(page) + len(_PAGE_BREAK) for page in pages[:-1]), initial=0)
    return DocumentText(text, list(starts) if suffix == ".pdf" else [])


def page_at(page_starts: Sequence[int], offset: int) -> int | None:
    """Counted from 1, as a PDF viewer does."""
    return bisect_right(page_starts, offset) or None


def _plain(path: Path) -> list[str]:
    return [read_text(path)]


def _pdf(path: Path) -> list[str]:
    import pypdfium2

    with _PDFIUM:
        pdf = pypdfium2.PdfDocument(path)
        try:
            pages = [_page_text(page) for page in pdf]
        finally:
            pdf.close()
    # U+FFFE stands where a word was hyphenated at the end of a line.
    return [page.replace("\r\n", "\n").replace("\ufffe", "").replace("\0", "") for page in pages]


def _page_text(page: Any) -> str:
    try:
        return str(page.get_textpage().get_text_range())
    finally:
        page.close()


def _html(path: Path) -> list[str]:
    from bs4 import BeautifulSoup

    with warnings.catch_warnings(action="ignore"):
        soup = BeautifulSoup(path.read_bytes(), "html.parser")
    text = "".join(_shown(soup)).replace("\r\n", "\n")
    return [re.sub(r"\s+", _one_gap, text).strip()]


def _one_gap(found: re.Match[str]) -> str:
    """The whitespace between two blocks as one empty line, less the source's indentation."""
    before, paragraph, after = found[0].rpartition("\n\n")
    return paragraph + after.lstrip(" ") if paragraph else before + after


def _shown(soup: Any) -> Iterator[str]:
    from bs4.element import NavigableString

    opened = {
        name.lstrip("#")
        for tag in soup.find_all(True)
        for attribute in _OPENS
        for name in str(tag.get(attribute, "")).split()
    }
    # A stack, because pages with unclosed tags nest deeper than Python recurses.
    stack: list[tuple[Any, bool]] = [(soup, False)]
    while stack:
        node, verbatim = stack.pop()
        if type(node) is str:
            yield node
        elif type(node) is NavigableString:
            yield str(node) if verbatim else re.sub(r"[ \t\r\n]+", " ", node)
        elif node.name and node.name not in _UNSEEN and _can_be_seen(node, opened):
            gap = _BREAKS.get(node.name, "")
            yield gap if gap == "\n\n" else ""
            stack.append((gap, False))
            stack += [(child, verbatim or node.name == "pre") for child in node.contents[::-1]]


def _can_be_seen(node: Any, opened: set[str]) -> bool:
    """A hidden element counts if a reader can open it, as a tab or an accordion's section."""
    if not node.has_attr("hidden") or node["hidden"] == "until-found" or node.get("id") in opened:
        return True
    above = node.find_previous_sibling()
    hints = " ".join([*node.get("class", ()), node.get("role", ""), *node.attrs])
    return _COLLAPSED.search(hints) is not None or (
        above is not None
        and bool(above.name == "button" or above.button or above.has_attr("aria-expanded"))
    )


def _docx(path: Path) -> list[str]:
    import docx
    from docx.oxml.ns import qn

    marks = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
    # python-docx's own `text` leaves out tracked insertions and content controls.
    body = docx.Document(str(path)).element.body
    # Word writes each text box twice: the fallback is for older readers.
    left_out = "ancestor::w:del or ancestor::w:moveFrom or ancestor::*[local-name()='Fallback']"
    paragraphs: dict[Any, list[str]] = {paragraph: [] for paragraph in body.iter(qn("w:p"))}
    for run in body.xpath(f".//w:r[ancestor::w:p and not({left_out})]"):
        paragraphs[next(run.iterancestors(qn("w:p")))] += [
            (part.text or "") if part.tag == qn("w:t") else marks.get(part.tag, "") for part in run
        ]
    return ["\n\n".join(text for parts in paragraphs.values() if (text := "".join(parts)).strip())]


_HTML = (".html", ".htm", ".xhtml")
READERS: dict[str, Callable[[Path], list[str]]] = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".adoc"), _plain),
    **dict.fromkeys(_HTML, _html),
    ".pdf": _pdf,
    ".docx": _docx,
}
"""By suffix. Each gives a document's pages, or its whole text as one."""
_LIBRARIES = dict.fromkeys(_HTML, "beautifulsoup4") | {".pdf": "pypdfium2", ".docx": "python-docx"}
