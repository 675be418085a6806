"""Keeps keys and passwords out of what ragci prints and stores.

Secrets are learnt from the config and the environment, and hidden where text leaves the process:

    redact(message)    on the console, and before an error from outside is shortened
    masked(record)     in results, reports, journals, run files and the call log
    hidden(config)     in the config that is stored or shown

Scoring sees a pipeline's text as it came.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec
from ahocorasick_rs import BytesAhoCorasick, MatchKind

from ragci.io.credentials import (
    ENV_REFERENCE,
    HIDDEN,
    SIGNS_OF_A_KEY,
    Name,
    credential_spans,
    is_secret,
    is_telling,
    is_unusual,
    kind_of,
    mask_keys,
    starred,
    without_credentials,
)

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


def _searcher(words: Iterable[str]) -> BytesAhoCorasick:
    # With this kind of match, it searches with SIMD: a run's chunks may be gigabytes.
    return BytesAhoCorasick([w.encode(errors="replace") for w in words], MatchKind.LeftmostFirst)


_SIGNS = _searcher(SIGNS_OF_A_KEY)
_AFTER_A_SIGN = [re.compile(pattern.encode()) for pattern in SIGNS_OF_A_KEY.values()]


class _Known:
    """The secrets that are known at one moment, ready to be searched for."""

    def __init__(self, secrets: set[str]) -> None:
        secrets = {own for secret in secrets for own in (secret, unquote(secret))}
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
