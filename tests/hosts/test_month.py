"""A team's month, with every merge request checked by the GitLab template's own script."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.hosts.gitlab_job import run_job
from tests.hosts.repository import git, path_with, push
from tests.support import ROOT, ragci, write, write_jsonl

pytestmark = pytest.mark.slow

QUESTIONS = 60
ADAPTER = """
    from ranking import rank


    class Search:
        def build_index(self, corpus, config):
            return [{"doc_id": d.doc_id, "text": d.text} for d in corpus]

        def retrieve(self, query, index, config):
            return rank(query, index)
"""


def ranking(misses, comment=""):
    write(
        "ranking.py",
        f"""
        def rank(query, chunks):{comment}
            gadget = next(word for word in query.split() if word.startswith("gadget"))
            wanted = "lasts" in query or int(gadget.removeprefix("gadget")) >= {misses}
            return sorted(chunks, key=lambda c: (gadget in c["text"].split()) != wanted)[:5]
        """,
    )


def fact(number):
    return f"The warranty of gadget{number} lasts {number + 2} months."


def questions(lead):
    cases = [
        {
            "id": f"q{n}",
            "question": f"{lead if n >= 50 else 'Warranty of'} gadget{n}",
            "required_passages": [{"doc_id": f"old/{n}.md", "text": fact(n)}],
        }
        for n in range(QUESTIONS)
    ]
    write_jsonl("tests/golden.jsonl", cases)


class Team:
    def __init__(self, server):
        self.server = server

    def start(self, branch):
        git("checkout", "-b", branch, "main")

    def check(self, branch):
        """The job's exit code, and its log from the verdict on."""
        push(branch)
        job = run_job(self.server, branch)
        verdict = re.search(r"^[A-Z]{4,}[:,] .*", job.log, re.M | re.S)
        return job.code, " ".join(verdict[0].split())

    def merge(self, branch):
        git("checkout", "main")
        git("merge", "--squash", branch)
        git("commit", "-m", f"Merge {branch}")
        git("push", "origin", "main")


@pytest.fixture
def team(monkeypatch):
    server = Path("server").resolve()
    git("init", "-b", "main", "work")
    git("init", "-b", "main", "--bare", server / "team/rag.git")
    monkeypatch.chdir("work")
    git("remote", "add", "origin", server / "team/rag.git")
    write("ragci.yaml", "adapter: {file: rag.py}\ncorpus: {path: docs}\n")
    write("rag.py", ADAPTER)
    write(".gitignore", "__pycache__\n")
    for number in range(QUESTIONS):
        write(f"docs/old/{number}.md", fact(number))
    ranking(misses=10)
    questions("Waranty of")
    assert ragci("accept", "reason=The first baseline").code == 0
    push("main")
    return Team(server)


def test_a_month(team):
    team.start("refactor")
    ranking(misses=10, comment="  # Tidier.")
    code, said = team.check("refactor")
    assert code == 0
    assert said.startswith("PASS")
    team.merge("refactor")

    team.start("readme")
    write("README.md", "Words.")
    push("readme")
    team.start("better")
    ranking(misses=0)
    code, said = team.check("better")
    assert code == 3
    assert "ragci baseline" in said
    run_job(team.server, "better", "ragci-baseline").download(Path())
    assert team.check("better")[0] == 0
    team.merge("better")
    git("checkout", "readme")
    code, said = team.check("readme")
    assert code == 0
    assert said.startswith("PASS")

    team.start("cheaper")
    ranking(misses=12)
    code, said = team.check("cheaper")
    assert code == 1
    assert "ragci accept" in said
    reason = "Halves the cost, at ${x}=[1]"
    run_job(team.server, "cheaper", "ragci-accept", {"RAGCI_REASON": reason}).download(Path())
    code, said = team.check("cheaper")
    assert code == 0
    assert said.startswith("ACCEPTED: OK to merge as intended. The pipeline finds 80% of the")
    assert f"Reason: {reason}" in said

    team.start("typos")
    questions("Warranty of")
    assert team.check("typos")[0] == 2
    ragci("accept", "reason=Fix typos")
    push("typos")
    team.merge("cheaper")
    git("checkout", "typos")
    code, said = team.check("typos")
    assert code == 2
    assert "accept again" in said
    git("merge", "--strategy-option=theirs", "main")
    ragci("accept", "reason=Fix typos")
    code, said = team.check("typos")
    assert code == 0
    assert "Questions: 10 edited" in said
    team.merge("typos")

    team.start("rename")
    git("mv", "docs/old", "docs/new")
    assert ragci("golden", "anchor").code == 0
    code, said = team.check("rename")
    assert code == 0
    assert said.startswith("PASS")
    team.merge("rename")

    for misses, expected in ((15, 3), (18, 3), (21, 1)):
        team.start(branch := f"decay-{misses}")
        ranking(misses)
        ragci("baseline")
        code, said = team.check(branch)
        assert code == expected
        if code == 3:
            team.merge(branch)
    assert "drops have added up" in said

    git("checkout", "main")
    reasons = [entry["reason"] for entry in ragci("history", "format=json").json["baselines"]]
    assert reasons == [None, None, "Fix typos", reason, None, "The first baseline"]


def test_the_commands_of_the_manual(monkeypatch):
    page = (ROOT / "docs/living-with-the-gate.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S))
    script = re.sub(r"(?m)^(.*?) +# exits 1$", r"code=0; \1 || code=$?; test $code = 1", script)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    monkeypatch.setenv("PATH", path_with())
    done = subprocess.run(["bash", "-exc", script], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    verdicts = re.findall(r"^([A-Z]{4,})[:,] ", done.stdout, re.M)
    assert verdicts == ["REGRESSION", "ACCEPTED", "PASS", "PASS"]
