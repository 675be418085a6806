"""Lines a chunk up with the source that it may come from: a passage, or a document.

The two share text where they have the same letters in the same order. One of them may have an
addition that the other lacks: a list's number, a footnote's mark or a page's header. The shared
text must begin and end where one of the two does, or at a heading or footer of the chunk. Any other
difference is a changed word or figure, and then they share nothing.

Throughout, `ours` and `at` are the source's letters and a place in them, and `theirs` and `there`
are the chunk's. A `step` of 1 looks towards the texts' ends, and one of -1 towards their starts.
"""

import re
from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

from ragci.text.folding import BLANK, FoldedText, Span, letters_as_written, without_markup
from ragci.text.tokens import is_unspaced

# Fewer bytes of letters than this, about three English words or five Chinese characters, are
# shared by chance. Bytes weigh scripts about evenly.
CONVINCING_BYTES = 16
HEADING_LETTERS = 200
"""The most that a heading, or a page's header and footer, is taken to have."""

# Aligning takes time by the product of two lengths. Past this, one text must hold the other.
_LONGEST_ALIGNED = 10_000
_FEW_LETTERS, _SEED = 4, 12
_COMPARED_LETTERS, _RESEMBLES = 30, 0.6
_MOST_REPEATS, _MOST_LINES = 16, 12
_STRONG_BREAK = re.compile(r"\n|[.!?](?=\0*\s)|[。！？؟।]")
_BREAK = re.compile(rf"{_STRONG_BREAK.pattern}|[:：>|\])】—–…]| - |\.\.\.")
_ADDITION = re.compile(
    r"(?:(?<=\n)|(?<=[.:;] ))[\s>*\0]*(?:\d{1,3}|[a-z]|[ivx]{2,4})\\?[.)](?=\s)"  # a list's number
    r"|\[[^\]\n]{1,20}\](?!\0)"  # a mark such as [1] or [edit]
    r"|!\[[^\]\n]*\]|https?://\S+"  # an image, an address
)
_MINUS = re.compile(r"[\s(（\u3040-\u9fff][-−–][$€£¥₹]?$")
_DASH, _CURRENCY = re.compile(r"[-−–—‐‑]"), re.compile(r"[$€£¥₹₩₽%]")
_ALIKE = str.maketrans("“”„«»‘’‚'−–—‐‑\n\r\t\u00a0", '"""""""""-----    ')


class Run(NamedTuple):
    """Letters that both texts have, counted in their `letters`."""

    source: int
    chunk: int
    size: int

    @property
    def ends(self) -> tuple[int, int]:
        return self.source + self.size, self.chunk + self.size

    def edge(self, step: int) -> tuple[int, int]:
        """Where it starts in both texts with a `step` of -1, and where it ends with 1."""
        return self.ends if step > 0 else (self.source, self.chunk)

    def shortened(self, step: int) -> "Run":
        """Without the letter at that edge."""
        moved = 0 if step > 0 else 1
        return Run(self.source + moved, self.chunk + moved, self.size - 1)


