import pytest

from ragci.errors import InputError
from ragci.metrics.catalog import full_name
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
