"""Runs what the manual shows."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ragci.cli.table import FLAGS_WITH_A_VALUE
from ragci.samples import SAMPLES
from tests.llm.server import server  # noqa: F401
from tests.support import ROOT, ragci, write

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDE = sorted(ROOT.glob("docs/guide/*.md"))
ANSWER = """
    def answer(self, query, trace, config):
        return trace.all_chunks[0].text
"""


def blocks(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [line for line in lines if line.startswith("ragci ")]


def run(line, *more):
    return ragci(*shlex.split(line, comments=True)[1:], *more)


def append(path, text):
    with Path(path).open("a", encoding="utf-8") as file:
        file.write(text)


@pytest.fixture
def documents():
    shutil.copytree(SAMPLES / "starter/corpus", "docs")


@pytest.mark.usefixtures("documents")
def test_the_readme():
    assert [run(line).code for line in commands("README.md")] == [0, 0, 0]
    adapter = Path("ragci_adapter.py").read_text(encoding="utf-8")
    write("ragci_adapter.py", adapter.replace("in corpus:", "in list(corpus)[1:]:"))
    blocked = ragci("gate")
    shown = " ".join(blocks("README.md", "text")[0].split()).rpartition(":")[0]
    assert blocked.code == 1
    assert re.search(re.sub(r"\d+", r"\\d+", re.escape(shown)), blocked.text)


@pytest.mark.slow
@pytest.mark.usefixtures("documents", "server")
def test_the_guide():
    """Where a reader reviews, everything is accepted. Grading answers takes a person."""
    write("questions.csv", blocks(GUIDE[1], "csv")[0])
    write("questions.log", blocks(GUIDE[1], "log")[0])
    for page in GUIDE:
        if page.stem.endswith("judges"):
            append("ragci_adapter.py", ANSWER)
        for line in commands(page):
            if line.startswith("ragci judge calibrate"):
                append("ragci.yaml", blocks(page, "yaml")[0])
            if line.startswith("ragci judge"):
                done = run(line, "--cfg", "job")
            else:
                done = run(line, *(["golden.accept_all=true"] if "review" in line else []))
            assert done.code == int("# exits 1" in line), f"{line}\n{done.text}"
    gated = {one["metric"] for one in ragci("gate", "format=json").json["comparisons"]}
    assert gated >= {"answer_recall", "correctness"}


@pytest.mark.parametrize(
    "page",
    ["gate", "power", "metrics", "golden-sets", "importing", "review", "production", "judges"],
)
def test_the_keys_in_other_commands_exist(page):
    for line in commands(f"docs/{page}.md"):
        done = run(line, "--cfg", "job")
        assert done.code == 0, f"{line}\n{done.text}"


@pytest.mark.slow
def test_the_pattern_for_pytest():
    write("test_rag.py", blocks("docs/python.md", "python")[0])
    assert [ragci(word).code for word in ("init", "baseline")] == [0, 0]
    command = [sys.executable, "-m", "pytest", "-q", "test_rag.py"]
    assert subprocess.run(command, capture_output=True).returncode == 0


def test_the_report_of_the_architecture_page():
    write("house_reports.py", blocks("docs/architecture.md", "python")[-1])
    write("evals/report/badge.yaml", blocks("docs/architecture.md", "yaml")[-1])
    ragci("init")
    assert ragci("gate", "config_dir=evals", "report=badge").code == 2
    assert Path("badge.txt").read_text(encoding="utf-8").startswith("untrustworthy")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{name}#{anchor}"


def test_the_readme_links_every_page():
    readme = prose(PAGES[0])
    assert [
        page for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme
    ] == []


def test_the_flags_of_rag_ci_are_on_their_own_page_and_not_in_the_help():
    page, printed = (ROOT / "docs/from-rag-ci.md").read_text(encoding="utf-8"), ragci("--help").out
    for flag in FLAGS_WITH_A_VALUE.keys() - {"--config-dir", "-cd"}:
        assert f"| `{flag} X` | `{' '.join(FLAGS_WITH_A_VALUE[flag]).replace('{}', 'X')}` |" in page
        assert flag not in printed
    assert printed.index("  gate ") < printed.index("  sweep ")
