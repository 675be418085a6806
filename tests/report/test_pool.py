import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from ragci.report.html.page import TextSlice, pooled


def unpooled(excerpts):
    pool, places = pooled(excerpts)
    units = pool.encode("utf-16-le")
    places = json.loads(msgspec.json.encode(places))
    return pool, [units[2 * at : 2 * (at + size)].decode("utf-16-le") for at, size, _ in places]


@given(st.lists(st.tuples(st.text("a😀", max_size=5), st.none() | st.integers(-2, 6)), max_size=8))
def test_every_text_comes_back_whatever_its_offset_claims(chunks):
    _, texts = unpooled([TextSlice(text, 0, 4, "doc", offset) for text, offset in chunks])
    assert texts == [text[:4] for text, _ in chunks]


def test_overlapping_chunks_are_stored_once():
    document = "😀 the quick brown fox"
    pool, _ = unpooled([TextSlice(document[at : at + 9], 0, 9, "doc", at) for at in (12, 0, 6, 6)])
    assert pool == document
