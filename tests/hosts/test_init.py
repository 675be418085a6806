import json
import re
from pathlib import Path

import pytest
import yaml

from tests.hosts.repository import git
from tests.support import ROOT, ragci, write

SOURCE = "git+https://git.example/tools/ragci.git@v1"


def load(path):
    return yaml.safe_load(Path(path).read_bytes())


def test_gitlab_gets_the_template_and_an_include():
    done = ragci("init", "init.ci=gitlab", f"init.source={SOURCE}")
    (include,) = load(".gitlab-ci.yml")["include"]
    assert (done.code, include["inputs"]["install"]) == (0, SOURCE)
    assert Path(include["local"]).read_bytes() == (ROOT / "templates/gitlab.yml").read_bytes()
    assert Path("ragci_adapter.py").exists()


def test_a_project_in_a_folder_gets_only_ci_files_at_the_top(monkeypatch):
    Path(".git").mkdir()
    monkeypatch.chdir(write("apps/rag: 1/ragci.yaml", "gate: {baseline: base.json}").parent)
    assert ragci("init", "init.ci=github", f"init.source={SOURCE}").code == 0
    step = load("../../.github/workflows/ragci.yml")["jobs"]["gate"]["steps"][-1]
    expected = {"install": SOURCE, "directory": "apps/rag: 1", "baseline": "base.json"}
    assert expected.items() <= step["with"].items()
    assert load(f"../../{step['uses']}/action.yml") == load(ROOT / "action.yml")
    assert not Path("tests").exists()


def test_an_existing_pipeline_is_kept_and_the_lines_are_shown():
    mine = write(".gitlab-ci.yml", "test: {script: make}\n")
    done = ragci("init", "init.ci=gitlab")
    assert mine.read_text(encoding="utf-8") == "test: {script: make}\n"
    assert "- local: .gitlab/ragci.yml" in done.out


def test_the_source_is_where_pip_got_this_copy(monkeypatch):
    origin = {"url": "https://git.example/r.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    write("site/ragci-1.dist-info/direct_url.json", json.dumps(origin))
    monkeypatch.syspath_prepend("site")
    ragci("init", "init.ci=gitlab")
    installed = load(".gitlab-ci.yml")["include"][0]["inputs"]["install"]
    assert installed == "git+https://git.example/r.git@abc"


@pytest.mark.parametrize(
    ("login", "code"),
    [
        ("me:hunter2hunter2", 64),
        ("me:pa$word", 64),
        ("$USER:hunter2", 64),
        ("me:$DEPLOY_TOKEN", 0),
        ("$USER:$DEPLOY_TOKEN", 0),
        ("$TOKEN", 0),
        ("git", 0),
    ],
)
def test_a_password_is_not_written(login, code):
    done = ragci("init", "init.ci=gitlab", f"init.source=git+https://{login}@git.example/r.git")
    assert (done.code, Path(".gitlab-ci.yml").exists()) == (code, code == 0)


def warnings(*words, host="gitlab", source=SOURCE):
    done = ragci("init", f"init.ci={host}", f"init.source={source}", "format=json", *words)
    return " ".join(done.json["warnings"])


def test_a_new_pipeline_runs_every_job_for_a_merge_request():
    assert not warnings()
    rules = load(".gitlab-ci.yml")["workflow"]["rules"]
    assert rules[0] == {"if": '$CI_PIPELINE_SOURCE == "merge_request_event"'}
    assert not warnings()


@pytest.mark.parametrize(
    ("pipeline", "warning"),
    [
        ("test: {script: [!reference [.a, script]]}", "Without `workflow:rules`"),
        ("include: [{local: .gitlab/ragci.yml}]", "Without `workflow:rules`"),
        ("spec: {inputs: {}}\n---\nworkflow: {name: x}", "Without `workflow:rules`"),
        ("# nothing yet", "Without `workflow:rules`"),
        ("workflow: {rules: [{if: $CI_COMMIT_BRANCH}]}", "needs merge request pipelines"),
        ("lint: {only: [branches]}\nunit: {rules: [{if: $CI_COMMIT_BRANCH}]}", ": lint, unit."),
    ],
)
def test_a_pipeline_that_would_lose_its_checks_is_warned_of(pipeline, warning):
    write(".gitlab-ci.yml", pipeline)
    assert warning in warnings()


def test_a_deployment_is_not_urged_into_merge_requests():
    write(".gitlab-ci.yml", "deploy: {rules: [{if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH}]}")
    assert "deploy" not in warnings()


def test_the_advice_fits_the_projects_stages_and_includes():
    write(".gitlab-ci.yml", "stages: [.pre, check, ship]\ninclude: [{local: other.yml}]")
    done = ragci("init", "init.ci=gitlab")
    assert "stage: check" in done.out
    assert "include:" not in done.out


@pytest.mark.parametrize(
    ("host", "copy"),
    [("gitlab", ".gitlab/ragci.yml"), ("github", ".github/actions/ragci/action.yml")],
)
def test_an_older_copy_of_the_template_can_be_renewed_as_told(host, copy):
    warnings(host=host)
    write(copy, "old: {}")
    assert f"delete it and run `ragci init init.ci={host}`" in ragci("init").text
    Path(copy).unlink()
    done = ragci("init", f"init.ci={host}", f"init.source={SOURCE}.1")
    assert "not this version's" not in done.text
    assert f"set `install` to: {SOURCE}.1" in done.text


@pytest.mark.parametrize("source", ["git+file:///src/ragci@abc", "/src/ragci", "../ragci"])
def test_a_source_on_this_machine_is_warned_of(source):
    assert "on this machine" in warnings(source=source)


def test_github_takes_a_variable_from_its_secrets():
    assert not warnings(host="github", source="git+https://me:$DEPLOY_TOKEN@git.example/r.git")
    step = load(".github/workflows/ragci.yml")["jobs"]["gate"]["steps"][-1]
    assert step["with"]["install"] == "git+https://me:${{ secrets.DEPLOY_TOKEN }}@git.example/r.git"


def test_a_push_to_the_default_branch_fills_githubs_cache():
    git("init", "-b", "feature")
    git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    ragci("init", "init.ci=github")
    # YAML 1.1 reads the key `on` as true.
    assert load(".github/workflows/ragci.yml")[True]["push"] == {"branches": ["trunk"]}


def test_no_action_runs_on_node_20():
    first_on_node_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6}
    ragci("init", "init.ci=github")
    text = "".join(path.read_text(encoding="utf-8") for path in Path(".github").rglob("*.yml"))
    used = re.findall(r"uses: actions/([\w-]+)\S*@v(\d+)", text)
    assert {name for name, _ in used} == set(first_on_node_24)
    assert all(int(version) >= first_on_node_24[name] for name, version in used)
