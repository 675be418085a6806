import numpy as np
import pytest
from scipy.stats import hypergeom

from ragci.gate.pairing import Column
from ragci.gate.parts import collapsed_parts
from ragci.model.run import Metric, Result
from ragci.stats.resampling import at_least
from tests.support import numbers, ragci, scripted_project, write_jsonl

DOCUMENTS = {f"d{n}": range(4 * n, 4 * n + 4) for n in range(100)}


def collapsed(before, after):
    column = Column(
        Metric("m", "1"),
        np.array(before, float),
        np.array(after, float),
        {},
        {},
        False,
    )
    return [part.name for part in collapsed_parts(column, [Result("", "")] * 400, DOCUMENTS, {})]


@pytest.mark.parametrize(
    "counts", [(3, 4, 20, 400), (1, 9, 9, 10), (40, 80, 300, 1000), (5, 5, 5, 5)]
)
def test_the_tail_is_scipys(counts):
    hits, drawn, marked, total = counts
    assert at_least(*counts) == pytest.approx(hypergeom.sf(hits - 1, total, marked, drawn))


def test_one_lost_document_is_named_among_noise():
    after = (np.random.default_rng(0).random(400) > 0.05).astype(float)
    after[28:32] = 0
    assert collapsed(np.ones(400), after) == ["d7"]


def test_none_is_singled_out_where_all_fell_alike():
    assert collapsed(np.ones(400), np.zeros(400)) == []


def test_a_small_loss_is_no_collapse_however_certain():
    assert collapsed(np.ones(400), [0.6] * 4 + [1] * 396) == []


@pytest.mark.parametrize("flips", [0.05, 0.2])
def test_noise_alone_seldom_names_a_document(flips):
    rng = np.random.default_rng(1)
    alarms = 0
    for _ in range(200):
        before = rng.random(400) < 0.8
        alarms += bool(collapsed(before, before ^ (rng.random(400) < flips)))
    assert alarms <= 10


def test_a_collapse_blocks_though_the_mean_holds():
    scripted_project(400)
    cases = [
        {
            "id": f"q{n}",
            "question": f"question {min(n, 396)} number {n}",
            "required_passages": [{"doc_id": f"d{min(n, 396)}"}],
            "strata": {"topic": "refunds" if n >= 396 else "other"},
        }
        for n in range(400)
    ]
    write_jsonl("tests/golden.jsonl", cases)
    ragci("baseline")
    done = ragci("gate", numbers("miss", [396]))
    assert done.code == 1
    assert "The document d396 collapsed: 4 of its 4 questions got worse" in done.text
    assert "The slice topic=refunds collapsed" in done.text
