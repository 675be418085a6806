import json
import shutil
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragci.config.packaged import SCHEMAS
from ragci.errors import InputError
from ragci.model.baseline_file import read_baseline
from ragci.model.golden_file import read_golden, write_golden
from ragci.model.run_file import read_run
from tests.support import (
    ROOT,
    holds,
    numbered_cases,
    numbers,
    ragci,
    read_jsonl,
    scripted_project,
    write,
)

V1 = ROOT / "tests/formats/v1"
GOLDEN = Path("golden.jsonl")
LINE = '{"id": "a", "question": "q", "required_passages": [{"doc_id": "d", "text": "t"}]}\n'


def test_a_golden_file_with_a_bom_crlf_and_blank_lines_reads_like_the_clean_one():
    text = "".join(json.dumps(case) + "\n" for case in numbered_cases(3))
    GOLDEN.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n \r\n").encode())
    assert read_golden(GOLDEN) == read_golden(write("clean.jsonl", text))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (LINE, "already used at golden.jsonl:1"),
        ('{"id": "b", "question": ', "not valid JSON"),
        ("[1]", "one JSON object"),
        ('{"id": "b"}', "question"),
        (
            LINE.replace('"a"', '"b"').replace("required_passages", "required_pasages"),
            "Did you mean",
        ),
        (LINE.replace('"t"', '"t", "char_start": 5, "char_end": 2'), "less than"),
        ("<<<<<<< HEAD", "merge conflict"),
        ('{"ragci_format": 2}', "newer ragci"),
        ('{"x": ' + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_case_is_named_by_file_and_line(second, message):
    write(GOLDEN, LINE + second)
    with pytest.raises(InputError, match=f"golden.jsonl:2.*{message}"):
        read_golden(GOLDEN)


@pytest.mark.parametrize("name", ["baseline.json", "run.json"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 5], "truncated"),
        (lambda text: text[:-20], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: text.replace('\n{"id"', '\n<<<<<<< HEAD\n{"id"', 1), "merge conflict"),
        (lambda text: text.replace('"version":1', '"version":99', 1), "newer ragci"),
        (lambda text: text.replace('"key":', '"kee":', 1), "edited or damaged"),
        (lambda text: '{"metrics": {}}', "is not a ragci"),
    ],
)
def test_a_damaged_file_says_what_happened_to_it(name, damage, message):
    for each in ("baseline.json", "run.json"):
        shutil.copy(V1 / each, each)
    write(name, damage(Path(name).read_text(encoding="utf-8")))
    done = ragci("gate", "gate.baseline=baseline.json", "gate.run=run.json")
    assert (done.code, message in done.err, name in done.err) == (64, True, True), done.err


@pytest.mark.parametrize(
    "relayout",
    [
        lambda t: json.dumps(json.loads(t), indent=2, sort_keys=True),
        lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    ],
)
def test_files_that_another_tool_laid_out_anew_read_the_same(relayout):
    for name in ("baseline.json", "run.json"):
        Path(name).write_bytes(relayout((V1 / name).read_text(encoding="utf-8")).encode())
    assert read_baseline(Path("baseline.json")) == read_baseline(V1 / "baseline.json")
    again, original = read_run(Path("run.json")), read_run(V1 / "run.json")
    assert (again.run, list(again.observations())) == (original.run, list(original.observations()))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("golden.jsonl", read_golden),
        ("baseline.json", read_baseline),
        ("run.json", lambda path: list(read_run(path).observations())),
    ],
)
@given(
    st.floats(0, 1),
    st.integers(0, 40),
    st.sampled_from([b"", b"\n", b"\xff", b'"', b"null", b"-1", b"[", b"},"]),
)
def test_any_damage_is_read_or_refused_with_a_message(name, read, where, length, inserted):
    data = (V1 / name).read_bytes()
    at = int(where * len(data))
    Path(name).write_bytes(data[:at] + inserted + data[at + length :])
    with suppress(InputError):
        assert read(Path(name))


def test_version_1_opens_whole():
    write_golden(GOLDEN, read_golden(V1 / "golden.jsonl"))
    assert read_jsonl(GOLDEN) == read_jsonl(V1 / "golden.jsonl")
    read_run(V1 / "run.json").write(Path("run.json"))
    again, sample = (json.loads(path.read_bytes()) for path in (Path("run.json"), V1 / "run.json"))
    assert again.pop("info").items() >= sample.pop("info").items()
    assert holds(again, sample | {"version": 3})
    done = ragci(
        "gate", f"gate.baseline={V1}/baseline.json", f"gate.run={V1}/run.json", "format=json"
    )
    assert done.json["findings"][0]["kind"] == "outdated_baseline"
    assert done.json["in_baseline"] == 12


def test_what_ragci_writes_fits_its_schemas():
    scripted_project(20, strata=lambda n: {"odd": n % 2})
    written = {
        "output/baseline": ragci("baseline", numbers("fail", [0]), "format=json").json,
        "output/gate": ragci(
            "gate", numbers("fail", [1]), numbers("miss", [2]), "format=json"
        ).json,
        "baseline": json.loads(Path(".ragci/baseline.json").read_bytes()),
        "run": json.loads(Path(".ragci/run.json").read_bytes()),
        "golden": read_jsonl(V1 / "golden.jsonl")[0],
    }
    for name, content in written.items():
        schema = json.loads((SCHEMAS / f"{name}.schema.json").read_bytes())
        assert not list(jsonschema.Draft202012Validator(schema).iter_errors(content))
