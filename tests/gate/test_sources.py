"""What "Changed since the baseline" says of source files and documents."""

import random
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from ragci.engine.provenance import content_digest, list_documents
from ragci.gate.setting_changes import SettingChange, changed_lines, changed_sources
from ragci.io.files import Root
from tests.hosts.repository import git
from tests.support import ragci, scripted_project, write


def changed(*words):
    return [row["key"] for row in ragci("gate", "format=json", *words).json["changed_settings"]]


APPLICATION = """
import pathlib, tomllib

def retrieve(query):
    from search.rank import ID
    tomllib.loads(pathlib.Path("settings.toml").read_text())
    pathlib.Path("ignored.txt").read_text()
    with open("log.txt", "a+") as log:
        log.write(query)
    return [{"doc_id": ID}]
"""
SETTINGS = "size = 800\nmax_tokens = 50\n"


def application():
    scripted_project(8)
    write("rag.py", APPLICATION)
    write("settings.toml", SETTINGS)
    write(".gitignore", "ignored.txt\n.ragci\n__pycache__")
    for name in ("search/rank.py", "unused.py", "other.toml", "ignored.txt"):
        write(name, "ID = 'd1'")
    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "Start")
    # As people do, the baseline is recorded first and committed with what it measures.
    assert ragci("baseline").code == 0
    git("add", ".")
    git("commit", "-m", "Add the application")


def changed_files():
    rows = ragci("gate", "format=json").json["changed_settings"]
    return {row["key"]: (row["before"], row["after"]) for row in rows}


def test_the_files_that_the_pipeline_read_are_listed_with_their_changed_lines():
    application()
    for name in ("unused.py", "other.toml", "ignored.txt"):
        write(name, "ID = 'd2'")
    assert not changed("gate.count_failures=true")
    write("search/rank.py", "ID = 'd22'")
    write("settings.toml", SETTINGS.replace("50", "60"))
    assert changed_files() == {
        "file search/rank.py": ("ID = 'd1'", "ID = 'd22'"),
        "file settings.toml": ("max_tokens = 50", "max_tokens = 60"),
    }


def test_an_edited_adapter_is_listed_once():
    application()
    write("rag.py", f"{APPLICATION}\nLIMIT = 3")
    assert changed() == ["file rag.py"]


@pytest.mark.parametrize(
    "added",
    [
        'password = "hunter"',
        'url = "postgres://me:hunter2@db/rag"',
        'service = "hunter2a8f3kd92jd0akq7"',
        'OPENAI_API_KEY: str = "hunter"',
        'os.environ["DB_PASSWORD"] = "hunter"',
        'key = os.getenv("SEARCH_TOKEN", "hunter22")',
        'headers = {"Authorization": "Bearer hunter22x"}',
        'auth = ("admin", "hunter2")',
        'api_keys = [\n"hunter2x",\n]',
        "".join(f"hunter{n} = 1\n" for n in range(9)),
    ],
)
def test_many_lines_or_a_secret_are_not_shown(added):
    write("settings.toml", SETTINGS)
    git("init", "-b", "main")
    git("add", ".")

    def lines(text):
        after = write("settings.toml", SETTINGS + text).read_bytes()
        digests = map(content_digest, (SETTINGS.encode(), after))
        shown = changed_lines(Root(), SettingChange("settings.toml", *digests), None, None)
        return shown and (shown.before, shown.after)

    assert lines(added) is None
    assert lines('sort_key = "date"') == ("(no such line)", 'sort_key = "date"')


def test_the_code_beside_a_command_is_listed():
    scripted_project(8)
    write(
        "app/main.py",
        """
        import json, sys
        for line in sys.stdin:
            reply = {"id": json.loads(line)["id"], "chunks": [{"doc_id": "d1"}]}
            print(json.dumps(reply), flush=True)
        """,
    )
    write("app/rank.py", "A = 1")
    write(
        "ragci.yaml",
        f"defaults: [{{adapter: command}}]\nadapter: {{command: [{sys.executable}, app/main.py]}}",
    )
    assert ragci("baseline").code == 0
    write("app/rank.py", "A = 2")
    write("app/test_rank.py", "A = 2")
    assert changed() == ["file app/rank.py"]


def test_documents_are_listed():
    ragci("init")
    write("tests/corpus/old.md", "Soon gone.")
    write("tests/corpus/notes.md", "Some notes.")
    ragci("baseline")
    Path("tests/corpus/old.md").rename("tests/corpus/new.md")
    write("tests/corpus/notes.md", "Other notes.")
    assert changed()[-3:] == ["document new.md", "document notes.md", "document old.md"]


def rows(*sides):
    infos = [SimpleNamespace(files={}, documents=list_documents([*s], s.values())) for s in sides]
    return {row.key: (row.before, row.after) for row in changed_sources(*infos)}


@pytest.mark.parametrize("size", [20, 499, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_a_corpus_of_any_size_has_its_changes_named(size, seed):
    rng = random.Random(seed)
    before = {f"dökümanlar/{n}.md": rng.getrandbits(32) for n in range(size)}
    picked = rng.sample(sorted(before), 6)
    after = before | dict.fromkeys([*picked[:3], "a", "b", "c", "d"], 7)
    after = {name: checksum for name, checksum in after.items() if name not in picked[3:]}
    shown = [{name: f"{n:08x}" for name, n in side.items()} for side in (before, after)]
    expected = {
        f"document {n}": tuple(s.get(n, "absent") for s in shown) for n in [*picked, *"abcd"]
    }
    assert rows(before, after) == expected


def test_many_changes_are_counted():
    before = {f"{n}.md": n for n in range(2000)}
    assert "20 more documents" in rows(before, before | {f"{n}.md": 2**31 for n in range(30)})
    totals = rows(before, {f"{n}.md": 7 for n in range(1500)})["too many changed documents to name"]
    assert totals == ("2,000 documents", "1,500 documents")


def test_the_gate_counts_the_edited_documents_that_it_does_not_name():
    ragci("init")
    for n in range(12):
        write(f"tests/corpus/{n}.md", f"Page {n}.")
    ragci("baseline")
    for n in range(12):
        write(f"tests/corpus/{n}.md", f"Page {n}, edited.")
    assert changed()[-1] == "2 more documents"


def test_a_hundred_thousand_documents_take_little_room():
    names = [f"handbook/section-{n // 100}/page-{n}.md" for n in range(100_000)]
    assert len(msgspec.json.encode(list_documents(names, range(100_000)))) < 10_000
