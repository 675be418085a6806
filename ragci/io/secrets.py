"""Keeps keys and passwords out of what ragci prints and stores.

Secrets are learnt from the config and the environment, and hidden where text leaves the process:

    redact(message)    on the console, and before an error from outside is shortened
    masked(record)     in results, reports, journals, run files and the call log
    hidden(config)     in the config that is stored or shown

Scoring sees a pipeline's text as it came.
A credential is also recognised by the name that stands before it, or by its own shape. That doesn't
depend on the environment, so it gives the same result on every machine.
"""

import os
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec
from ahocorasick_rs import BytesAhoCorasick, MatchKind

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
_LONG_ENOUGH, _LONGEST_VALUE = 8, 8192

__all__ = [
    "HIDDEN",
    "hidden",
    "is_secret",
    "mask_keys",
    "masked",
    "masked_json",
    "redact",
    "remember",
    "remember_config",
    "without_credentials",
]
_T = TypeVar("_T")
_SHORTEST, _SHORTEST_FROM_A_VARIABLE, _SHORTEST_INSIDE_WORDS, _LONGEST = 4, 5, 8, 8192
# ragci's own paths, refs and thresholds. Its messages and advice have to name them.
_PUBLIC_KEY = re.compile(
    r"(golden|corpus|gate|stats|runner|diff|compare|calibrate|review|power|blame)\..*"
    r"|metrics\.(?!custom)\w+|adapter\.(file|name|path|\w+\.language)|(log|report\.\w+)\.path"
    r"|sweep\.\w+|seed|reason|config_dir"
)
# Fields that name something, or come from the golden set. They are matched with other files, so
# they must not depend on this machine's variables, and lose only what is plainly a key.
_NAMING_FIELDS = frozenset(
    {"id", "key", "doc_id", "documents", "group", "strata", "question", "questions", "path"}
    | {"metric", "metrics", "primary", "judge", "config", "files", "commit", "command"}
    | {"kind", "verdict", "status", "severity", "tone", "outcome", "cause", "role", "chunk_text"}
)
_encode = msgspec.json.Encoder(enc_hook=str).encode
_remembered: set[str] = set()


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
        if not (given := _VALUE.match(text, found.end(), found.end() + _LONGEST_VALUE)):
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


def _searcher(words: Iterable[str]) -> BytesAhoCorasick:
    # With this kind of match, it searches with SIMD: a run's chunks may be gigabytes.
    return BytesAhoCorasick([w.encode(errors="replace") for w in words], MatchKind.LeftmostFirst)


_SIGNS = _searcher(SIGNS_OF_A_KEY)
_AFTER_A_SIGN = [re.compile(pattern.encode()) for pattern in SIGNS_OF_A_KEY.values()]


class _Known:
    """The secrets that are known at one moment, ready to be searched for."""

    def __init__(self, secrets: set[str]) -> None:
        secrets = {spelling for secret in secrets for spelling in (secret, unquote(secret))}
        longest_first = sorted((s for s in secrets if len(s) >= _SHORTEST), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(_spellings, longest_first)) or "(?!)")
        # Letters and digits read the same however a secret is escaped.
        runs = [max(re.findall("[A-Za-z0-9]+", s) or [s[0]], key=len) for s in longest_first]
        self._runs = _searcher(runs) if runs else None

    def may_be_in(self, json: bytes) -> bool:
        for sign, _, end in _SIGNS.find_matches_as_indexes(json):
            if _AFTER_A_SIGN[sign].match(json, end):
                return True
        return bool(self._runs and self._runs.find_matches_as_indexes(json))

    def mask(self, value: Any, is_name: bool = False) -> Any:
        """The same object where it holds no secret."""
        if isinstance(value, str):
            if not self.may_be_in(value.replace('"', '\\"').encode(errors="replace")):
                return value
            spans = () if is_name else [found.span() for found in self.pattern.finditer(value)]
            new = mask_keys(starred(value, spans))
            return value if new == value else new
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.asdict(value)
            changed = self._changed(fields, is_name, _NAMING_FIELDS)
            if changed and "masked" in fields:
                changed["masked"] = True
            return msgspec.structs.replace(value, **changed) if changed else value
        if isinstance(value, dict):
            changed = self._changed(value, is_name, frozenset())
            return value | changed if changed else value
        if isinstance(value, list | tuple):
            # Item by item, so that a long list is neither walked nor held twice.
            items = [self.mask(v, is_name) if self.may_be_in(_encode(v)) else v for v in value]
            if any(new is not old for new, old in zip(items, value, strict=True)):
                return items if isinstance(value, list) else tuple(items)
        return value

    def _changed(self, fields: dict[Any, Any], is_name: bool, naming: frozenset[str]) -> Any:
        new = {key: self.mask(old, is_name or key in naming) for key, old in fields.items()}
        return {key: value for key, value in new.items() if value is not fields[key]}


def redact(text: str) -> str:
    """A message in which secrets, and whatever may be a credential, are `***`."""
    return without_credentials(_known_now().pattern.sub(HIDDEN, text))


def masked(value: _T) -> _T:
    """Text, or a record of any depth, with stars in place of secrets.

    Text keeps its length, so offsets into it stay right. A record that has a field `masked` gets
    it set where something in it was hidden.
    """
    result: _T = _known_now().mask(value)
    return result


