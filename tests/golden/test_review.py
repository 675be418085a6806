"""In a real terminal."""

import os
import signal

import pexpect
import pytest

from tests.golden.support import (
    CONFIG,
    GOLDEN,
    MISQUOTED,
    PARCELS,
    REFUNDS,
    assert_anchored,
    cases,
    golden,
    write_documents,
    write_suggestions,
)
from tests.support import PROGRAM, ragci, write, write_jsonl


def review(*overrides, **options):
    environment = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1", "PROMPT_TOOLKIT_NO_CPR": "1"}
    arguments = [*PROGRAM[1:], "golden", "review", *overrides]
    return pexpect.spawn(PROGRAM[0], arguments, 25, env=environment, encoding="utf-8", **options)


def press(terminal, keys, then):
    terminal.send(keys)
    terminal.expect_exact(then)
    return terminal.before


def write_candidates():
    write_documents()
    quotes = [
        [REFUNDS, PARCELS, CONFIG],
        [REFUNDS],
        [MISQUOTED],
        [CONFIG],
    ]
    rows = [
        {"id": f"q{n}", "question": f"Question {n}?", "provenance": "written by support"}
        | {"required_passages": [{"text": text} for text in own]}
        for n, own in enumerate(quotes)
    ]
    return f"golden.source={write_jsonl('new.jsonl', rows)}"


@pytest.mark.slow
def test_each_key_and_a_kill_that_loses_nothing():
    with review(write_candidates()) as terminal:
        screen = press(terminal, "", "q quit")
        assert all(f"«{text[:20]}" in screen for text in (REFUNDS, PARCELS, CONFIG))
        assert "[/etc/app], and arr[i]" in screen and "We take cards." in screen
        # A word that is typed by mistake, and a key that is tapped twice, decide nothing unseen.
        press(terminal, "Harvard", "q quit")
        assert "Question 1?" in press(terminal, "rr", "q quit")
        assert "Question 0?" in press(terminal, "u", "q quit")
        press(terminal, "a", "q quit")
        press(terminal, "e", "Question:")
        press(terminal, "\x15When is it paid?\r", "Answer:")
        press(terminal, "Soon\r", "q quit")
        assert "[1] " in press(terminal, "a", "q quit")
        terminal.terminate(force=True)
    first, second = cases()
    assert (len(first["required_passages"]), first["provenance"]) == (3, "written by support")
    assert (second["question"], second["reference_answer"]) == ("When is it paid?", "Soon")
    with review() as terminal:
        assert "1 of 2" in press(terminal, "", "q quit")
        press(terminal, "1", "q quit")
        press(terminal, "a", "q quit")
        press(terminal, "s", "q finish")
        press(terminal, "q", "1 still to review")
    assert [case["id"] for case in cases() if case["reviewed_at"]] == ["q0", "q1", "q2"]
    assert_anchored()


@pytest.mark.slow
def test_picks_rules_and_an_undo_that_spares_a_hand_edit():
    write_documents()
    write_suggestions()
    with review(f"golden.source={GOLDEN}") as terminal:
        assert "By rail" in press(terminal, "", "q quit")
        press(terminal, "s", "q quit")
        write_jsonl(GOLDEN, [cases()[0] | {"question": "By hand?"}, cases()[1]])
        assert "By hand?" in press(terminal, "u", "q quit")
        for key in "1c":
            press(terminal, key, "q quit")
        press(terminal, "t", "Quote:")
        press(terminal, "We take cards.\r", "Its number")
        assert "Alternative 1.1" in press(terminal, "1\r", "q quit")
        press(terminal, "l", "Its number")
        for key in ("5\r", "a", "1", "n"):
            press(terminal, key, "q quit")
        press(terminal, "a", "q finish")
        write_jsonl(GOLDEN, [cases()[0], cases()[1] | {"question": "Also by hand?"}])
        press(terminal, "u", "q quit")
        press(terminal, "q", "Accepted")
    first, second = cases()
    assert (first["question"], first["reference_answer"]) == ("By hand?", "By rail")
    assert first["must_pass"]
    (passage,) = first["required_passages"]
    assert (passage["text"], passage["alternatives"][0]["text"]) == (PARCELS, "We take cards.")
    assert second["question"] == "Also by hand?"
    assert second["unanswerable"]
    assert "required_passages" not in second
    assert_anchored()


@pytest.mark.slow
def test_a_long_passage_fits_the_screen_until_all_of_it_is_asked_for():
    text = " ".join(f"Rule {n} applies." for n in range(300))
    write("docs/rules.md", text)
    write("ragci.yaml", "corpus: {path: docs}")
    row = {"id": "q", "question": "Which rules?", "required_passages": [{"text": text}]}
    with review(
        f"golden.source={write_jsonl('new.jsonl', [row])}", dimensions=(24, 80)
    ) as terminal:
        assert press(terminal, "", "q quit").count("\n") < 24
        assert "150" in press(terminal, "f", "q quit")


@pytest.mark.slow
@pytest.mark.parametrize(("key", "then"), [("s", "q quit"), ("e", "Question:")])
def test_closing_the_terminal_is_no_crash(key, then):
    # With no signal, only the failing reads and writes tell that it is gone.
    with review(write_candidates(), ignore_sighup=True) as terminal:
        press(terminal, "", "q quit")
        press(terminal, "a", "q quit")
        press(terminal, key, then)
        terminal.ptyproc.fileobj.close()
        terminal.wait()
    assert terminal.signalstatus == signal.SIGHUP or terminal.exitstatus == 128 + signal.SIGHUP
    assert len(cases()) == 1


def test_without_a_terminal_only_an_explicit_key_accepts():
    source = write_candidates()
    done = ragci("golden", "review", source)
    assert done.code == 64
    assert "golden.accept_all=true" in done.text
    result = golden("review", "golden.accept_all=true")
    assert (result["accepted"], result["to_review"]) == (3, 1)
