"""`ragci init` in a repository that has documents, and the steps that follow from it."""

import random
import re
import shlex
from pathlib import Path

import pytest
import yaml

from ragci.hosts import init
from ragci.io.corpus import Selection, file_names
from tests.hosts.repository import git
from tests.support import ragci, write

CLUTTER = [
    *("README.md", "LICENSE.txt", "CHANGELOG.md", "SECURITY.md", "requirements-dev.txt", "app.py"),
    *("node_modules/x/docs/a.md", "env/pyvenv.cfg", "env/lib/docs/a.md", ".github/issue.md"),
    *("src/a.py", "src/b.py", "src/notes.md", "src/templates/a.html", "tests/fixtures/a.txt"),
    *("index.html", "infra/README.md", "prompts/system.txt"),
]


def corpus():
    config = yaml.safe_load(Path("ragci.yaml").read_bytes())["corpus"]
    wanted = Selection(config.get("include", ()), config.get("exclude", ()))
    names = file_names(Path(config["path"]), wanted)
    return {Path(config["path"], name).as_posix() for name in names}


@pytest.mark.parametrize(
    ("documents", "others"),
    [
        (
            ["docs/a.md", "docs/README.md", "docs/build/security.md"],
            ["docs/a.png", "docs/conf.py", "docs/Makefile", "docs/requirements.txt", "notes.md"],
        ),
        (["docs/a.md"], ["docs/_build/a.html", "docs/node_modules/x/a.md"]),
        (["handbook.pdf"], []),
        (["a.md", "b.md", "c.PDF", "docs/d.md"], []),
        (["HR [2024]/a.pdf", "guides/x/a.md", "guides/y/b.md"], []),
        (["src/data/a.txt", "src/data/b.txt"], ["src/c.py"]),
        (["tests/corpus/a.md"], ["docs/a.md"]),
    ],
)
def test_the_documents_are_found_among_the_code(documents, others):
    for name in (*CLUTTER, *documents, *others):
        write(name, "Words.")
    written = ragci("init", "format=json").json["written"]
    assert written == ["ragci.yaml", "ragci_adapter.py", ".ragci/.gitignore"]
    assert corpus() == set(documents)
    assert ragci("init", "format=json").json["written"] == []


def test_code_alone_gets_the_sample():
    for name in CLUTTER:
        write(name, "Words.")
    assert "tests/golden.jsonl" in ragci("init", "format=json").json["written"]


def test_what_git_ignores_is_the_last_resort():
    git("init")
    write(".gitignore", "site/")
    write("site/a.html", "Words.")
    assert "git ignores 1" in ragci("init", "--dry-run").text
    write("guides/a.md", "Words.")
    ragci("init")
    assert corpus() == {"guides/a.md"}


def test_the_corpus_can_be_named():
    write("docs/a.md", "Words.")
    write("mine/b.md", "Words.")
    assert ragci("init", "corpus.path=absent").code == 64
    assert not Path("ragci.yaml").exists()
    ragci("init", "corpus.path=mine")
    assert corpus() == {"mine/b.md"}


def test_pdfs_need_the_extra_here_and_in_ci(monkeypatch):
    write("docs/a.pdf", "")
    monkeypatch.setattr(init, "find_spec", lambda name: None)
    done = ragci("init", "init.ci=gitlab", "init.source=git+https://git.example/r.git")
    assert "extra `documents`" in done.text
    inputs = yaml.safe_load(Path(".gitlab-ci.yml").read_bytes())["include"][0]["inputs"]
    assert inputs["install"] == "ragci[documents] @ git+https://git.example/r.git"


def follow(done, *more):
    """Runs the command that the last line names."""
    command = re.search(r"ragci ([^`]+)`?$", done.out.splitlines()[-1].rpartition(": `")[2])[1]
    done = ragci(*shlex.split(command), *more)
    assert done.code == 0, done.text
    return command, done


def test_the_last_lines_lead_from_documents_to_ci():
    rng = random.Random(0)
    names = ["".join(rng.choices("bdfgklmnprstaeiou", k=8)) for _ in range(8)]
    for number, name in enumerate(names):
        text = f"The {name} pump is serviced every {number + 11} weeks by the {name[::-1]} team."
        write(f"docs/{name}.md", text)
    rows = [f"How often is the {n} pump serviced?,{at + 11} weeks" for at, n in enumerate(names)]
    write("questions.csv", "\n".join(["question,answer", *rows]))
    write("questions.log", f"Who services {names[0]}, please?\nIs {names[1]} safe?\n")

    command, done = follow(ragci("init"))
    assert command == "baseline"
    assert ragci("gate").code == 0
    adapter = Path("ragci_adapter.py").read_text(encoding="utf-8")
    lossy = f"for document in (d for d in corpus if d.doc_id != '{names[3]}.md'):"
    write("lossy.py", adapter.replace("for document in corpus:", lossy))
    blocked = ragci("gate", "adapter.file=lossy.py")
    assert blocked.code == 1
    assert names[3] in blocked.out

    for expected in (
        "golden import golden.source=questions.csv golden.propose=true",
        "golden review",
        "baseline",
        "golden import golden.source=questions.log",
        "golden review",
        "baseline",
        "init init.ci=gitlab",
    ):
        if expected == "golden review" and "propose" in command:
            assert "ragci golden review" in ragci("baseline").text
        command, done = follow(done, *(["golden.accept_all=true"] if "review" in expected else []))
        assert command == expected
