"""A pipeline that gets better with `size`, and writes down what it is asked."""

from pathlib import Path

from tests.support import numbered_cases, ragci, write, write_jsonl

SIZES = "adapter.index.size=1,3,5,9"
ADAPTER = """
import os, pathlib, random, signal

def note(name, line):
    with open(name, "a", encoding="utf-8") as file:
        file.write(f"{line}\\n")

class Graded:
    independent_indexes = True

    def build_index(self, corpus, config):
        if config["size"] == 7:
            raise MemoryError("too large")
        note("builds.txt", config["size"])
        return [config["size"]]

    def retrieve(self, query, index, config):
        fuse = pathlib.Path("fuse")
        if query == "question 7" and index[0] == 9 and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        note("asked.txt", f"{index[0]} {config['top_k']} {query}")
        hit = random.Random(f"{query} {index[0]}").random() < index[0] / 10
        doc_id = f"d{query.split()[1]}" if hit else "other"
        return [{"doc_id": doc_id, "text": "text"}, *["filler"] * (config["top_k"] > 5)]
"""


def graded_project(count=200, adapter=ADAPTER):
    write_jsonl("tests/golden.jsonl", numbered_cases(count))
    write("rag.py", adapter)
    write(
        "ragci.yaml",
        "adapter: {file: rag.py, index: {size: 3}, query: {top_k: 5}}\nrunner: {concurrency: 1}",
    )


def sweep(*arguments, run=ragci):
    done = run("-m", *arguments, "format=json")
    assert done.code == 0, done.text
    return done.json


def noted(name):
    return Path(f"{name}.txt").read_text(encoding="utf-8").splitlines()


def essence(result):
    """What must not depend on where the jobs ran."""
    standings = sorted((str(s["point"]), s["status"], s["mean"]) for s in result["standings"])
    return standings, [result[key] for key in ("winner", "holdout", "evaluations", "rungs")]
