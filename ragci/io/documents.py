"""The text of one document: plain, PDF, HTML or DOCX.

Golden sets and baselines hold offsets into this text, so even its white space must stay the same.
"""

import hashlib
import re
import sqlite3
import threading
import warnings
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec

from ragci.errors import InputError, missing_extra
from ragci.io.files import make_folder, read_text

_BLOCKS = (
    "address,article,aside,blockquote,caption,dd,details,div,dl,dt,figcaption,figure,footer,form,"
    "h1,h2,h3,h4,h5,h6,header,hr,li,main,nav,ol,p,pre,section,summary,table,title,tr,ul"
)
_PARAGRAPH = "\n\n"
_BREAKS = {"br": "\n", "td": "\t", "th": "\t"} | dict.fromkeys(_BLOCKS.split(","), _PARAGRAPH)
_UNSEEN = ("script", "style", "template", "noscript", "svg")
_OPENS = ("aria-controls", "href", "data-target", "data-bs-target", "popovertarget")
_COLLAPSED = re.compile(r"(?i)accordion|collaps|panel|\btabs?\b|faq|answer|aria-labelledby")
_UNUSED_SECONDS = 30 * 24 * 3600
# PDFium must never be called from two threads at once.
_PDFIUM = threading.Lock()


class UnreadableError(InputError):
    """One document can't be read. The others can."""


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

    def pages(self, path: Path) -> list[str]:
        suffix = path.suffix.lower()
        if suffix not in _LIBRARIES or not (self._writable or self._folder.is_dir()):
            return READERS[suffix](path)
        with path.open("rb") as file:
            key = hashlib.file_digest(file, "sha256").hexdigest() + _reader_version(suffix)
        with suppress(OSError, sqlite3.Error, KeyError, ValueError):
            self._entries.touch(key, _UNUSED_SECONDS)
            return msgspec.json.decode(self._entries[key], type=list[str])
        pages = READERS[suffix](path)
        if self._writable:
            with suppress(OSError, sqlite3.Error, UnicodeError):
                self._entries.set(key, msgspec.json.encode(pages), _UNUSED_SECONDS)
        return pages


@cache
def _reader_version(suffix: str) -> str:
    """Changes with the library and with these readers, since either may change the text."""
    from importlib.metadata import version

    readers = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    return f"{suffix} {version(_LIBRARIES[suffix])} {readers}"


def read_document(path: Path, cache: TextCache | None = None) -> tuple[str, list[int]]:
    """Its text, and where each page starts in it. Only a PDF has pages."""
    suffix = path.suffix.lower()
    try:
        pages = cache.pages(path) if cache else READERS[suffix](path)
    except ImportError as error:
        task = f"Reading {path}, which corpus.exclude can leave out,"
        raise missing_extra(task, "documents") from error
    except InputError as error:
        raise UnreadableError(str(error)) from error
    except Exception as error:
        raise UnreadableError(f"Can't read {path}: {error}") from error
    text = _PARAGRAPH.join(pages)
    if "\0" in text:
        raise UnreadableError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if not text.strip():
        advice = " A scan needs OCR first." if suffix == ".pdf" else ""
        raise UnreadableError(f"{path} holds no text.{advice}")
    starts = accumulate((len(page) + len(_PARAGRAPH) for page in pages[:-1]), initial=0)
    return text, list(starts) if suffix == ".pdf" else []


def page_at(page_starts: Sequence[int], offset: int) -> int | None:
    """Counted from 1, as a PDF viewer does."""
    return bisect_right(page_starts, offset) or None


def _pdf(path: Path) -> list[str]:
    from pypdfium2 import PdfDocument

    texts = []
    with _PDFIUM, closing(PdfDocument(path)) as pdf:
        for page in pdf:
            with closing(page):
                texts.append(page.get_textpage().get_text_range())
    # U+FFFE stands where a word was hyphenated at the end of a line.
    return [text.replace("\r\n", "\n").replace("\ufffe", "").replace("\0", "") for text in texts]


def _html(path: Path) -> list[str]:
    from bs4 import BeautifulSoup
    from bs4.element import NavigableString

    with warnings.catch_warnings(action="ignore"):
        soup = BeautifulSoup(path.read_bytes(), "html.parser")
    links = (str(tag.get(attribute, "")) for tag in soup.find_all(True) for attribute in _OPENS)
    opened = {name.lstrip("#") for link in links for name in link.split()}
    # A stack, because pages with unclosed tags nest deeper than Python recurses.
    stack: list[tuple[Any, bool]] = [(soup, False)]
    parts = []
    while stack:
        node, verbatim = stack.pop()
        if type(node) in (str, NavigableString):
            parts.append(node if verbatim else re.sub(r"[ \t\r\n]+", " ", node))
        elif node.name and node.name not in _UNSEEN and _can_be_seen(node, opened):
            gap = _BREAKS.get(node.name, "")
            parts.append(gap if gap == _PARAGRAPH else "")
            stack.append((gap, True))
            stack += [(child, verbatim or node.name == "pre") for child in node.contents[::-1]]
    # One empty line stands between two blocks, without the source's indentation.
    return [re.sub(r"(?<!\s)\s*\n\n *", _PARAGRAPH, "".join(parts).replace("\r\n", "\n")).strip()]


def _can_be_seen(tag: Any, opened: set[str]) -> bool:
    """A hidden element counts if a reader can open it, as a tab or an accordion's section."""
    if tag.get("hidden") in (None, "until-found") or tag.get("id") in opened:
        return True
    above = tag.find_previous_sibling()
    if above and (above.name == "button" or above.button or above.has_attr("aria-expanded")):
        return True
    return any(map(_COLLAPSED.search, [*tag.get("class", ()), tag.get("role", ""), *tag.attrs]))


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
    texts = ("".join(parts) for parts in paragraphs.values())
    return [_PARAGRAPH.join(text for text in texts if text.strip())]


_HTML = (".html", ".htm", ".xhtml")
_PLAIN = (".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".adoc")
READERS: dict[str, Callable[[Path], list[str]]] = {
    **dict.fromkeys(_PLAIN, lambda path: [read_text(path)]),
    **dict.fromkeys(_HTML, _html),
    ".pdf": _pdf,
    ".docx": _docx,
}
"""By suffix. Each gives a document's pages, or its whole text as one."""
_LIBRARIES = dict.fromkeys(_HTML, "beautifulsoup4") | {".pdf": "pypdfium2", ".docx": "python-docx"}
