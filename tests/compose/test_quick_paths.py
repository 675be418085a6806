"""What is composed and parsed without Hydra equals what Hydra gives."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragci.config.groups import Groups
from ragci.config.layering import Layers
from ragci.config.overrides import Override, _is_plain, quoted
from ragci.config.packaged import CONF
from ragci.io.files import Root
from tests.support import scripted_project


def every(group):
    return sorted(file.stem for file in (CONF / group).iterdir())


@pytest.mark.parametrize(
    ("project", "choices"),
    [
        ({}, {"judge": every("judge"), "report": every("report"), "llm": "openai"}),
        ({"adapter": {"file": "a.py", "query": {"x": [1], "top_k": None}}}, {"report": "html"}),
        ({"adapter": {"url": "u", "request": {"q": "${seed}"}}}, {"adapter": "replay"}),
        ({"judge": ["quality"], "llm": "openai", "gate": {"metrics": ["a"]}}, {"judge": None}),
        (
            {"defaults": [{"judge": "helpfulness"}], "judge": {"helpfulness": {"scale": {1: "x"}}}},
            {},
        ),
    ],
)
def test_composing(project, choices):
    layers = Layers(project, Groups(Root(), None))
    overrides = layers.overrides(choices, [])
    assert layers._plain(overrides) == layers.by_hydra(overrides)


WORDS = st.sampled_from(
    ["true", "True", "NULL", "inf", "nan", "e", "1", "0", "05", "a", "é", "${a}"]
)


@given(st.lists(WORDS | st.sampled_from("'.-_/@ ,\\\n"), max_size=4).map("".join))
def test_parsing(text):
    for written in filter(_is_plain, (text, quoted(text))):
        override = Override("", "key", written)
        assert repr(override.value) == repr(override.parsed.value())
        assert not override.parsed.is_sweep_override()


def test_a_plain_run_loads_neither_hydra_nor_the_schema_checker():
    scripted_project(3)
    program = """
import sys
from ragci.cli.main import main
main(["run", "--adapter", "rag.py", "gate.min_effect=0.03", "report=json"], sys.stderr)
print({"hydra", "jsonschema"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b"set()"
