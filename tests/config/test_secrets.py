import json
import subprocess
from pathlib import Path
from urllib.parse import quote_plus

import msgspec
import pytest

from ragci.gate.compare import PairResult
from ragci.io.secrets import hidden, mask_keys, masked_json, redact, remember, remember_config
from tests.llm.server import server  # noqa: F401
from tests.support import ragci, scripted_project, write

SECRET = "Zq7/hunter+2 é&"
KEY = "sk-proj-4fT9hunterQ2x8LmZ0b7Vc1Yw"
WRITTEN_BY_THE_USER = ("ragci.yaml", "rag.py")
REPORTS = "report=[markdown,json,html,junit]"
RAISES = """
import json, os, urllib.parse
def retrieve(query, index, config):
    told = [*config.values(), os.environ["PGPASSWORD"], os.environ["API_KEY_PROD"]]
    if query.endswith(" 1"):
        raise ValueError(" ".join([repr(told), urllib.parse.quote_plus(str(config["a"]))]))
    return [{"doc_id": "d" + query.split()[1]}]
"""
RAISING_METRIC = """
class Mine:
    def score(self, case, trace):
        raise OSError("no login: password=" + "".join(["hun", "ter22"]))
"""


def git(*arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], text=True)


def everything_written():
    files = [
        path
        for path in Path().rglob("*")
        if path.is_file() and path.name not in WRITTEN_BY_THE_USER
    ]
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
    commands = [["baseline"], ["gate", REPORTS], ["gate", "format=json"], ["--cfg", "job"]]
    commands += [["--cfg", "job", "--resolve"], ["sweep", "adapter.query.top_k=1,2", REPORTS]]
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
        {"acme_key": "9f3hunter7c21ab4"},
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
        "sort_key": "publication_date_desc",
        "rank_key": "publishedAt",
        "cache_key": "title_bm25_v2",
        "eos_token": "</s>",
        "first_pass": "bm25",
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
    write(
        "ragci.yaml", "adapter: {file: rag.py, query: {miss: [], fail: [], openaiApiKey: hunter22}}"
    )
    ragci("baseline")
    scripted_project(12)
    path = Path(".ragci/baseline.json")
    path.write_text(path.read_text("utf-8").replace("***", "hunter22"), "utf-8")
    done = ragci("gate", "format=json")
    assert "openaiApiKey" in done.out
    assert "hunter" not in done.text


QUOTES = f"""
import os
def retrieve(query, index, config):
    print("using", config["pin"], os.environ["SEARCH_API_KEY"])
    text = f"Log in with {KEY} or {{os.environ['SEARCH_API_KEY']}}."
    return [{{"doc_id": "d" + query.split()[1], "text": text, "metadata": {{"key": "{KEY}"}}}}]

def answer(query, trace, config):
    if query.endswith(" 5") and os.environ.get("STOP"):
        raise KeyboardInterrupt
    return f"Use {KEY}, {{config['pin']}}, {{config['word']}} and {{config['model']}}."
"""
QUOTED = {"A": "7391046", "B": "marmots", "C": "acme-ft-v3", "SEARCH_API_KEY": "hunter-2-search"}


@pytest.fixture
def quoting_pipeline(monkeypatch):
    for name, value in QUOTED.items():
        monkeypatch.setenv(name, value)
    scripted_project(8, reference_answer=lambda _: "use", must_not_contain=lambda _: ["Q2x8LmZ0"])
    write("rag.py", QUOTES)
    write(
        "ragci.yaml",
        """
        adapter:
          file: rag.py
          query: {pin: '${oc.decode:${oc.env:A}}', word: '${oc.env:B}', model: '${oc.env:C}'}
          index: {again: '${adapter.query.pin}'}
        metrics: {names: [checks, token_f1]}
        runner: {concurrency: 1}
        """,
    )


def assert_nothing_leaked(shown):
    text = shown + everything_written()
    assert [secret for secret in (KEY, *QUOTED.values()) if secret in text] == []


def test_what_a_pipeline_quotes_reaches_no_file(quoting_pipeline, server):  # noqa: F811
    server.reply = lambda _: {"explanation": f"It gives away {KEY}.", "score": 2}
    judged = ["judge=helpfulness", *server.overrides("openai")]
    done = [ragci("baseline"), ragci("gate", REPORTS), ragci("run", REPORTS, *judged)]
    assert [each.code for each in done] == [0, 0, 0]
    assert "Log in with sk-***" in Path(".ragci/run.json").read_text(encoding="utf-8")
    assert_nothing_leaked("".join(each.text for each in done))


def test_no_piece_of_a_key_is_listed_as_an_unsupported_word():
    scripted_project(2)
    write(
        "rag.py",
        """
        def retrieve(query): return [{"doc_id": "d1", "text": "Log in."}]
        def answer(query): return "Use sk-proj-Ab9hunterQ2x8--LmZ0b7_a_Vc1Yw-7-hunterZ"
        """,
    )
    write("ragci.yaml", "adapter: {file: rag.py}")
    assert ragci("run", "metrics.primary=word_support").code == 0
    assert "Not in the retrieved text" in everything_written()
    assert "hunter" not in everything_written()


