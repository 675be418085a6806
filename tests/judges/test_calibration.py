import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from ragci.stats.agreement import agreement, corrected_mean
from tests.judges.support import claims, deserved, fair, graded_project, trec_grades
from tests.llm.server import APIS, Stop
from tests.support import DATA, needs_data, ragci, ragci_process, read_jsonl, write, write_jsonl

CALIBRATE = "judge", "calibrate", "format=json"
LABELLED = (*CALIBRATE, "judge=helpfulness", "calibrate.labels=labels.jsonl", "calibrate.probes=4")


def write_labels(count, **fields):
    rows = [{"question": f"question {n}", "answer": f"deserves {1 + n % 5}"} for n in range(count)]
    labelled = [r | {k: f(deserved(r["answer"])) for k, f in fields.items()} for r in rows]
    write_jsonl("labels.jsonl", labelled)


def failed(done):
    return [check["name"] for check in done.json["checks"] if not check["passed"]]


@pytest.mark.parametrize("api", APIS)
def test_a_fair_judge_passes_and_may_then_block(server, api):
    graded_project()
    write_labels(20, human=int, expected_score=lambda grade: grade / 5)
    server.reply, model = fair, server.overrides(api)
    gate = "gate", "judge=helpfulness", "adapter.query.grade=1", "gate.require_calibration=true"
    assert "is not calibrated" in ragci("baseline", "judge=helpfulness", *model).out
    assert ragci(*gate, *model).code == 2
    before = len(server.requests)
    done = ragci(*LABELLED, *model)
    assert (done.code, done.json["kappa"], done.json["repeats"]["n"]) == (0, 1, 4)
    assert len(server.requests) - before == 20 + 4 * 2
    done = ragci(*gate, *model)
    assert (done.code, "passed calibration" in done.out) == (1, True)
    assert "is not calibrated" in ragci("run", "judge=helpfulness", *model, "llm.model=new").out


def test_each_metric_of_a_judge_has_its_own_verdict(server):
    graded_project(2)
    server.reply = lambda request: fair(request) | {"tone": 1}
    write_labels(5, expected_score=lambda grade: grade / 5)
    for name in ("overall", "tone", "clarity"):
        options = "judge=quality", "calibrate.labels=labels.jsonl", "calibrate.probes=0"
        ragci(*CALIBRATE, *options, f"calibrate.metric=quality_{name}")
    out = " ".join(ragci("baseline", "judge=quality").out.split())
    assert "passed calibration for quality_overall, quality_clarity." in out
    assert "FAILED calibration for quality_tone." in out
    assert "is not calibrated for quality_accuracy, quality_completeness." in out
    gate = "gate", "judge=quality", "gate.require_calibration=true"
    done = ragci(*gate, "gate.metrics=[quality_accuracy]")
    assert done.code == 2
    assert "calibrate.metric=quality_accuracy" in done.text


@pytest.mark.parametrize(
    ("reply", "checks"),
    [
        (lambda request: {"explanation": "Superb.", "score": 5}, ["known", "people"]),
        (lambda request: Stop("refusal"), ["scored", "known"]),
    ],
    ids=["flatters", "refuses"],
)
def test_an_unfit_judge_is_rejected(server, reply, checks):
    graded_project(2)
    write_labels(20, human=int, expected_score=lambda grade: grade / 5)
    server.reply = reply
    done = ragci(*LABELLED)
    assert (done.code, failed(done)) == (2, checks)
    assert "FAILED calibration" in ragci("run", "judge=helpfulness").out


def test_repeats_are_real_calls_and_the_log_finds_the_inconsistent(server):
    write_labels(4, expected_score=lambda grade: grade / 5)
    seen = set()

    def fickle(request):
        first = request.text not in seen
        seen.add(request.text)
        return fair(request) if first else {"explanation": "Second thoughts.", "score": 5}

    server.reply = fickle
    done = ragci(*LABELLED, "runner.concurrency=1")
    assert (done.code, failed(done), done.json["repeats"]["alike"]) == (2, ["repeats"], 1)
    listed = ragci("judge", "log", "log.inconsistent=true", "format=json").json
    assert listed["totals"]["calls"] == 12


