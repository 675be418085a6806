import os
import subprocess
import sys

import pytest

from ragci import __version__
from ragci.cli.table import COMMANDS
from tests.support import (
    PROGRAM,
    numbered_cases,
    numbers,
    ragci,
    ragci_process,
    scripted_project,
    write,
    write_jsonl,
)


@pytest.mark.parametrize("words", COMMANDS)
def test_every_command_has_help(words):
    assert words in ragci("--help").out
    assert f"ragci {words}" in ragci(*words.split(), "--help").out


def test_version():
    assert ragci("--version").out == f"ragci {__version__}\n"


def imported_by(*arguments):
    done = ragci_process(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.err.splitlines()}


def test_nothing_is_imported_before_a_failure_can_be_caught():
    """Out of memory in an import at the top, Python would exit 1, which reads as a regression."""
    code = "import sys, ragci.cli.main; print(*sorted(m for m in sys.modules if 'ragci.' in m))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["ragci.cli", "ragci.cli.main"]


def test_nothing_heavy_is_imported_unasked():
    assert not imported_by("--help") & {"hydra", "numpy", "rich"}
    scripted_project(6)
    ragci("baseline")
    by_gate = imported_by("gate")
    assert "numpy" in by_gate
    assert not by_gate & {"scipy", "anthropic", "openai", "bm25s", "jinja2", "httpx2"}


def test_stdout_holds_one_json_object_whatever_the_adapter_prints():
    write_jsonl("tests/golden.jsonl", numbered_cases(3))
    write("app/beside.py", "def doc(query): return 'd' + query.split()[1]")
    write(
        "app/rag.py",
        """
        import os, sys
        from beside import doc
        print("imported")

        class Rag:
            def retrieve(self, query, index, config):
                print("asked")
                os.write(1, b"from C")
                if doc(query) == "d2":
                    sys.exit(1)
                return [{"doc_id": doc(query)}]
        """,
    )
    done = ragci_process("run", "adapter.file=app/rag.py", "format=json")
    assert (done.code, done.json["failed"], done.json["metrics"]["recall@5"]["n"]) == (2, 1, 2)
    assert all(text in done.err for text in ("imported", "asked", "from C"))


@pytest.mark.parametrize(
    "source",
    [
        "import sys; sys.exit(1)",
        "import a_missing_module",
        "def broken(:",
        "class Rag:\n    def __init__(self): exit(2)\n    def retrieve(self): pass",
        "class Rag:\n    def build_index(self, c, k): 1 / 0\n    def retrieve(self): pass",
        "class Rag:\n    async def build_index(self, c, k): exit(1)\n    def retrieve(self): pass",
    ],
)
def test_an_adapter_that_cannot_be_built_exits_70(source):
    scripted_project(6)
    ragci("baseline")
    write("rag.py", source)
    done = ragci("gate", "format=json")
    assert (done.code, done.json["exit_code"]) == (70, 70)
    assert "rag.py" in done.err
    assert "ragci/" not in done.err


def test_the_verdict_survives_a_closed_pipe():
    scripted_project(6)
    ragci("baseline")
    with subprocess.Popen([*PROGRAM, "gate"], stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0


@pytest.mark.slow
def test_an_ascii_console_and_another_hash_seed_change_nothing():
    scripted_project(12, question=lambda n: f"سؤال {n} \x1b[2J[red]")
    ragci("baseline")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONHASHSEED": "7"}
    done = ragci_process("gate", numbers("miss", range(8)), env=os.environ | plain)
    assert done.code == 1, done.err
    assert "\x1b" not in done.out
    assert "[red]" in done.out