class Alignment(NamedTuple):
    """The runs that two texts share, in order, with an addition between each and the next."""

    source: FoldedText
    chunk: FoldedText
    runs: list[Run]

    @property
    def size(self) -> int:
        """How many of the chunk's letters it accounts for."""
        return self.runs[-1].ends[1] - self.runs[0].chunk

    def swapped(self) -> "Alignment":
        runs = [Run(run.chunk, run.source, run.size) for run in self.runs]
        return Alignment(self.chunk, self.source, runs)

    def spans(self) -> list[Span]:
        """The stretches of the source that the chunk holds. A short addition doesn't part two."""
        found: list[Span] = []
        reached = -CONVINCING_BYTES
        for run in self.runs:
            is_joined = run.source - reached < CONVINCING_BYTES
            start = found.pop()[0] if is_joined else self._edge(run.source, run.chunk, -1)
            found.append((start, self._edge(*run.ends, 1)))
            reached = run.source + run.size
        return found

    def _edge(self, at: int, there: int, step: int) -> int:
        """The source's offset at an end of a run, with the marks that both have beyond it."""
        source, chunk = self.source, self.chunk
        gap = source.gap_at(at)
        near_side, far_side = gap[::step]
        marks = chunk.text[slice(*chunk.gap_at(there))]
        if BLANK not in source.shown[slice(*gap)]:
            marks = without_markup(re.sub("<[^<>]+>", "", marks)).replace(BLANK, "")
        if "|" not in source.text[slice(*gap)]:
            marks = marks.removeprefix("| ").removesuffix(" |")
        if 0 < there < len(chunk.letters):
            if not 0 < at < len(source.letters):
                return far_side
            # The break after a heading is not the source's.
            marks = re.split(r"\n+|[:.] ", marks, maxsplit=1)[::step][0]
        remaining = marks.translate(_ALIKE)[::step]
        taken = 0
        for count, mark in enumerate(source.text[slice(*gap)].translate(_ALIKE)[::step], 1):
            if mark in remaining:
                remaining = remaining.partition(mark)[2]
                taken = count
        return near_side + step * taken

    def is_unchanged(self) -> bool:
        """Equal letters may still be another word or figure: 30 and 300, or 3.5 and 35."""
        source, chunk, runs = self
        for at, there in (runs[0].edge(-1), runs[-1].edge(1)):
            if _splits_a_word(source, at, chunk, there, is_label=True):
                return False
            if _splits_a_word(chunk, there, source, at, is_label=False):
                return False
        return not self._starts_inside_a_sentence() and not any(map(self._changes_a_figure, runs))

    def _starts_inside_a_sentence(self) -> bool:
        """A chunk that ends "is the capital of" doesn't hold the start of "The capital of"."""
        source, chunk, runs = self
        if runs[0].source or runs[-1].ends[0] == len(source.letters):
            return False
        offset = chunk.offset_of(runs[0].chunk)
        before = chunk.shown[:offset].rpartition("\n")[2]
        is_lowered = source.text[source.offset_of(0)].isupper() and chunk.text[offset].islower()
        return is_lowered and chunk.marks_at(runs[0].chunk) == " " and before != before.lower()

    def _changes_a_figure(self, run: Run) -> bool:
        if not re.search("[0-9]", self.chunk.letters[run.chunk : run.chunk + run.size]):
            return False
        ours = _between_digits(self.source, run.source, run.size)
        theirs = _between_digits(self.chunk, run.chunk, run.size)
        # A superscript counts among the letters, but may be a digit in only one of the two.
        return len(ours) == len(theirs) and any(map(_differ_in_value, ours, theirs))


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
    if passage[:size] in chunk or passage[-size:] in chunk or chunk[:size] in passage:
        return True
    return chunk[-size:] in passage or chunk[middle : middle + size] in passage


def align(source: FoldedText, chunk: FoldedText) -> Iterator[Alignment]:
    """Each place where one text holds the other, or else where they share the longest stretch."""
    ours, theirs = source.letters, chunk.letters
    whole = [Run(at, 0, len(theirs)) for at in occurrences(ours, theirs)]
    whole = whole or [Run(0, at, len(ours)) for at in occurrences(theirs, ours)]
    for run in whole or _longest(ours, theirs):
        found = Alignment(source, chunk, [run] if whole else _grown(source, chunk, run))
        if found.runs and found.is_unchanged():
            yield found


def slivers(source: FoldedText, chunk: FoldedText) -> Iterator[Alignment]:
    """Where one text ends as the other begins, or the chunk's second line, in a few letters."""
    ours, theirs = source.letters, chunk.letters
    size = _end_that_begins(theirs, ours)
    runs = [Run(0, len(theirs) - size, size)]
    second_line = chunk.letters_before(chunk.shown.find("\n", 0, HEADING_LETTERS) + 1)
    for start in sorted({0, second_line}):
        size = _end_that_begins(ours, theirs[start:])
        runs.append(Run(len(ours) - size, start, size))
    found = (Alignment(source, chunk, [run]) for run in runs if run.size)
    return filter(Alignment.is_unchanged, found)


