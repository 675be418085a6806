"""ragci and rag-ci 0.7.1 side by side, on the same Python, adapter files and golden files.

Each gets an environment of its own. rag-ci needs Python 3.12 or later.

    python -m tests.benchmarks.peer [--python python3.12] [--only help chroma ...]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.timing import cost_of, medians

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CHROMA = ROOT.parent / "shared" / "data" / "chroma"
SLEEPERS = {
    "sync": "import time\ndef retrieve(query):\n    time.sleep({})\n    return []",
    "async": "import asyncio\nasync def retrieve(query):\n    await asyncio.sleep({})\n"
    "    return []",
}


class Bench:
    def __init__(self, work, python, repeats):
        self.work, self.repeats = work, repeats
        self.ours = self._installed(python, "ragci", ROOT)
        self.peer = self._installed(python, "rag-ci", "rag-ci==0.7.1")

    def _installed(self, python, name, requirement):
        home = self.work / name
        subprocess.run([python, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/python", "-m", "pip", "install", "-q", requirement], check=True)
        return home / "bin" / name

    def project(self, adapter, golden):
        folder = Path(tempfile.mkdtemp(dir=self.work))
        shutil.copy(HERE / "peer_adapters" / adapter, folder / "ragci_adapter.py")
        shutil.copy(golden, folder / "golden.jsonl")
        return folder

    def our_gate(self, adapter, golden):
        folder, flags = self.project(adapter, golden), ["--adapter", "ragci_adapter.py"]
        cost_of([[self.ours, "baseline", *flags]], folder)
        return [[self.ours, "gate", *flags]], folder

    def their_gate(self, adapter, golden):
        folder = self.project(adapter, golden)
        cost_of([[self.peer, "run"], [self.peer, "gate", "--update-baseline"]], folder)
        return [[self.peer, "run"], [self.peer, "gate"]], folder

    def numbered(self, count):
        path, text = self.work / f"{count}.jsonl", "A sentence that stands in for a chunk."
        with path.open("w", encoding="utf-8") as file:
            for n in range(count):
                passage = {"doc_id": f"d{n}", "char_start": 0, "char_end": len(text), "text": text}
                case = {"id": f"q{n}", "question": f"question {n}", "required_passages": [passage]}
                print(json.dumps(case), file=file)
        return path

    def row(self, work, *sides, repeats=None):
        ours, other = medians(sides, repeats or self.repeats)
        ratios = f"{ours.seconds / other.seconds:.2f}, {ours.megabytes / other.megabytes:.2f}"
        print(f"| {work} | {ours} | {other} | {ratios} |", flush=True)

    def help(self):
        self.row("`--help`", *(([[tool, "--help"]], self.work) for tool in (self.ours, self.peer)))

    def chroma(self):
        files = "bm25.py", CHROMA / "golden.jsonl"
        self.row("Gate, Chroma set, BM25", self.our_gate(*files), self.their_gate(*files))

    def large(self):
        files = "instant.py", self.numbered(10_000)
        self.row("Gate, 10,000 questions", self.our_gate(*files), self.their_gate(*files))

    def huge(self):
        sides = [self.our_gate("instant.py", self.numbered(n)) for n in (100_000, 10_000)]
        self.row("Gate, 100,000 questions against our 10,000", *sides, repeats=3)

    def sweep(self):
        flags = ["sweep", "--adapter", "ragci_adapter.py", "--eta", "3", "--holdout", "0"]
        sides = [
            (
                [["rm", "-rf", ".ragci"], [tool, *flags, "--min-cases", "10"]],
                self.project("bm25.py", CHROMA / "golden.jsonl"),
            )
            for tool in (self.ours, self.peer)
        ]
        self.row("Sweep, 36 points, classic halving, Chroma set", *sides)

    def concurrency(self):
        folder = self.project("instant.py", self.numbered(1000))
        for kind, source in SLEEPERS.items():
            (folder / f"{kind}.py").write_text(source.format(0.05), encoding="utf-8")
            run = [self.ours, "run", f"adapter.file={kind}.py", "runner.concurrency=32"]
            first_only = [*run, f"golden.path={self.numbered(1)}"]
            whole, start = medians([([run], folder), ([first_only], folder)], self.repeats)
            seconds, ideal = whole.seconds - (start.seconds - 0.05), 1000 * 0.05 / 32
            print(
                f"| 1,000 questions of 50 ms, 32 at once, {kind} | {seconds:.2f} s | "
                f"ideal {ideal:.2f} s | {seconds / ideal:.2f} |"
            )


def main():
    rows = ["help", "chroma", "large", "huge", "sweep", "concurrency"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=rows, default=rows)
    parser.add_argument("--work", type=Path, help="keep the environments in this folder")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["BENCHMARK_CORPUS"] = str(CHROMA / "corpora")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((options.work or Path(scratch)).resolve(), options.python, options.repeats)
        print("| Work | ragci | rag-ci 0.7.1 | Ratio of time, of memory |\n|---|---|---|---|")
        for row in options.only:
            if row in ("chroma", "sweep") and not CHROMA.is_dir():
                print(f"| {row} | skipped: no data in ../shared | | |")
            else:
                getattr(bench, row)()


if __name__ == "__main__":
    main()
