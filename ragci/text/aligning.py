"""Lines a chunk up with the text that it may come from: a passage, or a document.

The two share text where they have the same letters in the same order. One of them may have a list
number, a footnote mark or a page's header that the other lacks. The shared text must end where one
of the two ends, or at a heading or footer of the chunk. Any other difference is a changed word or
figure, and then they share nothing.
"""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from ragci.text.folding import BLANK, FoldedText, Span, letters, letters_as_written, without_markup
from ragci.text.tokens import is_unspaced

# Fewer bytes of letters than this, about three English words or five Chinese characters, are
# shared by chance. Bytes weigh scripts about evenly.
CONVINCING_BYTES = 16
HEADING_LETTERS = 200
"""The most that a heading, or a page's header and footer, is taken to have."""

# Aligning takes time by the product of two lengths. Past this, one text must hold the other.
_LONGEST_ALIGNED = 10_000
_MOST_REPEATS = 16
_FEW_LETTERS = 4
_COMPARED_LETTERS, _RESEMBLES = 30, 0.6
_MOST_LINES = 12
_STRONG_BREAK = re.compile(r"\n|[.!?](?=\s)|[。！？؟।]")
_BREAK = re.compile(rf"{_STRONG_BREAK.pattern}|[:：>|\])】—–…]| - |\.\.\.")
_OPTIONAL = re.compile(
    r"(?:(?<=\n)|(?<=[.:;] ))[\s>*\0]*(?:\d{1,3}|[a-z]|[ivx]{2,4})\\?[.)](?=\s)"  # a list's number
    r"|\[[^\]\n]{1,20}\](?!\0)"  # a mark such as [1] or [edit]
    r"|!\[[^\]\n]*\]|https?://\S+"  # an image, an address
)
_MINUS = re.compile(r"[\s(][-−–][$€£¥₹]?$")
_DASH, _CURRENCY = re.compile(r"[-−–—‐‑]"), re.compile(r"[$€£¥₹₩₽%]")
_ALIKE = str.maketrans("“”„«»‘’‚'−–—‐‑\n\r\t\u00a0", '"""""""""-----    ')


class Run(NamedTuple):
    """Letters that both have, counted in their `letters`."""

    source: int
    chunk: int
    size: int

    @property
    def source_end(self) -> int:
        return self.source + self.size

    @property
    def chunk_end(self) -> int:
        return self.chunk + self.size

    def without(self, first: int, last: int = 0) -> "Run":
        return Run(self.source + first, self.chunk + first, self.size - first - last)


def occurrences(text: str, part: str, start: int = 0, end: int | None = None) -> Iterator[int]:
    at = text.find(part, start, end) if part else -1
    while at >= 0:
        yield at
        at = text.find(part, at + 1, end)


def is_convincing(some_letters: str) -> bool:
    return len(some_letters.encode()) >= CONVINCING_BYTES


def stands_alone(some_letters: str) -> bool:
    """Whether a passage is long enough, about a dozen words, to need no sentence around it."""
    return len(some_letters) >= (20 if is_unspaced(some_letters) else 60)


def may_share(passage: str, chunk: str) -> bool:
    """A quick test of letters: shared text holds an end of one, or the chunk's middle."""
    size, middle = 2 * _FEW_LETTERS, len(chunk) // 2
    return (
        passage[:size] in chunk
        or passage[-size:] in chunk
        or chunk[:size] in passage
        or chunk[-size:] in passage
        or chunk[middle : middle + size] in passage
    )


