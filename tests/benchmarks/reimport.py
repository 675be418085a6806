"""Importing a sheet again in which every question was reworded, at two sizes.

python -m tests.benchmarks.reimport [OTHER_RAGCI]
"""

import csv
import json
import random
import subprocess
import sys
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from tempfile import TemporaryDirectory

from tests.support import DATA, PROGRAM, read_jsonl


def sheets(size):
    """Questions of XQuAD's words, drawn as often as it uses them; then each with other words."""
    cases, draw = read_jsonl(DATA / "xquad/en.golden.jsonl"), random.Random(0)
    words = [word.strip("?") for case in cases for word in case["question"].split()]
    rows = [(draw.choices(words, k=9), " ".join(draw.choices(words, k=3))) for _ in range(size)]
    before = [(" ".join(asked) + "?", answer) for asked, answer in rows]
    after = [(" ".join(["Tell me", *asked[1:]]) + "?", answer) for asked, answer in rows]
    draw.shuffle(after)
    return before, after


def imported(program, folder, rows):
    """The result, and its CPU seconds."""
    with (folder / "q.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *rows])
    start = sum(getrusage(RUSAGE_CHILDREN)[:2])
    command = [*program, "golden", "import", "golden.source=q.csv", "format=json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return json.loads(done.stdout), sum(getrusage(RUSAGE_CHILDREN)[:2]) - start


if __name__ == "__main__":
    for program in (PROGRAM, *([other] for other in sys.argv[1:])):
        for size in (1000, 10_000):
            with TemporaryDirectory() as scratch:
                (_, first), (result, again) = (
                    imported(program, Path(scratch), rows) for rows in sheets(size)
                )
                now = read_jsonl(Path(scratch, "tests/golden.jsonl"))
            swapped = sum(change["field"] == "reference_answer" for change in result["changes"])
            print(
                f"{program[-1]} | {size:,} rows | first {first:.1f} s | again {again:.1f} s | "
                f"{len(now) - size} not paired | {swapped} paired wrongly",
                flush=True,
            )
