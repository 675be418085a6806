"""Joins the spans of each trace into an exchange, masks personal data, and counts equal questions.

A trace's spans may lie anywhere in an export, so all of this is done in a temporary database.
"""

import re
import sqlite3
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace
from rapidfuzz.distance import OSA

from ragci.golden.traffic import payloads
from ragci.golden.traffic.spans import Kind, RawSpan
from ragci.io.secrets import mask_keys
from ragci.model.case import Passage, Turn
from ragci.record import SparseRecord, fingerprint
from ragci.text.tokens import words

_MOST_TURNS = 20
_PROMPT_CHARS = 200

_LATIN = "0-9A-Za-zÀ-ɏ"
_EMAIL = re.compile(
    rf"(?<![{_LATIN}_.+%-])[{_LATIN}_.+%'-]{{1,64}}(?:@|%40)(?:[{_LATIN}-]+\.)+[A-Za-z]{{2,}}"
)
_NUMBER = re.compile(
    rf"(?<![{_LATIN}+#$€£/_])(?<![{_LATIN}][-.,])\(?[+＋]?"
    rf"\d(?:[ \u00a0]?[-–./()]{{0,2}}[ \u00a0]?\d){{6,}}(?![{_LATIN}])"
)
_OTHER_NUMBER = re.compile(
    r"""(\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4})(\D.*)?  # a date
    | \d{1,3}(\.\d{1,3}){3} | \d+\.\d+ | [1-9]\d{0,2}((\.\d{3})+|(\s000)+)  # an address, an amount
    | (19|20)\d\d(\D+(19|20)\d\d)+  # years
    """,
    re.VERBOSE,
)
_SAYS_PHONE = re.compile(r"(?i)(phone|\btel|\bcall|mobile|\bcell|\bfax|whatsapp|\bsms)\D{0,20}$")
_SAYS_OTHER = re.compile(
    r"(?i)\b(order|invoice|ticket|booking|ref(erence)?|tracking|serial|isbn|id|error|code|account)"
    r"(\W+(number|no|nr|is))*\W*$"
)
_T = TypeVar("_T")
_FILLER = re.compile(
    r"\b(?:please|pls|plz|kindly|thanks|thank you|thx|hi there|hi|hello|hey|quick question|exactly"
    r"|(?:can|could) you tell me|the|an|is|are|do|does|bitte|hallo|danke|merci|bonjour|por favor"
    r"|hola|gracias)\b|\ba(?= \w)|['’]s\b",
    re.IGNORECASE,
)
_SHORTEST_MISSPELT = 5


class Exchange(SparseRecord, frozen=True):
    """What one span, or one whole trace, says of a question and its answer."""

    turns: tuple[Turn, ...] = ()
    """The last is the question."""
    answer: str = ""
    chunks: tuple[Passage, ...] = ()
    ratings: dict[str, float] = {}
    session: str = ""
    kind: Kind = "step"
    trace: str = ""
    is_root: bool = False
    times: int = 1


class Counted(NamedTuple):
    """One question, by its worst-rated exchange."""

    exchange: Exchange
    times: int
    is_poor: bool
    is_inferred: bool
    """Its history was pieced together from its session."""


_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Exchange).decode