class Aligner:
    """For one chunk and one source. `within` is the range of the source's letters to look in."""

    def __init__(self, source: FoldedText, chunk: FoldedText, within: Span | None = None) -> None:
        self._source, self._chunk = source, chunk
        self._start, end = within or (0, None)
        self._window = source.letters[self._start : end]

    def alignments(self) -> Iterator[list[Run]]:
        """Each way in which the two share text, as runs in order."""
        window, chunk = self._window, self._chunk.letters
        whole = (
            (Run(self._start + at, 0, len(chunk)) for at in occurrences(window, chunk))
            if len(chunk) < len(window)
            else (Run(self._start, at, len(window)) for at in occurrences(chunk, window))
        )
        is_contained = False
        for run in whole:
            is_contained = True
            if self.is_unchanged([run]):
                yield [run]
        if is_contained:
            return
        seeds = self._seeds()
        for anchor in seeds[:_MOST_REPEATS]:
            # Only the longest is tried: a shorter one would be a part of a changed sentence.
            if anchor.size == seeds[0].size:
                runs = self._without_headings(self._chain(anchor, seeds))
                if runs and not _goes_on(runs, seeds) and self.is_unchanged(runs):
                    yield runs

    def meetings(self) -> Iterator[list[Run]]:
        """Where one ends as the other begins, or its second line does, even if in a few letters."""
        source, chunk = self._source.letters, self._chunk.letters
        if size := _end_that_begins(chunk, source):
            yield [Run(0, len(chunk) - size, size)]
        heading = self._chunk.shown[: max(0, self._chunk.shown.find("\n", 0, HEADING_LETTERS))]
        for start in sorted({0, len(letters_as_written(heading))} - {len(chunk)}):
            if size := _end_that_begins(source, chunk[start:]):
                yield [Run(len(source) - size, start, size)]

    def _seeds(self) -> list[Run]:
        """Runs that are too long for chance, each as long as it goes; the longest first."""
        window, chunk = self._window, self._chunk.letters
        short, long = (window, chunk) if len(window) <= len(chunk) else (chunk, window)
        if len(short) > _LONGEST_ALIGNED:
            return []
        size = 6 if is_unspaced(short) else 12
        seeds: set[Run] = set()
        at = 0
        while at + size <= len(short):
            if short[at : at + size] in long:
                found = self._runs_through(at, size, in_window=short is window)
                seeds.update(found)
                ends = (
                    r.source_end - self._start if short is window else r.chunk_end for r in found
                )
                at = max(ends) - size // 2 + 1
            else:
                at += size // 2
        return sorted(seeds, key=lambda run: (-run.size, run))

    def _runs_through(self, at: int, size: int, in_window: bool) -> list[Run]:
        """The runs that hold these letters of the window, or of the chunk."""
        from rapidfuzz.distance import Postfix, Prefix

        window, chunk = self._window, self._chunk.letters
        this, other = (window, chunk) if in_window else (chunk, window)
        runs = []
        for there in occurrences(other, this[at : at + size]):
            before = Postfix.similarity(this[:at], other[max(0, there - at) : there])
            after = Prefix.similarity(this[at:], other[there : there + len(this)])
            first, second = (at, there) if in_window else (there, at)
            runs.append(Run(self._start + first - before, second - before, before + after))
            if len(runs) == 4 * _MOST_REPEATS:
                break
        return runs

    def _chain(self, anchor: Run, seeds: list[Run]) -> list[Run]:
        """The anchor, and the runs on both sides that only an addition parts from it."""
        runs = [anchor]
        while after := self._neighbour(runs[-1], seeds, forwards=True):
            runs.append(after)
        while before := self._neighbour(runs[0], seeds, forwards=False):
            runs.insert(0, before)
        return runs

    def _neighbour(self, run: Run, seeds: list[Run], forwards: bool) -> Run | None:
        # Between two additions there may be too few letters for a seed.
        nearby, size_needed = list(seeds), _FEW_LETTERS
        for in_window, text, start, end in (
            (True, self._window, run.source - self._start, run.source_end - self._start),
            (False, self._chunk.letters, run.chunk, run.chunk_end),
        ):
            size = min(_FEW_LETTERS, len(text) - end if forwards else start)
            if size == 0:
                return None
            size_needed = min(size_needed, size)
            nearby += self._runs_through(end if forwards else start - size, size, in_window)
        candidates = []
        for other in set(nearby):
            left, right = (run, other) if forwards else (other, run)
            gaps = right.source - left.source_end, right.chunk - left.chunk_end
            overlap = max(0, -min(gaps))
            # An addition is in one of the two only.
            is_addition = min(gaps) <= 0 and max(gaps) <= HEADING_LETTERS
            if is_addition and other.size - overlap >= size_needed:
                trimmed = other.without(overlap) if forwards else other.without(0, overlap)
                candidates.append((max(gaps) - trimmed.size, trimmed))
        for _, other in sorted(candidates)[:_FEW_LETTERS]:
            if self._only_an_addition_between(*((run, other) if forwards else (other, run))):
                return other
        return None

    def _only_an_addition_between(self, left: Run, right: Run) -> bool:
        before, after = min(left.size, _COMPARED_LETTERS), min(right.size, _COMPARED_LETTERS)
        source, chunk = self._source, self._chunk
        in_source = source.span_of(left.source_end - before, right.source + after)
        in_chunk = chunk.span_of(left.chunk_end - before, right.chunk + after)
        return any(
            letters_as_written(plain.shown[slice(*plain_span)]) in _readings(other, *other_span)
            for plain, plain_span, other, other_span in (
                (source, in_source, chunk, in_chunk),
                (chunk, in_chunk, source, in_source),
            )
        )

    def _without_headings(self, runs: list[Run]) -> list[Run] | None:
        """None where the texts part ways at anything but a heading or a footer of the chunk."""
        first = self._letters_to_a_break(runs[0], forwards=False)
        last = self._letters_to_a_break(runs[-1], forwards=True)
        if first is None or last is None:
            return None
        runs[0] = runs[0].without(first)
        runs[-1] = runs[-1].without(0, last)
        return runs if all(run.size > 0 for run in runs) else None

    def _letters_to_a_break(self, run: Run, forwards: bool) -> int | None:
        """How many letters at this end of the run belong to a heading, and agree by chance."""
        from rapidfuzz.distance import Indel

        def beyond(text: FoldedText, at: int) -> str:
            if forwards:
                return text.letters[at : at + _COMPARED_LETTERS]
            return text.letters[max(0, at - _COMPARED_LETTERS) : at][::-1]

        for inwards in range(min(run.size, _COMPARED_LETTERS // 2)):
            at = run.size - inwards if forwards else inwards
            in_source = beyond(self._source, run.source + at)
            in_chunk = beyond(self._chunk, run.chunk + at)
            if not in_source or not in_chunk:
                return inwards
            marks = self._chunk.marks_at(run.chunk + at)
            if not (mark := _STRONG_BREAK.search(marks) or _BREAK.search(marks)):
                continue
            size = min(len(in_source), len(in_chunk))
            # A few letters are often alike by chance.
            least = _RESEMBLES + (1 - _RESEMBLES) * (1 - size / _COMPARED_LETTERS) ** 2
            if Indel.normalized_similarity(in_source[:size], in_chunk[:size]) >= least:
                return None
            # "Basic: nine seats" and "Plus: nine seats" part ways at a break too.
            has_the_break = mark[0] in self._source.marks_at(run.source + at)
            if is_convincing(in_source):
                is_replaced = has_the_break and (
                    mark.re is _BREAK or (in_source[0] + in_chunk).isdigit()
                )
            else:
                is_replaced = has_the_break or forwards or (in_source[0] + in_chunk[0]).isdigit()
            if not is_replaced:
                return inwards
        return None

    def is_unchanged(self, runs: list[Run]) -> bool:
        """Equal letters may still be another word or figure: 30 and 300, or 3.5 and 35."""
        return (
            not self._starts_inside_a_sentence(runs)
            and not self._splits_a_word(runs[0], forwards=False)
            and not self._splits_a_word(runs[-1], forwards=True)
            and all(map(self._has_the_same_figures, runs))
        )

    def _starts_inside_a_sentence(self, runs: list[Run]) -> bool:
        """A chunk that ends "is the capital of" doesn't hold the start of "The capital of"."""
        source, chunk, (first, at, _) = self._source, self._chunk, runs[0]
        if first or not at or runs[-1].source_end == len(source.letters):
            return False
        is_lowered = (
            source.text[source.offset_of(0)].isupper() and chunk.text[chunk.offset_of(at)].islower()
        )
        before = chunk.shown[: chunk.offset_of(at)].rpartition("\n")[2]
        return is_lowered and chunk.marks_at(at) == " " and before != before.lower()

    def _splits_a_word(self, run: Run, forwards: bool) -> bool:
        """Whether a word that one text ends with goes on in the other."""
        source, chunk = self._source, self._chunk
        in_source, in_chunk = (run.source_end, run.chunk_end) if forwards else run[:2]
        for ending, at, other, there in (
            (source, in_source, chunk, in_chunk),
            (chunk, in_chunk, source, in_source),
        ):
            if 0 < at < len(ending.letters) or not 0 < there < len(other.letters):
                continue
            pair, marks = other.letters[there - 1 : there + 1], other.marks_at(there)
            is_label = ending is source
            if pair.isdigit() and is_label and marks in ("", ".", ","):
                return True
            # A chunker may cut anywhere, and so may the tool that wrote a long label.
            is_whole = forwards and ending.marks_at(at)[:1] in tuple(".,;:!?")
            is_whole = is_whole or (is_label and not is_convincing(source.letters))
            if is_whole and not marks and (pair.isdigit() or all(map(str.islower, pair))):
                return True
        return False

    def _has_the_same_figures(self, run: Run) -> bool:
        if not re.search("[0-9]", self._chunk.letters[run.chunk : run.chunk_end]):
            return True
        in_source = _between_digits(self._source, run.source, run.source_end)
        in_chunk = _between_digits(self._chunk, run.chunk, run.chunk_end)
        # A superscript counts among the letters, but may be a digit in only one of the two.
        if in_source == in_chunk or len(in_source) != len(in_chunk):
            return True
        return not any(map(_changes_a_figure, in_source, in_chunk))

    def spans(self, runs: list[Run]) -> list[tuple[Span, Span]]:
        """For each stretch of the source that the chunk holds: where it is in both texts."""
        found: list[tuple[Span, Span]] = []
        for before, run in zip([None, *runs], runs, strict=False):
            start, chunk_start = self._edge(run.source, run.chunk, forwards=False)
            end, chunk_end = self._edge(run.source_end, run.chunk_end, forwards=True)
            if before and run.source - before.source_end < CONVINCING_BYTES:
                (start, _), (chunk_start, _) = found.pop()
            found.append(((start, end), (chunk_start, chunk_end)))
        return found

    def _edge(self, in_source: int, in_chunk: int, forwards: bool) -> tuple[int, int]:
        """The offsets of an end of a run, with the spaces and marks that both have beyond it."""
        source, chunk, step = self._source, self._chunk, 1 if forwards else -1
        gap, chunk_gap = source.gap_at(in_source), chunk.gap_at(in_chunk)
        has_markup = BLANK in source.shown[slice(*gap)]
        marks = chunk.text[slice(*chunk_gap)]
        if not has_markup:
            marks = without_markup(re.sub("<[^<>]+>", "", marks)).replace(BLANK, "")
        if "|" not in source.text[slice(*gap)]:
            marks = marks.removeprefix("| ").removesuffix(" |")
        if 0 < in_chunk < len(chunk.letters):
            if not 0 < in_source < len(source.letters):
                return gap[::step][1], chunk_gap[::step][0] + step * min(
                    gap[1] - gap[0], len(marks)
                )
            # The break after a heading is not the source's.
            marks = re.split(r"\n+|[:.] ", marks, maxsplit=1)[0 if forwards else -1]
        remaining, taken = marks.translate(_ALIKE)[::step], 0
        for count, mark in enumerate(source.text[slice(*gap)].translate(_ALIKE)[::step], 1):
            _, is_there, rest = remaining.partition(mark)
            if is_there:
                remaining, taken = rest, count
        return (
            gap[::step][0] + step * taken,
            chunk_gap[::step][0] + step * min(taken, len(marks)),
        )


def _goes_on(runs: list[Run], seeds: list[Run]) -> bool:
    """Whether the texts agree again, a few words past where they parted."""
    first, last = runs[0], runs[-1]
    for seed in seeds:
        before = first.source - seed.source_end, first.chunk - seed.chunk_end
        after = seed.source - last.source_end, seed.chunk - last.chunk_end
        if any(min(gaps) >= 0 and max(gaps) <= _COMPARED_LETTERS for gaps in (before, after)):
            return True
    return False


def _end_that_begins(first: str, second: str) -> int:
    """The length of the longest end of `first`, too short to be a seed, that begins `second`."""
    at = first.find(second[0], max(0, len(first) - min(len(second), 2 * CONVINCING_BYTES)))
    while at >= 0 and not second.startswith(first[at:]):
        at = first.find(second[0], at + 1)
    return len(first) - at if at >= 0 else 0


def _readings(text: FoldedText, start: int, end: int) -> Iterator[str]:
    """The letters that a converter or a cleaner might leave of this span."""
    shown = text.shown[start:end]
    yield letters_as_written(text.text[start:end])
    yield letters_as_written(_OPTIONAL.sub("", shown))
    for found in _OPTIONAL.finditer(shown):
        yield letters_as_written(shown[: found.start()] + shown[found.end() :])
    breaks = [found.start() for found in re.finditer(r"\n\s*", shown)][:_MOST_LINES]
    for first, last in combinations(breaks, 2):
        yield letters(shown[:first] + shown[last:])


def _between_digits(text: FoldedText, first: int, last: int) -> list[str]:
    """What stands before, between and after the digits of these letters."""
    shown = re.sub(rf"[{BLANK}*_\\]", "", text.shown[slice(*text.span_of(first, last))])
    # A comma is a decimal point unless three digits follow it.
    return re.split(r"\d", re.sub(r"(?<=\d),(?=\d\d?\b)", ".", shown))


def _changes_a_figure(one: str, other: str) -> bool:
    if one == other:
        return False
    if {one, other} == {"", "."}:
        return True
    for signed, unsigned in ((one, other), (other, one)):
        if _MINUS.search(signed) and not _DASH.search(unsigned[-4:]):
            return True
    units = [set(_CURRENCY.findall(marks)) for marks in (one, other)]
    return all(units) and units[0].isdisjoint(units[1])
