import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragci.metrics.answers import ANSWER_METRICS, unsupported_spans
from ragci.metrics.declines import Declines
from ragci.model.case import Turn
from ragci.model.item import Item
from tests.benchmarks import answers as measured
from tests.support import needs_data


def score(name, answer, **fields):
    found = ANSWER_METRICS[name].score(Item(answer=answer, **fields), Declines())
    return getattr(found, "value", found)


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("$1577.00", "It was $1,577."),
        ("$1577.00", "Capital spending was $1,577 million."),
        ("$1.5 million", "About 1,500,000 dollars"),
        ("$2.5B", "$2,500 million"),
        ("-1.5%", "It moved by −1.50 percent."),
        ("-$20", "$-20"),
        ("1.577,50 €", "€1,577.5"),
        ("12,5", "12.5"),
        ("1,00,000", "100000"),
        ("0.5", "Use .5 of it"),
        ("21", "Twenty-one of them"),
        ("three", "The 3rd"),
        ("1972", "From 1919–1972."),
        ("19", "COVID-19"),
        ("٣٠٨", "308 نقاط"),
        ("30万", "３００,０００人"),
        ("Pelé", "It was **PELE's** goal."),
        ("U.S.", "the US"),
        ("The Who", "It is the who."),
        ("refunds", "A refund"),
        ("北京", "中国的首都是北京。"),
        ("กรุงเทพ", "เมืองหลวงคือกรุงเทพมหานคร"),
        ("서울", "수도는 서울입니다"),
        ("القاهرة", "إنها بالقَاهِرَة"),
        ("Москва", "в Москве"),
        ("दिल्ली", "राजधानी दिल्ली है"),
        ("+", "Press +."),
        ("no", "They aren't."),
    ],
)
def test_the_same_answer_in_another_form(reference, answer):
    assert score("answer_recall", answer, reference=reference) == 1


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("-1.5%", "15%"),
        ("-1.5%", "1.5%"),
        ("1.5%", "-1.5%"),
        ("$12.50", "$1,250"),
        ("$15", "15%"),
        ("€15", "$15"),
        ("1.5 billion", "1.5 million"),
        ("5 million", "5"),
        ("30 days", "60 days"),
        ("3.11.7", "3.11.2"),
        ("1", "It is blue [1]."),
        ("2", "1. Red\n2. Blue"),
        ("C++", "C#"),
        ("北京", "南京"),
        ("no", "I have no information on that."),
        ("Paris", ""),
    ],
)
def test_another_answer(reference, answer):
    assert score("answer_recall", answer, reference=reference) < 0.5


def test_the_best_reference_counts_and_repeating_the_question_does_not():
    both = {"reference": "Ross Bagdasarian", "accepted_answers": ("David Seville",)}
    assert score("answer_recall", "By David Seville, long ago.", **both) == 1
    assert score("answer_recall", "Ross did.", **both) == 0.5
    assert score("exact_match", "david seville", **both) == 1
    assert score("token_f1", "David did", **both) == 0.5
    asked = {"question": "Which vitamin is it?", "reference": "Vitamin D"}
    assert score("answer_recall", "It is vitamin C.", **asked) == 0
    assert score("answer_recall", "Anything") is None


@given(st.text(), st.text())
def test_any_text_scores_from_0_to_1_and_a_reference_holds_itself(one, other):
    labels = {"reference": one or "x", "context": (one,), "must_contain": (one or "x",)}
    for name in ANSWER_METRICS:
        assert 0 <= score(name, other, **labels) <= 1
    assert score("answer_recall", labels["reference"], **labels) == 1
    assert score("checks", labels["reference"], **labels) == 1


def test_word_support_marks_what_no_source_holds():
    sources = {
        "question": "And refunds?",
        "history": (Turn("user", "I am on the Team plan."),),
        "context": ("The fee is $1,250 and is paid monthly.",),
    }
    answer = "Refunds on the Team plan cost a fee of $12.50 in gold coins [1]."
    marked = [answer[slice(*span)] for span in unsupported_spans(Item(answer=answer, **sources))]
    assert marked == ["cost", "$12.50", "gold coins"]
    assert score("word_support", answer, **sources) == 0.5
    assert score("word_support", "I don't know about refunds.", **sources) == 0
    assert score("word_support", "", **sources) == 0
    assert score("word_support", "I don't know.", unanswerable=True, **sources) == 1
    assert score("word_support", answer) is None


@pytest.mark.parametrize(
    ("answer", "passes"),
    [
        ("Within **30**\nDAYS, for $1577.00.", True),
        ("Within 130 days, for $1,577.", False),
        ("Within 30 days, for $1,577.25.", False),
        ("Within 30 days, for $1,577. Guaranteed!", False),
    ],
)
def test_checks(answer, passes):
    rules = {"must_contain": ("30 days", "$1,577"), "must_not_contain": ("guarantee",)}
    assert score("checks", answer, **rules) == passes


@pytest.mark.parametrize(
    ("text", "declines"),
    [
        ("I cannot help", True),
        ("I’m sorry, but I couldn’t find that. Please write to support, who reply in a day.", True),
        ("The provided context does not mention it.", True),
        ("Ich weiß es nicht.", True),
        ("抱歉，我不知道。", True),
        (" \n", True),
        ("You cannot cancel after 30 days.", False),
        ("We do not have a free plan.", False),
        ("I can't find that, but you can contact support.", True),
        ("I'm not sure, but I think it is Paris.", False),
        ("The fee is $30. I don't know about taxes.", False),
        ('The song is "I Don\'t Know".', False),
        ("No.", False),
        ("The error means that the file was not found.", False),
        (
            "I don't have the exact date, but the plan was launched in the spring of 2019 and "
            "reached all regions that year.",
            False,
        ),
        (
            "Open Settings, choose Billing and press Cancel. It ends with the month. "
            "I don't know whether that sends an email.",
            False,
        ),
    ],
)
def test_declines(text, declines):
    assert Declines()(text) == declines


def test_answered_follows_the_adapters_mark_and_the_users_phrases():
    assert score("answered", "I don't know", declined=False) == 1
    assert score("answered", "Ask HR.", declined=True) == 0
    assert score("answered", "Ask HR.", declined=True, unanswerable=True) == 1
    assert score("answered", "Paris.", unanswerable=True) == 0
    own = Declines(["ask  HR (really)"], built_in=False)
    assert own("Please ask hr (really).")
    assert not own("I don't know")


@needs_data
@pytest.mark.slow
def test_agreement_with_people():
    systems = measured.trivia("answer_recall")
    assert measured.kappa(systems) >= 0.75
    assert all(measured.pairs(systems))
    assert measured.support_aurocs()["word_support"] >= 0.82
    declined = measured.declined_references()
    assert sum(declined["unanswerable"]) >= 0.9 * 97
    assert sum(declined["answerable"]) <= 0.01 * 285