class Exchanges:
    """`pick` takes the question from a span's input, and `clean` is applied to users' words."""

    def __init__(self, pick: Callable[[Any], Any], clean: Callable[[str], str], seed: int) -> None:
        self._pick, self._clean, self._seed = pick, clean, seed
        self._scales: dict[str, tuple[float, float]] = {}
        # SQLite keeps a database with no name in a file that it deletes at once.
        self._database = sqlite3.connect("")
        self._database.executescript("""
            PRAGMA journal_mode = OFF;
            CREATE TABLE spans (trace, is_root, start, place, exchange);
            CREATE TABLE traces (session, start, place, exchange);
            CREATE TABLE questions (wording, follows, is_inferred, rating, draw, times, exchange);
        """)

    def close(self) -> None:
        self._database.close()

    def add(self, where: str, span: RawSpan) -> None:
        exchange = Exchange(
            ratings=span.ratings,
            session=str(span.session),
            kind=span.kind,
            is_root=span.is_root,
            times=span.times,
        )
        if span.kind not in ("other", "indexing"):
            given = span.input if span.kind == "model" else self._pick(span.input)
            output, is_search = payloads.decoded(span.output), span.kind == "retriever"
            has_chunks = is_search or span.is_root
            exchange = replace(
                exchange,
                turns=tuple(payloads.conversation(given)[-_MOST_TURNS - 1 :]),
                answer="" if is_search else payloads.answer(output),
                chunks=tuple(payloads.chunks(output, not is_search)) if has_chunks else (),
            )
        for name, value in span.ratings.items():
            low, high = self._scales.get(name, (value, value))
            self._scales[name] = min(low, value), max(high, value)
        row = str(span.trace or where), span.is_root, span.start, where, _encode(exchange)
        self._database.execute("INSERT INTO spans VALUES (?, ?, ?, ?, ?)", row)

    def questions(self, skip: Callable[[str], None]) -> Iterator[Counted]:
        """Poorly rated ones first, then the most asked. `skip` is told of a trace with none."""
        run = self._database.execute
        run("CREATE INDEX by_trace ON spans (trace, is_root DESC, start)")
        spans = run(
            "SELECT trace, start, place, rowid, exchange FROM spans "
            "ORDER BY trace, is_root DESC, start"
        )
        for trace, rows in groupby(spans, itemgetter(0)):
            _, starts, places, order, stored = zip(*rows, strict=True)
            if whole := _joined(list(map(_decode, stored))):
                turns = tuple(Turn(turn.role, self._clean(turn.content)) for turn in whole.turns)
                named = "" if trace == places[0] else trace
                whole = replace(whole, trace=named, turns=turns, answer=self._clean(whole.answer))
                run(
                    "INSERT INTO traces VALUES (?, ?, ?, ?)",
                    (whole.session, starts[0], min(order), _encode(whole)),
                )
            else:
                skip(places[0])
        run("DROP TABLE spans")
        run("CREATE INDEX by_session ON traces (session, start, place)")
        traces = run("SELECT exchange FROM traces ORDER BY session, start, place")
        for exchange, is_inferred in _with_history(_decode(stored) for (stored,) in traces):
            words, follows = map(" ".join, QuestionWords.of(exchange.turns))
            draw = fingerprint(self._seed, words, follows)
            row = (
                words,
                follows,
                is_inferred,
                self._rating(exchange),
                draw,
                exchange.times,
                _encode(exchange),
            )
            run("INSERT INTO questions VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        # What someone asked with no history stands alone in the middle of a session too.
        run("""UPDATE questions SET follows = '' WHERE is_inferred
               AND wording IN (SELECT wording FROM questions WHERE follows = '')""")
        ranked = run("""
            SELECT row, times, worst < 0.5, is_inferred FROM (
                SELECT rowid AS row, draw, is_inferred, sum(times) AS times,
                       min(rating + is_inferred / 1e3) AS worst
                FROM questions GROUP BY wording, follows
            ) ORDER BY worst >= 0.5, times DESC, draw""")
        for row, times, is_poor, is_inferred in ranked:
            (stored,) = run("SELECT exchange FROM questions WHERE rowid = ?", (row,)).fetchone()
            yield Counted(_decode(stored), times, bool(is_poor), bool(is_inferred))

    def _rating(self, exchange: Exchange) -> float:
        """From 0 to 1, on the smallest usual scale that holds all ratings of the same name."""
        shares = [1.0]
        for name, value in exchange.ratings.items():
            low, high = self._scales[name]
            high = next((top for top in (1, 5, 10, 100) if high <= top), high)
            low = min(low, 1 if high == 5 else 0)
            shares.append((value - low) / (high - low))
        return min(shares)


def _joined(spans: Sequence[Exchange]) -> Exchange | None:
    """The spans come root first, then by time. The outermost step has the user's own words."""
    step, search, call = (
        next((span for span in spans if span.kind == kind and span.turns), None)
        for kind in ("step", "retriever", "model")
    )
    found = [span for span in spans if span.kind == "retriever" and span.chunks] or spans
    chunks = {(c.doc_id, c.text): c for span in found for c in span.chunks}
    asked = step or call or search
    # Building an index is traced too, and its steps take documents' text as their input.
    is_indexing = spans[0].kind == "indexing" or not (
        call or (step and (step.is_root or not spans[0].is_root))
    )
    if asked is None or (is_indexing and not search):
        return None
    if asked is call and search and _is_prompt(asked.turns[-1].content, search):
        asked = search
    *history, question = asked.turns
    if not history and call and question.content in call.turns[-1].content:
        history = list(call.turns[:-1])
    replies = [span.answer for span in spans if span.kind == "model" and span.answer]
    answer = (step.answer if step else "") or "".join(replies[-1:])
    ratings = sorted((pair for span in spans for pair in span.ratings.items()), reverse=True)
    session = next((span.session for span in spans if span.session), "")
    turns, offered = (*history, question), tuple(chunks.values())[:9]
    return Exchange(turns, answer, offered, dict(ratings), session, times=asked.times)


def _is_prompt(message: str, search: Exchange) -> bool:
    """Whether a model's last message is a template with the question and its context filled in."""
    query = search.turns[-1].content
    holds_a_chunk = any(chunk.text and chunk.text[:50] in message for chunk in search.chunks)
    is_wrapped = query in message and "\n" in message.replace(query, "")
    return holds_a_chunk or is_wrapped or len(message) > len(query) + _PROMPT_CHARS


def _with_history(exchanges: Iterable[Exchange]) -> Iterator[tuple[Exchange, bool]]:
    """One with no history of its own gets the earlier turns of its session, and is marked True."""
    for session, members in groupby(exchanges, lambda exchange: exchange.session):
        earlier: deque[Turn] = deque(maxlen=_MOST_TURNS)
        for member in members:
            is_inferred = bool(session and earlier) and len(member.turns) == 1
            member = replace(member, turns=(*earlier, *member.turns)) if is_inferred else member
            yield member, is_inferred
            reply = [Turn("assistant", member.answer)] if member.answer else []
            earlier = deque([*member.turns, *reply], _MOST_TURNS)


def masked(text: str) -> str:
    """Without keys, e-mail addresses and phone numbers."""
    text = mask_keys(text)
    text = _EMAIL.sub("[email]", text) if "@" in text or "%40" in text else text
    return _NUMBER.sub(lambda found: "[phone]" if _is_phone(found) else found[0], text)


def _is_phone(found: re.Match[str]) -> bool:
    number, before = found[0], found.string[max(0, found.start() - 40) : found.start()]
    if "+" in number or "＋" in number:
        return True
    if _OTHER_NUMBER.fullmatch(number) or _SAYS_OTHER.search(before):
        return False
    is_long = sum(map(str.isdigit, number)) >= 9
    return bool(is_long or _SAYS_PHONE.search(before) or re.fullmatch(r"\d{3}-\d{3}[1-9]", number))


class QuestionWords(NamedTuple):
    question: tuple[str, ...]
    follows: tuple[str, ...]
    """The user's turn before it: "And for children?" means something else after another."""

    @classmethod
    def of(cls, turns: Sequence[Turn]) -> "QuestionWords":
        *_, follows, question = "", *(turn.content for turn in turns if turn.role == "user")
        return cls(_words(question), _words(follows))


def _words(text: str) -> tuple[str, ...]:
    text = re.sub(r"(?<=[a-zA-Z])(?:\+\+|#)", lambda found: f"x{len(found[0])}", text)
    telling = words(re.sub("['’]", "", _FILLER.sub(" ", text)))
    return tuple(telling or words(text) or text.split())


class QuestionIndex(Generic[_T]):
    """A mapping in which near-duplicates are one key.

    A merge loses a question, so the rule is strict. One other word, such as "disable" for "enable",
    makes another question; letter case, punctuation, courtesies and slips of one letter don't.
    """

    def __init__(self) -> None:
        self._by_initials: dict[str, list[tuple[list[str], _T]]] = defaultdict(list)

    def add(self, wording: QuestionWords, value: _T) -> None:
        initials, tokens = _indexed(wording)
        self._by_initials[initials].append((tokens, value))

    def find(self, wording: QuestionWords) -> _T | None:
        initials, tokens = _indexed(wording)
        alike = self._by_initials.get(initials, ())
        return next((value for other, value in alike if all(map(_is_same, tokens, other))), None)


def _indexed(wording: QuestionWords) -> tuple[str, list[str]]:
    tokens = [*wording.follows, "", *wording.question]
    return " ".join(word[0] if word.isalpha() else word for word in tokens), tokens


def _is_same(one: str, other: str) -> bool:
    is_long = max(len(one), len(other)) >= _SHORTEST_MISSPELT
    return one == other or (is_long and OSA.distance(one, other, score_cutoff=1) <= 1)
