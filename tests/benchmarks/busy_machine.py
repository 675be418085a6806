"""Whether `gate.against` tells a slower branch from a busy machine, and retries a flaky pipeline.

    python -m tests.benchmarks.busy_machine [RUNS]

A process of its own takes a core for a second or so at a time, and then rests as long.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter

from tests.hosts.repository import git
from tests.support import numbered_cases, ragci_process, write, write_jsonl

LOAD = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.3, 1.5)
    while time.monotonic() < until:
        pass
    time.sleep(random.uniform(0.3, 1.5))
"""
ADAPTER = """
import random

def retrieve(query):
    if random.random() < {failures}:
        raise ConnectionError("reset by peer")
    sum(range({work}))
    return [{{"doc_id": "d" + query.split()[1], "text": "words"}}]
"""


def exit_codes(runs, *arguments):
    codes = (ragci_process(*arguments, f"seed={seed}").code for seed in range(runs))
    return dict(Counter(codes))


def main(runs):
    git("init", "-b", "main")
    write_jsonl("tests/golden.jsonl", numbered_cases(60))
    write("ragci.yaml", "adapter: {file: rag.py}\ngate: {metrics: [latency_ms]}")
    for name, work in (("microseconds", 0), ("milliseconds", 100_000)):
        write("rag.py", ADAPTER.format(failures=0, work=work))
        git("add", "--all")
        git("commit", "-m", name)
        write("notes.txt", name)
        print(f"Only a text file, {name}:", exit_codes(runs, "gate", "gate.against=main"))
    write("rag.py", ADAPTER.format(failures=0, work=200_000))
    print("Twice the work:", exit_codes(runs // 3, "gate", "gate.against=main"))
    write("ragci.yaml", "adapter: {file: rag.py}")
    write("rag.py", ADAPTER.format(failures=0.02, work=0))
    print("2% of calls fail, ten trials:", exit_codes(1, "baseline", "runner.repeats=10"))
    print("2% of calls fail:", exit_codes(runs // 2, "gate"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with subprocess.Popen([sys.executable, "-c", LOAD]) as load:
            try:
                main(int(sys.argv[1]) if sys.argv[1:] else 12)
            finally:
                load.kill()
