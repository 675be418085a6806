"""What version 1 stored opens whole. Golden sets, runs and reports have tests of their own."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragci.errors import InputError
from ragci.golden.store import read_candidates
from ragci.judges.labels import read_labels
from ragci.judges.loading import CALIBRATION
from ragci.sweep.records import SWEEP
from tests.judges.support import graded_project
from tests.support import ROOT, holds, ragci, read_jsonl, write

V1 = ROOT / "tests/formats/v1"
READERS = {
    "sweep.json": SWEEP.read,
    "calibration.json": CALIBRATION.read,
    "candidates.jsonl": lambda path: list(read_candidates(path)),
    "labels.jsonl": lambda path: read_labels(path, range(1, 6)),
}


@pytest.mark.parametrize("stored", [SWEEP, CALIBRATION], ids=lambda stored: stored.name)
def test_a_sweep_and_a_calibration(stored):
    sample = V1 / f"{stored.name}.json"
    stored.write(Path("again.json"), stored.read(sample))
    assert holds(json.loads(Path("again.json").read_bytes()), json.loads(sample.read_bytes()))


def test_candidates_and_labels():
    (candidate,) = read_candidates(V1 / "candidates.jsonl")
    assert candidate.case.question == "When do refunds come?"
    assert candidate.doubts[0].suggestions[0].char_start == 26
    labels = read_labels(V1 / "labels.jsonl", range(1, 6))
    assert msgspec.to_builtins(labels) == read_jsonl(V1 / "labels.jsonl")


def test_the_call_log_is_still_a_cache_and_the_verdict_still_applies():
    graded_project(3)
    shutil.copy(V1 / "calls.db", ".")
    write(
        ".ragci/calibration/helpfulness-1c0cb367f10a.json",
        (V1 / "calibration.json").read_text(encoding="utf-8"),
    )
    logged = (
        "log.path=calls.db",
        "llm.model=claude-sonnet-5-5",
        "llm.base_url=http://127.0.0.1:37153",
    )
    done = ragci("run", "judge=helpfulness", "llm.offline=true", *logged)
    assert (done.code, "0.800" in done.out, "passed calibration" in done.text) == (0, True, True)


@pytest.mark.parametrize("name", READERS)
def test_a_newer_version_is_named(name):
    text = (V1 / name).read_text(encoding="utf-8").replace('"version":1', '"version":2')
    with pytest.raises(InputError, match="newer ragci"):
        READERS[name](write(name, text.replace('"human"', '"ragci_format":2,"human"')))


@pytest.mark.parametrize("name", READERS)
@given(st.floats(0, 0.99), st.integers(0, 40), st.sampled_from([b"", b"\xff", b'"', b"-1", b"["]))
def test_any_damage_is_read_or_refused_with_a_message(name, where, length, inserted):
    data = (V1 / name).read_bytes()
    at = int(where * len(data))
    Path(name).write_bytes(data[:at] + inserted + data[at + length :])
    with suppress(InputError):
        assert READERS[name](Path(name))
