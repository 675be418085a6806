"""What the `golden` commands share: their files, and the commands that they suggest."""

import shlex
from pathlib import Path

from ragci.commands.context import Context
from ragci.core.errors import InputError
from ragci.core.protocols import Corpus
from ragci.store.corpus import open_corpus
from ragci.store.packaged import packaged_config


def required_corpus(context: Context, command: str) -> Corpus:
    corpus = open_corpus(context.settings.corpus, context.console.warn)
    if corpus is None:
        raise InputError(f"`ragci {command}` needs the documents. Set corpus.path.")
    return corpus


def other_source(context: Context) -> Path | None:
    """`golden.source`, unless that is the golden set itself."""
    golden = context.settings.golden
    if golden.source is None or Path(golden.source).resolve() == Path(golden.path).resolve():
        return None
    return Path(golden.source)


def command_line(context: Context, words: str, *overrides: str) -> str:
    """A command on the same golden set and corpus."""
    golden, corpus = context.settings.golden.path, context.settings.corpus.path
    same = [] if golden == packaged_config("golden/default")["path"] else [f"golden.path={golden}"]
    same += [] if corpus is None else [f"corpus.path={corpus}"]
    return shlex.join(["ragci", *words.split(), *same, *overrides])