def test_what_a_judge_says_of_each_question_is_masked():
    remember("7391046")
    said = PairResult("7391046", "A", True, True, "It gives away 7391046.")
    result = msgspec.defstruct("Result", ["questions"])([said])
    [stored] = json.loads(masked_json(result))["questions"]
    assert (stored["id"], stored["explanation"]) == ("7391046", "It gives away *******.")


def test_a_key_of_the_environment_stays_out_of_imported_traffic(monkeypatch):
    monkeypatch.setenv("SEARCH_TOKEN", "q9Xhunter7Lm2Zp4Rw8")
    write("asked.log", "Why is q9Xhunter7Lm2Zp4Rw8 refused?")
    done = ragci("golden", "import", "golden.source=asked.log", "golden.accept_all=true")
    assert "Why is ***" in Path("tests/golden.jsonl").read_text("utf-8")
    assert "hunter" not in done.text


def test_masking_changes_no_score(quoting_pipeline, monkeypatch):
    def means(*arguments):
        metrics = ragci("run", "format=json", *arguments).json["metrics"]
        return [metrics[name]["mean"] for name in ("recall@5", "checks", "token_f1")]

    expected = [1, 0, pytest.approx(2 / 7)]
    assert means() == expected
    assert means("gate.run=.ragci/run.json", "metrics.names=[checks,token_f1,hit@1]") == expected
    monkeypatch.setenv("STOP", "1")
    assert ragci("run").code == 130
    assert list(Path(".ragci/unfinished").iterdir())
    assert_nothing_leaked("")
    monkeypatch.delenv("STOP")
    assert means("--resume") == expected


@pytest.mark.parametrize(
    "text",
    [
        f"Why does {KEY} fail?",
        "curl -H 'Authorization: Bearer 8fj3hunter29dk4Xa'",
        "I set api_key=9f3hunter7c21ab4.",
        "postgres://app:hunter@db/x",
        "redis://:hunter@db",
        '{"apiKey": "9f3hunter7c21ab4"}',
        "-----BEGIN RSA PRIVATE KEY-----\nMIIEowIBAAKCAQEAhunter0123456789abcdefgh\n-----END",
        "token ghp_hunter0123456789abcdefABCDEF",
    ],
    # pytest puts a test's id in the environment, from where the key would be known.
    ids=lambda text: text[:5],
)
def test_a_key_in_text_becomes_as_many_stars(text):
    assert "hunter" not in mask_keys(text)
    assert len(mask_keys(text)) == len(text)
    assert json.loads(masked_json([text])) == [mask_keys(text)]


@pytest.mark.parametrize(
    "text",
    [
        "Set api_key=YOUR_API_KEY, or send Authorization: Bearer YOUR_TOKEN_HERE.",
        "token = get_access_token(user)",
        "The task-based-risk-assessment-2024 uses sk-learn.",
        "Clone ssh://git@example.com/a/b.git, or write to help@example.com.",
        "What is the primary key: customer_id_2024?",
        "Basic Authentication is off.",
    ],
)
def test_a_manuals_text_stays(text):
    assert mask_keys(text) == text


@pytest.mark.parametrize(
    "commands",
    [
        ["run"],
        ["gate gate.against=main"],
        ["baseline gate.baseline=evals/base.json", "diff gate.baseline=evals/base.json"],
    ],
    ids=lambda commands: commands[0],
)
def test_git_sees_no_chunk_whatever_command_comes_first(commands):
    scripted_project(12)
    write(".gitignore", "__pycache__")
    git("init", "-qb", "main")
    git("add", "-A")
    git("commit", "-qm", "Start")
    for command in commands:
        done = ragci(*command.split())
        assert done.code == 0, done.text
    git("add", "-A")
    assert "text of d1" in everything_written()
    assert "text of d1" not in git("diff", "--cached")


@pytest.mark.slow
def test_a_password_in_the_merge_bases_error_is_hidden():
    scripted_project(12)
    working = Path("rag.py").read_text("utf-8")
    write("rag.py", 'raise RuntimeError("no login: password=" + "".join(["hun", "ter22"]))')
    git("init", "-qb", "main")
    git("add", "-A")
    git("commit", "-qm", "Start")
    git("checkout", "-qb", "repair")
    write("rag.py", working)
    done = ragci("gate", "gate.against=main", REPORTS)
    assert "no login" in done.text
    assert "hunter" not in done.text + everything_written()


def test_a_password_in_a_metrics_error_is_hidden():
    scripted_project(12)
    write("mine.py", RAISING_METRIC)
    write("ragci.yaml", "{adapter: {file: rag.py}, metrics: {custom: {m: {_target_: mine.Mine}}}}")
    done = ragci("run", REPORTS)
    assert "no login" in everything_written()
    assert "hunter" not in done.text + everything_written()


def test_a_rewritten_file_keeps_its_mode():
    scripted_project(12)
    ragci("run")
    Path(".ragci/run.json").chmod(0o600)
    ragci("run")
    assert Path(".ragci/run.json").stat().st_mode & 0o777 == 0o600