def test_a_judge_that_reads_only_the_first_chunk_flips_with_the_order(server):
    row = {"question": "Why?", "answer": "So.", "context": ["So.", "No."], "expected_score": 1}
    write_jsonl("labels.jsonl", [row])
    server.reply = lambda r: claims(
        ("supported" if r.quoted("chunk")[0] == "So." else "unsupported",)
    )
    done = ragci(*CALIBRATE, "judge=faithfulness", "calibrate.labels=labels.jsonl")
    assert (done.code, failed(done)) == (2, ["order"])


@pytest.mark.parametrize(
    "name", ["helpfulness", "quality", "faithfulness", "correctness", "pairwise"]
)
def test_each_starter_set_rejects_a_judge_with_one_opinion(server, name):
    done = ragci(*CALIBRATE, f"judge={name}", "calibrate.probes=0")
    assert (done.code, "known" in failed(done)) == (2, True)


def test_a_spreadsheet_of_scores_costs_no_call():
    lines = [f"{n};q;a;{1 + n % 5};{1 + n % 5 if n else 2}" for n in range(30)]
    Path("labels.csv").write_bytes(
        "\r\n".join(["\ufeffOur labels", "ID;Question;Answer;Human;Judge", *lines]).encode()
    )
    done = ragci(*CALIBRATE, "judge=helpfulness", "calibrate.labels=labels.csv")
    assert (done.code, done.json["agreement"]["confusion"][0]) == (0, [5, 1, 0, 0, 0])
    assert [miss["id"] for miss in done.json["disagreements"]] == ["0"]


def test_an_answer_metric_is_compared_with_labels_as_a_judge_is():
    kinds = ["Ross Bagdasarian;Yes", "It was David.;TRUE", "Alvin;no", "Dave;yes", "Alvin;"]
    references = '"[""David Seville"", ""Ross Bagdasarian""]"'
    rows = [f"Who?;{references};{kind}" for kind in kinds * 10]
    write("labels.csv", "\n".join(["Question;Accepted answers;Answer;Human", *rows]))
    done = ragci(*CALIBRATE, "calibrate.metric=answer_recall", "calibrate.labels=labels.csv")
    assert done.json["agreement"]["confusion"] == [[10, 0], [10, 20]]
    assert done.json["kappa"] == pytest.approx(0.5)
    assert done.json["corrected"]["mean"] < done.json["human_mean"]["mean"]
    assert failed(done) == ["people"]
    done = ragci(*CALIBRATE, "calibrate.metric=word_support", "calibrate.labels=labels.csv")
    assert "has no context" in done.text


def test_too_few_labels_are_no_failure_and_disagreements_are_on_their_scale():
    rows = [{"question": f"Why {n}?", "answer": "So.", "human": 4, "judge": 4} for n in range(11)]
    write_jsonl("labels.jsonl", [*rows, rows[0] | {"question": "Who?", "human": 2, "judge": 5}])
    done = ragci(*LABELLED, "format=text")
    assert (done.code, "FAILED" in done.out) == (2, False)
    assert "people 2, judge 5 (of 5): Who?" in done.out
    assert "Label 8 more" in " ".join(done.out.split())
    assert failed(ragci(*LABELLED)) == ["labels"]
    assert not Path(".ragci/calibration").exists()


def test_a_label_off_the_scale_is_named():
    write_labels(3, human=lambda grade: 4 * grade)
    done = ragci(*LABELLED)
    assert (done.code, "labels.jsonl:2: human is 8" in done.text) == (64, True)


