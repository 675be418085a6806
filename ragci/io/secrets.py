"""Keeps keys and passwords out of messages and stored files.

A secret is known by where it came from, by the name that stands before it, or by its own shape.
"""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r".*(password|passwd|passphrase|secret|token|(api|access|secret|private|license|account)key)"
    r"|pwd|pw|pass|pat|credentials?|creds|authorization|auth|bearer|cookie|jwt|sig"
)
_PASSWORD = re.compile(r"(passw(or)?d|pwd|passphrase|[_-]pass)$", re.IGNORECASE)
# A name that ends in one of these is about a secret, and doesn't hold one.
_ABOUT_A_SECRET = re.compile(
    r"env|var|file|path|dir|sock|name|ur[il]|endpoint|type|mode|method|scheme|header|field|limit"
    r"|model|encoding|counter|splitter|pattern|user|username"
)
_HARMLESS_KEY = re.compile(
    r"model|out|baseline|run|ref|against|primary|metrics|slices|language|reason"
)
_PATH_KEY = re.compile(r"path|file|dir|folder")
_ENV = re.compile(r"\$\{oc\.env:\s*['\"]?([\w.-]+)['\"]?\s*(?:,\s*([^${}]+?)\s*)?(?=[},])")
_NUMBER = re.compile(r"[-+]?\d{0,7}(\.\d+)?(e-?\d)?")
_SHAPES = re.compile(
    r"(?<=://)(?P<login>[^/\s]+|[\w.-]+:(?!\d+/)[^\s@]{1,256})(?=@)"
    r"|(?<![\w.-])[\w.-]+:(?P<dsn>[^\s@]{1,256})(?=@tcp\()"
    r"|\b(?:Bearer|Basic) (?P<header>(?=[A-Za-z]*[\d_=+/-]|[A-Za-z]+[A-Z])[\w.~+/=-]{8,})"
    r"|\b(?P<issued>(?:sk-|glpat-|gh[pousr]_|github_pat_|xox[abp]-|hf_|AKIA|AIza)(?=[\w-]*\d)"
    r"[\w-]{16,}|eyJ[\w-]{8,}\.eyJ[\w.-]+)"
)
_NAMED = re.compile(
    r"(?<![\w-])(?P<flag>--)?(?P<name>[A-Za-z][\w-]{0,60})"
    r"(?P<sign>['\"]?(?: ?= ?|: ?)|(?(flag) |(?!)))"
)
_VALUE = re.compile(r"'([^'\n]*)'|\"([^\"\n]*)\"|\{([^}\n]*)\}|([^\s&;'\"]+)")
_SHORTEST, _SHORTEST_INSIDE_WORDS, _LONGEST = 4, 8, 8192
_remembered: set[str] = set()


@lru_cache(maxsize=4096)
def _suspicion(name: str) -> int:
    """2 for a name that means a secret, 1 for one that may, such as `sortKey` or `token_prod`."""
    words = [word.lower() for word in _WORD.findall(name.rpartition(".")[2])] or [""]
    if _SECRET_WORD.fullmatch(words[-1]) or _SECRET_WORD.fullmatch("".join(words[-2:])):
        return 2
    if name.lower().endswith(("_key", "-key")):
        return 2
    if _ABOUT_A_SECRET.fullmatch(words[-1]):
        return 0
    weak = ("key", "keys", "tokens", "signature")
    return any(word in weak or _SECRET_WORD.fullmatch(word) for word in words)


def _looks_random(value: str) -> bool:
    mixed = re.search(r"[^\W\d_]", value) and re.search(r"\d|[a-z][A-Z]|[!#%*+=?@^~]", value)
    return " " not in value and (len(value) >= 16 or (len(value) >= 6 and bool(mixed)))


def is_secret(name: str, value: str) -> bool:
    """Whether a value that is typed or set under this name is a credential."""
    if not _suspicion(name) or value.lower() in ("", HIDDEN, "true", "false", "null", "none"):
        return False
    return _suspicion(name) == 2 or _looks_random(value)


def _is_telling(name: str, value: str) -> bool:
    """A secret worth looking for in any text, unlike the value of `sort_key: date`."""
    is_long = len(value) >= _SHORTEST_INSIDE_WORDS
    return is_secret(name, value) and bool(
        is_long or _looks_random(value) or _PASSWORD.search(name)
    )


def remember(secret: str) -> None:
    """Hide this value from now on, whatever variable or key it came from."""
    # A program's log is hidden line by line, and an error may quote just a URL's password.
    parts = [secret.rstrip("/"), *secret.splitlines(), *(secret[a:b] for a, b in _spans(secret))]
    _remembered.update(part.strip() for part in parts)


def redact(text: str) -> str:
    return without_credentials(_known_now().sub(HIDDEN, text))


