"""How a command that ragci suggests is written, so that it can be pasted into a shell."""

import json
import re
import shlex

_PLAIN_WORD = re.compile(
    r"(?!(null|true|false|inf|nan)$)(?:[a-z_/]|\.[a-z./])[\w./@-]*", re.IGNORECASE | re.ASCII
)


def command_line(words: str, *arguments: str) -> str:
    """`ragci WORDS ARGUMENTS`, quoted for a shell. `Project.suggest` adds what the user typed."""
    return shlex.join(["ragci", *words.split(), *arguments])


def override(key: str, value: object) -> str:
    """The argument that sets a key to exactly this value. It is not quoted for a shell yet."""
    return f"{key}={in_grammar(value)}"


def key_of(argument: str) -> str:
    """`a.b` of `a.b=1`, `+a.b=1` and `~a.b`."""
    return argument.lstrip("+~").partition("=")[0]


def in_grammar(value: object) -> str:
    """A value as Hydra's override grammar writes it."""
    from hydra.core.override_parser.types import Quote, QuotedString

    if isinstance(value, list | tuple):
        return f"[{','.join(map(in_grammar, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{in_grammar(item)}' for key, item in value.items())}}}"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN_WORD.fullmatch(value):
        return value
    return QuotedString(value, Quote.double).with_quotes()
