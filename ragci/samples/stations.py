"""A made-up corpus of 144 weather stations, with one anchored question each."""

import random
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path

from msgspec.structs import replace

from ragci.contract import Document
from ragci.io.rows import write_rows
from ragci.model.case import Case, Passage
from ragci.model.golden_file import write_golden

_PLACES = "Alder Birch Cedar Elm Fir Hazel Juniper Larch Maple Oak Rowan Willow"
_LANDFORMS = "Bay Bluff Creek Dune Fen Glen Heath Isle Moor Pass Ridge Vale"
_TOPICS = {
    "power": (
        "How long does the backup battery last at {name}?",
        "Its backup battery lasts {n} hours without sun.",
    ),
    "radio": (
        "Which radio channel does {name} report on?",
        "It reports on radio channel {n} at the full hour.",
    ),
    "upkeep": (
        "How often is the rain gauge cleaned at {name}?",
        "Its rain gauge is cleaned once every {n} days.",
    ),
}
_ASIDES = (
    "The hut is painted white and has one small window.",
    "A gravel track leads up from the nearest road.",
    "Sheep graze around the fence for most of the year.",
    "The mast was put up again after a winter storm.",
    "Visitors sign the log book that hangs by the door.",
    "Spare parts are kept in a locked steel cabinet.",
)


def _stations() -> Iterator[tuple[Document, Case]]:
    """Each document names its station once, at the top, as real documents tend to.

    So a chunk that holds the answer is only findable if it is long enough to hold the name too.
    """
    rng = random.Random(0)
    for number, (place, landform) in enumerate(product(_PLACES.split(), _LANDFORMS.split()), 1):
        name, topic = f"{place} {landform}", rng.choice(list(_TOPICS))
        question, fact = _TOPICS[topic]
        fact = fact.format(n=rng.randint(12, 96))
        asides = rng.sample(_ASIDES, len(_ASIDES))
        asides.insert(rng.choices(range(4), weights=(5, 2, 2, 1))[0], fact)
        text = " ".join([f"{name} is a weather station.", *asides])
        doc_id, start = f"{place}-{landform}.md".lower(), text.index(fact)
        passage = Passage(doc_id, start, start + len(fact), fact)
        case = Case(
            f"q{number:03}",
            question.format(name=name),
            (passage,),
            reference_answer=fact,
            strata={"topic": topic},
            provenance="generated",
        )
        yield Document(doc_id, text), case


def write_stations(folder: Path) -> tuple[Path, Path]:
    """Write one short document for each station."""
    return _write(folder, *zip(*_stations(), strict=True))


def write_almanac(folder: Path) -> tuple[Path, Path]:
    """Write the stations as twelve long documents, on which the chunk size matters."""
    texts: dict[str, str] = {}
    cases, rng = [], random.Random(0)
    for document, case in _stations():
        doc_id, fact = f"{document.doc_id.partition('-')[0]}.md", case.reference_answer or ""
        # A log of readings puts the answer some way from the station's name.
        name, _, rest = document.text.partition(". ")
        log = [
            f"In week {week} the wind reached {rng.randint(10, 70)} knots."
            for week in range(1, rng.randint(2, 21))
        ]
        entry = " ".join([f"{name}.", *log, rest])
        start = len(texts.get(doc_id, "")) + entry.index(fact)
        texts[doc_id] = f"{texts.get(doc_id, '')}{entry}\n\n"
        passage = Passage(doc_id, start, start + len(fact), fact)
        cases.append(replace(case, required_passages=(passage,)))
    return _write(folder, (Document(*pair) for pair in texts.items()), cases)


def _write(folder: Path, documents: Iterable[Document], cases: Iterable[Case]) -> tuple[Path, Path]:
    """Return the paths of the corpus and the golden set."""
    write_rows(folder / "corpus.jsonl", documents)
    write_golden(folder / "golden.jsonl", cases)
    return folder / "corpus.jsonl", folder / "golden.jsonl"
