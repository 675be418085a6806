"""What a release stored opens whole, and the same commands still end the same way."""

import shutil
import subprocess
from pathlib import Path

from tests.llm.server import server  # noqa: F401
from tests.promises import release
from tests.support import ragci, read_jsonl, write

pytestmark = release.MARKS

SMALLER = "adapter.index.chunk_size=20"
SCRIPT = (
    "run --metric ndcg@5",
    "baseline",
    "gate",
    "gate --dry-run",
    "gate gate.baseline=absent.json",
    "gate gate.min_efect=1",
    "sweep adapter.index.chunk_size=20,300",
    "golden check",
    "golden anchor",
    "power",
    f"gate {SMALLER} report=[json,junit,markdown]",
    "diff",
    "report report=html",
)


def today(command):
    return ragci(*command.split(), "format=json")


def test_a_project_of_the_release(monkeypatch, tmp_path):
    Path("then").mkdir()
    monkeypatch.chdir("then")
    results = dict(zip(SCRIPT, release.run("init", *SCRIPT)[1:], strict=True))
    shutil.copytree(".", tmp_path / "now", ignore=shutil.ignore_patterns(".ragci"))

    baseline = Path(".ragci/baseline.json").read_bytes()
    for command in ("report", "diff", "power", "golden check"):
        assert today(command).code == 0, command
    assert today("gate gate.run=.ragci/run.json").code == 1
    assert today(f"gate {SMALLER}").code == 1
    unchanged = today("gate")
    assert unchanged.json["verdict"] == "pass", unchanged.text
    assert unchanged.json["comparisons"][0]["delta"] == 0
    assert Path(".ragci/baseline.json").read_bytes() == baseline
    assert today("baseline gate.run=.ragci/baseline.traces.json").code == 0
    assert today("gate").code == 0

    monkeypatch.chdir(tmp_path / "now")
    for command, (code, output) in results.items():
        done = today(command)
        assert done.code == code, (command, done.text)
        assert done.json.get("verdict") == output.get("verdict"), command
        for name, estimate in output["metrics"].items() if command.startswith("run") else ():
            if name != "latency_ms":
                assert done.json["metrics"][name]["mean"] == estimate["mean"], name


def test_a_call_log_and_an_imported_golden_set(server):  # noqa: F811
    server.reply = lambda _: {"explanation": "Fine.", "score": 4}
    judged = " ".join(["run adapter=builtin judge=helpfulness", *server.overrides()])
    write("more.csv", "question,document\nWhich plans are there?,billing.md\n")
    commands = "init", "golden import golden.source=more.csv", judged, "judge log"
    *_, (_, run), (_, log) = release.run(*commands)
    golden = read_jsonl("tests/golden.jsonl")

    assert today("judge log").json["totals"]["calls"] == log["totals"]["calls"] > 0
    replayed = today(f"{judged} llm.offline=true").json["metrics"]["helpfulness"]
    assert replayed["mean"] == run["metrics"]["helpfulness"]["mean"]
    assert replayed["n"] == run["metrics"]["helpfulness"]["n"]
    assert today("golden import golden.source=more.csv").code == 0
    assert [case["id"] for case in read_jsonl("tests/golden.jsonl")] == [c["id"] for c in golden]


def test_a_branch_that_the_release_accepted():
    def git(*arguments):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    if not (release.SOURCE / "schemas/acceptance.schema.json").exists():
        return
    release.run("init", "baseline")
    git("init", "-b", "main")
    git("add", "-A")
    git("commit", "-m", "Start")
    git("switch", "-c", "smaller")
    gate = f"gate gate.baseline_ref=main {SMALLER}"
    assert today(gate).code == 1
    assert release.run(f"accept reason=Cheaper {SMALLER}")[0][0] == 0
    git("add", "-A")
    git("commit", "-m", "Accept")
    accepted = today(gate)
    assert accepted.code == 0, accepted.text
    assert "Cheaper" in today("history").out
