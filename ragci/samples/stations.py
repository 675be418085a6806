"""A made-up corpus of 144 weather stations, with one anchored question each."""

import random
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from ragci.contract import Document
from ragci.core.cases import Case, Passage
from ragci.store.golden import write_golden
from ragci.store.jsonl import write_rows

_PLACES = [
    "Alder",
    "Birch",
    "Cedar",
    "Elm",
    "Fir",
    "Hazel",
    "Juniper",
    "Larch",
    "Maple",
    "Oak",
    "Rowan",
    "Willow",
]
_LANDFORMS = [
    "Bay",
    "Bluff",
    "Creek",
    "Dune",
    "Fen",
    "Glen",
    "Heath",
    "Isle",
    "Moor",
    "Pass",
    "Ridge",
    "Vale",
]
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


def stations() -> Iterator[tuple[Document, Case]]:
    """Each document names its station once, at the top, as real documents tend to.

    So a chunk that holds the answer is only findable if it is long enough to hold the name too.
    """
    rng = random.Random(0)
    for number, (place, landform) in enumerate(product(_PLACES, _LANDFORMS), 1):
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
    """Returns the paths of the corpus and the golden set."""
    documents, cases = zip(*stations(), strict=True)
    write_rows(folder / "corpus.jsonl", documents)
    write_golden(folder / "golden.jsonl", cases)
    return folder / "corpus.jsonl", folder / "golden.jsonl"
