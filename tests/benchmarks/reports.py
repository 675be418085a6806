"""What causes and reports add to a gate, side by side with a gate in which nothing changed.

python -m tests.benchmarks.reports [QUESTIONS] [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import cost_of, medians
from tests.support import PROGRAM, write, write_jsonl

TEXT = "A sentence that stands in for a chunk."
OTHER = "Other words, which no question needs. "
ADAPTER = f"""
def retrieve(query, index, config):
    number = int(query.split()[-1])
    is_missed = config["broken"] and number % 5 == 0
    first = number + 1 if is_missed else number
    text = ({OTHER!r} if is_missed else {TEXT!r}) * 10
    return [
        dict(text=text, doc_id=f"d{{first + rank}}", char_start=0, char_end=len(text))
        for rank in range(10)
    ]
"""
# So large a min_effect lets the broken pipeline exit 0.
CONFIG = """
adapter: {file: rag.py, query: {broken: false}}
gate: {min_effect: 0.9}
"""
BROKEN = ["gate", "adapter.query.broken=true"]
ROWS = {
    "`gate`, nothing changed": ["gate"],
    "`gate`, a fifth of the questions worse": BROKEN,
    "The same with `report=html`": [*BROKEN, "report=html"],
    "The same with all five reports": [*BROKEN, "report=[markdown,junit,metrics,json,html]"],
    "`diff`": ["diff"],
}


def write_project(folder, count):
    passage = {"char_start": 0, "char_end": len(TEXT), "text": TEXT}
    cases = (
        {
            "id": f"q{n}",
            "question": f"question {n}",
            "required_passages": [passage | {"doc_id": f"d{n}"}],
        }
        for n in range(count)
    )
    write_jsonl(folder / "tests/golden.jsonl", cases)
    write(folder / "rag.py", ADAPTER)
    write(folder / "ragci.yaml", CONFIG)


def main(count="10000", folder=None):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(folder or scratch)
        write_project(folder, int(count))
        cost_of([[*PROGRAM, "baseline"]], folder)
        sides = [([[*PROGRAM, *arguments]], folder) for arguments in ROWS.values()]
        for work, cost in zip(ROWS, medians(sides, 3 if int(count) <= 10_000 else 1), strict=True):
            print(f"| {work} | {cost} |")
        print(f"report.html: {(folder / '.ragci/report.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
