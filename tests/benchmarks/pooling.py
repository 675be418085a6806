"""How often the gate blocks a change between Cranfield's ten pipelines, with and without pooling.

    python -m tests.benchmarks.pooling CRANFIELD_FOLDER [full one exact rough none]

Every ordered pair is gated on hit@5 through the real commands, each in a fresh clone. The model
is a loopback server that answers from Cranfield's own labels.

    full    all of Cranfield's labels
    one     one label a question: the baseline's first right result
    exact   the same, with gate.pool=true
    rough   the same, by a rater who spots 80% of right results and passes 5% of wrong ones
    none    no labels at all, with gate.pool=true
"""

import json
import os
import random
import sys
import tempfile
from contextlib import chdir
from itertools import permutations
from pathlib import Path

from tests.golden.support import fresh_clone
from tests.llm.server import ModelServer
from tests.support import ragci, read_jsonl, write, write_jsonl

REAL_DROP = 0.08
PIPELINE = """
import json
from pathlib import Path
from ragci import Chunk

class Pipeline:
    def build_index(self, documents, config):
        texts = {each.doc_id: each.text for each in documents}
        return texts, json.loads(Path("runs.json").read_text())

    def retrieve(self, query, index, config):
        texts, runs = index
        return [Chunk(texts[doc_id], doc_id) for doc_id in runs[config["name"]][query]]
"""


class Cranfield:
    def __init__(self, folder):
        self.corpus = folder / "corpus.jsonl"
        self.queries = read_jsonl(folder / "queries.jsonl")
        self.relevant = {row["question"]: row["relevant"] for row in self.queries}
        self.doc_ids = {row["text"].strip(): row["doc_id"] for row in read_jsonl(self.corpus)}
        runs = json.loads((folder / "runs.json").read_text())
        questions = [row["question"] for row in self.queries]
        self.runs = {name: dict(zip(questions, run, strict=True)) for name, run in runs.items()}

    def hit_rate(self, name):
        hits = [bool({*found} & {*self.relevant[q]}) for q, found in self.runs[name].items()]
        return sum(hits) / len(hits)

    def golden(self, labels, baseline):
        for row in self.queries:
            found = [
                each for each in self.runs[baseline][row["question"]] if each in row["relevant"]
            ]
            kept = {"full": row["relevant"], "none": []}.get(labels, (found or row["relevant"])[:1])
            passages = [{"doc_id": doc_id} for doc_id in kept]
            yield {"id": row["id"], "question": row["question"], "required_passages": passages}

    def rater(self, is_rough):
        def reply(request):
            (question,) = request.quoted("question")
            for text in request.quoted("chunk"):
                is_right = self.doc_ids[text] in self.relevant[question]
                luck = random.Random(question + text).random()
                if luck < (0.8 if is_right else 0.05) if is_rough else is_right:
                    return {"quote": " . ".join(text.split(" . ")[:2])}
            return {"quote": ""}

        return reply


def gates(data, labels, pairs):
    """For each pair: its verdict, its calls, its misses, and the calls of a second gate."""
    write("rag.py", PIPELINE)
    write("runs.json", json.dumps(data.runs))
    config = {"corpus": {"path": str(data.corpus)}, "metrics": {"primary": "hit@5"}}
    config["adapter"] = {"file": "rag.py", "query": {"name": ""}}
    # The stored runs have results only for Cranfield's own questions.
    config["gate"] = {"probes": 0}
    write("ragci.yaml", json.dumps(config))
    with ModelServer(data.rater(labels == "rough")) as server:
        pooling = (
            () if labels in ("full", "one") else ("gate.pool=true", *server.overrides("openai"))
        )
        recorded = None
        for before, after in pairs:
            if before != recorded:
                rows = list(data.golden(labels, recorded := before))
                write_jsonl("tests/golden.jsonl", rows)
                Path(".ragci/baseline.json").unlink(missing_ok=True)
                done = ragci("baseline", f"adapter.query.name={before}")
                assert done.code == 0, done.text
            fresh_clone()
            server.requests.clear()
            command = "gate", f"adapter.query.name={after}", "format=json", *pooling
            done, calls = ragci(*command), len(server.requests)
            assert done.code in (0, 1), done.text
            misses = sum(
                not {p["doc_id"] for p in row["required_passages"]}
                & {*data.runs[side][row["question"]]}
                for row in rows
                for side in (before, after)
            )
            # A second gate for each baseline, without the call log.
            if pooling and after == min(data.runs.keys() - {before}):
                for log in Path(".ragci").glob("calls.db*"):
                    log.unlink()
                ragci(*command)
            yield before, after, done.json["verdict"], calls, misses, len(server.requests) - calls


def measure(data, labels, pairs):
    with tempfile.TemporaryDirectory() as project, chdir(project):
        return list(gates(data, labels, pairs))


def report(data, measured):
    print("| Labels | No worse: blocked | Real drops: blocked | Same verdict as `full` |", end="")
    print(" Most calls a miss | Calls of a second gate |\n|---|--:|--:|--:|--:|--:|")
    verdicts = {}
    for labels, rows in measured:
        verdicts[labels] = [row[2] for row in rows]
        changes = [(data.hit_rate(row[1]) - data.hit_rate(row[0]), row[2]) for row in rows]
        sound = [verdict == "regression" for change, verdict in changes if change >= 0]
        drops = [verdict == "regression" for change, verdict in changes if change <= -REAL_DROP]
        same = sum(map(str.__eq__, verdicts[labels], verdicts.get("full", ())))
        print(
            f"| {labels} | {sum(sound)} of {len(sound)} | {sum(drops)} of {len(drops)} "
            f"| {same} of {len(rows)} | {max(row[3] / row[4] for row in rows):.2f} "
            f"| {sum(row[5] for row in rows)} |",
            flush=True,
        )


if __name__ == "__main__":
    os.environ["OPENAI_API_KEY"] = "dummy-key-for-the-loopback-server"
    cranfield = Cranfield(Path(sys.argv[1]).resolve())
    every_pair = list(permutations(cranfield.runs, 2))
    settings = sys.argv[2:] or ["full", "one", "exact", "rough", "none"]
    report(cranfield, ((each, measure(cranfield, each, every_pair)) for each in settings))
