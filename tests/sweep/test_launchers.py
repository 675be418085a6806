"""Each launcher gives the serial result."""

import json
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.judges import support as judging
from tests.support import ragci, ragci_process, write
from tests.sweep.support import ADAPTER, SIZES, essence, graded_project, noted, sweep

pytestmark = pytest.mark.slow
JOBLIB = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"


@pytest.fixture
def serial():
    graded_project(100)
    return essence(sweep(SIZES, "sweep.holdout=0"))


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two worker processes, started in another folder."""
    home = tmp_path_factory.mktemp("cluster")
    file = home / "scheduler.json"
    where = ["--host", "127.0.0.1", "--scheduler-file", file, "--no-dashboard"]
    where += ["--dashboard-address", "127.0.0.1:0"]
    commands = [["dask_scheduler", "--port", "0"], *[["dask_worker", "--no-nanny"]] * 2]
    with ExitStack() as running:
        processes = []
        for module, *options in commands:
            command = [sys.executable, "-m", f"distributed.cli.{module}", *options, *where]
            processes.append(running.enter_context(subprocess.Popen(command, cwd=home)))
            running.callback(processes[-1].kill)
            while processes[0].poll() is None and not (file.exists() and file.stat().st_size):
                time.sleep(0.1)
        yield json.loads(file.read_bytes())["address"], processes[1:]


@pytest.mark.parametrize(
    "launcher",
    [
        JOBLIB,
        ["hydra/launcher=submitit_local"],
        ["hydra/launcher=dask", "hydra.launcher.n_workers=2"],
    ],
    ids=["joblib", "submitit", "dask"],
)
def test_on_this_machine(serial, launcher):
    assert essence(sweep(SIZES, "sweep.holdout=0", *launcher, run=ragci_process)) == serial
    assert not Path("multirun").exists()
    assert set(Counter(noted("asked")).values()) == {2}


def test_dask_sends_later_rungs_to_the_worker_that_has_the_index():
    graded_project(300)
    dask = "hydra/launcher=dask", "hydra.launcher.n_workers=3"
    assert sweep("adapter.index.size=1,2,3,9", *dask, run=ragci_process)["index_builds"] == 4


def test_on_a_dask_cluster_also_when_a_worker_is_killed(serial, cluster):
    address, workers = cluster
    arguments = SIZES, "sweep.holdout=0", "hydra/launcher=dask", f"hydra.launcher.address={address}"
    assert essence(sweep(*arguments, run=ragci_process)) == serial
    write("fuse", "")
    assert essence(sweep(*arguments, run=ragci_process)) == serial
    assert {worker.poll() for worker in workers} == {None, -9}


def test_a_killed_joblib_worker_costs_only_its_batch(serial):
    write("fuse", "")
    assert essence(sweep(SIZES, "sweep.holdout=0", *JOBLIB, run=ragci_process)) == serial
    assert not Path("fuse").exists()


def test_a_configuration_that_always_kills_its_worker_is_singled_out():
    graded_project(100, ADAPTER.replace('raise MemoryError("too large")', "os._exit(9)"))
    result = sweep("adapter.index.size=1,7,9", "sweep.holdout=0", *JOBLIB, run=ragci_process)
    statuses = {s["point"]["adapter.index.size"]: s["status"] for s in result["standings"]}
    assert (statuses[7], statuses[9]) == ("failed", "winner")


def test_workers_share_one_call_log_and_one_cap(server):
    judging.graded_project(30)
    server.reply = judging.fair
    price = "llm.price.input=0", "llm.price.output=1000", "llm.max_tokens=40"
    arguments = "-m", "adapter.query.grade=1,2,3,5", "judge=helpfulness", *price, *JOBLIB
    done = ragci_process(*arguments, "llm.max_cost=0.5")
    assert (done.code, "llm.max_cost" in done.err) == (2, True)
    assert 0.4 < sum(written for _, written in server.usage) / 1000 <= 0.5
    assert ragci_process(*arguments).code == 0
    assert ragci("judge", "log", "format=json").json["totals"]["calls"] == len(server.requests)
