import subprocess
from pathlib import Path

import pytest
import yaml

from ragci.config.packaged import CONF
from tests.support import ragci, scripted_project, write

DECORATED = """
from ragci import ParamSpec, adapter

@adapter(
    index_time_params=[ParamSpec("size", [256, 512])],
    query_time_params=[ParamSpec("top_k", [3, 6])],
    primary_metric="ndcg@3",
)
class Rag:
    def retrieve(self, query, index, config):
        return []
"""


def composed(*arguments):
    done = ragci("--cfg", "job", *arguments)
    assert done.code == 0, done.err
    return yaml.safe_load(done.out)


def test_each_layer_beats_the_one_before():
    def seen(*arguments):
        config = composed("adapter.file=rag.py", *arguments)
        return config["adapter"]["query"]["top_k"], config["metrics"]["primary"]

    write("rag.py", "class Rag:\n    def retrieve(self, query, index, config): return []")
    assert seen() == (10, "recall@5")
    write("rag.py", DECORATED)
    assert seen() == (3, "ndcg@3")
    write("ragci.yaml", "config_dir: c\nadapter: {query: {top_k: 4}}\nmetrics: {primary: recall@5}")
    write("c/experiment/e.yaml", "adapter: {query: {top_k: 7}}\nmetrics: {primary: hit@7}")
    assert seen() == (4, "recall@5")
    assert seen("+experiment=e") == (7, "hit@7")
    assert seen("adapter.query.top_k=8", "+experiment=e") == (8, "hit@7")


@pytest.mark.parametrize(
    "project",
    [
        "adapter: {path: run.trec}",
        "adapter.path: run.trec",
        "defaults: [{adapter: replay}]\nadapter: {path: run.trec}",
        "defaults: [{override /adapter: replay}, _self_]\nadapter: {path: run.trec}\ngate:\n",
        "\ufeff# @package _global_\r\nadapter:\r\n  path: run.trec\r\n",
    ],
)
def test_ways_to_choose_an_adapter(project):
    write("ragci.yaml", project)
    assert composed()["adapter"]["_target_"].endswith("Replay")


def test_the_projects_parameters_stay_with_its_adapter():
    scripted_project(1)
    assert composed("adapter=builtin")["adapter"]["query"]["top_k"] == 10
    assert composed("adapter=python")["adapter"]["query"]["top_k"] == 5


def test_a_parameter_that_is_an_empty_section_is_known():
    write("rag.py", DECORATED)
    write("ragci.yaml", "adapter: {file: rag.py, query: {top_ks: {}, filters: {}}}")
    assert composed("adapter.query.top_ks.faq=1")["adapter"]["query"]["top_ks"] == {"faq": 1}
    assert "Did you mean adapter.query.filters?" in ragci("run", "adapter.query.filter=a").err


def test_the_users_groups_extend_and_replace_the_packaged_ones():
    write("ragci.yaml", "config_dir: my conf")
    write("my conf/gate/strict.yml", "\ufeffmin_effect: 0.001")
    write("my conf/adapter/builtin.yaml", "defaults: [builtin]\nindex: {chunk_size: 99}")
    write("my conf/experiment/base.yaml", "seed: 3\ngate: strict")
    write("my conf/experiment/chunking.yaml", "defaults: [base]\nstats: {cluster: document}")
    config = composed("+experiment=chunking", "adapter=builtin")
    assert (config["gate"]["min_effect"], config["gate"]["alpha"]) == (0.001, 0.05)
    assert (config["seed"], config["stats"]["cluster"], config["sweep"]["space"]) == (
        3,
        "document",
        {},
    )
    assert config["adapter"]["index"]["chunk_size"] == 99


def test_a_judge_that_extends_another_keeps_its_own_name():
    write("ragci.yaml", "config_dir: c\njudge: {نبرة: {examples: [{answer: a}]}}")
    write("c/judge/base.yaml", "defaults: [helpfulness]\nmodel: mine")
    write("c/judge/نبرة.yaml", "defaults: [base]\nprompt: '{{ answer }}'")
    ((name, judge),) = composed("judge=نبرة")["judge"].items()
    assert (name, judge["model"], len(judge["scale"])) == ("نبرة", "mine", 5)
    assert judge["examples"] == [{"answer": "a"}]


