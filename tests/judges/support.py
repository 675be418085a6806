"""A question-answering project whose answers say what grade they deserve, and a fair judge."""

import re
from pathlib import Path

from ragci.model.run_file import read_run
from tests.llm.server import filled
from tests.support import write, write_jsonl


def graded_project(count=12):
    """`adapter.query.grade` sets the grade that every answer deserves."""
    cases = [{"id": f"q{n}", "question": f"question {n}"} for n in range(count)]
    write_jsonl("tests/golden.jsonl", cases)
    write("ragci.yaml", "adapter:\n  file: qa.py\n  query: {grade: 4, fail: []}\n")
    write(
        "qa.py",
        """
        class Answers:
            def answer(self, query, trace, config):
                number = int(query.split()[1])
                if number in config["fail"]:
                    raise ConnectionError("the model is down")
                return f"reply {number} deserves {config['grade'] or 1 + number % 5}"
        """,
    )


def replayed(*rows):
    """Each row has a case's fields beside `answer` and `chunks`."""
    rows = [{"id": f"q{n}", "question": f"question {n}"} | row for n, row in enumerate(rows)]
    replies = ("answer", "chunks")
    cases = [{k: v for k, v in row.items() if k not in replies} for row in rows]
    write_jsonl("tests/golden.jsonl", cases)
    write_jsonl("replay.jsonl", [{k: r[k] for k in ("id", *replies) if k in r} for r in rows])
    write("ragci.yaml", "adapter:\n  path: replay.jsonl\n")


def deserved(text):
    return int(re.search(r"deserves (\d)", text)[1])


def fair(request):
    fields = request.schema["properties"]
    if "winner" in fields:
        a, b = (deserved(request.quoted(tag)[0]) for tag in ("answer_a", "answer_b"))
        return {
            "explanation": f"{a} against {b}.",
            "winner": "A" if a > b else "B" if b > a else "tie",
        }
    if "claims" in fields:
        return filled(request.schema)
    grade = deserved(request.quoted("answer")[0])
    return dict.fromkeys(fields, grade) | {"explanation": f"It earns {grade}."}


def claims(*verdicts, declines=False):
    """Each is a verdict with the chunks that the judge names for it."""
    listed = [
        {"claim": f"Claim {n}.", "chunks": list(chunks), "verdict": verdict}
        for n, (verdict, *chunks) in enumerate(verdicts)
    ]
    return {"claims": listed, "declines": declines, "explanation": "Checked."}


def results(path=".ragci/run.json"):
    return read_run(Path(path)).run.results


def trec_grades(path):
    rows = (line.split() for line in path.read_text(encoding="utf-8").splitlines())
    return {f"{query} {passage}": int(grade) for query, _, passage, grade in rows}
