import unicodedata

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragci.contract import Chunk, Document, RetrievalTrace, Step
from ragci.engine.dataset import make_dataset
from ragci.metrics.retrieval import MEASURES
from ragci.model.case import Case, Passage
from ragci.model.trace import Trace
from tests.metrics.cleaning import CLEANINGS
from tests.metrics.scoring import TEXT, chunk, result_of, without_offsets

ALL = [f"{measure}@5" for measure in MEASURES]
SPACED = " ".join(TEXT[at : at + 4] for at in range(0, 400, 4))
spans = st.tuples(st.integers(0, 200), st.integers(2, 80)).map(lambda s: (s[0], s[0] + s[1]))


def found(passage, chunks, documents=None):
    return result_of([passage], chunks, ["recall@5"], documents).scores["recall@5"] == 1


@settings(max_examples=25)
@given(st.lists(spans, min_size=1, max_size=3), st.lists(spans, max_size=6, unique=True))
def test_with_a_corpus_offsets_change_nothing(passages, spans):
    quotes = [Passage("d", start, end, SPACED[start:end]) for start, end in passages]
    chunks = [chunk(*span, SPACED) for span in spans]
    expected = result_of(quotes, chunks, ALL).scores
    bare = [Passage("d", text=quote.text) for quote in quotes]
    shifted = [Chunk(c.text, "d", c.char_start + 7, c.char_end + 7) for c in chunks]
    for variant in (chunks, without_offsets(chunks), shifted, [Chunk(c.text) for c in chunks]):
        for labels in (quotes, bare):
            assert result_of(labels, variant, ALL, {"d": SPACED}).scores == pytest.approx(expected)


@given(spans, st.integers(10, 120))
def test_without_a_corpus_text_finds_what_offsets_find(passage, size):
    quote = Passage("d", *passage, TEXT[slice(*passage)])
    chunks = [chunk(start, start + size) for start in range(0, 300, size)]
    names = ["recall@50", "coverage@50", "mrr@50", "precision@50"]
    assert result_of([quote], without_offsets(chunks), names).scores == pytest.approx(
        result_of([quote], chunks, names).scores
    )


@pytest.mark.parametrize(
    ("passage", "text", "expected"),
    [
        ("北京是中国的首都", "众所周知，北京是中国的首都，也是历史名城。", True),
        ("The capital of France is Paris", "The price of tea is high", False),
        ("The capital of France is Paris", "Paris is the capital of France", False),
        ("the sea", "They walked down to the", False),
        ("One line\nand another", "x One line\r\n  and another y", True),
        ("café crème", unicodedata.normalize("NFD", "un café crème"), True),
    ],
)
def test_text_alone(passage, text, expected):
    assert found(Passage("d", text=passage), [Chunk(text, "d")]) is expected


HARBOUR = (
    "The Harbour Office verifies each certificate within five working days, and refunds the "
    "difference of $3.50 to the applicant's account."
)
PAGE = f"Mooring permits are issued every spring. {HARBOUR} Appeals go to the Town Clerk."
PAGES = {
    "en": (PAGE, HARBOUR),
    "de": ("Vorwort zur Größe. Die Straße kostet 12,50 € für „Müller“ und Söhne. Ende.", "12,50 €"),
    "ar": (
        "مقدمة. يَتحقق مكتب الميناء من كل شهادة خلال ٥ أيام عمل. وهذه خاتمة.",
        "٥ أيام",
    ),
    "zh": (
        "春季发放。港务局在5个工作日内核验每份“证书”，并退还差额。",
        "5个工作日内核验",
    ),
}