def test_a_users_option_has_the_strength_of_the_layer_that_picks_it():
    def seen(*arguments):
        gate = composed(*arguments)["gate"]
        return gate["min_effect"], gate["alpha"], gate["max_missing"]

    write("ragci.yaml", "config_dir: c\ngate: {min_effect: 0.1, alpha: 0.1, max_missing: 0.1}")
    write("c/gate/strict.yaml", "alpha: 0.01")
    write("c/gate/release.yaml", "defaults: [strict]\nmin_effect: 0.005")
    write("c/gate/wide.yaml", "# @package _global_\ngate: {min_effect: 0.3}")
    write("c/experiment/e.yaml", "gate: strict")
    assert seen("gate=release") == (0.005, 0.01, 0.1)
    assert seen("gate=release", "gate.min_effect=0.2") == (0.2, 0.01, 0.1)
    assert seen("+experiment=e") == (0.1, 0.01, 0.1)
    assert seen("+experiment=e", "gate=wide") == (0.3, 0.1, 0.1)
    write("ragci.yaml", "config_dir: c\ndefaults: [{gate: release}]\ngate: {min_effect: 0.1}")
    assert seen() == (0.1, 0.01, 0.05)


@pytest.mark.parametrize("prefix", ["", "+", "++"])
def test_config_dir_with_any_prefix(prefix):
    write("evals/experiment/e.yaml", "seed: 3")
    assert composed(f"{prefix}config_dir=evals", "+experiment=e")["seed"] == 3


def test_another_provider_keeps_the_cap_and_not_the_address():
    write("ragci.yaml", "defaults: [{llm: azure}]\nllm: {base_url: 'http://a', max_cost: 2}")
    llm = composed("llm=anthropic")["llm"]
    assert (llm["base_url"], llm["max_cost"]) == (None, 2)


def test_a_key_of_the_users_class_chooses_no_other_adapter():
    write("rag.py", "class Rag:\n    def retrieve(self, query): return []")
    write("ragci.yaml", "adapter: {_target_: rag.Rag, url: a}")
    assert composed("adapter.url=b")["adapter"]["_target_"] == "rag.Rag"


@pytest.mark.parametrize(
    "files",
    [
        {"ragci.yaml": "dry_run: true"},
        {"ragci.yaml": "dry_run: ${oc.decode:${oc.env:UNSET,true}}"},
        {"ragci.yaml": "config_dir: c\nexperiment: e", "c/experiment/e.yaml": "dry_run: true"},
        {"ragci.yaml": "config_dir: c", "c/log/default.yaml": "# @package _global_\ndry_run: true"},
    ],
    ids=str,
)
def test_no_file_turns_a_gate_into_a_dry_run(files):
    scripted_project(12)
    for name, text in files.items():
        write(name, text)
    pipeline = "adapter.file=rag.py"
    done = ragci("gate", pipeline)
    assert done.code == 64
    assert "dry_run" in done.text
    assert ragci("run", pipeline, "format=json").json["dry_run"]


def test_a_committed_run_that_ragci_yaml_names_does_not_stand_in_for_the_pipeline():
    scripted_project(12)
    ragci("baseline", "runner.out=good.json")
    write("ragci.yaml", Path("ragci.yaml").read_text("utf-8") + "gate: {run: good.json}")
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com"]
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "Skip the pipeline"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    assert ragci("gate").code == 2
    assert ragci("gate", "gate.run=good.json").code == 0


def test_a_metric_of_the_users_cannot_take_a_packaged_name():
    scripted_project(5)
    write("mine.py", "class Mine:\n    def score(self, case, trace): return 1")
    done = ragci("run", "metrics.custom.checks._target_=mine.Mine")
    assert done.code == 64
    assert "Rename" in done.text


def test_a_conf_folder_is_not_adopted_unasked():
    write("conf/experiment/mine.yaml", "seed: 3")
    done = ragci("+experiment=mine")
    assert (done.code, "config_dir" in done.text) == (64, True)


@pytest.mark.parametrize(
    "path",
    [
        "my docs/a b",
        "مستندات/عربي",
        "a,b",
        "x=1 (copy)",
        "~y",
        "1.10",
        "1234e56",
        "it's",
        "a\\b",
        "[x]",
        "true",
    ],
)
def test_paths_need_no_quoting(path):
    assert composed(f"corpus.path={path}")["corpus"]["path"] == path
    assert composed("--golden", path)["golden"]["path"] == path


