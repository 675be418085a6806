"""Shared by the tests: running ragci, and small projects to run it on."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import pytest

from ragci.cli.main import main

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs the public data in ../shared")
PROGRAM = [sys.executable, "-m", "ragci"]


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        """Both streams, with line breaks and padding as single spaces."""
        return " ".join(f"{self.out} {self.err}".split())


def ragci(*arguments):
    """In this process, which is quick."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stderr(err):
        code = main([str(argument) for argument in arguments], out)
    return Done(code, out.getvalue(), err.getvalue())


def ragci_process(*arguments, **options):
    """As a program of its own, for what depends on streams, signals or the environment."""
    command = [*PROGRAM, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, **options)
    return Done(done.returncode, done.stdout, done.stderr)


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def write_jsonl(path, rows):
    return write(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def numbered_cases(count, **fields):
    """Question `question 7` needs the whole document `d7`."""
    return [
        {"id": f"q{n}", "question": f"question {n}", "required_passages": [{"doc_id": f"d{n}"}]}
        | {name: value(n) for name, value in fields.items()}
        for n in range(count)
    ]


def scripted_project(count, **fields):
    """A pipeline that is right, but for the numbers in `adapter.query.miss` and `.fail`."""
    write_jsonl("tests/golden.jsonl", numbered_cases(count, **fields))
    write(
        "ragci.yaml",
        """
        adapter:
          file: rag.py
          query: {top_k: 5, miss: [], fail: []}
        """,
    )
    write(
        "rag.py",
        """
        class Scripted:
            def retrieve(self, query, index, config):
                number = int(query.split()[1])
                if number in config["fail"]:
                    raise ConnectionError("the index is down")
                first = "other" if number in config["miss"] else f"d{number}"
                return [{"doc_id": d, "text": f"text of {d}"} for d in [first, *"wxyz"]]
        """,
    )


def numbers(key, values):
    return f"adapter.query.{key}={json.dumps(list(values), separators=(',', ':'))}"


def holds(whole, part):
    """Whether JSON data has all that `part` has, at any depth. It may have more fields."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part