@pytest.mark.parametrize("language", PAGES)
@pytest.mark.parametrize("has_corpus", [True, False])
def test_no_cleaning_changes_a_score(language, has_corpus):
    page, quote = PAGES[language]
    start = page.index(quote)
    passage, corpus = Passage("d", start, start + len(quote), quote), has_corpus and {"d": page}
    names = ["recall@5", "mrr@5", "ndcg@5", "precision@5", "coverage@5"]
    for cut in (0, start + len(quote) * 2 // 3):
        chunks = [chunk(cut, len(page), page), chunk(0, cut, page)][: 1 + bool(cut)]
        for form in (list, without_offsets):
            expected = result_of([passage], form(chunks), names, corpus or None).scores
            assert expected["recall@5"] == 1
            for name, clean in CLEANINGS.items():
                cleaned = [c.model_copy(update={"text": clean(c.text, quote)}) for c in chunks]
                scores = result_of([passage], form(cleaned), names, corpus or None).scores
                assert scores == pytest.approx(expected, abs=0.02), name


@pytest.mark.parametrize("corpus", [None, {"d": PAGE}])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("certificate", "certifi-\ncate", True),
        ("certificate", "\x1b[1;33mcertificate\x1b[0m", True),
        ("working days", "[working\ndays](https://example.com/a-\nb)", True),
        ("days, and", "days,[3] and", True),
        ("within five", "within\nAnnual Report 2024, page 7\nfive", True),
        (PAGE[:55], "Permits > Checks\n\n", True),
        (PAGE[-50:], "\nSource: harbour.md", True),
        ("five", "ten", False),
        ("five", "\nten\n", False),
        ("verifies", "never verifies", False),
        ("and refunds", "and", False),
        ("The Harbour", "A Harbour", False),
        ("account.", "accountant.", False),
        ("account.", "wallet.", False),
        ("3.50", "350", False),
        ("3.50", "3.60", False),
        ("$3", "€3", False),
        ("$3", "-$3", False),
        (PAGE[-80:], "nce in the end to nobody at all. Appeals fail.", False),
    ],
)
def test_an_addition_is_the_same_passage_and_a_changed_word_another(old, new, expected, corpus):
    passage = Passage("d", PAGE.index(HARBOUR), PAGE.index(HARBOUR) + len(HARBOUR), HARBOUR)
    assert old in PAGE
    for offsets in ((), (0, len(PAGE))):
        assert found(passage, [Chunk(PAGE.replace(old, new), "d", *offsets)], corpus) is expected


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("𠮷野", "\\ud842\\udfb7野", True),
        ("-5", "5", False),
        ("３．５", "３５", False),
        ("٣٫٥", "٣٥", False),
    ],
)
def test_escapes_signs_and_decimal_points_of_other_scripts(ours, theirs, expected):
    sentence = "今年冬天该地区的最低气温达到了{}度，创下了十年来的新低。".format
    assert found(Passage("d", text=sentence(ours)), [Chunk(sentence(theirs), "d")]) is expected


def test_a_title_needs_no_line_of_its_own_where_it_is_the_documents():
    returned = [Chunk(f"Harbour rules {PAGE[70:]}", "harbour-rules.md")]
    assert found(Passage("harbour-rules.md", text=HARBOUR), returned, {"harbour-rules.md": PAGE})


def test_a_table_in_markdown_holds_a_row():
    table = "| Plan | Seats | Disk |\n|--|--|--|\n| Basic | 3 | 10 GB |\n| Plus | 12 | 200 GB |"
    assert found(Passage("p", text="Plus 12 200 GB"), [Chunk(table, "p")])
    assert not found(Passage("p", text="Basic 3 1"), [Chunk(table, "p")])


@pytest.mark.parametrize("has_corpus", [True, False])
def test_a_true_copy_counts_and_last_years_sentence_does_not(has_corpus):
    documents = {"a": PAGE, "b": f"Reprinted. {HARBOUR}", "old": PAGE.replace("3.50", "3.20")}
    passage, corpus = Passage("a", text=HARBOUR), documents if has_corpus else None
    for doc_id, expected in (("b", True), ("old", False)):
        text = documents[doc_id]
        halves = [chunk(0, 60, text, doc_id), chunk(60, len(text), text, doc_id)]
        for chunks in (halves, without_offsets(halves), [Chunk(text.upper(), doc_id)]):
            assert found(passage, chunks, corpus) is expected
    assert not found(passage, [chunk(0, 130, documents["old"], "old")], corpus)


def test_a_short_passage_is_a_copy_only_with_its_sentence():
    said = "The defence gave up just 308 points that year."
    documents = {"a": said, "b": f"As the report has it in full. {said}", "c": "Room 308 is shut."}
    for doc_id, expected in (("b", True), ("c", False)):
        returned = [Chunk(documents[doc_id], doc_id)]
        assert found(Passage("a", 25, 28, "308"), returned, documents) is expected
        assert not found(Passage("a", 25, 28, "308"), returned)


