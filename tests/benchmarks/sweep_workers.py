"""A sweep of 64 indexes that each take a second of CPU, on one worker and on two.

python -m tests.benchmarks.sweep_workers
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks.timing import medians
from tests.support import PROGRAM, numbered_cases, write, write_jsonl

ADAPTER = """
import random, time

class Slow:
    independent_indexes = True

    def build_index(self, corpus, config):
        ends = time.thread_time() + 1
        while time.thread_time() < ends:
            pass
        return [config["size"]]

    def retrieve(self, query, index, config):
        hit = random.Random(f"{query} {index}").random() < 0.3 + index[0] / 100
        return [{"doc_id": f"d{query.split()[1]}" if hit else "other", "text": "text"}]
"""
LAUNCHERS = {
    "basic": [],
    "joblib": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
    "dask": ["hydra/launcher=dask", "hydra.launcher.n_workers=2"],
}

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        write_jsonl(Path(folder, "tests/golden.jsonl"), numbered_cases(300))
        write(Path(folder, "rag.py"), ADAPTER)
        write(Path(folder, "ragci.yaml"), "adapter: {file: rag.py, index: {size: 0}}")
        sweep = [*PROGRAM, "-m", "adapter.index.size=range(64)"]
        costs = medians([([[*sweep, *own]], folder) for own in LAUNCHERS.values()], 3)
        for name, cost in zip(LAUNCHERS, costs, strict=True):
            print(f"| {name} | {cost.seconds:.1f} s | {costs[0].seconds / cost.seconds:.2f} |")