def _end_that_begins(first: str, second: str) -> int:
    starts = occurrences(first, second[:1], max(0, len(first) - 2 * CONVINCING_BYTES))
    return next((len(first) - at for at in starts if second.startswith(first[at:])), 0)


def _longest(ours: str, theirs: str) -> list[Run]:
    """The longest runs that are too long for chance. A shorter one is a part of a changed text."""
    from rapidfuzz.distance import Postfix, Prefix

    if len(ours) > len(theirs):
        return [Run(run.chunk, run.source, run.size) for run in _longest(theirs, ours)]
    seed = _SEED // 2 if is_unspaced(ours) else _SEED
    runs = set()
    at = 0
    while at + seed <= len(ours) <= _LONGEST_ALIGNED:
        reached = at + seed - 1
        for there in islice(occurrences(theirs, ours[at : at + seed]), 4 * _MOST_REPEATS):
            before = Postfix.similarity(ours[:at], theirs[max(0, there - at) : there])
            after = Prefix.similarity(ours[at:], theirs[there : there + len(ours)])
            runs.add(Run(at - before, there - before, before + after))
            reached = max(reached, at + after)
        at = reached - seed // 2 + 1
    most = max((run.size for run in runs), default=0)
    return sorted(run for run in runs if run.size == most)[:_MOST_REPEATS]