def test_an_empty_page_among_the_chunks_is_not_its_whole_document():
    chunks = [Chunk(PAGE[:30], "d"), Chunk("", "d")]
    assert not found(Passage("d", text=HARBOUR), chunks, {"d": PAGE})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Certificates are verified by the Harbour Office in five working days; refunds follow.",
            True,
        ),
        (PAGE.replace("3.50", "3.20"), False),
        ("Mooring permits are issued every spring.", False),
        (PAGE, False),
    ],
)
def test_a_rewritten_chunk_is_a_near_miss(text, expected):
    for corpus in (None, {"d": PAGE}):
        result = result_of([Passage("d", text=HARBOUR)], [Chunk(text, "d")], ALL, corpus)
        assert result.near_miss is expected


class TestDocumentNames:
    documents = {"index.md": TEXT[:100], "storage/index.md": TEXT[100:200], "é.md": TEXT[200:300]}

    @pytest.mark.parametrize(
        "spell",
        [
            lambda doc_id: doc_id.rpartition("/")[2],
            lambda doc_id: f"/srv/docs/{doc_id}",
            lambda doc_id: unicodedata.normalize("NFD", doc_id),
        ],
    )
    def test_every_document_is_told_apart(self, spell):
        for label in self.documents:
            for doc_id, text in self.documents.items():
                returned = [Chunk(text[:60], spell(doc_id))]
                assert found(Passage(label), returned, self.documents) is (label == doc_id)

    def test_a_shared_paragraph_does_not_settle_it(self):
        documents = {"index.md": f"{HARBOUR}\n\nBoats.", "a/index.md": f"{HARBOUR}\n\n{TEXT[:90]}"}
        returned = [Chunk(documents["a/index.md"].upper(), "index.md")]
        assert found(Passage("a/index.md"), returned, documents)
        assert not found(Passage("index.md"), returned, documents)

    def test_labels_follow_a_renamed_folder(self):
        moved = {f"new/{doc_id}": text for doc_id, text in self.documents.items()}
        for doc_id, text in self.documents.items():
            for quote in (None, text[10:40]):
                label = Passage(unicodedata.normalize("NFD", f"old/{doc_id}"), text=quote)
                result = result_of([label], [Chunk(text, f"new/{doc_id}")], ALL, moved)
                assert result.scores["recall@5"] == 1
                assert result.documents == (f"new/{doc_id}",)

    def test_a_deleted_document_is_not_its_namesake(self):
        documents = {"v1/b.md": TEXT[:100], "v2/a.md": TEXT[100:200]}
        assert result_of([Passage("v1/a.md")], [Chunk(doc_id="v2/a.md")], ALL, documents).unscored


def test_spaces_added_at_the_top_move_no_score():
    quote, moved = Passage("d", 100, 160, TEXT[100:160]), " " * 1600 + TEXT
    before = result_of([quote], [chunk(0, 130), chunk(130, 200)], ALL, {"d": TEXT})
    after = result_of(
        [quote], [chunk(1600, 1730, moved), chunk(1730, 1800, moved)], ALL, {"d": moved}
    )
    assert (after.scores, after.key) == (before.scores, before.key)


def test_a_pipeline_that_reads_a_crlf_copy():
    text = "".join(f"line number {n}\n" for n in range(200))
    crlf, quote = text.replace("\n", "\r\n"), "line number 150\nline number 151"
    start = crlf.index("line number 150")
    passage = Passage("d", text.index(quote), text.index(quote) + len(quote), quote)
    result = result_of([passage], [chunk(start, start + 60, crlf)], ALL, {"d": text})
    assert result.scores["coverage@5"] == 1


class TestRepeatedText:
    text = f"{TEXT[:50]}the refrain{TEXT[50:100]}the refrain{TEXT[100:150]}"
    first, second = chunk(40, 70, text), chunk(100, 130, text)

    def test_offsets_pin_a_short_passage(self):
        pinned = Passage("d", 108, 119, "the refrain")
        for form in (list, without_offsets):
            assert found(pinned, form([self.second]), {"d": self.text})
            assert not found(pinned, form([self.first]), {"d": self.text})

    def test_a_passage_without_offsets_accepts_any_copy(self):
        for each in (self.first, self.second):
            assert found(Passage("d", text="the refrain"), [each], {"d": self.text})

    def test_a_chunk_without_offsets_takes_the_best_copy(self):
        pinned = Passage("d", 111, 122, "the refrain")
        assert found(pinned, [Chunk("the refrain", "d")], {"d": self.text})


