"""A parameter that the adapter never reads is an error, and one that it may read never is."""

from pathlib import Path

import pytest

from ragci.adapters.pipeline import Pipeline
from ragci.adapters.python import from_file
from ragci.engine.parameters import names_read
from tests.support import numbered_cases, ragci, write, write_jsonl

HELPERS = """
import functools, json, types, app

def search(query, options):
    return options["size"]

def traced(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)
    return wrapper
"""
METHOD = """
class Pipeline:
    def _search(self, *, params):
        return params.get("size")

    def retrieve(self, query, index, config):
        {}
"""


def read_by(source):
    write("app.py", "def search(query, config):\n    return 'size' in config")
    write("rag.py", HELPERS + source)
    return names_read(Pipeline(from_file("rag.py")))


@pytest.mark.parametrize(
    "body",
    [
        'return config["size"] if query == "rare" else []',
        'return [config.get("size", 3) for _ in query]',
        "return search(query, config)",
        "return app.search(query, config=config)",
        "return self._search(params=config)",
        'options = dict(config); return options["size"]',
        'config = config.copy(); return config.pop("size")',
        'return search(query, {"size": 3, **config})',
        'options = {"size": 3} | (config or {}); return search(query, options)',
    ],
)
def test_what_is_read_is_found_through_calls_and_copies(body):
    assert read_by(METHOD.format(body)) == {"size"}


@pytest.mark.parametrize(
    "body",
    [
        "return dict(config)",
        "return config.copy()",
        "return {**config}",
        "return search(**config)",
        "return json.dumps(config)",
        "return types.SimpleNamespace(**config)",
        "self.config = config",
        "options = config or {}; return options",
        "global kept; kept = config",
        "return {'config': config}",
        "return config[query]",
        "return index.search(query, config)",
        "return self.store.search(config)",
        "return super().retrieve(query, index, config)",
        "return f'{config}'",
        "return locals()",
        "search = index; return search(query, config)",
        "return search({}.get('size', config), 1)",
    ],
)
def test_an_unknown_use_may_read_anything(body):
    assert read_by(METHOD.format(body)) is None


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("def retrieve(query): pass", set()),
        ("def retrieve(query, idx, cfg): return idx.search(cfg['k'])", {"k"}),
        ("def retrieve(query, history, index, cfg): return cfg['k']", {"k"}),
        ("def retrieve(query, config, history): return config['k']", {"k"}),
        ("def build_index(corpus, c): c['size']\ndef retrieve(query): pass", {"size"}),
        ("def retrieve(*arguments): return arguments[2]['k']", None),
        ("@traced\ndef retrieve(query, index, config): pass", None),
    ],
)
def test_other_signatures(source, names):
    assert read_by(source) == names


@pytest.fixture
def deaf_project():
    write_jsonl("tests/golden.jsonl", numbered_cases(8))
    write("ragci.yaml", "adapter: {file: rag.py}")
    write(
        "rag.py",
        """
        def build_index(corpus, config):
            open("built", "w").close()
            return config.get("chunk_size")

        def retrieve(query, index, config):
            return [{"doc_id": "d1", "text": "text"}]
        """,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["baseline", "adapter.index.overlap=20"],
        ["run", "+experiment=mine.yaml"],
        ["-m", "adapter.index.overlap=1,2"],
        ["+experiment=chunking"],
    ],
)
def test_it_is_refused_before_anything_is_built(deaf_project, arguments):
    write("mine.yaml", "adapter: {index: {overlap: 20}}")
    done = ragci(*arguments)
    assert done.code == 64
    assert "never reads adapter.index.overlap" in done.text
    assert not Path("built").exists()


def test_the_advice_for_a_sweep_works(deaf_project):
    assert ragci("+experiment=chunking", "~adapter.index.overlap", "dry_run=true").code == 0


def test_a_parameter_may_feed_another_and_an_idle_top_k_is_not_reported(deaf_project):
    write("ragci.yaml", "adapter: {file: rag.py, index: {n: 1, chunk_size: '${.n}'}}")
    done = ragci("run", "adapter.index.n=2")
    assert done.code == 0
    assert "top_k" not in done.text


def test_a_top_k_that_was_never_read_has_no_value_in_the_baseline(deaf_project):
    ragci("baseline")
    write("ragci.yaml", "adapter: {file: rag.py, query: {top_k: 5}}")
    assert ragci("gate", "format=json").json["changed_settings"] == []
    write("rag.py", "def retrieve(query, config): return [{'doc_id': 'd1'}][: config['top_k']]")
    changes = ragci("gate", "format=json").json["changed_settings"]
    assert {"key": "adapter.query.top_k", "before": None, "after": 5} in changes
