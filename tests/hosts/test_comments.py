import time
from types import SimpleNamespace

import pytest

from ragci.hosts import github, gitlab
from ragci.io import retries
from ragci.report.view import Paragraph, View
from tests.hosts.fakes import COMMIT, TOKEN, GitHub, GitLab
from tests.hosts.loopback import serving
from tests.support import numbers, ragci, scripted_project

MARKER = "<!-- ragci: ragci -->"


@pytest.fixture(params=[GitLab, GitHub])
def host(request, monkeypatch):
    host = request.param()
    host.handle, host.pauses = host, []
    clock = SimpleNamespace(
        sleep=host.pauses.append, monotonic=lambda: time.monotonic() + sum(host.pauses)
    )
    monkeypatch.setattr(retries, "time", clock)
    clock.time = time.time
    with serving(lambda request: host.handle(request)) as host.server:
        for name, value in host.environment(host.server.url).items():
            monkeypatch.setenv(name, value)
        yield host


def publish(host, title="PASS", name="ragci", blocks=()):
    """Returns the warnings."""
    warnings = []
    console = SimpleNamespace(note=lambda message: None, warn=warnings.append)
    kind = gitlab.Note if host.name == "gitlab" else github.Comment
    kind(name, host.token_variable, console).publish(View(title, "plain", list(blocks)))
    return " ".join(warnings)


def letters(text):
    """Without the marks that Markdown adds."""
    return "".join(filter(str.isalpha, text))


@pytest.mark.slow
def test_the_gate_keeps_one_comment_and_its_verdict(host):
    scripted_project(40)
    ragci("baseline")
    report, drop = f"report={host.name}", numbers("miss", range(15))
    blocked = ragci("gate", report, drop, "gate.floor=0.9", "format=json")
    assert blocked.code == 1
    assert "REGRESSION" in host.comments[0]["body"]
    for finding in blocked.json["findings"]:
        assert letters(finding["message"]) in letters(host.comments[0]["body"])
    assert ragci("gate", report).code == 0
    (comment,) = host.comments
    assert "PASS" in comment["body"] and COMMIT[:12] in comment["body"]
    host.read_only = True
    refused = ragci("gate", report, drop)
    assert (refused.code, ragci("gate", report).code) == (1, 0)
    assert "HTTP 403" in refused.err and "fork" in refused.err


def test_finds_its_comment_on_a_later_page(host):
    for number in range(450):
        host.add(f"{MARKER}\nold" if number == 225 else "looks good", own=number == 225)
    assert not publish(host)
    assert len(host.comments) == 450
    assert "PASS" in host.comments[225]["body"]


def test_leaves_other_comments_alone(host):
    others = [dict(host.add(f"{MARKER}\ntyped by someone")), dict(host.add(f"> {MARKER}", True))]
    publish(host, name="other gate")
    publish(host)
    publish(host, "again")
    assert host.comments[:2] == others
    assert ["again" in comment["body"] for comment in host.comments[2:]] == [False, True]


def test_a_personal_token_finds_its_own_comment(host):
    host.me = 200, {"id": 2}
    host.add(f"{MARKER}\nby the bot", own=True)
    host.add(f"{MARKER}\nby the person")
    publish(host)
    assert ["PASS" in comment["body"] for comment in host.comments] == [False, True]


def test_a_huge_report_fits(host):
    assert not publish(host, blocks=[Paragraph("مرحبا " * 300)] * 30)
    assert 60_000 < len(host.comments[0]["body"].encode()) <= 65_000


def test_a_post_that_arrived_despite_an_error_is_not_repeated(host):
    def gateway(request):
        reply = host(request)
        return (502, b"Bad Gateway") if request.method == "POST" else reply

    host.handle = gateway
    assert not publish(host)
    assert len(host.comments) == 1


def test_a_comment_deleted_meanwhile_is_posted_again(host):
    def deleting(request):
        if request.method == host.edit_method:
            host.comments.clear()
        return host(request)

    host.add(MARKER, own=True)
    host.handle = deleting
    assert not publish(host)
    assert "PASS" in host.comments[0]["body"]


def test_waits_as_long_as_a_rate_limit_asks(host):
    host.interruptions = [(429, {}, {"Retry-After": 7}), (403, {}, {"Retry-After": 3})]
    assert not publish(host)
    assert sum(host.pauses) == pytest.approx(10, abs=0.5)
    assert len(host.comments) == 1


@pytest.mark.parametrize(
    ("reply", "tries"),
    [
        ((429, {}, {"Retry-After": 3600}), 1),
        ((403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 2**33}), 1),
        ((500, f"bad token {TOKEN}".encode()), 3),
        ((200, b"<html>Sign in</html>"), 1),
        ((200, {"message": "not a list"}), 1),
        ((301, b"", {"Location": "/elsewhere"}), 1),
        ((200, b"[", {"Content-Length": 9, "Connection": "close"}), 3),
    ],
)
def test_any_failure_is_a_warning(host, reply, tries):
    host.handle = lambda request: reply
    warning = publish(host)
    assert warning.startswith("No comment was posted") and TOKEN not in warning
    assert len(host.server.requests) == tries


def test_without_a_token_or_a_request_nothing_is_sent(host, monkeypatch):
    monkeypatch.delenv(host.token_variable)
    assert f"{host.token_variable} is not set" in publish(host)
    monkeypatch.delenv("CI_MERGE_REQUEST_IID" if host.name == "gitlab" else "GITHUB_EVENT_PATH")
    assert not publish(host)
    assert not host.server.requests


@pytest.mark.parametrize("value", ["", "absent"])
def test_an_incomplete_environment_names_the_variable(host, monkeypatch, value):
    needed = {
        "gitlab": ["CI_MERGE_REQUEST_PROJECT_ID"] + ["CI_API_V4_URL"] * (not value),
        "github": ["GITHUB_EVENT_PATH"] if value else ["GITHUB_REPOSITORY", "GITHUB_API_URL"],
    }
    for name in needed[host.name]:
        with monkeypatch.context() as patch:
            patch.setenv(name, value) if value else patch.delenv(name)
            warning = publish(host)
        assert name in warning
        assert "Error" not in warning
