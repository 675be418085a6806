"""Stores overlapping excerpts once. Questions and runs retrieve much of the same text."""

import msgspec


class TextSlice:
    """`text[start:end]` of a text that stands at `offset` in its document, if that is known."""

    def __init__(
        self, text: str, start: int, end: int, doc_id: str | None = None, offset: int | None = None
    ) -> None:
        self.text, self.cuts = text[start:end], (start > 0) + 2 * (end < len(text))
        self.key = (doc_id or "", (offset or 0) + start, self.text)


def pooled(data: object) -> tuple[str, msgspec.Raw]:
    """One string, and the data as JSON in which each excerpt is `[start, length, cuts]` of it.

    Offsets only suggest overlaps. The texts are compared, so a wrong offset loses nothing.
    """
    excerpts: list[TextSlice] = []
    msgspec.json.encode(data, enc_hook=excerpts.append)
    parts, places, size = [], {}, 0
    last_start, last_text = 0, ""
    for key in sorted({excerpt.key for excerpt in excerpts}):
        _, start, text = key
        overlap = last_text[max(0, start - last_start) :]
        if not (text.startswith(overlap) or overlap.startswith(text)):
            overlap = ""
        places[key] = size - _length(overlap), _length(text)
        if rest := text[len(overlap) :]:
            parts.append(rest)
            size += _length(rest)
            last_start, last_text = start, text
    encoded = msgspec.json.encode(data, enc_hook=lambda own: (*places[own.key], own.cuts))
    return "".join(parts), msgspec.Raw(encoded)


def _length(text: str) -> int:
    """As JavaScript counts it."""
    return len(text.encode("utf-16-le")) // 2
