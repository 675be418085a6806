"""How numbers and lists are written, everywhere."""

import re
from collections.abc import Sequence

_LONG_WORD = re.compile(r"[\w+=-]{16,}", re.ASCII)
_LONGEST_KEY = 200
_OWN_COMMAND = re.compile(r"`(ragci [^`\n]*)`")


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "–"
    size = abs(value)
    digits = 0 if size >= 1000 else 1 if size >= 10 else 3 if size >= 0.001 or size < 1e-9 else 5
    return f"{value:{'+' if signed and size >= 1e-9 else ''}z,.{digits}f}"


def interval(low: float | None, high: float | None, signed: bool = False) -> str:
    return "–" if low is None else f"[{number(low, signed)}, {number(high, signed)}]"


def movement(before: float, after: float) -> str:
    was, now = number(before), number(after)
    direction = "fell" if after < before else "rose"
    return f"stayed at {now}" if was == now else f"{direction} from {was} to {now}"


def probability(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def count(amount: int, noun: str, plural: str | None = None) -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def share(amount: int, total: int, noun: str) -> str:
    """A count with its denominator, such as `3 of 40 questions`."""
    return f"{amount:,} of {count(total, noun)}"


def sentence(text: str) -> str:
    """A clause as a sentence. One that already ends as a sentence does is left alone."""
    return text if text.endswith((".", ":")) else f"{text[:1].upper()}{text[1:]}."


def some(names: Sequence[str], most: int = 20) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def aside(text: str) -> str:
    return f" ({text})" if text else ""


def with_commands(text: str) -> list[str]:
    """Split the text so that every second part is a ragci command that it quotes."""
    return _OWN_COMMAND.split(text)


def shortened(text: str, most: int) -> str:
    """It never ends inside what may be a key, since half of one would not be found and hidden."""
    if len(text) <= most:
        return text
    end = most - 1
    for word in _LONG_WORD.finditer(text, 0, most + _LONGEST_KEY):
        if word.start() < end < word.end() and any(map(str.isdigit, word[0])):
            end = word.start()
    return text[:end].rstrip() + "…"


_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Control characters spelt out, so that a user's text can't drive the terminal."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
