import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragci.metrics.answers import ANSWER_METRICS, Declines, unsupported_spans
from ragci.model.case import Turn
from ragci.model.trace import Item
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
        ("12 500 €", "Le plafond est de 12500 €."),
        ("12.500 €", "Es sind 12500 Euro."),
        ("12500", "Das sind 12.500 Stück."),
        ("3 Millionen Euro", "Es sind 3 Mio. €."),
        ("3.000.000 €", "Es sind drei Millionen Euro."),
        ("2,5 milliards d'euros", "2 500 M€"),
        ("3 mil millones", "3.000 millones"),
        ("5 млн рублей", "5 000 000 ₽"),
        ("3 ملايين", "٣٠٠٠٠٠٠"),
        ("14 días", "Son catorce días."),
        ("十四天", "退货期限是14天。"),
        ("三千五百万", "3500万人"),
        ("1億2000万円", "120,000,000円"),
        ("250", "two hundred and fifty"),
        ("30 days", "There is a 30-day limit."),
        ("30 days", "30"),
        ("5 km", "It is five kilometres."),
        ("USD 500", "$500"),
        ("20 °C", "It is 20 degrees."),
        ("2027-03-09", "It ends on 9 March 2027."),
        ("2027-03-09", "It ends on Mar. 9th, 2027."),
        ("09.03.2027", "Am 9. März 2027."),
        ("2027-03-09", "El 9 de marzo de 2027."),
        ("2027-03-09", "9 марта 2027 г."),
        ("2027-03-09", "2027年3月9日"),
        ("2027-03-09", "في 9 مارس 2027"),
        ("9 March 2027", "03/09/2027"),
        ("March 2027", "2027-03-09"),
        ("2027", "On 9 March 2027."),
        ("5 pm", "It closes at 17:00."),
        ("17:30", "At 5:30 p.m."),
        ("17:00", "Um 17 Uhr."),
        ("17:30", "À 17h30."),
        ("17:00", "下午5点"),
        ("1 500 zł", "1500 złotych"),
        ("14", "It is long.\nID: 14"),
        ("noon", "At 12:00."),
        ("3.10", "You need v3.10."),
        ("3.10.0", "Python 3.10"),
        ("Lyon", "It is not Paris but Lyon."),
        ("Paris", "Not only Paris."),
        ("30 days", "Refunds are not possible after 30 days."),
        ("30 days", "No more than 30 days."),
        ("1972", "Not until 1972."),
        ("Brasil", "Fica no Brasil."),
        ("Tomorrow never dies", "It is Tomorrow Never Dies."),
        ("It is not refundable.", "It is non-refundable."),
        ("Refunds are not offered.", "No refunds are offered."),
        ("Paris", "It is [Paris](https://example.com/lyon)."),
        ("example.com/reset", "Use [this page](https://example.com/reset)."),
        ("billing.md", "It is there [billing.md]."),
        ("[1, 2]", "[1, 2]"),
        ("Paris", "Hm, Lyon?</think>Paris"),
        ("上海", "上海的总部没有工厂"),
        ("红色按钮", "按下红色按钮不需要密码"),
        ("大西洋", "泰坦尼克号沉没在大西洋"),
        ("北京", "没错北京是首都"),
        ("Roma", "Non Milano ma Roma."),
        ("القاهرة", "لا شك أنها القاهرة"),
        ("کتاب", "كتاب"),
        ("5 million", "**5** million"),
        ("9 March 2027", "**9 March** 2027"),
        ("1.2 million", "1.2M users"),
        ("24 hours", "Within 24h."),
        ("Wi-Fi", "WiFi"),
        ("3.11.2", "Python –3.11.2"),
        ("B12", "Vitamin B-12"),
        ("221b Baker Street", "221B Baker Street"),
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
        ("12 500 €", "Le plafond est de 500 € pour 12 mois."),
        ("500 €", "12 500 €"),
        ("1.250 €", "Es sind 1,25 €."),
        ("3.142", "It is 3,142."),
        ("3 Millionen Euro", "Es sind 3 Milliarden Euro."),
        ("3 millones", "3 mil millones"),
        ("5 млн", "5 млрд"),
        ("十四天", "四十天"),
        ("30 days", "30 weeks"),
        ("30 Tage", "30 Monate"),
        ("5 GB", "5 MB"),
        ("3 million euros", "3 million dollars"),
        ("2027-03-09", "It ends on 2027-09-03."),
        ("9 March 2027", "9 May 2027"),
        ("03/09/2027", "09/03/2027"),
        ("5 pm", "5 am"),
        ("17:00", "17:30"),
        ("3.10", "You need version 3.1."),
        ("3.1", "Use Python 3.10."),
        ("refundable", "It is not refundable."),
        ("not refundable", "It is refundable."),
        ("Paris, France", "It is certainly not Paris, France."),
        ("3.10", "You need 3.1."),
        ("Paris", "Paris is not the answer."),
        ("Azkaban", "It is not Harry Potter and the Prisoner of Azkaban."),
        ("I am not a crook", "It is not Paris."),
        ("Italy", "certainly not Italy"),
        ("30 days", "It isn't 30 days."),
        ("Dogs are allowed.", "No dogs are allowed."),
        ("erstattungsfähig", "Sie ist nicht erstattungsfähig."),
        ("remboursable", "Il n'est pas remboursable."),
        ("reembolsable", "No es reembolsable."),
        ("可以退款", "不可以退款"),
        ("北京", "总部不在北京"),
        ("退款", "我们不提供退款"),
        ("東京", "東京ではありません"),
        ("환불 가능", "환불 불가능"),
        ("กรุงเทพ", "ไม่ใช่กรุงเทพ"),
        ("يمكن الإلغاء", "ولا يمكن الإلغاء"),
        ("refundable", "It is _not_ refundable."),
        ("30 days", "**30** weeks"),
        ("1.2M", "1.2B"),
        ("23", "2*3"),
        ("No", "Yes, there is no charge."),
        ("30 days", "<think>30 days?</think>Six weeks."),
        ("30 days", "<think>It may be 30 days, or"),
        ("4", "Nine【4:0†plans.pdf】."),
        ("Lyon", "It is [Paris](https://example.com/lyon)."),
    ],
)
def test_another_answer(reference, answer):
    assert score("answer_recall", answer, reference=reference) < 0.5


