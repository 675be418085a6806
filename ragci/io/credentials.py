"""Recognises a credential by the name that stands before it, or by its own shape.

Nothing here depends on the environment, so it gives the same result on every machine.
"""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache

HIDDEN = "***"
ENV_REFERENCE = re.compile(r"\$\{oc\.env:\s*['\"]?([\w.-]+)['\"]?\s*(?:,\s*([^${}]+?)\s*)?(?=[},])")
"""`${oc.env:NAME,default}`, with the name and the default as its groups."""
_ISSUERS = (
    *("sk-", "sk_live_", "gsk_", "pcsk_", "lsv2_", "tvly-", "hf_", "glpat-", "github_pat_"),
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "xoxa-", "xoxb-", "xoxp-", "AKIA", "AIza"),
)
_LONG_VALUE = r"(?=[^\s\"]{0,64}?[\dA-Z])[\w.~+/=%!#@-]{8}"
SIGNS_OF_A_KEY = {
    "://": r"[\w.%+-]*(:[^\s@]{1,256})?@",
    "@tcp(": "",
    "PRIVATE KEY": "-----",
    **dict.fromkeys(("Bearer ", "Basic ", "eyJ", *_ISSUERS), _LONG_VALUE),
    **{
        # A bare quote ends a field's name, such as a result's `key`. In a text it is escaped.
        spell(name): rf"\w{{0,12}}(?!\")[\\\"']{{0,2}} ?[=:][ \\\"'{{]{{0,3}}{_LONG_VALUE}"
        for name in ("key", "token", "secret", "passw", "pwd", "sig")
        for spell in (str.lower, str.title, str.upper)
    },
}
"""`mask_keys` is slow, and finds nothing in JSON unless a sign is followed by its pattern."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r".*(password|passwd|passphrase|secret|token)"
    r"|.*(api|access|secret|private|license|account|subscription|auth|signing|encryption)key"
    r"|(master|admin|app|client|service|openai|anthropic|cohere|azure)key"
    r"|pwd|pw|pass|pat|pin|credentials?|creds|authorization|auth|bearer|cookie|jwt|sig"
)
_PASSWORD = re.compile(r"(passw(or)?d|pwd|passphrase|[_-]pass|(?<![a-z])pin)$", re.IGNORECASE)
# Names that are about a secret and don't hold one, and the words of tokenisers and rerankers.
_ORDINARY_NAME = re.compile(
    r".*\b(env|var|file|path|dir|sock|name|ur[il]|endpoint|type|mode|method|scheme|header|field"
    r"|limit|model|encoding|counter|splitter|pattern|user|username"
    r"|(bos|eos|pad|sep|cls|unk|mask|start|stop|end|max|min|per) token"
    r"|(first|second|final|single|multi|rerank) pass)"
)
_SHAPES = re.compile(
    r"(?<=://)(?P<login>[^/\s\"]+|[\w.-]+:(?!\d+/)[^\s@]{1,256})(?=@)"
    r"|(?<![\w.-])[\w.-]+:(?P<dsn>[^\s@]{1,256})(?=@tcp\()"
    r"|\b(?:Bearer|Basic) (?P<header>(?=[A-Za-z]*[\d_=+/-]|[A-Za-z]+[A-Z])[\w.~+/=-]{8,})"
    rf"|(?<![\w-])(?:{'|'.join(_ISSUERS)})(?P<issued>(?=[\w-]*\d|[\w-]*[A-Za-z]{{20}})[\w-]{{16,}})"
    r"|\b(?P<jwt>eyJ[\w-]{8,}\.eyJ[\w.-]+)"
    r"|BEGIN [A-Z ]*PRIVATE KEY-----(?P<pem>[\w\s+/=\\]{32,})",
    re.ASCII,
)
_NAMED = re.compile(
    r"(?<![\w-])(?P<flag>--)?(?P<name>[A-Za-z][\w-]{0,60})"
    r"(?P<sign>['\"]?(?: ?= ?|: ?)|(?(flag) |(?!)))"
)
_VALUE = re.compile(r"'([^'\n]*)'|\"([^\"\n]*)\"|\{([^}\n]*)\}|([^\s&;'\"]+)")
_LONG_ENOUGH, _LONGEST = 8, 8192


class Name(IntEnum):
    """What a name says of its value."""

    ORDINARY = 0
    KEY = 1
    """`sort_key` and `acme_key`: only the value can tell."""
    SUSPECT = 2
    """`token_prod`."""
    SECRET = 3


@lru_cache(maxsize=4096)
def kind_of(name: str) -> Name:
    words = [word.lower() for word in _WORD.findall(name.rpartition(".")[2])] or [""]
    if _ORDINARY_NAME.fullmatch(" ".join(words)):
        return Name.ORDINARY
    pairs = [first + second for first, second in zip(["", *words], words, strict=False)]
    if _SECRET_WORD.fullmatch(words[-1]) or _SECRET_WORD.fullmatch(pairs[-1]):
        return Name.SECRET
    if any(map(_SECRET_WORD.fullmatch, [*words, *pairs])):
        return Name.SUSPECT
    return Name.KEY if {"key", "keys", "tokens", "signature"} & set(words) else Name.ORDINARY


def is_unusual(value: str) -> bool:
    """Whether a value could be a password, as opposed to a word or a phrase."""
    mixed = re.search(r"[^\W\d_]", value) and re.search(r"\d|[a-z][A-Z]|[!#%*+=?@^~]", value)
    return " " not in value and (len(value) >= 16 or (len(value) >= 6 and bool(mixed)))


def is_generated(value: str) -> bool:
    """Whether a machine drew it, unlike `publishedAt`, `title_bm25_v2` or `YOUR_API_KEY`."""
    if not re.fullmatch(r"[\w.~+/=%!#@-]{10,}", value, re.ASCII):
        return False
    return any(
        len(part) >= 24 or len(re.findall(r"\d+|[A-Z]?[a-z]{3,}|[A-Z]+|[a-z]+", part)) >= 4
        for part in re.findall(r"[A-Za-z\d]+", value)
        if re.search(r"\d|[A-Z]{2}[a-z]|[a-z][A-Z]{2}", part)
    )


def is_secret(name: str, value: str) -> bool:
    """Whether a value that is typed or set under this name is a credential."""
    if value.lower() in ("", HIDDEN, "true", "false", "null", "none"):
        return False
    kind = kind_of(name)
    if kind == Name.KEY:
        return is_generated(value)
    return kind == Name.SECRET or (kind == Name.SUSPECT and is_unusual(value))


def is_telling(name: str, value: str) -> bool:
    """A secret worth looking for in any text, unlike the value of `auth: basic`."""
    is_distinct = len(value) >= _LONG_ENOUGH or is_unusual(value) or _PASSWORD.search(name)
    return is_secret(name, value) and bool(is_distinct)


def credential_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where credentials may stand in URLs, connection strings, headers, command lines and JSON."""
    # A sweep asks this of every value of every configuration, and most are a short word.
    if len(text) < 16 and text.replace("_", "").isalnum():
        return
    for found in _SHAPES.finditer(text):
        start, end = found.span(0 if found["issued"] else found.lastgroup or 0)
        if "${" not in text[start:end]:
            yield start, end
        password = ENV_REFERENCE.sub("$", found["login"] or "").partition(":")[2]
        if password and "$}" not in password:
            yield end - len(password), end
    yield from _named_spans(text)