def _grown(source: FoldedText, chunk: FoldedText, run: Run) -> list[Run]:
    """The run with those beyond additions on both sides. It is empty where they end at a change."""
    runs = [run]
    for step in (-1, 1):
        runs.reverse()
        while following := _beyond_an_addition(source, chunk, runs[-1], step):
            runs.append(following)
        last = runs.pop()
        # The nearest letters of a heading or a footer may agree by chance.
        for _ in range(min(last.size, _COMPARED_LETTERS // 2)):
            if _may_end(source, chunk, last, step):
                break
            last = last.shortened(step)
        else:
            return []
        runs.append(last)
    return runs


def _beyond_an_addition(source: FoldedText, chunk: FoldedText, run: Run, step: int) -> Run | None:
    """The next run in this direction, if only an addition to one text parts it from this one."""
    from rapidfuzz.distance import Prefix

    at, there = run.edge(step)
    reach = HEADING_LETTERS + min(len(source.letters), len(chunk.letters))
    ours, theirs = _beyond(source, at, step * reach), _beyond(chunk, there, step * reach)
    limit = HEADING_LETTERS + _FEW_LETTERS
    # Each is how many letters to pass over in the source and in the chunk.
    skips = [(skip, 0) for skip in occurrences(ours, theirs[:_FEW_LETTERS], 0, limit)]
    skips += [(0, skip) for skip in occurrences(theirs, ours[:_FEW_LETTERS], 0, limit)]
    sizes = {skip: Prefix.similarity(ours[skip[0] :], theirs[skip[1] :]) for skip in skips}
    for added, other_added in sorted(sizes, key=lambda s: sum(s) - sizes[s])[:_FEW_LETTERS]:
        size = sizes[added, other_added]
        back, on = min(run.size, _COMPARED_LETTERS), min(size, _COMPARED_LETTERS)
        in_source = _readings(source, at - step * back, at + step * (added + on))
        in_chunk = _readings(chunk, there - step * back, there + step * (other_added + on))
        if in_source[0] in in_chunk or in_chunk[0] in in_source:
            if step > 0:
                return Run(at + added, there + other_added, size)
            return Run(at - added - size, there - other_added - size, size)
    return None


def _readings(text: FoldedText, one_end: int, other_end: int) -> list[str]:
    """The letters between these, and then what a converter or a cleaner might leave of them."""
    span = text.span_of(*sorted((one_end, other_end)))
    shown = text.shown[slice(*span)]
    lines = [found.start() for found in re.finditer(r"\n\s*", shown)][:_MOST_LINES]
    additions = [*(found.span() for found in _ADDITION.finditer(shown)), *combinations(lines, 2)]
    forms = [shown, text.text[slice(*span)], _ADDITION.sub("", shown)]
    forms += [shown[:start] + shown[end:] for start, end in additions]
    return list(map(letters_as_written, forms))


def _may_end(source: FoldedText, chunk: FoldedText, run: Run, step: int) -> bool:
    """Whether one text ends here, or the chunk has a heading (step -1) or a footer (1) beyond."""
    at, there = run.edge(step)
    reach = step * (_COMPARED_LETTERS + _SEED)
    ours, theirs = _beyond(source, at, reach), _beyond(chunk, there, reach)
    if not ours or not theirs:
        return True
    marks = chunk.marks_at(there)
    mark = _STRONG_BREAK.search(marks) or _BREAK.search(marks)
    if not mark or _resemble(ours, theirs):
        return False
    # "Basic: nine seats" and "Plus: nine seats" part ways at a break too.
    has_the_break = mark[0] in source.marks_at(at)
    if is_convincing(ours):
        return not (has_the_break and (mark.re is _BREAK or (ours[0] + theirs).isdigit()))
    return not (has_the_break or step > 0 or (ours[0] + theirs[0]).isdigit())


def _beyond(text: FoldedText, at: int, reach: int) -> str:
    """The letters after this place or, with a negative `reach`, those before it, nearest first."""
    if reach > 0:
        return text.letters[at : at + reach]
    return text.letters[max(0, at + reach) : at][::-1]


def _resemble(ours: str, theirs: str) -> bool:
    """Whether one is an edit of the other: they begin much alike, or soon agree again."""
    from rapidfuzz.distance import Indel

    size = min(len(ours), len(theirs), _COMPARED_LETTERS)
    # A few letters are often alike by chance.
    least = _RESEMBLES + (1 - _RESEMBLES) * (1 - size / _COMPARED_LETTERS) ** 2
    agree_again = any(ours[at - _SEED : at] in theirs for at in range(_SEED, len(ours) + 1))
    return agree_again or Indel.normalized_similarity(ours[:size], theirs[:size]) >= least


def _splits_a_word(
    ending: FoldedText, at: int, other: FoldedText, there: int, is_label: bool
) -> bool:
    """Whether one text begins or ends here, with a word or figure that goes on in the other."""
    if 0 < at < len(ending.letters) or not 0 < there < len(other.letters):
        return False
    pair, marks = other.letters[there - 1 : there + 1], other.marks_at(there)
    if is_label and pair.isdigit() and marks in ("", ".", ","):
        return True
    # A chunker may cut anywhere, and so may the tool that wrote a long label.
    is_closed = at > 0 and ending.marks_at(at).startswith(tuple(".,;:!?"))
    is_whole = is_closed or (is_label and not is_convincing(ending.letters))
    return is_whole and not marks and (pair.isdigit() or all(map(str.islower, pair)))


def _between_digits(text: FoldedText, first: int, size: int) -> list[str]:
    """What stands before, between and after the digits of these letters."""
    shown = re.sub(rf"[{BLANK}*_\\]", "", text.shown[slice(*text.span_of(first, first + size))])
    # A comma is a decimal point unless three digits follow it.
    return re.split(r"\d", re.sub(r"(?<=\d)(?:[٫．]|,(?=\d\d?\b))", ".", shown))


def _differ_in_value(one: str, other: str) -> bool:
    """Whether these marks beside a digit differ in a decimal point, a sign or a currency."""
    if one == other:
        return False
    for signed, unsigned in ((one, other), (other, one)):
        if _MINUS.search(signed) and not _DASH.search(unsigned[-4:]):
            return True
    units = [set(_CURRENCY.findall(marks)) for marks in (one, other)]
    return {one, other} == {"", "."} or (all(units) and units[0].isdisjoint(units[1]))
