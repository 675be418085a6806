import csv
import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from ragci.golden.duplicates import QuestionIndex, QuestionWords
from ragci.golden.store import GoldenStore
from ragci.golden.traffic import Asked, masked
from ragci.golden.traffic.payloads import decoded
from ragci.golden.traffic.sampling import sample_of
from ragci.io.files import Root
from ragci.model.case import Turn
from tests.golden.support import GOLDEN, PARCELS, cases, golden, imported, write_documents
from tests.support import ragci, read_jsonl, write, write_jsonl

RECORDED = Path(__file__).with_name("traces")
EXPORTS = ["openinference", "genai", "langsmith"]


@pytest.fixture(autouse=True)
def documents():
    write_documents()


def waiting():
    return {c.case.question: c.case for c in GoldenStore(Root(), str(GOLDEN)).read().waiting}


def suggested(case):
    return GoldenStore(Root(), str(GOLDEN)).read().candidates[case.id].suggested


def assert_read(path, has_text=True):
    assert imported(path)["to_review"] == 2
    assert not waiting()["How long do refunds take?"].history
    case = waiting()["And heavy parcels? Mail [email]"]
    assert case.context["history"] == [
        {"role": "user", "content": "How long do refunds take?"},
        {"role": "assistant", "content": "About a fortnight."},
    ]
    assert suggested(case).answer == "Seven days."
    offered = [(passage.doc_id, passage.text) for passage in suggested(case).passages]
    assert offered == [("shipping.md", PARCELS if has_text else None)]


@pytest.mark.parametrize("name", EXPORTS)
def test_what_the_real_instrumentation_wrote(name):
    assert_read(RECORDED / f"{name}.jsonl", has_text=name != "genai")


@pytest.mark.parametrize(
    "name", ["mlflow.csv", "mlflow.json", "mlflow.jsonl", "langfuse", "langsmith_page.json"]
)
def test_a_session_with_a_thumbs_down_as_each_vendor_writes_it(name):
    assert_read(RECORDED / name)
    assert [case.provenance.get("rated") for case in waiting().values()] == ["poorly", None]


def test_mlflows_table_as_json_lines_keeps_its_session_and_rating():
    with (RECORDED / "mlflow.csv").open(encoding="utf-8", newline="") as file:
        rows = [row | {"spans": decoded(row["spans"])} for row in csv.DictReader(file)]
    assert_read(write_jsonl("t.jsonl", rows))
    assert [case.provenance.get("rated") for case in waiting().values()] == ["poorly", None]


def test_spans_as_the_console_prints_them():
    assert_read(RECORDED / "langfuse_spans.jsonl")


def span(trace, name, kind, parent=None, **attributes):
    attributes = {key.replace("__", "."): value for key, value in attributes.items()}
    attributes["openinference.span.kind"] = kind
    return {"traceId": trace, "spanId": name, "parentSpanId": parent, "name": name} | {
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()]
    }


def test_only_what_a_user_asked_is_a_question():
    talk = [{"role": "user", "content": "Hello"}, {"role": "user", "content": "Parcels?"}]
    first = {"llm.input_messages.0.message.role": "user"}
    first["llm.input_messages.0.message.content"] = "Hello"
    rows = [
        span("a", "graph", "CHAIN", input__value=json.dumps({"messages": talk}), **first),
        span("a", "find", "RETRIEVER", "graph", output__value='["<NodeWithScore(node=x)>"]'),
        span("b", "build", "CHAIN", input__value='{"nodes": []}'),
        span("b", "cut", "CHAIN", "build", input__value=json.dumps({"text": PARCELS})),
    ]
    imported(write_jsonl("t.jsonl", rows))
    assert list(waiting()) == ["Parcels?"]
    assert not suggested(waiting()["Parcels?"]).passages