def test_agreement_equals_its_definitions():
    rng = np.random.default_rng(0)
    people = rng.integers(0, 4, 200).astype(float)
    judge = np.clip(people + rng.integers(-1, 2, 200), 0, 3)
    found = agreement(people, judge, [0, 1, 2, 3], rng)
    assert found.spearman.value == pytest.approx(stats.spearmanr(people, judge).statistic)
    by_chance = ((people[:, None] - judge) ** 2).mean()
    assert found.weighted_kappa.value == pytest.approx(
        1 - ((people - judge) ** 2).mean() / by_chance
    )
    assert found.kappa.ci_low < found.kappa.value < found.kappa.ci_high


def test_the_corrected_mean_removes_a_judges_bias():
    rng, held = np.random.default_rng(0), 0
    for _ in range(300):
        truth = rng.beta(2, 3, 1000)
        judged = np.clip(truth + 0.2 + rng.normal(0, 0.1, 1000), 0, 1)
        found = corrected_mean(truth[:100], judged[:100], judged[100:])
        alone = corrected_mean(truth[:100], judged[:100], judged[:0])
        held += found.ci_low <= 0.4 <= found.ci_high
        assert found.ci_high - found.ci_low < alone.ci_high - alone.ci_low
    assert held >= 0.92 * 300


@needs_data
@pytest.mark.parametrize(("name", "kappa"), [("willia-umbrela1", 0.2863), ("Olz-gpt4o", 0.2625)])
def test_the_published_kappa(name, kappa):
    people = trec_grades(DATA / "llmjudge/llmjudge_test_qrel_idx.txt")
    judged = trec_grades(DATA / f"llmjudge/scores/{name}.txt")
    write_jsonl("labels.jsonl", [{"id": k, "human": people[k], "judge": judged[k]} for k in people])
    write("relevance.yaml", "prompt: '{{ answer }}'\nscale: {0: a, 1: b, 2: c, 3: d}")
    done = ragci(*CALIBRATE, "judge=relevance.yaml", "calibrate.labels=labels.jsonl")
    assert done.json["kappa"] == pytest.approx(kappa, abs=5e-5)


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize(("name", "consistent"), [("GPT-4", 174), ("ChatGPT", 115)])
def test_the_published_order_consistency(server, name, consistent):
    pairs = json.loads((DATA / f"llmbar/mtbench.{name}.json").read_bytes())
    rows = [
        {"question": str(n), "answer": "1", "answer_b": "2", "human": "AB"[pair["label"] - 1]}
        for n, pair in enumerate(pairs)
    ]

    def recorded(request):
        first = request.quoted("answer_a")[0]
        result = pairs[int(request.quoted("question")[0])]["results"][0]
        winner = result[f"swap = {first == '2'}"]["winner"]
        verdict = {"explanation": "", "winner": "A" if winner == first else "B"}
        return verdict if winner else Stop("refusal")

    server.reply = recorded
    labels = f"calibrate.labels={write_jsonl('labels.jsonl', rows)}"
    done = ragci(*CALIBRATE, "judge=pairwise", labels, "calibrate.probes=0")
    assert done.json["order"]["alike"] == consistent


@pytest.mark.slow
def test_labels_are_drawn_at_random_saved_one_by_one_and_hide_the_judge(server):
    graded_project(30)
    server.reply = fair
    ragci("run", "judge=helpfulness", "adapter.query.grade=0")
    label = "judge", "label", "judge=helpfulness", "calibrate.sample=4"
    done = ragci_process(*label, input="5\n9\n4\nu\n3\nq\n")
    assert "2 of 30 answers labelled" in done.out and "It earns" not in done.text
    assert "ragci judge calibrate judge=helpfulness" in done.out
    assert "4 of 30" in ragci_process(*label, input="1\n1\n1\n").out
    rows = [row for row in read_jsonl(".ragci/labels/helpfulness.jsonl") if "human" in row]
    assert sorted(row["human"] for row in rows) == [1, 1, 3, 5]
    assert {row["id"] for row in rows} != {"q0", "q1", "q2", "q3"}
    done = ragci(*CALIBRATE, "judge=helpfulness", "calibrate.probes=0")
    assert (done.json["rows"], done.json["agreement"]["n"], len(server.requests)) == (30, 4, 30)
