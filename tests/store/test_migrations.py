"""Each reader applies its format's migrations, in order, to files of the released version."""

import json
from pathlib import Path

import pytest

from ragci.errors import InputError
from ragci.golden.store import CANDIDATES, read_candidates
from ragci.judges.labels import LABELS, read_labels
from ragci.metrics.digests import digests_of
from ragci.model.baseline_file import BASELINE, read_baseline, write_baseline
from ragci.model.golden_file import GOLDEN, read_golden, write_golden
from ragci.model.run_file import RUN, read_run
from tests.support import ROOT, ragci, write

V1 = ROOT / "tests/formats/v1"


@pytest.fixture
def append(monkeypatch):
    def append(stored, migration):
        monkeypatch.setattr(stored, "migrations", {**stored.migrations, stored.version: migration})
        monkeypatch.setattr(stored, "version", stored.version + 1)

    return append


def marked(field, mark="!"):
    """A migration that adds a mark to this field, at any depth."""

    def walk(data):
        if isinstance(data, dict):
            return {
                key: value + mark if key == field and isinstance(value, str) else walk(value)
                for key, value in data.items()
            }
        return [walk(item) for item in data] if isinstance(data, list) else data

    return walk


def test_a_document_gets_each_migration_once_and_in_order(append):
    key = read_baseline(V1 / "baseline.json").results[0].key
    append(BASELINE, marked("key", "a"))
    write_baseline(Path("middle.json"), read_baseline(V1 / "baseline.json"))
    append(BASELINE, marked("key", "b"))
    assert read_baseline(V1 / "baseline.json").results[0].key == f"{key}ab"
    assert read_baseline(Path("middle.json")).results[0].key == f"{key}ab"


@pytest.mark.parametrize("reformatted", [False, True])
def test_a_run_and_its_streamed_observations(append, reformatted):
    path = V1 / "run.json"
    if reformatted:
        path = write("run.json", json.dumps(json.loads(path.read_bytes()), indent=1))
    keys = [f"{result.key}!" for result in read_run(path).run.results]
    append(RUN, marked("key"))
    stored = read_run(path)
    assert [result.key for result in stored.run.results] == keys
    assert [seen.question.key for seen in stored.observations()] == keys


def test_rows(append):
    for stored in (GOLDEN, LABELS):
        append(stored, marked("question"))
    append(CANDIDATES, marked("question", "+"))
    write_golden(Path("again.jsonl"), read_golden(V1 / "golden.jsonl"))
    assert read_golden(Path("again.jsonl"))[0].question.count("!") == 1
    assert read_labels(V1 / "labels.jsonl", range(1, 6))[0].question.endswith("!")
    assert next(read_candidates(V1 / "candidates.jsonl")).case.question.endswith("?+!")


def test_a_damaged_file_that_trips_a_migration_gets_a_message(append):
    append(BASELINE, lambda data: data["absent"])
    with pytest.raises(InputError, match="edited or damaged"):
        read_baseline(V1 / "baseline.json")


@pytest.mark.parametrize("stored", [BASELINE, RUN], ids=lambda stored: stored.name)
def test_every_version_has_a_sample(stored):
    for version in range(1, stored.version + 1):
        sample = ROOT / f"tests/formats/v{version}/{stored.name}.json"
        assert json.loads(sample.read_bytes())["version"] == version
        assert stored.read(sample).info.primary


def test_version_2_still_shows_that_chunks_lost_their_text():
    v2 = ROOT / "tests/formats/v2"
    done = ragci("gate", f"gate.baseline={v2}/baseline.json", f"gate.run={v2}/run.json")
    assert done.code == 2
    assert "Return a chunk's text" in done.text


def test_the_digests_of_version_2_are_still_computed_alike():
    stored = read_run(ROOT / "tests/formats/v2/run.json")
    assert list(map(digests_of, stored.observations())) == [r.digests for r in stored.run.results]