KEY = "sk-proj-Zx81kQp0Lm3Vb7Ns5Tt2Yw9R"
ASKED = ["Any jobs?", *["Where is my parcel?"] * 3, *[f"Is {KEY} or ann@example.com mine?"] * 2]
LOGS = {
    "q.csv": "Timestamp,Query\n"
    + "".join(f"2026-01-05 10:0{n},{q}\n" for n, q in enumerate(ASKED)),
    "q.log": "".join(f"[2026-01-05T10:0{n}:00Z] {q}\n" for n, q in enumerate(ASKED)),
    "q.tsv": "".join(f"2026-01-05 10:0{n}\t{q}\n" for n, q in enumerate(ASKED)),
    "calls.jsonl": "\n".join(
        json.dumps(
            {
                "created_at": "2026-01-05T10:00:00Z",
                "request": {"messages": [{"role": "user", "content": q}]},
                "response": {"choices": [{"message": {"role": "assistant", "content": "Soon."}}]},
            }
        )
        for q in ASKED
    ),
    "q.txt": "\n".join(ASKED),
    "q.json": json.dumps(ASKED),
    "counted.csv": "question,count\n" + "".join(f"{q},{ASKED.count(q)}\n" for q in set(ASKED)),
    "chat.jsonl": "\n".join(
        json.dumps({"ts": 1767607200 + n, "user_id": n, "question": q, "answer": "Soon."})
        for n, q in enumerate(ASKED)
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_plain_log_is_traffic(name):
    Path(f"{name}.gz").write_bytes(gzip.compress(LOGS[name].encode()))
    result = imported(f"{name}.gz", "golden.count=2")
    assert [result[n] for n in ("questions", "duplicates", "not_sampled", "skipped")] == [
        0,
        3,
        1,
        [],
    ]
    first, second = waiting().values()
    assert (first.question, first.provenance["asked"]) == ("Where is my parcel?", 3)
    assert KEY not in second.question
    assert "[email]" in second.question
    assert not first.strata
    assert not first.is_labelled


@pytest.mark.parametrize(
    "content",
    [
        "question\nWho?\nWhy?\n",
        "Timestamp,Question,Answer\n2026-01-05 10:00,Who?,We\n2026-01-05 10:01,Why?,So\n",
        "trace_id,question,expected_answer\na,Who?,We\nb,Why?,So\n",
    ],
)
def test_a_sheet_of_test_cases_is_not(content):
    assert imported(write("q.csv", content))["added"] == 2


def test_a_log_beside_a_sheet_stays_out_of_the_set():
    write("in/log.csv", LOGS["q.csv"])
    write("in/sheet.csv", "question,answer\nWho?,We")
    assert "Import it by itself" in ragci("golden", "import", "golden.source=in").text
    assert [case["question"] for case in cases()] == ["Who?"]


def test_a_sample_prefers_what_the_golden_set_does_not_cover():
    questions = [Asked(f"Q{n}?", (), 9 - n, rating=n) for n in range(5)]
    chosen = sample_of(questions, 3, lambda cases: [case.question == "Q4?" for case in cases])
    assert [asked.question for asked in chosen] == ["Q0?", "Q4?", "Q1?"]


@pytest.mark.slow
def test_what_it_writes_today():
    """`.ci/steps/72-examples.sh` installs it."""
    pytest.importorskip("openinference.instrumentation.langchain")
    subprocess.run([sys.executable, RECORDED / "record.py", "."], check=True, timeout=120)
    for name in EXPORTS:
        GoldenStore(Root(), str(GOLDEN)).candidates_path.unlink(missing_ok=True)
        assert_read(f"{name}.jsonl", has_text=name != "genai")


def test_otlp_as_one_zipped_object_with_its_spans_in_any_order():
    batches = read_jsonl(RECORDED / "openinference.jsonl")[::-1]
    whole = {"resourceSpans": [own for batch in batches for own in batch["resourceSpans"]]}
    Path("t.json.gz").write_bytes(gzip.compress(json.dumps(whole, indent=1).encode("utf-8-sig")))
    assert_read("t.json.gz")


def test_langsmith_as_parquet_with_json_in_its_cells():
    from pyarrow import Table, parquet

    runs = read_jsonl(RECORDED / "langsmith.jsonl")
    runs = [run | {name: json.dumps(run[name]) for name in ("inputs", "outputs")} for run in runs]
    parquet.write_table(Table.from_pylist(runs), "runs.parquet")
    assert_read("runs.parquet")


def observation(trace, given, made=None, minute=0, **fields):
    row = {"id": f"o{trace}", "trace_id": f"t{trace}", "type": "SPAN", "name": "ask"}
    row |= {"parent_observation_id": None, "session_id": None}
    return (
        row
        | {"start_time": f"2026-01-05 10:{minute:02}:00", "input": given, "output": made}
        | fields
    )


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv"])
def test_langfuse_with_the_history_in_a_session(suffix):
    found = json.dumps([{"text": PARCELS, "metadata": {"source": "shipping.md"}}])
    second = json.dumps({"args": ["And heavy parcels? Mail ann@example.com"], "kwargs": {}})
    rows = [
        observation(2, "heavy parcels", found, 6, type="RETRIEVER", parent_observation_id="o2"),
        observation(2, second, '{"answer": "Seven days."}', 5, session_id="s"),
        observation(1, "How long do refunds take?", "About a fortnight.", session_id="s"),
    ]
    with Path(f"t.{suffix}").open("w", encoding="utf-8", newline="") as file:
        if suffix == "csv":
            csv.writer(file, delimiter=";").writerows(
                [["Export"], rows[0], *(row.values() for row in rows)]
            )
        else:
            file.write("\n".join(map(json.dumps, rows if suffix == "jsonl" else [{"data": rows}])))
    assert_read(f"t.{suffix}")


@pytest.mark.parametrize("indent", [None, 1])
def test_a_langfuse_trace_with_its_observations_inside(indent):
    search = observation(1, "parcels", [PARCELS], name="vector-search", parent_observation_id="o")
    trace = {"id": "t1", "timestamp": "2026-01-05T10:00:00Z", "input": "Heavy parcels?"}
    write("t.json", json.dumps(trace | {"observations": [search]}, indent=indent))
    imported("t.json")
    assert suggested(waiting()["Heavy parcels?"]).passages[0].doc_id == "shipping.md"


@pytest.mark.parametrize("words", [("import", "golden.source=t.jsonl"), ("review",)])
def test_accepting_all_takes_the_questions_and_none_of_the_labels(words):
    write("t.jsonl", (RECORDED / "openinference.jsonl").read_text(encoding="utf-8"))
    if words == ("review",):
        imported("t.jsonl")
        golden("anchor", "golden.propose=true", "golden.accept_all=true")
    golden(*words, "golden.accept_all=true")
    assert {name for case in cases() for name in case} == {
        "id",
        "question",
        "history",
        "provenance",
    }
    assert imported("t.jsonl")["present"] == 2


def test_a_search_may_give_its_query_as_messages():
    messages = [{"role": "user", "parts": [{"type": "text", "content": "Is there parking?"}]}]
    attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.input.messages": messages}
    write_jsonl("t.jsonl", [{"traceId": "t", "spanId": "s", "attributes": attributes}])
    imported("t.jsonl")
    assert list(waiting()) == ["Is there parking?"]


@pytest.mark.parametrize(("good", "poor"), [(1, 0), (1, -1), (5, 2), ("thumbs_up", "thumbs down")])
def test_poorly_rated_questions_come_first_and_then_the_most_asked(good, poor):
    write_jsonl(GOLDEN, [{"id": "a", "question": "Who runs the shop?"}])
    asked = ["who runs the shop"] * 5 + ["Is there parking?", "Do you sell stamps?", "Any jobs?"]
    asked += ["Where is my parcel?", "Hi, where's my parcel", "Where is my parcle, please?"]
    write_jsonl("t/observations.jsonl", [observation(n, own) for n, own in enumerate(asked)])
    scores = [{"trace_id": f"t{n}", "name": "user", "value": v} for n, v in [(5, good), (6, poor)]]
    write_jsonl("t/scores.jsonl", scores)
    result = imported("t", "golden.count=2")
    first, second = waiting().values()
    assert first.question == "Do you sell stamps?"
    assert second.provenance["asked"] == 3
    counts = {name: result[name] for name in ("rows", "present", "duplicates", "not_sampled")}
    assert counts == {"rows": 11, "present": 5, "duplicates": 2, "not_sampled": 2}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (
            "How can I enable the alerts on my phone today?",
            "How can I disable the alerts on my phone today?",
        ),
        ("Fare from Oban to Mull?", "Fare from Mull to Oban?"),
        ("What is error 50012?", "What is error 50013?"),
        ("Why is it shown?", "Why is it not shown?"),
        ("Is there a C++ client?", "Is there a C# client?"),
    ],
)
def test_questions_that_differ_in_meaning_are_not_merged(one, other):
    seen = QuestionIndex()
    seen.add(QuestionWords.of([Turn("user", one)]), 1)
    assert seen.find(QuestionWords.of([Turn("user", other)])) is None


