import sys
from importlib import import_module
from pathlib import Path

import pytest

from ragci.errors import InputError
from ragci.metrics.catalog import CustomScorer, full_name
from tests.support import ragci, scripted_project, write


@pytest.mark.parametrize(
    ("name", "primary", "expected"),
    [
        ("nDCG@10", "recall@5", "ndcg@10"),
        ("mrr", "recall@3", "mrr@3"),
        ("mrr", "mrr", "mrr@10"),
        ("recall", "coverage@2000chars", "recall@2000chars"),
        ("ndcg", "coverage@2000chars", "ndcg@5"),
    ],
)
def test_one_spelling(name, primary, expected):
    assert full_name(name, primary, ()) == expected


@pytest.mark.parametrize(
    ("name", "hint"),
    [("recal@7", "mean recall@7"), ("recall@0", "recall@5"), ("ndcg@500chars", "number of chunks")],
)
def test_a_bad_name_says_what_to_write(name, hint):
    with pytest.raises(InputError, match=hint):
        full_name(name, "recall@5", ())


def test_a_users_metric_is_gated_and_its_failures_are_not_scores():
    scripted_project(20)
    write(
        "own_metric.py",
        """
        class FirstIsNumbered:
            def __init__(self, broken):
                self.broken = broken

            def score(self, case, trace):
                if case.id == self.broken:
                    return float("nan")
                return trace.retrieval.all_chunks[0].doc_id.startswith("d")
        """,
    )
    keys = ["metrics.custom.numbered._target_=own_metric.FirstIsNumbered", "format=json"]
    keys += ["metrics.custom.numbered.broken=q19", "metrics.primary=numbered"]
    estimate = ragci("baseline", *keys).json["metrics"]["numbered"]
    assert (estimate["mean"], estimate["n"], estimate["unscored"]) == (1, 19, 1)
    gate = ragci("gate", *keys, "adapter.query.miss=[0,1,2,3,4,5,6,7]")
    assert (gate.code, gate.json["unscored_in_baseline"]) == (1, ["q19"])


METRIC = """
import helpers.text
from ragci import Chunk

LIMIT = 3
UNUSED = 1


class Short:
    def score(self, case, trace):
        from lazy import scale

        return scale(float(helpers.text.size(case.reference_answer) < LIMIT))
"""
HELPER = """
def _words(text):
    return text.split()

def size(text):
    return len(_words(text))

def other():
    return 1
"""
FILES = {"m.py": METRIC, "helpers/text.py": HELPER, "lazy.py": "def scale(x): return x"}


def defined(folder, files, monkeypatch):
    for name, text in files.items():
        write(f"{folder}/{name}", text)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(Path(folder).resolve())
        (metric,) = CustomScorer("short", import_module("m").Short(), {}).metrics
    for name in ("m", "helpers", "helpers.text"):
        del sys.modules[name]
    return metric


@pytest.mark.parametrize(
    ("file", "old", "new", "is_another_metric"),
    [
        ("m.py", "LIMIT = 3", "LIMIT = 4", True),
        ("helpers/text.py", "split()", "split(',')", True),
        ("lazy.py", "return x", "return x / 2", True),
        ("m.py", "class Short:", "class Short:  # must_contain\n    'Is it short?'", False),
        ("m.py", "case, trace)", "case,\n trace: Chunk) -> float", False),
        ("m.py", "UNUSED = 1", "UNUSED = 2", False),
        ("helpers/text.py", "return 1", "return 2", False),
    ],
)
def test_a_users_metric_is_the_code_that_it_runs(monkeypatch, file, old, new, is_another_metric):
    before = defined("before", FILES, monkeypatch)
    after = defined("after", FILES | {file: FILES[file].replace(old, new)}, monkeypatch)
    assert (after.definition != before.definition) == is_another_metric
    assert not after.supersedes(before)
    assert after.reads == ("reference_answer",)
