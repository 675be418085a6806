import json
from pathlib import Path
from urllib.parse import quote_plus

import pytest

from ragci.io import secrets
from ragci.io.secrets import hidden, redact, remember, remember_config
from tests.support import ragci, scripted_project, write

SECRET = "Zq7/hunter+2 é&"
RAISES = """
import json, os, urllib.parse
def retrieve(query, index, config):
    told = [*config.values(), os.environ["PGPASSWORD"], os.environ["API_KEY_PROD"]]
    if query.endswith(" 1"):
        raise ValueError(" ".join([repr(told), urllib.parse.quote_plus(str(config["a"]))]))
    return [{"doc_id": "d" + query.split()[1]}]
"""


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", set())


def everything_written():
    files = [path for path in Path().rglob("*") if path.is_file() and path.name != "ragci.yaml"]
    return "".join(path.read_bytes().decode(errors="replace") for path in files)


def test_no_secret_reaches_a_file_or_a_stream(monkeypatch):
    variables = {"SEARCH": SECRET, "PGPASSWORD": "hunter2", "API_KEY_PROD": "hunter-3-prod"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    scripted_project(40)
    write("rag.py", RAISES)
    write(
        "ragci.yaml",
        """
        adapter:
          file: rag.py
          query:
            a: ${oc.env:SEARCH}
            b: ${oc.env:UNSET_TOKEN,hunter-4-default}
            openaiApiKey: hunterfive
            db: Server=db;Uid=app;Pwd=hunter6;
        """,
    )
    reports = "report=[markdown,json,html,junit]"
    commands = [["baseline"], ["gate", reports], ["gate", "format=json"], ["--cfg", "job"]]
    commands += [["--cfg", "job", "--resolve"], ["sweep", "adapter.query.top_k=1,2", reports]]
    shown = ""
    for command in commands:
        shown += ragci(*command).text + everything_written()
    assert "ValueError" in shown
    assert "hunter" not in shown


@pytest.mark.parametrize(
    "config",
    [
        {"OpenAI-API-KEY": "hunter"},
        {"dbPassword": 20240607},
        {"token_prod": "hunter22"},
        {"clientsecret": "hunter"},
        {"anything": "sk-hunter0123456789abcdef"},
        {"headers": {"X-Team": "Bearer hunter-22"}},
        {"url": "https://app:a@hunter@db/x"},
        {"url": "https://db/x?v=1&accessToken=hunter22&sig=hunter%3D"},
        {"url": "postgres://${oc.env:USER}:hunter@db/x"},
        {"dsn": "host=db password='a hunter' user=app"},
        {"dsn": "Driver={x};PWD={a;hunter}"},
        {"dsn": "app:hunter@tcp(db:3306)/x"},
        {"dsn": "AccountName=a;AccountKey=hunter22==;"},
        {"body": '{"apiKey": "hunter22"}'},
        {"command": ["search", "--api-key", "hunter", "--password=hunter"]},
        {"command": "search --token hunter22 --top 5"},
    ],
    ids=str,
)
def test_a_typed_credential_is_not_stored(config):
    stored = hidden(config)
    assert "hunter" not in str(stored)
    assert "2024" not in str(stored)
    assert hidden(stored) == stored


def test_what_only_looks_like_a_credential_is_stored():
    config = {
        "max_tokens": 4096,
        "tokenizer": "cl100k_base",
        "api_key_env": "OPENAI_API_KEY",
        "textKey": "content",
        "slices": ["auth=single_sign_on"],
        "url": "http://localhost:8000/@me?q=$question&key=${oc.env:KEY}",
        "prompt": "Forgot your password: reset it. Basic information follows.",
    }
    assert hidden(config) == config


@pytest.mark.parametrize("spell", [str, repr, ascii, json.dumps, quote_plus])
def test_a_secret_is_found_however_it_is_escaped(spell):
    remember(SECRET)
    assert redact(spell(SECRET)).strip("'\"") == "***"


@pytest.mark.parametrize(
    ("key", "value"),
    [("api_key", "hunter"), ("index_path", "correcthorsebattery"), ("path", "/hooks/T01/B02/x9Y")],
)
def test_a_short_secret_or_one_under_a_harmless_key_is_hidden(monkeypatch, key, value):
    monkeypatch.setenv("SETTING", value)
    remember_config({key: "${oc.env:SETTING}"})
    assert redact(f"refused {value}") == "refused ***"


def test_harmless_variables_do_not_garble_reports(monkeypatch):
    values = {"top_k": "1000", "stage": "test", "corpus.path": "docs/manual"}
    for key, value in values.items():
        monkeypatch.setenv(f"MY_{key}", value)
    remember_config({key: f"${{oc.env:MY_{key}}}" for key in values} | {"sort_key": "date"})
    text = " ".join([*values.values(), "date", str(Path.cwd())])
    assert redact(text) == text


def test_a_secret_that_an_older_baseline_holds_is_not_quoted():
    scripted_project(12)
    ragci("baseline", "adapter.query.openaiApiKey=hunter22")
    path = Path(".ragci/baseline.json")
    path.write_text(path.read_text("utf-8").replace("***", "hunter22"), "utf-8")
    done = ragci("gate", "format=json")
    assert "openaiApiKey" in done.out
    assert "hunter" not in done.text