@pytest.mark.parametrize(
    "written",
    [
        "<think>Perhaps I don't know. 4?</think>\n\nIt has nine seats.",
        "It has nine seats【4:0†source】.",
        "It has nine seats [doc1][doc2].",
        "It has [1] nine seats [2, 3].",
        "[cite_start]It has nine seats [Team plans.pdf][web:4][4, p. 2].",
        'It has <a href="https://example.com/4">nine seats</a>.⁴',
        "It has nine seats (plans.md, p. 4).（来源：手册）",
        "It has nine seats [^1].\n\n[^1]: The plans of 2024",
        "It has nine seats ([source](https://example.com/plans-2024)).",
        "It has [nine seats](https://example.com/Plan_(2024)).",
        "It has nine seats (Source: plans.md, page 4).",
        "It has nine seats. [Plans](https://example.com/plans)",
        "It has nine seats.\n\n**Sources:**\n- Plans\n- [Help](https://example.com)",
        "It has nine seats\ue200cite\ue202turn0search4\ue201.",
    ],
)
def test_thinking_and_citation_marks_change_no_score(written):
    plain = "It has nine seats."
    assert Item(answer=written).said == plain
    labels = {"reference": plain, "context": (plain,), "must_not_contain": ("4", "source")}
    assert {score(name, written, **labels) for name in ANSWER_METRICS} == {1}


def test_a_check_may_be_about_the_marks():
    answer = "<think>Hm.</think>Nine [1], says [this](https://rival.com/x)."
    assert score("checks", answer, must_contain=("[1]",)) == 1
    assert score("checks", answer, must_not_contain=("rival.com",)) == 0
    assert score("checks", answer, must_not_contain=("<think>",)) == 0


def test_what_the_question_says_counts_in_a_denial_and_a_version():
    asked = {"question": "Is the deposit refundable?", "reference": "The deposit is refundable."}
    assert score("answer_recall", "The deposit is not refundable.", **asked) == 0
    asked = {"question": "Which did she not win?", "reference": "Wimbledon"}
    assert score("answer_recall", "She did not win Wimbledon.", **asked) == 1
    assert score("answer_recall", "It has no legs.", question="It lacks?", reference="legs") == 1
    assert score("answer_recall", "3.1", question="Which version?", reference="3.10") == 0
    assert score("answer_recall", "Veja no site.", question="Onde posso?", reference="site") == 1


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


def test_word_support_reads_markup_as_a_reader_does():
    context = ("A caf&eacute; certifi-\ncate: <b>5</b> million, or \\$3\\.50",)
    answer = "**1.** A café certificate\n### 2. **5** million or $3.50"
    assert score("word_support", answer, context=context) == 1
    answer = "**A** café: **6** million"
    [(start, end)] = unsupported_spans(Item(answer=answer, context=context))
    assert answer[start:end] == "6** million"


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
        ("If the bot is unable to answer, an agent takes over.", False),
        ("If you mean the fee, I don't know.", True),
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
