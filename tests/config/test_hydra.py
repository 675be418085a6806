"""What Hydra's users expect either works or says that it doesn't."""

from pathlib import Path

import pytest
import yaml

from tests.support import numbered_cases, ragci, scripted_project, write, write_jsonl

PARTS = """
class Rag:
    def __init__(self, namers, make_chunk, raw):
        self.namer, self.make_chunk = namers[0], make_chunk
        assert raw == {"kept": {"_target_": "parts.Namer"}}

    def retrieve(self, query, index, config):
        return [self.make_chunk(doc_id=self.namer.prefix + config["pick"](query))]

class Namer:
    def __init__(self, prefix):
        self.prefix = prefix

    @classmethod
    def of(cls, prefix):
        return cls(prefix)

def word(query, at):
    return query.split()[at]
"""


def test_nested_targets_and_partials_are_built():
    write_jsonl("tests/golden.jsonl", numbered_cases(5))
    write("parts.py", PARTS)
    write(
        "ragci.yaml",
        """
        adapter:
          _target_: parts.Rag
          namers: [{_target_: parts.Namer.of, _args_: [d]}]
          make_chunk: {_target_: builtins.dict, _partial_: true, text: '\\${not.read}'}
          raw: {_target_: builtins.dict, _recursive_: false, kept: {_target_: parts.Namer}}
          query:
            pick: {_target_: parts.word, _partial_: true, at: 1}
        """,
    )
    assert ragci("run", "format=json").json["metrics"]["recall@5"]["mean"] == 1
    wrong = ragci("run", "adapter.query.pick._target_=parts.wurd")
    assert wrong.code == 64
    assert "Did you mean word?" in wrong.text


def test_config_dir_and_resolve(monkeypatch):
    monkeypatch.setenv("SOME_PLACE", "somewhere-private")
    write(
        "evals/experiment/odd.yaml",
        """
        corpus: {path: '${oc.env:SOME_PLACE}'}
        golden: {path: '${corpus.path}/g.jsonl', source: '${runner.out}.csv'}
        """,
    )
    done = ragci("--config-dir", "evals", "+experiment=odd", "--cfg", "job", "--resolve")
    golden = yaml.safe_load(done.out)["golden"]
    assert golden["source"] == ".ragci/run.json.csv"
    assert golden["path"] == "${oc.env:SOME_PLACE}/g.jsonl"


@pytest.mark.parametrize(
    ("argument", "written", "code", "said"),
    [
        ("hydra.run.dir=out", "", 0, "ignores hydra.run.dir"),
        ("hydra/launcher=basic", "", 0, "ignores hydra/launcher"),
        ("seed=0", "hydra: {job: {chdir: true}}", 0, "ignores hydra.job.chdir"),
        ("--resolve", "", 0, "no effect"),
        ("runner.out=${hydra:runtime.cwd}/run.json", "", 64, "doesn't support ${hydra:"),
        ("--config-name=other", "", 64, "doesn't support Hydra's --config-name"),
    ],
)
def test_nothing_is_ignored_silently(argument, written, code, said):
    scripted_project(5)
    write("ragci.yaml", f"{Path('ragci.yaml').read_text(encoding='utf-8')}{written}")
    done = ragci("run", argument)
    assert done.code == code
    assert said in done.text
