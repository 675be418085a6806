import json
import os
import sys
import time
from pathlib import Path

import pytest

from ragci.adapters import command
from tests.support import numbered_cases, ragci, write, write_jsonl

PROGRAM = """
import json, os, subprocess, sys, time
open(f"pid-{{os.getpid()}}", "w").close()
for line in sys.stdin:
    request = json.loads(line)
    number = int(request["question"].split()[-1])
    reply = {{"id": request["id"], "chunks": [{{"doc_id": f"d{{number}}", "text": "é"}}]}}
    if {when}:
        {action}
    print(json.dumps(reply))
"""


def run(action="pass", *overrides, when="number == 3"):
    if not Path("tests/golden.jsonl").exists():
        write_jsonl("tests/golden.jsonl", numbered_cases(12))
    write("my search.py", PROGRAM.format(when=when, action=action))
    words = json.dumps([sys.executable, "-S", "my search.py"])
    write("ragci.yaml", f"adapter:\n  command: {words}\nrunner:\n  concurrency: 2\n  retries: 0\n")
    return ragci("run", "format=json", *overrides)


def started():
    return [int(path.name.removeprefix("pid-")) for path in Path().glob("pid-*")]


def is_running(pid):
    try:
        os.kill(pid, 0)
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text(encoding="utf-8")
    except OSError:
        return False


def test_copies_are_reused_and_none_is_left():
    done = run()
    assert (done.code, done.json["metrics"]["recall@5"]["mean"]) == (0, 1)
    assert 1 <= len(started()) <= 2
    assert not any(map(is_running, started()))


def test_the_request_is_one_line_whatever_the_question():
    question = 'a\nb\u2028 $(touch x) "مرحبا" 3'
    write_jsonl("tests/golden.jsonl", [numbered_cases(4)[3] | {"question": question}])
    run('open("seen", "w").write(line)', "+adapter.index.size=5")
    seen = json.loads(Path("seen").read_text(encoding="ascii"))
    assert seen == {"id": "q3", "question": question, "config": {"size": 5, "top_k": 10}}


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        ('raise KeyError("shard")', "exited with code 1: KeyError: 'shard'"),
        ("os.kill(os.getpid(), 9)", "ended by signal 9"),
        ('reply = {"id": request["id"], "error": "no index"}', "no index"),
        ('reply = {"id": request["id"], "hits": []}', "has no chunks"),
        ('del reply["id"]', "doesn't repeat the `id`"),
        ('reply = reply["chunks"]', "not one line"),
        ("print(json.dumps(reply, indent=1)); continue", "not one line"),
        ("""sys.stdout.buffer.write(b'{"id": "q3", "answer": "\\xe9"}\\n')""", "UTF-8"),
        ('sys.stdout.write("x" * 10**7)', "over 5,000 bytes"),
    ],
)
def test_a_fault_costs_only_its_question(action, reason, monkeypatch):
    monkeypatch.setattr(command, "_SECONDS_OF_DOUBT", 0.2)
    done = run(action, "adapter.max_reply_bytes=5000")
    (problem,) = done.json["problems"]
    recall = done.json["metrics"]["recall@5"]
    assert (done.code, problem["ids"], recall["n"], recall["mean"]) == (2, ["q3"], 11, 1)
    assert reason in problem["reason"]
    assert not any(map(is_running, started()))


@pytest.mark.slow
def test_a_hung_program_is_stopped_with_its_children():
    child = 'subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(60)"])'
    done = run(f'open("pid-%d" % {child}.pid, "w"); time.sleep(60)', "runner.timeout=2")
    assert [problem["ids"] for problem in done.json["problems"]] == [["q3"]]
    assert "timed out" in done.out
    deadline = time.monotonic() + 5
    while any(map(is_running, started())) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, started()))


def test_a_second_reply_is_never_scored_for_the_next_question():
    done = run("print(json.dumps(reply))", "runner.concurrency=1")
    assert (done.json["failed"], done.json["metrics"]["recall@5"]["mean"]) == (1, 1)


def test_a_program_that_ends_after_each_reply_is_started_again():
    done = run("print(json.dumps(reply)); break", when="True")
    assert (done.code, done.json["failed"], len(started())) == (0, 0, 12)


def test_logs_go_to_stderr_and_windows_lines_are_read():
    done = run(
        """print("[INFO] ready"); print('{"level": 30}'); print("x" * 10**5, file=sys.stderr); """
        """sys.stdout.buffer.write(b"\\xef\\xbb\\xbf%s\\r\\n" % json.dumps(reply).encode()); """
        "continue"
    )
    assert (done.code, done.json["failed"]) == (0, 0)
    assert "[INFO] ready" in done.err


def test_a_program_that_never_replies_is_a_crash():
    done = run("import absent_module", when="True")
    assert done.code == 70
    assert "absent_module" in done.json["error"]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("./absent --flag", "can't start ./absent"),
        ("null", "needs adapter.command"),
        ("node 'open", "No closing quotation"),
    ],
)
def test_a_bad_command_is_a_usage_error(typed, message):
    done = run("pass", f"adapter.command={typed}")
    assert done.code == 64
    assert message in done.err


@pytest.mark.parametrize(
    "log",
    [
        '{"level": "info", "chunks": 3, "answer": "draft"}',
        '{"chunks": ["a"]}',
        '{"id": 17, "event": "found", "chunks": 3}',
        '{"id": "q3", "msg": "searching"}',
        "{'loaded': True}",
        '["a", "b"]',
    ],
)
def test_a_line_of_json_may_be_a_log(log):
    done = run(f"print({log!r})")
    assert done.json["failed"] == 0
    assert log in done.err


def test_start_up_has_its_own_allowance():
    slow = "time.sleep(0.8); os.environ['UP'] = '1'"
    done = run(slow, "runner.timeout=0.4", when="'UP' not in os.environ")
    assert done.json["failed"] == 0


def test_a_hang_on_a_first_question_is_not_given_the_whole_allowance():
    limits = ["runner.timeout=0.3", "adapter.startup_timeout=600"]
    done = run("time.sleep(600)", *limits, when="number == 0")
    assert "q0" in done.json["problems"][0]["ids"]


def test_a_program_that_never_starts_has_one_allowance():
    limits = ["runner.timeout=0.05", "adapter.startup_timeout=0.3"]
    done = run("time.sleep(60)", *limits, when="True")
    assert done.json["failed"] == 12
    assert "adapter.startup_timeout" in done.out


def test_escape_codes_stay_out_of_the_terminal():
    done = run(r"print('\x1b[31mred\x1b[0m \x1b]0;title\x07', file=sys.stderr); print('\x1b[2J')")
    assert "red" in done.err
    assert "\x1b" not in done.text


def test_a_program_may_ask_for_a_pause():
    busy = 'reply |= {"error": "busy", "retry_after": 0.1}; open("refused", "w")'
    done = run(busy, when='number == 3 and not os.path.exists("refused")')
    assert done.json["failed"] == 0