@pytest.mark.parametrize(
    "text",
    [
        *("+44 20 7946 0958", "(555) 010-4477", "555.010.4477", "+1-555-010-4477", "555-0199"),
        *("07700900123", "030 / 1234567", "06.12.34.56.78", "13800138000", "+49 (0)30 123456"),
        *("jo.o'neil+x@mail.example.co.uk", "jörg@müller.example"),
    ],
)
def test_personal_details_are_masked(text):
    assert masked(f"Reach me: {text}. 请联系{text}谢谢").replace("email", "phone") == (
        "Reach me: [phone]. 请联系[phone]谢谢"
    )


@pytest.mark.parametrize(
    "text",
    [
        *("on 2026-01-05 10:30", "on 05.01.2026", "version 10.2.1044", "host 192.168.100.200"),
        *("order 1234567890", "$1,200,000.50", "in 2019-2024", "CVE-2024-123456", "recall@5"),
        *("100-2000 items", "INV-2026-000123456", "3.14159265358"),
    ],
)
def test_other_numbers_are_kept(text):
    assert masked(text) == text


def test_masking_is_announced_and_can_be_switched_off():
    done = ragci(
        "golden", "import", f"golden.source={RECORDED / 'genai.jsonl'}", "golden.mask=false"
    )
    assert "only keys are masked" in done.text
    assert "ann@example.com" in str(list(waiting()))


def test_a_broken_line_is_named_and_the_advice_on_an_unknown_field_works():
    rows = [observation(1, {"frage": "Wann?"}), observation(2, None, observations=[{"scores": 1}])]
    write("t.jsonl", "\n".join(map(json.dumps, rows)) + '\n{"id": "cut of')
    assert "golden.columns.question" in ragci("golden", "import", "golden.source=t.jsonl").text
    result = imported("t.jsonl", "golden.columns.question=frage")
    assert list(waiting()) == ["Wann?"]
    assert [row["where"] for row in result["skipped"]] == ["t.jsonl:3", "t.jsonl:2"]