def _named_spans(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    for found in _NAMED.finditer(text):
        if found.start() < end or not kind_of(name := found["name"]):
            continue
        if not (given := _VALUE.match(text, found.end(), found.end() + _LONGEST)):
            continue
        value = given[given.lastindex or 0]
        # After a bare colon it may be prose, such as "Forgot your password: reset it".
        is_prose = found["sign"][0] == ":" and not is_unusual(value)
        is_variable = value.startswith("${" if _PASSWORD.search(name) else "$")
        in_url = text.endswith(("?", "&"), 0, found.start())
        is_url_key = in_url and name.lower() == "key" and len(value) >= _LONG_ENOUGH
        if (is_url_key or is_telling(name, value)) and not is_prose and not is_variable:
            start, end = given.span(given.lastindex or 0)
            yield start, end


def without_credentials(text: str) -> str:
    """For a message or a setting: whatever may be a credential becomes `***`."""
    parts, reached = [], 0
    for start, end in sorted(credential_spans(text), key=lambda span: (span[0], -span[1])):
        parts += [text[reached:start], HIDDEN] if start >= reached else []
        reached = max(reached, end)
    return "".join([*parts, text[reached:]])


def mask_keys(text: str) -> str:
    """For questions, documents and answers: only what is plainly a key becomes stars.

    A manual's `api_key=YOUR_KEY` stays, and so does a key's issuer, such as `sk-`. The text keeps
    its length, so offsets into it stay right.
    """
    spans = [span for span in _named_spans(text) if is_generated(text[slice(*span)].rstrip(".,)"))]
    for found in _SHAPES.finditer(text):
        start, end = found.span(found.lastgroup or 0)
        user, _, password = (found["login"] or "").partition(":")
        if password:
            spans.append((start + len(user) + 1, end))
        elif found.lastgroup not in ("login", "header") or is_generated(text[start:end]):
            spans.append((start, end))
    return starred(text, spans)


def starred(text: str, spans: Iterable[tuple[int, int]]) -> str:
    for start, end in spans:
        text = f"{text[:start]}{'*' * (end - start)}{text[end:]}"
    return text
