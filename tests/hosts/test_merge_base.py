"""Both templates fetch enough of a shallow clone's history to find the true merge base."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.hosts.gitlab_job import ECHO, run_job
from tests.hosts.repository import checkout, git
from tests.support import ROOT


def output(*arguments, cwd):
    return subprocess.check_output(["git", *arguments], cwd=cwd, text=True).strip()


@pytest.fixture
def server():
    """`main` has merged an old side branch, which is a short way to an older common ancestor."""
    commits = []

    def commit(branch, *parents, count=1):
        for _ in range(count):
            mark = len(commits) + 1
            lines = [f"commit refs/heads/{branch}", f"mark :{mark}"]
            lines += [f"committer test <test@example.invalid> {10**9 + mark} +0000", "data 0"]
            lines += [f"{word} :{p}" for word, p in zip(("from", "merge"), parents, strict=False)]
            commits.append("\n".join(lines))
            parents = (mark,)
        return mark

    old = commit("main", count=100)
    side, base = commit("side", old), commit("base", old, count=3)
    near = commit("near", base)
    commit("far", base, count=70)
    earlier = commit("earlier", base, count=80)
    commit("merged", earlier, near)
    commit("fresh", commit("main", commit("main", earlier, count=5), side))
    server = Path("server").resolve()
    git("init", "--bare", "-b", "main", server / "team/rag.git")
    stream = "\n\n".join(commits).encode() + b"\n"
    subprocess.run(["git", "fast-import", "--quiet"], input=stream, cwd=server / "team/rag.git")
    return server


def on_gitlab(server, branch, **options):
    job = run_job(server, branch, setup=ECHO, **options)
    assert job.code == 0
    return job.folder, "origin/main"


def on_github(server, branch):
    steps = yaml.safe_load((ROOT / "action.yml").read_bytes())["runs"]["steps"]
    (script,) = [step["run"] for step in steps if step.get("id") == "fetch"]
    folder, env = checkout(server, branch), {"TARGET": "refs/heads/main", "GITHUB_OUTPUT": "out"}
    subprocess.run(
        ["bash", "-euo", "pipefail", "-c", f"REF=\n{script}"],
        cwd=folder,
        env=os.environ | env,
        check=True,
    )
    return folder, "origin/main"


@pytest.mark.parametrize("host", [on_gitlab, on_github])
@pytest.mark.parametrize(
    ("branch", "base"), [("near", "base"), ("far", "base"), ("merged", "earlier")]
)
def test_the_merge_base_is_that_of_the_whole_history(server, host, branch, base):
    folder, ref = host(server, branch)
    expected = output("rev-parse", base, cwd=server / "team/rag.git")
    assert output("merge-base", ref, "HEAD", cwd=folder) == expected


@pytest.mark.parametrize("host", [on_gitlab, on_github])
def test_a_fresh_branch_does_not_fetch_the_whole_history(server, host):
    folder, _ = host(server, "fresh")
    assert output("rev-parse", "--is-shallow-repository", cwd=folder) == "true"


def test_a_fork_is_compared_with_the_target_project(server):
    git("clone", "--bare", server / "team/rag.git", server / "someone/rag.git")
    git("branch", "--force", "main", "far", cwd=server / "someone/rag.git")
    folder, ref = on_gitlab(server, "far", path="someone/rag")
    expected = output("rev-parse", "base", cwd=server / "team/rag.git")
    assert output("merge-base", ref, "HEAD", cwd=folder) == expected


def test_the_project_itself_is_fetched_from_origin(server):
    folder, ref = on_gitlab(server, "near", variables={"CI_REPOSITORY_URL": "file:///absent.git"})
    assert output("rev-parse", ref, cwd=folder)


def test_a_missing_variable_is_named_and_red(server):
    job = run_job(server, "near", variables={"CI_MERGE_REQUEST_TARGET_BRANCH_NAME": ""}, setup=ECHO)
    assert job.code == 70
    assert "CI_MERGE_REQUEST_TARGET_BRANCH_NAME: is not set" in job.log


def test_against_on_the_default_branch_means_the_commit_before(server):
    job = run_job(server, "main", setup=ECHO, against=True)
    assert "gate.against=HEAD^" in job.log
    assert output("rev-parse", "HEAD^", cwd=job.folder)
