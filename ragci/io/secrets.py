"""Keeps keys and passwords out of what ragci prints and stores.

Secrets are learnt from the config and the environment, and hidden where text leaves the process:

    redact(message)    by the console, and in the error that ends a command
    masked(record)     in results, reports, comments, journals, run files and the call log
    hidden(config)     in the config that is stored or shown

Other code only has to quote an outside error with `excerpt`. Scoring sees text as it came.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

import msgspec
from ahocorasick_rs import BytesAhoCorasick, MatchKind

from ragci.text.wording import shortened

HIDDEN = "***"
_T = TypeVar("_T")
_SHORTEST, _SHORTEST_FROM_A_VARIABLE, _DISTINCT_LENGTH, _LONGEST = 4, 5, 8, 8192
# `${oc.env:NAME,default}`
_VARIABLE = re.compile(r"\$\{oc\.env:\s*['\"]?([\w.-]+)['\"]?\s*(?:,\s*([^${}]+?)\s*)?(?=[},])")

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

_ISSUERS = (
    *("sk-", "sk_live_", "gsk_", "pcsk_", "lsv2_", "tvly-", "hf_", "glpat-", "github_pat_"),
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "xoxa-", "xoxb-", "xoxp-", "AKIA", "AIza"),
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
_NAME = re.compile(
    r"(?<![\w-])(?P<flag>--)?(?P<name>[A-Za-z][\w-]{0,60})"
    r"(?P<sign>['\"]?(?: ?= ?|: ?)|(?(flag) |(?!)))"
)
_VALUE = re.compile(r"'([^'\n]*)'|\"([^\"\n]*)\"|\{([^}\n]*)\}|([^\s&;'\"]+)")
# Those are slow, and a run's chunks may be gigabytes. JSON holds a key only where one of these
# signs is followed by its pattern.
_LONG_VALUE = r"(?=[^\s\"]{0,64}?[\dA-Z])[\w.~+/=%!#@-]{8}"
_SIGNS = {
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
_AFTER_A_SIGN = [re.compile(pattern.encode()) for pattern in _SIGNS.values()]
_encode = msgspec.json.Encoder(enc_hook=str).encode
_remembered: set[str] = set()


class _Credential(NamedTuple):
    """Where something that may be a credential stands in a text."""

    start: int
    end: int
    is_plain: bool
    """It can hardly be anything else, so it is hidden even in documents and answers."""


def redact(message: str) -> str:
    """Known secrets, and whatever may be a credential, become `***`."""
    return without_credentials(_known_now().pattern.sub(HIDDEN, message))


def excerpt(text: str, most: int = 300) -> str:
    """An outside error on one short line. A secret that was cut in two could not be found later."""
    return shortened(" ".join(redact(text).split()), most).encode(errors="replace").decode()


def holds_secret(text: str) -> bool:
    return redact(text) != text


def masked(value: _T) -> _T:
    """Text, or a record of any depth, with stars in place of known secrets and plain keys.

    A record that has a field `masked` gets it set where something in it was hidden.
    """
    result: _T = _known_now().mask(value)
    return result


def masked_json(record: object) -> bytes:
    """`masked(record)` as JSON. Where it holds no secret, this costs little more than encoding."""
    known, json = _known_now(), _encode(record)
    return _encode(known.mask(record)) if known.may_be_in(json) else json


def mask_keys(text: str) -> str:
    """Only what is plainly a key becomes stars: by its shape, or as the value of such a variable.

    A manual's `api_key=YOUR_KEY` stays. The text keeps its length, so offsets into it stay right.
    """
    for key in _known_now().keys:
        text = text.replace(key, "*" * len(key))
    for start, end, is_plain in list(_credentials(text)):
        if is_plain:
            text = text[:start] + "*" * (end - start) + text[end:]
    return text


def without_credentials(text: str) -> str:
    """Whatever may be a credential becomes `***`, the same on every machine."""
    shown, reached = "", 0
    for start, end, _ in sorted(_credentials(text)):
        if start >= reached:
            shown += text[reached:start] + HIDDEN
        reached = max(reached, end)
    return shown + text[reached:]


def hidden(config: Any) -> Any:
    """A config that may be stored: `${oc.env:NAME}` stays, and a secret that was typed in goes."""
    known = _known_now().pattern

    def hide(key: str, text: str) -> str:
        # A slice such as `auth=single_sign_on` is read back from the baseline.
        if key in ("slices", "gate.slices"):
            return text
        if "${" not in text and is_secret(key, text):
            return HIDDEN
        for variable, default in _VARIABLE.findall(text):
            if any(is_secret(name, default.strip("'\"")) for name in (key, variable)):
                text = text.replace(f"{default}}}", f"{HIDDEN}}}")
        # A plain word stays, or a path that holds it would differ from machine to machine.
        text = known.sub(lambda found: HIDDEN if _is_unusual(found[0]) else found[0], text)
        return without_credentials(text)

    return _map_settings(hide, config)


def remember(secret: str) -> None:
    """Hide this value from now on, whatever variable or key it came from."""
    # A program's log is hidden line by line, and an error may quote just a URL's password.
    parts = [secret.rstrip("/"), *secret.splitlines(), *_credentials_in(secret)]
    _remembered.update(part.strip() for part in parts)


def remember_config(config: Any) -> None:
    """Learn a config's secrets from its unresolved form, before any error can quote them."""

    def learn(key: str, text: str) -> str:
        for variable, default in _VARIABLE.findall(text):
            if any(_is_telling(name, default.strip("'\"")) for name in (key, variable)):
                remember(default.strip("'\""))
            if _is_private(key, variable, given := os.environ.get(variable, "")):
                remember(given)
        if "${" not in text and _is_telling(key, text):
            # A service may quote a key without its "Bearer".
            remember(text)
            remember(re.sub(r"^\w+ (?=\S+$)", "", text))
        if key != "gate.slices":
            _remembered.update(_credentials_in(text))
        return text

    _map_settings(learn, config)


