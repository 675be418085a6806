from ragci.contract import Chunk, Document, RetrievalTrace, Step
from ragci.engine.dataset import chunks_from_places, locate, make_dataset, with_places
from ragci.model.run import Result
from ragci.model.trace import Trace
from tests.metrics.cleaning import CLEANINGS

LONG = "".join(
    f"Valve {n} opens at {n * 7} bar, and is checked in week {n % 52}. " for n in range(900)
)
DOCUMENTS = [Document("long.md", LONG), Document("short.md", "The pump is painted red every May.")]


def test_a_chunk_is_located_however_it_was_cleaned():
    dataset = make_dataset([], DOCUMENTS)
    start, end = LONG.index("Valve 700 "), LONG.index(" Valve 704 ")
    for name, clean in CLEANINGS.items():
        for doc_id in ("long.md", "/srv/long.md", "4f9c", None):
            place = locate(dataset, Chunk(clean(LONG[start:end], "valve"), doc_id))
            assert place.doc_id == "long.md", name
            assert LONG[place.start : place.end].strip() == LONG[start:end], name


def test_places_give_the_chunks_back_while_their_text_is_unchanged():
    dataset = make_dataset([], DOCUMENTS)
    chunks = [Chunk("PAINTED RED"), Chunk(LONG[:90], "long.md"), Chunk("Made up.", "short.md")]
    places = with_places(
        dataset, Result("q", ""), Trace(RetrievalTrace([Step("?", chunks)]))
    ).places
    red = Chunk("painted red", "short.md", 12, 23)
    assert chunks_from_places(dataset, places) == [red, Chunk(LONG[:90], "long.md", 0, 90), None]
    edited = make_dataset([], [Document("long.md", f"New. {LONG}"), DOCUMENTS[1]])
    assert chunks_from_places(edited, places) == [red, None, None]
