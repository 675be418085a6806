"""What git holds reaches ragci whole, or git's own error reaches the user."""

import hashlib
import os
from pathlib import Path

import pytest

from ragci.io.checkout import export
from ragci.io.files import Root
from ragci.io.git import GitError, file_at
from tests.hosts.repository import git
from tests.support import ragci, scripted_project, write


def pointer(text):
    oid = hashlib.sha256(text.encode()).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(text)}\n"


def commit(*options):
    git(*options, "add", "--all")
    git(*options, "commit", "-m", "Change")


def test_lfs_files_come_from_the_working_tree_or_the_store(tmp_path):
    git("init", "-b", "main", "work")
    for name in ("kept", "stored", "never_fetched"):
        write(f"work/{name}.txt", pointer(name))
    write("work/.gitattributes", "*.txt filter=lfs")
    commit("-C", "work")
    git("-C", "work", "config", "filter.lfs.process", "no-such-program")
    git("-C", "work", "config", "filter.lfs.required", "true")
    write("work/kept.txt", "kept")
    write("work/stored.txt", "edited")
    root, oid = Root(tmp_path / "work"), hashlib.sha256(b"stored").hexdigest()
    with pytest.raises(GitError, match=r"stored\.txt is kept in Git LFS"):
        export(root, "main", tmp_path / "first")
    write(f"work/.git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}", "stored")
    export(root, "main", tmp_path / "copy")
    assert Path("copy/kept.txt").read_bytes() == b"kept"
    assert Path("copy/stored.txt").read_bytes() == b"stored"
    assert file_at(root, "main", "stored.txt") == "stored"


def test_a_submodules_earlier_commit_is_fetched_into_a_shallow_clone(tmp_path):
    local = "-c", "protocol.file.allow=always"
    for name in ("library", "work"):
        git("init", "-b", "main", name)
    write("library/code.py", "old")
    commit("-C", "library")
    git("-C", "work", *local, "submodule", "add", (tmp_path / "library").as_uri())
    commit("-C", "work")
    write("library/code.py", "new")
    commit("-C", "library")
    git("-C", "work/library", "pull")
    commit("-C", "work")
    git(*local, "clone", "--recurse-submodules", "--shallow-submodules", "work", "clone")
    export(Root(tmp_path / "clone"), "HEAD^", tmp_path / "copy")
    assert Path("copy/library/code.py").read_bytes() == b"old"


def test_gits_own_error_reaches_the_user(monkeypatch):
    scripted_project(10)
    git("init", "-b", "main")
    commit()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for command, code in (("baseline", 0), ("gate gate.baseline_ref=main", 2), ("history", 64)):
        done = ragci(*command.split())
        assert done.code == code
        assert "safe.directory" in done.text
