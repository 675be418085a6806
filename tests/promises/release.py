"""The release that `.ci/steps/25-promises.sh` has unpacked, and installed in `venv` beside it."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(os.environ.get("RELEASE", "no release"))
MARKS = [
    pytest.mark.slow,
    pytest.mark.skipif(not SOURCE.is_dir(), reason="needs a release: see .ci/steps/25-promises.sh"),
]
_RUNNER = """
import io, json, sys
from ragci.cli.main import main

done = []
for arguments in json.loads(sys.argv[1]):
    out = io.StringIO()
    done.append([main([*arguments, "format=json"], out), json.loads(out.getvalue())])
print(json.dumps(done))
"""


def python(program, *arguments):
    """What a program prints as JSON, run with the release."""
    command = [SOURCE.absolute() / "venv/bin/python", "-c", program, *arguments]
    return json.loads(subprocess.check_output(command))


def run(*commands):
    """Each command's exit code and JSON. One process runs them all, which saves its start."""
    return python(_RUNNER, json.dumps([command.split() for command in commands]))


def user_docs():
    pages = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/*.md"))]
    return "\n".join(page.read_text("utf-8") for page in pages if page.name != "architecture.md")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", user_docs(), re.M | re.S)


def code_spans():
    return re.findall(r"`([^`\n]+)`", re.sub(r"```.*?```", "", user_docs(), flags=re.S))
