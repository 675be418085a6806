import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from ragci.io import retries

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

_OUTSIDE = ("ANTHROPIC_", "OPENAI_", "OTEL_", "CI_", "GITHUB_", "GITLAB_", "RAGCI_", "COLUMNS")


@pytest.fixture(autouse=True)
def empty_project(tmp_path, monkeypatch):
    """Every test starts in an empty folder, and can't reach a real service."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(retries, "FIRST_BACKOFF", 0.0)
    # They would take a fifth of the time of most tests, and have tests of their own.
    monkeypatch.setattr("ragci.gate.drills._MOST_FOR_A_BASELINE", 0)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("ragci.io.secrets._remembered", set())
    for name in list(os.environ):
        if name.startswith(_OUTSIDE):
            monkeypatch.delenv(name)
