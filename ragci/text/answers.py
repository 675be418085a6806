"""Sets aside what a model writes around its answer: its thinking, and its citation marks."""

import re
from functools import lru_cache

_Span = tuple[int, int]

_THINK = r"(?:think|thinking|thought|reasoning)"
_OPENS = rf"(?:<{_THINK}>|\[think\]|◁think▷|<\|channel\|>analysis)"
_CLOSES = rf"(?:</{_THINK}>|\[/think\]|◁/think▷|<\|channel\|>final<\|message\|>)"
# An answer that is about such a tag puts it in backticks.
_THINKING_TAG = re.compile(rf"(?<!`)(?:(?P<opens>{_OPENS})|{_CLOSES})", re.IGNORECASE)

_SOURCE = (
    r"(?:sources?|src|docs?|documents?|chunk|context|passage|refs?|references?|citations?|cite"
    r"|page|pp?\.|id|quellen?|fuentes?|fontes?|источник|来源|文档|资料|出典|المصدر)"
)
_HEADING = r"(?:sources?|references?|citations?|quellen?|fuentes?|fontes?|источники?|来源|出典)"
_NUMBERS = r"\d{1,3}(?:\ ?[-–,;:]\ ?\d{1,3}){0,20}"
_EXTENSION = r"\.(?:md|mdx|pdf|txt|html?|docx?|rst|pptx|xlsx|csv)\b"
_FILE = rf"[\w./-]{{1,200}}{_EXTENSION}"
_PAGES = rf"(?:,\ (?:pp?\.|pages?)\ ?{_NUMBERS})?"
_URL = r"(?:https?://|www\.)(?:[!#-'*-;=?-Z^-z~]|\([\w%,.-]*\))+(?<![.,;:!?*'])"
_LABEL = rf"""(?: (?:\^|\#|S|web:)?{_NUMBERS}\^?{_PAGES} | \^[\w-]+ | {_URL}
    | {_FILE}[^][()\n]{{0,40}} | [\da-f]{{8}}(?:-[\da-f]{{4,12}}){{4}}
    | {_SOURCE}(?:[\ _\#-]?\d|\ ?[:：])[^][()\n]{{0,200}} )"""
_TARGET = r"\((?:[^()\s]|\([^()\s]*\)){1,2000}(?:\ \"[^\"\n]*\")?\)"
_LINK = rf"\[[^][\n]{{0,200}}\]{_TARGET}"
_MARK = re.compile(
    rf"""(?P<code>```.*?```|`[^`\n]+`)
    | 【(?:[^【】\n]{{0,200}}†[^【】\n]{{0,200}}|{_LABEL})】 | \ue200[^\ue200\ue201]{{0,500}}\ue201
    | :?contentReference\[oaicite:\d+\]\{{index=\d+\}} | </?cite\b[^<>]{{0,200}}>
    | (?<!\d)<sup>\[?{_NUMBERS}\]?</sup> | (?<=[.!?。])[⁰¹²³⁴-⁹]+ | \[cite_start\]
    | ［{_LABEL}］ | （{_SOURCE}[:：][^（）\n]{{1,200}}）
    | <a\ href=[^<>]{{1,2000}}> | </a>
    | \n[\ \t]*\[\^?[\w-]+\^?\](?::[^\n]*|\ (?:{_URL}|{_FILE})[^\n]*)
    | \[\[{_LABEL}\]\](?:{_TARGET})? | \[{_LABEL}\](?:{_TARGET})?
    | \[(?:{_SOURCE}|link)\]{_TARGET} | \[{_SOURCE}\]
    | \[[\w\ ./-]{{1,200}}{_EXTENSION}(?:\#page=\d+)?\](?!\()
    | \((?:{_LINK}(?:[,;]\ ?{_LINK})*|(?:see\ )?(?:{_URL}|{_FILE}{_PAGES})
        |{_SOURCE}(?:[\ _\#-]?\d{{1,3}}|\ ?[:：](?:{_LINK}|[^()\n]){{1,200}}))\)
    | (?<=[.!?。])\ (?:{_LINK}|<?{_URL}>?)(?=[\ \t]*(?:\n|\Z))
    | (?:\n|(?<=[.!?。]))[\ \t*_\#]{{0,8}}{_HEADING}[*_]{{0,2}}\ ?(?:[:：]|(?=\n))
        [^\n]*(?:\n+[\ \t]*(?:[-*•\[]|\d+[.)]|https?://)[^\n]*)*\s*\Z
    | \[(?P<words>[^][\n]{{1,200}})\]{_TARGET}
    | (?P<address>{_URL})""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_ADDRESS = re.compile(r"[^\W\d]{2}\.[a-z]{2,}\b|://")
_MAY_HAVE_MARKS = re.compile(r"[\[(<【［\ue200:：\n⁰¹²³⁴-⁹]|www\.")


def without_thinking(answer: str) -> str:
    return _cut(answer, thinking_spans(answer))


@lru_cache(maxsize=256)
def as_said(answer: str, expected: str = "", addresses: bool = True) -> str:
    """The answer alone. See `spans_aside`."""
    return _cut(answer, spans_aside(answer, expected, addresses))


def spans_aside(answer: str, expected: str = "", addresses: bool = True) -> list[_Span]:
    """Where the answer has thinking and citation marks, in order.

    A link in a sentence keeps its words, and with `addresses` a URL in a sentence stays. Where
    the `expected` answer names a file or an address, a mark that names one may be the answer.
    """
    thinking = thinking_spans(answer)
    text = blanked(answer, thinking)
    if not _MAY_HAVE_MARKS.search(text):
        return thinking
    wants_address = bool(expected and _ADDRESS.search(as_said(expected)))
    marks: list[_Span] = []
    for mark in _MARK.finditer(text):
        is_said = mark["code"] or (addresses and mark["address"])
        if is_said or (wants_address and _ADDRESS.search(mark[0])):
            continue
        if mark["words"]:
            marks += [(mark.start(), mark.start("words")), (mark.end("words"), mark.end())]
        else:
            marks.append(mark.span())
    # Where there is nothing else, such as in `[1, 2, 3]`, that is the answer.
    return sorted(thinking + marks) if re.search(r"\w", blanked(text, marks)) else thinking


def blanked(text: str, spans: list[_Span]) -> str:
    """The text with spaces in those places, so that offsets stay as they are."""
    parts, at = [], 0
    for start, end in spans:
        parts += [text[at:start], " " * (max(end, at) - max(start, at))]
        at = max(end, at)
    return "".join(parts) + text[at:]


def thinking_spans(answer: str) -> list[_Span]:
    spans: list[_Span] = []
    start = None
    for tag in _THINKING_TAG.finditer(answer):
        if tag["opens"]:
            start = tag.start() if start is None else start
        elif start is not None or not spans:
            # Some chat templates put the opening tag in the prompt.
            spans.append((start or 0, tag.end()))
            start = None
    # A reply that was cut off while thinking has no answer.
    if start is not None and not blanked(answer, spans)[:start].strip():
        spans.append((start, len(answer)))
    return spans


def _cut(text: str, spans: list[_Span]) -> str:
    if not spans:
        return text
    parts, at = [], 0
    for start, end in spans:
        before, is_before_word = text[at:start], text[end : end + 1].isalnum()
        if not is_before_word:
            before = before.rstrip(" ")
        elif before[-1:].isascii() and before[-1:].isalnum():
            before += " "
        parts.append(before)
        at = max(end, at)
    return ("".join(parts) + text[at:]).strip()
