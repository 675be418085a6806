"""`golden coverage` with XQuAD's questions as traffic, against a set that lacks some articles.

python -m tests.benchmarks.traffic_coverage XQUAD_FOLDER
"""

import json
import random
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.support import ragci, read_jsonl, write_jsonl

DRAWS = 3


def measure(data, language, seed, one_an_article):
    rows = read_jsonl(data / f"{language}.golden.jsonl")
    article = {row["id"]: row["required_passages"][0]["doc_id"] for row in rows}
    rng = random.Random(seed)
    articles = sorted(set(article.values()))
    lacking = set(rng.sample(articles, round(len(articles) / 5)))
    kept = [row for row in rows if article[row["id"]] not in lacking]
    if one_an_article:
        kept = list({article[row["id"]]: row for row in kept}.values())
    write_jsonl("tests/golden.jsonl", kept)
    write_jsonl("log.jsonl", [{"question": row["question"]} for row in rows])
    corpus = f"corpus.path={json.dumps(str(data / f'{language}.corpus.jsonl'))}"
    done = ragci("golden", "coverage", "golden.source=log.jsonl", corpus, "format=json")
    assert done.code == 0, done.text
    truth = sum(article[row["id"]] in lacking for row in rows) / len(rows)
    right = sum(area["doc_id"] in lacking for area in done.json["areas"][:10])
    return len(kept), truth, done.json["uncovered"], right


def main(data):
    print("| Language | Golden questions | True share | Reported | Of the first ten areas |")
    print("|---|--:|--:|--:|--:|")
    for language in sorted(path.name[:2] for path in data.glob("*.golden.jsonl")):
        for seed in range(DRAWS):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                size, truth, found, right = measure(data, language, seed, seed == DRAWS - 1)
            print(f"| {language} | {size} | {truth:.1%} | {found:.1%} | {right} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
