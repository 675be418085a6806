"""How well the answer metrics that need no model agree with people's labels.

python -m tests.benchmarks.answers [recall] [denial] [scripts] [support] [declines]
"""

import random
import re
import sys
from collections import defaultdict
from itertools import combinations

import numpy as np
from scipy import stats

from ragci import compare
from ragci.metrics.answers import ANSWER_METRICS, Declines
from ragci.model.case import Turn
from ragci.model.trace import Item
from ragci.stats.agreement import agreement
from tests.support import DATA, read_jsonl


def scores(name, items):
    found = (ANSWER_METRICS[name].score(item, Declines()) for item in items)
    return np.array([getattr(score, "value", score) for score in found], dtype=float)


def trivia(name):
    """By system: the metric's scores, and whether people marked each answer right."""
    rows, found = read_jsonl(DATA / "evouna/triviaqa.jsonl"), {}
    for system in rows[0]["systems"]:
        own = [row["systems"][system] for row in rows]
        items = [
            Item(question=r["question"], answer=a["answer"], accepted_answers=r["accepted_answers"])
            for r, a in zip(rows, own, strict=True)
        ]
        found[system] = scores(name, items), np.array([a["correct"] for a in own], dtype=float)
    return found


def kappa(systems):
    metric, people = map(np.concatenate, zip(*systems.values(), strict=True))
    return agreement(people, 1.0 * (metric >= 0.5), [0, 1], np.random.default_rng(0)).kappa.value


def pairs(systems):
    """For each pair of systems that people separate, whether the metric has the same order."""
    for (one, one_right), (other, other_right) in combinations(systems.values(), 2):
        people = compare(one_right, other_right)
        if people.ci_low > 0 or people.ci_high < 0:
            yield people.delta * (other - one).mean() > 0


def recall():
    for name in ("answer_recall", "token_f1", "exact_match"):
        systems = trivia(name)
        kept = list(pairs(systems))
        means = {system: round(float(own.mean()), 3) for system, (own, _) in systems.items()}
        print(f"{name}: kappa {kappa(systems):.3f}, reverses {kept.count(False)} of {len(kept)}")
        print(f"  {means}")


def denial():
    """One system's short answers, as they are and denied."""
    rows = read_jsonl(DATA / "evouna/triviaqa.jsonl")[:600]
    for form in ("{}", "certainly not {}"):
        items = [
            Item(
                question=row["question"],
                answer=form.format(row["systems"]["fid"]["answer"]),
                accepted_answers=row["accepted_answers"],
            )
            for row in rows
        ]
        print(f"{form.format('X')}: {scores('answer_recall', items).mean():.3f}")


def scripts():
    """A reference against a sentence that holds it, and against one of its article that doesn't."""
    for language in ("en", "ar", "zh"):
        corpus = read_jsonl(DATA / f"xquad/{language}.corpus.jsonl")
        split = {d["doc_id"]: re.split(r"(?<=[.؟])\s+|(?<=。)", d["text"]) for d in corpus}
        rng, items = random.Random(0), defaultdict(list)
        for case in read_jsonl(DATA / f"xquad/{language}.golden.jsonl"):
            reference, doc_id = case["reference_answer"], case["required_passages"][0]["doc_id"]
            for holds in (True, False):
                if own := [text for text in split[doc_id] if (reference in text) == holds]:
                    fields = {"question": case["question"], "reference": reference}
                    items[holds].append(Item(answer=rng.choice(own), **fields))
        right, wrong = ((scores("answer_recall", items[h]) >= 0.5).mean() for h in (True, False))
        print(f"{language}: reaches 0.5 on {right:.1%} that hold it, and {wrong:.1%} that don't")


def support_aurocs():
    rows = read_jsonl(DATA / "mtrag/rated.jsonl")
    items = [
        Item(
            question=row["question"],
            answer=row["answer"],
            context=row["context"],
            history=[Turn(**turn) for turn in row["history"]],
        )
        for row in rows
    ]
    good = np.array([row["human_faithfulness"] == 4 for row in rows])
    ragas = np.array([row["ragas_faithfulness"] for row in rows])
    return {
        name: stats.mannwhitneyu(own[good], own[~good]).statistic / good.sum() / (~good).sum()
        for name, own in (("word_support", scores("word_support", items)), ("RAGAS", ragas))
    }


def support():
    for name, auroc in support_aurocs().items():
        print(f"{name}: AUROC {auroc:.3f}")


def declined_references():
    found = defaultdict(list)
    for case in read_jsonl(DATA / "mtrag/golden.jsonl"):
        found[case["strata"]["answerability"]].append(Declines()(case["reference_answer"]))
    return found


def declines():
    found = declined_references()
    rows = read_jsonl(DATA / "evouna/triviaqa.jsonl")
    answers = [own["answer"] for row in rows for own in row["systems"].values() if own["correct"]]
    found["right answers in EVOUNA"] = list(map(Declines(), answers))
    for kind, own in found.items():
        print(f"{kind}: {sum(own)} of {len(own):,} are taken for declines")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("recall", "denial", "scripts", "support", "declines"):
        globals()[part]()
