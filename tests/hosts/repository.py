"""A project with a baseline on `main`, and a branch of it checked out as CI would."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.support import ragci, scripted_project, write

QUESTIONS = 40


def git(*arguments, cwd="."):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "commit.gpgsign=false", *map(str, arguments)]
    subprocess.run(command, cwd=cwd, check=True, capture_output=True)


def start_project(monkeypatch, folder="."):
    """Leaves the test in the project's folder. Returns the folder of the server's repositories."""
    server, project = Path("server").resolve(), Path("work", folder)
    project.mkdir(parents=True)
    git("init", "-b", "main", "work")
    git("init", "-b", "main", "--bare", server / "team/rag.git")
    git("remote", "add", "origin", server / "team/rag.git", cwd="work")
    monkeypatch.chdir(project)
    scripted_project(QUESTIONS)
    write(".gitignore", "**/.ragci/*\n!**/.ragci/baseline.json\n__pycache__\n")
    assert ragci("baseline").code == 0
    push("main")
    return server


def push(branch):
    git("checkout", "-B", branch)
    git("add", "--all", ":/")
    git("commit", "--allow-empty", "-m", "Change")
    git("push", "--force", "origin", branch)


def configure(miss=(), fail=(), more=""):
    query = f"{{top_k: 5, miss: {list(miss)}, fail: {list(fail)}}}"
    write("ragci.yaml", f"adapter: {{file: rag.py, query: {query}}}\n{more}")


def checkout(server, branch, path="team/rag"):
    """Shallow, and without the target branch."""
    folder = server.parent / f"checkout-{len(list(server.parent.glob('checkout-*')))}"
    git("clone", "--depth=1", "--branch", branch, f"file://{server / path}.git", folder)
    return folder


def path_with(python=sys.executable):
    return f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"


def python_without_ragci(folder):
    """It sees ragci's dependencies, so installing ragci there downloads little."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    write(site / "dependencies.pth", sysconfig.get_path("purelib"))
    return folder / "bin" / "python"
