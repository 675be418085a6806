"""The weather stations as twelve long documents, on which the size of a chunk matters."""

import random
from pathlib import Path

from msgspec.structs import replace

from ragci.contract import Document
from ragci.core.cases import Passage
from ragci.samples.stations import stations
from ragci.store.golden import write_golden
from ragci.store.jsonl import write_rows


def write_almanac(folder: Path) -> tuple[Path, Path]:
    """Returns the paths of the corpus and the golden set."""
    texts: dict[str, str] = {}
    cases, rng = [], random.Random(0)
    for document, case in stations():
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
    write_rows(folder / "corpus.jsonl", (Document(*pair) for pair in texts.items()))
    write_golden(folder / "golden.jsonl", cases)
    return folder / "corpus.jsonl", folder / "golden.jsonl"