def test_lists_need_no_quoting():
    assert composed("gate.slices=[لغة=عربي, a=b]")["gate"]["slices"] == ["لغة=عربي", "a=b"]
    assert composed("metrics.names=hit@1,mrr@3")["metrics"]["names"] == ["hit@1", "mrr@3"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gate gate.min_efect=0.1", "Did you mean gate.min_effect?"),
        ("gate +gate.alhpa=0.1", "Did you mean gate.alpha?"),
        ("run ++runer.timeout=1", "Did you mean runner.timeout?"),
        ("gate min_effect=0.1", "Did you mean gate.min_effect?"),
        ("run adapter=builtin adapter.chunk_size=9", "Did you mean adapter.index.chunk_size?"),
        ("run adapter=builtin adapter.index.chunksize=9", "Did you mean adapter.index.chunk_size?"),
        ("run adapter.query.topk=9", "Did you mean adapter.query.top_k?"),
        ("run adapter.index.top_k=9", "Did you mean adapter.query.top_k?"),
        ("run adapter=pyton", "Did you mean python?"),
        ("run metrics.primary=recal@5", "Did you mean recall@5?"),
        ("run gate.metrics=[ndgc@5]", "Did you mean ndcg@5?"),
        ("gate gate.alpha=nan", "gate.alpha"),
        ("gate gate.min_effect=inf", "gate.min_effect"),
        ("gate gate.alpha=2 runner.concurrency=0", "runner.concurrency"),
        ("run runner.timeout=soon", "runner.timeout"),
        ("run format=xml", "not one of json, text"),
        ("run seed=${oc.env:NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE"),
        ("run seed=1,2", "ragci sweep"),
        ("seed=1,2", "-m"),
        ("gate -m seed=1,2", "can't take -m"),
        ("run ~gate.alpha", "alpha"),
        ("run ~gate", "can't be left out"),
        ("run adapter.query=3", "adapter.query"),
        ("run adapter._target_=no.such.Class", "no module"),
        ("run =3", "not an override"),
        ("run +experiment", "not an override"),
        ("gaet", "Did you mean gate?"),
        ("golden", "ragci golden import"),
        ("gate now", "key=value"),
        ("gate --min-efect 1", "Did you mean --min-effect?"),
        ("gate --alpha", "needs a value"),
    ],
)
def test_a_mistake_exits_64_before_any_question_runs(arguments, message):
    scripted_project(5)
    done = ragci(*arguments.split())
    assert (done.code, done.out) == (64, ""), done.err
    assert message in done.err
    assert not Path(".ragci").exists()


@pytest.mark.parametrize(
    ("project", "message"),
    [
        ("gate:\n\tmin_effect: 1", "ragci.yaml:2"),
        ("- a\n- b", "key: value"),
        ("just words", "key: value"),
        ("seed: 1\nseed: 2", "duplicate key"),
        ("<<<<<<< HEAD\nseed: 1", "merge conflict"),
        ("Gate: {min_effect: 0.1}", "Did you mean gate.min_effect?"),
        ("gate: 3", "gate"),
        ("adapter:\n  query:\n    api_key: ???", "adapter.query.api_key"),
        ("version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("adapter: 3", "adapter"),
        ("seed: ${nothing", "ragci.yaml"),
        ("defaults: [{adaptr: python}]", "adaptr"),
    ],
)
def test_a_bad_project_file(project, message):
    write("ragci.yaml", project)
    done = ragci("run")
    assert (done.code, message in done.err) == (64, True), done.err


def test_secrets_reach_no_file_or_message(monkeypatch):
    monkeypatch.setenv("SEARCH_LOGIN", "hunter2-from-env")
    scripted_project(5)
    write("rag.py", "def retrieve(query, index, config): raise ValueError(str(config))")
    keys = [
        "adapter.query.api_key=${oc.env:SEARCH_LOGIN}",
        "adapter.query.password=hunter2-typed-in",
        "adapter.query.store=postgres://app:hunter2-in-url@db/x",
    ]
    shown = ragci("run", *keys).text + ragci("--cfg", "job", *keys).text
    stored = Path(".ragci/run.json").read_text(encoding="utf-8")
    assert "hunter2" not in shown + stored
    assert "${oc.env:SEARCH_LOGIN}" in stored


@pytest.mark.parametrize(
    "path", sorted(CONF.glob("*/*.yaml")), ids=lambda p: f"{p.parent.name}={p.stem}"
)
def test_every_packaged_config_composes(path):
    group = path.parent.name
    done = ragci("golden", "check", "--cfg", "job", f"{group}={path.stem}")
    assert done.code == 0, done.err
