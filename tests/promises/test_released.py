"""Holds today's code to a released one, which `.ci/steps/25-promises.sh` installs.

A program written against the release keeps working, and what the release stored keeps opening.
"""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ragci, write

RELEASED = os.environ.get("RELEASED_PYTHON")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not RELEASED, reason="needs a release: see .ci/steps/25-promises.sh"),
]

SMALLER = "adapter.index.chunk_size=20"
SCRIPT = [
    ["run", "--metric", "ndcg@5"],
    ["baseline"],
    ["gate"],
    ["gate", SMALLER, "report=[json,junit,markdown]"],
    ["diff"],
    ["report", "report=html"],
    ["power"],
    ["gate", "--dry-run"],
    ["gate", "gate.baseline=absent.json"],
    ["gate", "gate.min_efect=1"],
    ["sweep", "adapter.index.chunk_size=20,300"],
    ["sweep", "adapter.index.chunk_size=20,300", "dry_run=true"],
    ["golden", "check"],
    ["golden", "anchor"],
    ["golden", "import", "golden.source=more.csv"],
    ["golden", "review", "golden.accept_all=true"],
    ["judge", "log"],
    ["init"],
]
DESCRIBE = """
import inspect, json, ragci, yaml
from ragci.cli.table import COMMANDS, FLAGS_WITH_A_VALUE, SWITCHES
from ragci.config.schema import config_schema, component_schemas, leaves
from ragci.config.packaged import CONF

files = {str(p.relative_to(CONF)): yaml.safe_load(p.read_bytes()) for p in CONF.rglob("*.yaml")}
components = {name: [key for key, _ in leaves(own)] for name, own in component_schemas().items()}
print(json.dumps({
    "names": {n: list(inspect.signature(getattr(ragci, n)).parameters) for n in ragci.__all__},
    "words": [*COMMANDS, *FLAGS_WITH_A_VALUE, *SWITCHES, *files],
    "keys": [key for key, _ in leaves(config_schema())],
    "components": components,
    "targets": [file["_target_"] for file in files.values() if "_target_" in file],
}))
"""


def released(*arguments):
    return subprocess.run([RELEASED, "-m", "ragci", *arguments], capture_output=True, check=False)


def assert_has_the_shape_of(old, new, where):
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where}.{key} is gone"
            assert_has_the_shape_of(value, new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert isinstance(new, list), where
        for pair in zip(old[:1], new, strict=False):
            assert_has_the_shape_of(*pair, f"{where}[0]")
    elif old is not None and new is not None:
        numbers = {type(old), type(new)} <= {int, float}
        assert numbers or type(old) is type(new), where


def test_commands_keep_their_exit_codes_and_json(monkeypatch, tmp_path):
    folders = tmp_path / "then", tmp_path / "now"
    folders[0].mkdir()
    monkeypatch.chdir(folders[0])
    released("init")
    write("more.csv", "question,document\nWhich plans are there?,billing.md\n")
    shutil.copytree(*folders)
    for arguments in SCRIPT:
        monkeypatch.chdir(folders[0])
        then = released(*arguments, "format=json")
        monkeypatch.chdir(folders[1])
        now = ragci(*arguments, "format=json")
        assert now.code == then.returncode, (arguments, now.text)
        old = json.loads(then.stdout)
        assert_has_the_shape_of(old, now.json, " ".join(arguments))
        for field in old.keys() & {"verdict", "winner"}:
            assert now.json[field] == old[field], arguments


def test_what_the_release_stored_still_opens_and_compares():
    released("init")
    released("baseline")
    assert released("gate", SMALLER).returncode == 1
    for reading in (["report"], ["diff"], ["power"], ["golden", "check"]):
        assert ragci(*reading).code == 0, reading
    assert ragci("gate", "gate.run=.ragci/run.json").code == 1
    assert ragci("gate", SMALLER).code == 1
    unchanged = ragci("gate", "format=json")
    assert unchanged.json["verdict"] == "pass"
    assert unchanged.json["comparisons"][0]["delta"] == 0
    assert ragci("baseline", "gate.run=.ragci/baseline.traces.json").code == 0


def test_names_flags_keys_and_targets_stay():
    then, now = (
        json.loads(subprocess.check_output([python, "-c", DESCRIBE]))
        for python in (RELEASED, sys.executable)
    )
    for name, parameters in then["names"].items():
        assert now["names"][name][: len(parameters)] == parameters
    for kind in ("words", "keys"):
        assert set(then[kind]) <= set(now[kind])
    for name, keys in then["components"].items():
        assert set(keys) <= set(now["components"][name])
    bases = "judges.base.Judge", "llm.provider.Provider", "adapters.pipeline.Responder"
    paths = [*then["targets"], *(f"ragci.{base}" for base in bases)]
    resolve = "import pkgutil, sys; list(map(pkgutil.resolve_name, sys.argv[1:]))"
    assert subprocess.run([sys.executable, "-c", resolve, *paths], check=False).returncode == 0
