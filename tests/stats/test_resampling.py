import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ragci.stats.resampling import (
    amount_interval,
    bootstrap_interval,
    holm,
    joined_by,
    share_interval,
    sign_flip_test,
)

changes = st.lists(st.integers(-12, 12).map(lambda n: n / 12), min_size=2, max_size=9)


@given(changes)
def test_the_sign_flip_test_equals_scipys_exact_one(changes):
    ours = sign_flip_test(np.array(changes), 10_000, np.random.default_rng(0))
    theirs = [
        stats.permutation_test(
            (np.round(np.array(changes) * 12),),
            np.sum,
            permutation_type="samples",
            n_resamples=np.inf,
            alternative=side,
        ).pvalue
        for side in ("less", "greater")
    ]
    assert ours == pytest.approx(theirs, abs=1e-12)


@pytest.mark.parametrize("jitter", [0, 1e-7], ids=["by counts", "by groups"])
def test_monte_carlo_agrees_with_the_sign_test(jitter):
    rng = np.random.default_rng(0)
    changes = np.repeat([-1.0, 1.0], [60, 45]) * (1 + jitter * rng.random(105))
    at_most, fewer = stats.binom.cdf([45, 44], 105, 0.5)
    assert fewer - 0.01 < sign_flip_test(changes, 10_000, rng)[0] < at_most + 0.01


def test_p_is_never_zero():
    assert sign_flip_test(-np.ones(5000), 10_000, np.random.default_rng(0))[0] == 1 / 10_001


@pytest.mark.parametrize("distinct", [3, 400])
def test_the_bootstrap_agrees_with_scipys(distinct):
    rng = np.random.default_rng(1)
    sizes = rng.integers(1, 4, 400).astype(float)
    sums = rng.choice(rng.normal(size=distinct), 400) * sizes
    theirs = stats.bootstrap(
        (sums, sizes),
        lambda a, b, axis: a.sum(axis) / b.sum(axis),
        paired=True,
        method="percentile",
        random_state=rng,
    ).confidence_interval
    ours = bootstrap_interval(sums, sizes, 0.05, 10_000, rng)
    assert ours == pytest.approx(theirs, abs=(theirs.high - theirs.low) * 0.04)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@pytest.mark.parametrize(("hits", "n"), [(3, 3), (0, 5), (7, 10), (0, 100), (380, 472)])
def test_binary_scores_get_wilsons_interval(hits, n):
    scores = np.repeat([1.0, 0.0], [hits, n - hits])
    assert share_interval(scores) == pytest.approx(
        stats.binomtest(hits, n).proportion_ci(method="wilson")
    )


def test_copies_of_a_question_add_no_confidence():
    scores = np.repeat([1.0, 0.0], [14, 6])
    copied = share_interval(np.repeat(scores, 5), np.repeat(np.arange(20), 5))
    assert copied == pytest.approx(share_interval(scores), abs=0.015)


def test_amounts_get_students_interval():
    amounts = np.array([100.0, 120, 90, 140, 110])
    assert amount_interval(amounts) == pytest.approx(
        stats.ttest_1samp(amounts, 0).confidence_interval()
    )


def test_links_join_through_others():
    first, second, third, alone = joined_by([["a"], ["b"], ["a", "b"], []])
    assert first == second == third != alone