def _map_settings(change: Callable[[str, str], str], node: Any, key: str = "") -> Any:
    """The config with `change(key, text)` in place of each text, and of each PIN."""
    if isinstance(node, dict):
        return {n: _map_settings(change, v, f"{key}.{n}".lstrip(".")) for n, v in node.items()}
    if isinstance(node, list):
        # In a list of arguments, a flag such as `--token` names the item after it.
        flags = [v if isinstance(v, str) and re.fullmatch(r"--?[\w-]+", v) else key for v in node]
        named_items = zip([key, *flags], node, strict=False)
        return [_map_settings(change, item, name) for name, item in named_items]
    is_count = key.lower().endswith(("token", "pass"))
    is_pin = type(node) is int and not is_count and is_secret(key, str(node))
    return change(key, str(node)) if is_pin or isinstance(node, str) else node


def is_secret(name: str, value: str) -> bool:
    """Whether a value that is typed or set under this name is a credential."""
    test = _test_of_values(name)
    is_blank = value.lower() in (HIDDEN, "true", "false", "null", "none")
    return test is not None and test(value) and not is_blank


@lru_cache(maxsize=4096)
def _test_of_values(name: str) -> Callable[[str], bool] | None:
    """Any value of `api_key` counts, an unusual one of `token_v2`, a generated one of `my_key`."""
    spelt = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.rpartition(".")[2])
    words = [word.lower() for word in spelt]
    pairs = [first + second for first, second in zip(["", *words], words, strict=False)]
    if _ORDINARY_NAME.fullmatch(" ".join(words)):
        return None
    if any(map(_SECRET_WORD.fullmatch, words[-1:] + pairs[-1:])):
        return bool
    if any(map(_SECRET_WORD.fullmatch, words + pairs)):
        return _is_unusual
    return _is_generated if {"key", "keys", "tokens", "signature"} & set(words) else None


def _is_unusual(value: str) -> bool:
    """Whether a value could be a password, as opposed to a word or a phrase."""
    mixed = re.search(r"[^\W\d_]", value) and re.search(r"\d|[a-z][A-Z]|[!#%*+=?@^~]", value)
    return " " not in value and (len(value) >= 16 or (len(value) >= 6 and bool(mixed)))


def _is_generated(value: str) -> bool:
    """Whether a machine drew it, unlike `publishedAt`, `title_bm25_v2` or `YOUR_API_KEY`."""
    return bool(re.fullmatch(r"[\w.~+/=%!#@-]{10,}", value, re.ASCII)) and any(
        len(part) >= 24 or len(re.findall(r"\d+|[A-Z]?[a-z]{3,}|[A-Z]+|[a-z]+", part)) >= 4
        for part in re.findall(r"[A-Za-z\d]+", value)
        if re.search(r"\d|[A-Z]{2}[a-z]|[a-z][A-Z]{2}", part)
    )


def _is_telling(name: str, value: str) -> bool:
    """A secret worth looking for in any text, unlike the value of `auth: basic`."""
    is_distinct = len(value) >= _DISTINCT_LENGTH or _is_unusual(value) or _PASSWORD.search(name)
    return is_secret(name, value) and bool(is_distinct)


def _is_private(key: str, variable: str, value: str) -> bool:
    """Whatever comes from a variable is, unless hiding it would garble every report."""
    if is_secret(key, value) or is_secret(variable, value) or _credentials_in(value):
        return True
    is_trivial = len(value) < _SHORTEST_FROM_A_VARIABLE or re.fullmatch(r"false|\d\.\d+", value)
    return not (is_trivial or _PUBLIC_KEY.fullmatch(key))


def _credentials(text: str) -> Iterator[_Credential]:
    """Those that stand in URLs, connection strings, headers, command lines and JSON."""
    # A sweep asks this of every value of every configuration, and most are a short word.
    if len(text) < 16 and text.replace("_", "").isalnum():
        return
    yield from _credentials_by_shape(text)
    yield from _credentials_by_name(text)


