"""Prints an outcome on stdout."""

import json
from typing import TextIO

import msgspec

from ragci.commands.context import Outcome
from ragci.report.terminal import print_view


def print_outcome(outcome: Outcome, style: str, out: TextIO) -> None:
    if style == "json":
        # Written as ASCII, it reads the same in any console encoding.
        print(json.dumps(msgspec.json.decode(msgspec.json.encode(outcome.data))), file=out)
    elif style == "yaml":
        import yaml

        yaml.safe_dump(outcome.data, out, allow_unicode=True, sort_keys=False)
    else:
        print_view(outcome.view, out)
    out.flush()
