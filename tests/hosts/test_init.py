import json
from pathlib import Path

import pytest
import yaml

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
    assert step["with"] == {"install": SOURCE, "directory": "apps/rag: 1", "baseline": "base.json"}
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
    ("login", "code"), [("me:hunter2hunter2", 64), ("me:$DEPLOY_TOKEN", 0), ("git", 0)]
)
def test_a_password_is_not_written(login, code):
    done = ragci("init", "init.ci=gitlab", f"init.source=git+https://{login}@git.example/r.git")
    assert (done.code, Path(".gitlab-ci.yml").exists()) == (code, code == 0)