def without_credentials(text: str) -> str:
    """Hides only what the text itself shows to be secret, and so is the same on every machine."""
    parts, reached = [], 0
    for start, end in sorted(_spans(text), key=lambda span: (span[0], -span[1])):
        parts += [text[reached:start], HIDDEN] if start >= reached else []
        reached = max(reached, end)
    return "".join([*parts, text[reached:]])


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Where credentials stand in URLs, connection strings, headers, command lines and JSON."""
    # A sweep asks this of every value of every configuration, and most are a short word.
    if len(text) < 16 and text.replace("_", "").isalnum():
        return
    for found in _SHAPES.finditer(text):
        start, end = found.span(found.lastgroup or 0)
        if "${" not in text[start:end]:
            yield start, end
        password = _ENV.sub("$", found["login"] or "").partition(":")[2]
        if password and "$}" not in password:
            yield end - len(password), end
    end = 0
    for found in _NAMED.finditer(text):
        if found.start() < end or not _suspicion(name := found["name"]):
            continue
        if not (given := _VALUE.match(text, found.end(), found.end() + _LONGEST)):
            continue
        value = given[given.lastindex or 0]
        # After a bare colon it may be prose, such as "Forgot your password: reset it".
        is_prose = found["sign"][0] == ":" and not _looks_random(value)
        is_variable = value.startswith("${" if _PASSWORD.search(name) else "$")
        is_url_key = (name.lower(), found["sign"]) == ("key", "=") and len(value) >= 8
        if (is_url_key or _is_telling(name, value)) and not is_prose and not is_variable:
            start, end = given.span(given.lastindex or 0)
            yield start, end


def _known_now() -> re.Pattern[str]:
    return _known(frozenset(_remembered), tuple(os.environ.items()))


@lru_cache(maxsize=1)
def _known(remembered: frozenset[str], environment: tuple[tuple[str, str], ...]) -> re.Pattern[str]:
    secrets = set(remembered)
    for name, value in environment:
        # Nobody pointed these out, so only what is unlikely to be an ordinary word counts.
        found = [value] if name != "PWD" and is_secret(name, value) else []
        found += [value[start:end] for start, end in _spans(value)] if len(value) < _LONGEST else []
        secrets.update(s for s in found if len(s) >= _SHORTEST_INSIDE_WORDS or _looks_random(s))
    secrets |= {unquote(secret) for secret in secrets}
    longest_first = sorted((s for s in secrets if len(s) >= _SHORTEST), key=len, reverse=True)
    return re.compile("|".join(map(_spellings, longest_first)) or "(?!)")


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


def remember_config(config: Any) -> None:
    """Learn a config's secrets from its unresolved form, before any error can quote them."""
    for key, value in _leaves(config, ""):
        for variable, default in _ENV.findall(value):
            if any(_is_telling(own, default.strip("'\"")) for own in (key, variable)):
                remember(default.strip("'\""))
            if not _is_harmless(key, variable, given := os.environ.get(variable, "")):
                remember(given)
        if "${" not in value and _is_telling(key, value):
            # A service may quote a key without its "Bearer".
            remember(value)
            remember(re.sub(r"^\w+ (?=\S+$)", "", value))
        if key != "slices":
            _remembered.update(value[start:end] for start, end in _spans(value))


def _leaves(node: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict | list):
        for key, part in _named_parts(node, name):
            yield from _leaves(part, key)
    elif isinstance(node, str) or (type(node) is int and _is_pin(name)):
        yield name, str(node)


def _named_parts(node: dict[Any, Any] | list[Any], name: str) -> Iterator[tuple[str, Any]]:
    """In a list of arguments, a flag such as `--token` names the item after it."""
    if isinstance(node, dict):
        return ((str(key), part) for key, part in node.items())
    flags = [p if isinstance(p, str) and re.fullmatch(r"--?[\w-]+", p) else name for p in node]
    return zip([name, *flags], node, strict=False)


@lru_cache(maxsize=4096)
def _is_pin(name: str) -> bool:
    return _suspicion(name) == 2 and not name.lower().endswith(("token", "pass", "_key"))


def _is_harmless(key: str, variable: str, value: str) -> bool:
    """A number, a short word, a model's name or a path: hiding those would garble every report."""
    if _is_telling(key, value) or _is_telling(variable, value) or any(_spans(value)):
        return False
    last_word, *_ = _WORD.findall(key)[::-1] or [""]
    says_what = _HARMLESS_KEY.fullmatch(last_word.lower()) or variable.upper().endswith("MODEL")
    is_path = _PATH_KEY.fullmatch(last_word.lower()) and _is_a_path(value)
    is_short = len(value) < _SHORTEST_INSIDE_WORDS and not _looks_random(value)
    is_plain = is_short and not (is_secret(key, value) or is_secret(variable, value))
    return bool(says_what or is_path or is_plain or _NUMBER.fullmatch(value))


def _is_a_path(value: str) -> bool:
    """Unlike a token, or the path of a webhook."""
    is_there = os.path.exists(os.path.dirname(value).rstrip("/") or value)  # noqa: PTH110, PTH120
    return is_there or not _looks_random(value) or re.search(r"\.\w{1,7}$", value) is not None


def hidden(config: Any) -> Any:
    """A config that may be stored: `${oc.env:NAME}` stays, and a secret that was typed in goes."""
    known = _known_now()

    def walk(node: Any, name: str) -> Any:
        if isinstance(node, dict):
            return {key: walk(part, str(key)) for key, part in node.items()}
        # A slice such as `auth=single_sign_on` is read back from the baseline.
        if isinstance(node, list) and name != "slices":
            return [walk(part, key) for key, part in _named_parts(node, name)]
        if not isinstance(node, str):
            return HIDDEN if type(node) is int and _is_pin(name) else node
        if "${" not in node and is_secret(name, node):
            return HIDDEN
        for variable, default in _ENV.findall(node):
            if any(is_secret(own, default.strip("'\"")) for own in (name, variable)):
                node = node.replace(f"{default}}}", f"{HIDDEN}}}")
        # A plain word stays, or a path that holds it would differ from machine to machine.
        node = known.sub(lambda found: HIDDEN if _looks_random(found[0]) else found[0], node)
        return without_credentials(node)

    return walk(config, "")
