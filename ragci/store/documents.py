"""The text of one document: plain, PDF, HTML or DOCX."""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ragci.core.errors import InputError, missing_extra
from ragci.store.files import read_text

_BLOCKS = (
    "address,article,aside,blockquote,caption,dd,details,div,dl,dt,figcaption,figure,footer,form,"
    "h1,h2,h3,h4,h5,h6,header,hr,li,main,nav,ol,p,pre,section,summary,table,title,tr,ul"
)
_BREAKS = {"br": "\n", "td": "\t", "th": "\t"} | dict.fromkeys(_BLOCKS.split(","), "\n\n")
_UNSEEN = ("script", "style", "template", "noscript", "svg")
# PDFium must never be called from two threads at once.
_PDFIUM = threading.Lock()


class UnreadableError(InputError):
    """One document can't be read. The others can."""


def read_document(path: Path) -> str:
    try:
        text = READERS[path.suffix.lower()](path)
    except ImportError as error:
        raise missing_extra(
            f"Reading {path}, which corpus.exclude can leave out,", "documents"
        ) from error
    except InputError as error:
        raise UnreadableError(str(error)) from error
    except Exception as error:
        raise UnreadableError(f"Can't read {path}: {error}") from error
    if "\0" in text:
        raise UnreadableError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if not text.strip():
        advice = " A scan needs OCR first." if path.suffix.lower() == ".pdf" else ""
        raise UnreadableError(f"{path} holds no text.{advice}")
    return text


def _pdf(path: Path) -> str:
    import pypdfium2

    with _PDFIUM:
        pdf = pypdfium2.PdfDocument(path)
        try:
            pages = [_page_text(page) for page in pdf]
        finally:
            pdf.close()
    # U+FFFE stands where a word was hyphenated at the end of a line.
    return "\n\n".join(pages).replace("\r\n", "\n").replace("\ufffe", "").replace("\0", "")


def _page_text(page: Any) -> str:
    try:
        return str(page.get_textpage().get_text_range())
    finally:
        page.close()


def _html(path: Path) -> str:
    from bs4 import BeautifulSoup

    with warnings.catch_warnings(action="ignore"):
        soup = BeautifulSoup(path.read_bytes(), "html.parser")
    text = "".join(_shown(soup)).replace("\r\n", "\n")
    return re.sub(r"\s+", _one_gap, text).strip()


def _one_gap(found: re.Match[str]) -> str:
    """The whitespace between two blocks as one empty line, less the source's indentation."""
    before, paragraph, after = found[0].rpartition("\n\n")
    return paragraph + after.lstrip(" ") if paragraph else before + after


def _shown(soup: Any) -> Iterator[str]:
    from bs4.element import NavigableString

    # A stack, because pages with unclosed tags nest deeper than Python recurses.
    stack: list[tuple[Any, bool]] = [(soup, False)]
    while stack:
        node, verbatim = stack.pop()
        if type(node) is str:
            yield node
        elif type(node) is NavigableString:
            yield str(node) if verbatim else re.sub(r"[ \t\r\n]+", " ", node)
        elif node.name and node.name not in _UNSEEN and not node.has_attr("hidden"):
            gap = _BREAKS.get(node.name, "")
            yield gap if gap == "\n\n" else ""
            stack.append((gap, False))
            stack += [(child, verbatim or node.name == "pre") for child in node.contents[::-1]]


def _docx(path: Path) -> str:
    import docx
    from docx.oxml.ns import qn

    marks = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:cr"): "\n", qn("w:noBreakHyphen"): "-"}
    # python-docx's own `text` leaves out tracked insertions and content controls.
    body = docx.Document(str(path)).element.body
    left_out = "ancestor::w:del or ancestor::w:moveFrom or ancestor::w:txbxContent"
    paragraphs = [
        "".join(
            (part.text or "") if part.tag == qn("w:t") else marks.get(part.tag, "")
            for part in paragraph.xpath(f".//w:r[not({left_out})]/*")
        )
        for paragraph in body.iter(qn("w:p"))
    ]
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph.strip())


READERS: dict[str, Callable[[Path], str]] = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".adoc"), read_text),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _html),
    ".pdf": _pdf,
    ".docx": _docx,
}