def test_a_chunk_with_a_heading_added_still_counts():
    passage = Passage("d", 10, 60, TEXT[10:60])
    assert found(passage, [Chunk(f"Manual > Setup: {TEXT[:100]}", "d")], {"d": TEXT})


def test_a_passage_with_no_document_is_looked_up():
    documents = {"a": TEXT[:100], "b": TEXT[100:200]}
    result = result_of([Passage(text=TEXT[120:140])], [Chunk(TEXT[100:150], "b")], ALL, documents)
    assert (result.scores["recall@5"], result.documents) == (1, ("b",))


def test_a_passage_that_left_the_corpus_is_stale_not_a_miss():
    result = result_of([Passage("d", 0, 4, "gone")], [chunk(0, 50)], ["recall@5"], {"d": TEXT})
    assert result.scores == {}
    assert result.unscored["recall@5"].kind == "stale"


@pytest.mark.parametrize(
    ("passage", "returned"),
    [(Passage("d"), Chunk("some text")), (Passage("d", 0, 4, "text"), Chunk(doc_id="d"))],
)
def test_chunks_that_could_never_match_are_not_a_zero(passage, returned):
    result = result_of([passage], [returned], ["recall@5"])
    assert "corpus.path" in result.unscored["recall@5"].reason
    assert found(passage, [returned], {"d": "text and some text"})


class TestWordsFromElsewhere:
    documents = {
        "a.md": "Refunds take 30 days to arrive. The shop opened in 2030 or so. Call us to ask.",
        "b.md": "The museum opened in 1930. Refunds take 30 days to arrive. It is closed today.",
    }
    thirty = Passage("a.md", 13, 15, "30")

    @pytest.mark.parametrize(
        "returned",
        [
            Chunk("opened in 1930"),
            Chunk("History: opened in 1930"),
            Chunk("Shop: The shop opened in 2030", "a.md"),
        ],
    )
    def test_are_not_the_passage(self, returned):
        assert not found(self.thirty, [returned], self.documents)

    def test_a_chunk_with_a_heading_still_is(self):
        assert found(self.thirty, [Chunk("Help > Money: Refunds take 30 days")], self.documents)

    def test_without_a_corpus_a_number_is_not_part_of_another(self):
        assert not found(Passage(text="30"), [Chunk("opened in 1930")])
        assert found(Passage(text="30"), [Chunk("opened in 1930, for 30 days")])


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        *((i, True) for i in ("guide/a b.md#3", "guide\\a b.md", "./guide/a%20b.md", "a b.md")),
        *((i, True) for i in ("/srv/guide/a b.md:12", "guide/A B.pdf", "guide/a b.md_chunk_0")),
        *((i, True) for i in ("Title of a page", "4f9c-11ee", None)),
        ("guide/c.md", False),
    ],
)
def test_spellings_of_an_id(returned, expected):
    documents = {"guide/a b.md": TEXT[:100], "guide/c.md": TEXT[100:200]}
    assert found(Passage("guide/a b.md"), [Chunk(TEXT[:50], returned)], documents) is expected


@pytest.mark.parametrize("returned", ["v2/a.md", "a.md", "v1/a.md#other"])
def test_an_id_that_is_or_may_be_another_document_is_not_matched(returned):
    label = "v1/a.md#one" if "#" in returned else "v1/a.md"
    documents = {label: TEXT[:100], "v2/a.md": TEXT[:100]}
    assert not found(Passage(label), [Chunk(doc_id=returned)], documents)


def test_a_quote_with_many_copies_is_stored_with_few():
    text = "".join(f"Section {n}. All rights reserved. " for n in range(10_000))
    dataset = make_dataset(
        [Case("q", "?", (Passage("d", text="All rights reserved."),))], [Document("d", text)]
    )
    trace = Trace(RetrievalTrace([Step("?", [Chunk("Section 9000. All rights reserved.", "d")])]))
    seen = dataset.observe(dataset.questions[0], trace)
    assert [(piece.start, piece.end) for piece in seen.match.pieces] == [(0, 20)]
    assert len(msgspec.json.encode(seen)) < 1000