def masked_json(record: object) -> bytes:
    """`masked(record)` as JSON. Where it holds no secret, this costs little more than encoding."""
    known, json = _known_now(), _encode(record)
    return _encode(known.mask(record)) if known.may_be_in(json) else json


def remember(secret: str) -> None:
    """Hide this value from now on, whatever variable or key it came from."""
    # A program's log is hidden line by line, and an error may quote just a URL's password.
    parts = [secret.rstrip("/"), *secret.splitlines(), *_credentials_in(secret)]
    _remembered.update(part.strip() for part in parts)


def remember_config(config: Any) -> None:
    """Learn a config's secrets from its unresolved form, before any error can quote them."""
    for key, value in _leaves(config, ""):
        for variable, default in ENV_REFERENCE.findall(value):
            if any(is_telling(name, default.strip("'\"")) for name in (key, variable)):
                remember(default.strip("'\""))
            if _is_private(key, variable, given := os.environ.get(variable, "")):
                remember(given)
        if "${" not in value and is_telling(key, value):
            # A service may quote a key without its "Bearer".
            remember(value)
            remember(re.sub(r"^\w+ (?=\S+$)", "", value))
        if key != "gate.slices":
            _remembered.update(_credentials_in(value))


def hidden(config: Any) -> Any:
    """A config that may be stored: `${oc.env:NAME}` stays, and a secret that was typed in goes."""
    known = _known_now().pattern

    def walk(node: Any, name: str) -> Any:
        if isinstance(node, dict):
            return {key: walk(part, str(key)) for key, part in node.items()}
        # A slice such as `auth=single_sign_on` is read back from the baseline.
        if isinstance(node, list) and name != "slices":
            return [walk(part, key) for key, part in _named_items(node, name)]
        if not isinstance(node, str):
            return HIDDEN if _is_pin(name, node) else node
        if "${" not in node and is_secret(name, node):
            return HIDDEN
        for variable, default in ENV_REFERENCE.findall(node):
            if any(is_secret(either, default.strip("'\"")) for either in (name, variable)):
                node = node.replace(f"{default}}}", f"{HIDDEN}}}")
        # A plain word stays, or a path that holds it would differ from machine to machine.
        node = known.sub(lambda found: HIDDEN if is_unusual(found[0]) else found[0], node)
        return without_credentials(node)

    return walk(config, "")


def _is_private(key: str, variable: str, value: str) -> bool:
    """Whatever comes from a variable is, unless hiding it would garble every report."""
    if is_secret(key, value) or is_secret(variable, value) or _credentials_in(value):
        return True
    is_trivial = len(value) < _SHORTEST_FROM_A_VARIABLE or re.fullmatch(r"false|\d\.\d+", value)
    return not (is_trivial or _PUBLIC_KEY.fullmatch(key))


def _credentials_in(text: str) -> list[str]:
    return [text[start:end] for start, end in credential_spans(text)]


def _known_now() -> _Known:
    # An adapter may load a `.env` file at any time. Decoding `os.environ` for each question
    # would be slow, so its raw form tells whether it has changed.
    environment = getattr(os.environ, "_data", os.environ)
    return _known(frozenset(_remembered), tuple(environment.values()))


@lru_cache(maxsize=1)
def _known(remembered: frozenset[str], _environment: object) -> _Known:
    secrets = set(remembered)
    for name, value in os.environ.items():
        # Nobody pointed these out, so only what is unlikely to be an ordinary word counts.
        found = [value] if name != "PWD" and is_secret(name, value) else []
        found += _credentials_in(value) if len(value) < _LONGEST else []
        secrets.update(s for s in found if len(s) >= _SHORTEST_INSIDE_WORDS or is_unusual(s))
    return _Known(secrets)


def _spellings(secret: str) -> str:
    """A pattern for a secret as it stands, and as URLs, JSON, Python and HTML escape it."""

    def spelt(char: str) -> str:
        if char.isascii() and char.isalnum():
            return char
        percent = "".join(f"%(?:25)?{byte:02x}" for byte in char.encode(errors="replace"))
        escaped = rf"(?i:{percent}|\\u{ord(char):04x}|\\x{ord(char):02x})|&#?\w+;"
        blank = r"|\+|\\[nrt]" if char.isspace() else ""
        return rf"(?:\\?{re.escape(char)}|{escaped}{blank})"

    pattern = "".join(map(spelt, secret))
    is_distinct = len(secret) >= _SHORTEST_INSIDE_WORDS and not secret.isalpha()
    return pattern if is_distinct else rf"(?<![^\W_])(?<!\d\.){pattern}(?![^\W_])"


def _leaves(node: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for name, part in node.items():
            yield from _leaves(part, f"{key}.{name}".lstrip("."))
    elif isinstance(node, list):
        for name, part in _named_items(node, key):
            yield from _leaves(part, name)
    elif isinstance(node, str) or _is_pin(key, node):
        yield key, str(node)


def _named_items(items: list[Any], name: str) -> Iterator[tuple[str, Any]]:
    """In a list of arguments, a flag such as `--token` names the item after it."""
    flags = [p if isinstance(p, str) and re.fullmatch(r"--?[\w-]+", p) else name for p in items]
    return zip([name, *flags], items, strict=False)


def _is_pin(name: str, value: object) -> bool:
    is_count = name.lower().endswith(("token", "pass"))
    return type(value) is int and kind_of(name) == Name.SECRET and not is_count
