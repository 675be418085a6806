import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ragci.text.folding import FoldedText, letters
from ragci.text.locate import copies
from ragci.text.tokens import chunk_spans, words
from ragci.text.wording import shortened

awkward = st.text("ab. \n\r\t\u00a0\u00adéﬁ\u0301北京。مَّ\ufeff", min_size=1, max_size=400)


@given(awkward, st.integers(0, 400), st.integers(1, 60))
def test_any_part_of_a_text_is_found_where_it_stands(text, start, length):
    start %= len(text)
    quote = text[start : start + length]
    assert (start, start + len(quote)) in copies(FoldedText(text), quote)
    for at, end in copies(FoldedText(text), f"*{quote.upper()}*"):
        assert letters(quote) in letters(text[at:end])


@given(st.text(max_size=300), st.text(max_size=5))
def test_the_locator_stays_inside_any_text(text, quote):
    for start, end in copies(FoldedText(text), quote) + copies(
        FoldedText(text), text[3:9].swapcase()
    ):
        assert 0 <= start < end <= len(text)


@given(awkward, st.integers(1, 90), st.integers(0, 89))
def test_chunks_fit_and_lose_nothing(text, size, overlap):
    assume(overlap < size)
    spans = list(chunk_spans(text, size, overlap))
    held = {at for span in spans for at in range(*span)}
    assert all(0 < end - start <= size for start, end in spans)
    assert all(at in held or letter.isspace() for at, letter in enumerate(text))


def test_chunks_end_at_the_best_boundary():
    text = "One two three. Four five six.\n\nSeven eight nine. Ten eleven twelve thirteen."
    assert [text[start:end] for start, end in chunk_spans(text, 50)] == [
        "One two three. Four five six.\n\n",
        "Seven eight nine. Ten eleven twelve thirteen.",
    ]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("首都", "北京是中国的首都"),
        ("กรุงเทพ", "เมืองหลวงคือกรุงเทพมหานคร"),
        ("احمد", "قال أَحْمَد"),
        ("STRASSE", "die Straße"),
        ("हिन्दी", "यह हिन्दी है"),
        ("gpu", "使用GPU训练"),
    ],
)
def test_a_word_is_found_in_any_script(query, text):
    assert words(query)
    assert set(words(query)) <= set(words(text))


def test_a_text_is_not_cut_inside_a_key():
    text = "Why is sk-live-4f9a8b7c6d5e4f3a2b1c refused by the internationalization service?"
    assert shortened(text, 25) == "Why is…"
    assert shortened(text, 62) == text[:61] + "…"
