"""Runs each example with the commands that its README shows."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, ragci, ragci_process


def follow_readme(name, run=ragci):
    shutil.copytree(
        ROOT / "examples" / name, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".ragci")
    )
    commands = re.findall(r"^ragci (.*)", Path("README.md").read_text(encoding="utf-8"), re.M)
    baseline, same, worse = (run(*command.split(), "format=json") for command in commands)
    assert (baseline.code, same.code, worse.code) == (0, 0, 1), baseline.text + worse.text
    recall = baseline.json["metrics"]["recall@3"]
    assert (recall["n"], baseline.json["warnings"]) == (32, [])
    assert recall["mean"] > 0.8
    assert (worse.json["missing"], worse.json["counted_as_misses"]) == ([], [])


def test_http(monkeypatch):
    monkeypatch.setenv("SEARCH_TOKEN", "example-token")
    command = [sys.executable, ROOT / "examples/http/service.py", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as service:
        try:
            monkeypatch.setenv("SEARCH_URL", service.stdout.readline().strip())
            follow_readme("http")
        finally:
            service.terminate()


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node():
    follow_readme("node")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["langchain", "llamaindex"])
def test_framework(name):
    follow_readme(name, ragci_process)