def _credentials_by_shape(text: str) -> Iterator[_Credential]:
    for found in _SHAPES.finditer(text):
        shape = str(found.lastgroup)
        start, end = found.span(shape)
        # The colon of `${oc.env:NAME}` starts no password, and a variable is none.
        password = _VARIABLE.sub("$", found["login"] or "").partition(":")[2]
        if password and "$}" not in password:
            yield _Credential(end - len(password), end, is_plain=True)
        if "${" not in found[shape]:
            may_be_a_word = shape in ("login", "header")
            yield _Credential(start, end, not may_be_a_word or _is_generated(found[shape]))
        if shape == "issued":
            # A message loses the issuer's prefix too, and a document keeps it.
            yield _Credential(found.start(), end, is_plain=False)


def _credentials_by_name(text: str) -> Iterator[_Credential]:
    end = 0
    for found in _NAME.finditer(text):
        name = found["name"]
        if found.start() < end or _test_of_values(name) is None:
            continue
        given = _VALUE.match(text, found.end(), found.end() + _LONGEST)
        if given is None:
            continue
        value = given[given.lastindex or 0]
        # After a bare colon it may be prose, such as "Forgot your password: reset it".
        is_prose = found["sign"][0] == ":" and not _is_unusual(value)
        is_variable = value.startswith("${" if _PASSWORD.search(name) else "$")
        in_url = text.endswith(("?", "&"), 0, found.start())
        is_url_key = in_url and name.lower() == "key" and len(value) >= _DISTINCT_LENGTH
        if (is_url_key or _is_telling(name, value)) and not is_prose and not is_variable:
            start, end = given.span(given.lastindex or 0)
            yield _Credential(start, end, _is_generated(value.rstrip(".,)")))


def _credentials_in(text: str) -> list[str]:
    return [text[start:end] for start, end, _ in _credentials(text)]


class _Known:
    """The secrets that are known at one moment, ready to be searched for."""

    def __init__(self, remembered: Iterable[str]) -> None:
        secrets = set(remembered)
        # No question or document's id holds one of these by chance.
        self.keys = [
            v
            for name, v in os.environ.items()
            if _test_of_values(name) is bool and _is_generated(v)
        ]
        for name, value in os.environ.items():
            # Nobody pointed these out, so only what is unlikely to be an ordinary word counts.
            found = [value] if name != "PWD" and is_secret(name, value) else []
            found += _credentials_in(value) if len(value) < _LONGEST else []
            secrets.update(s for s in found if len(s) >= _DISTINCT_LENGTH or _is_unusual(s))
        secrets |= set(map(unquote, secrets))
        longest_first = sorted((s for s in secrets if len(s) >= _SHORTEST), key=len, reverse=True)
        self.pattern = re.compile("|".join(map(_spellings, longest_first)) or "(?!)")
        # Letters and digits read the same however a secret is escaped.
        runs = [max(re.findall("[A-Za-z0-9]+", s) or [s[0]], key=len) for s in longest_first]
        self._runs = _searcher(runs) if runs else None
        self._signs = _searcher(_SIGNS)

    def may_be_in(self, json: bytes) -> bool:
        for sign, _, end in self._signs.find_matches_as_indexes(json):
            if _AFTER_A_SIGN[sign].match(json, end):
                return True
        return bool(self._runs and self._runs.find_matches_as_indexes(json))

    def mask(self, value: Any, is_name: bool = False) -> Any:
        """An equal value where it holds no secret."""
        if isinstance(value, str):
            if not self.may_be_in(value.replace('"', '\\"').encode(errors="replace")):
                return value
            if not is_name:
                value = self.pattern.sub(lambda found: "*" * len(found[0]), value)
            return mask_keys(value)
        if isinstance(value, dict):
            return {key: self.mask(part, is_name) for key, part in value.items()}
        if isinstance(value, msgspec.Struct):
            old = msgspec.structs.asdict(value)
            # `questions` may list whole records, which hold more than names.
            is_name = is_name and "id" not in old
            new = {key: self.mask(old[key], is_name or key in _NAMING_FIELDS) for key in old}
            if new != old:
                if "masked" in new:
                    new["masked"] = True
                return msgspec.structs.replace(value, **new)
        if isinstance(value, list | tuple):
            # Item by item, so that a long list is neither walked nor held twice.
            items = [self.mask(v, is_name) if self.may_be_in(_encode(v)) else v for v in value]
            if items != list(value):
                return items if isinstance(value, list) else tuple(items)
        return value


def _known_now() -> _Known:
    # An adapter may load a `.env` file at any time. Decoding `os.environ` for each question
    # would be slow, so its raw form tells whether it has changed.
    environment = getattr(os.environ, "_data", os.environ)
    return _known(frozenset(_remembered), tuple(environment.values()))


@lru_cache(maxsize=1)
def _known(remembered: frozenset[str], _environment: object) -> _Known:
    return _Known(remembered)


def _searcher(words: Iterable[str]) -> BytesAhoCorasick:
    # With this kind of match, it searches with SIMD.
    return BytesAhoCorasick([w.encode(errors="replace") for w in words], MatchKind.LeftmostFirst)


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
    is_distinct = len(secret) >= _DISTINCT_LENGTH and not secret.isalpha()
    return pattern if is_distinct else rf"(?<![^\W_])(?<!\d\.){pattern}(?![^\W_])"
