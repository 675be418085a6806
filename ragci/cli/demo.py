"""`ragci demo`: real commands on made-up data, in a folder that is removed afterwards."""

from tempfile import TemporaryDirectory

from msgspec.structs import replace

from ragci.cli.arguments import parse
from ragci.cli.dispatch import dispatch, exit_code
from ragci.engine.project import Project
from ragci.gate.decision import Decision
from ragci.io.files import Root, write_text
from ragci.model.golden_file import read_golden, write_golden
from ragci.report.console import QuietConsole
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.samples.stations import write_stations

_PROJECT = """\
corpus: {path: corpus.jsonl}
golden: {path: golden.jsonl}
metrics: {primary: recall@3, names: []}
adapter: {index: {chunk_size: 240}}
"""
_CHANGE = "adapter.index.chunk_size=120"


def execute(project: Project) -> Outcome:
    with TemporaryDirectory() as folder:
        root = Root(folder)
        _, golden = write_stations(root.folder)
        write_text(root / "ragci.yaml", _PROJECT)
        cases = read_golden(golden)
        full, blocked = _gate(root)
        worse = {change.id for change in full.worse}
        unharmed = [case for case in cases if case.id not in worse]
        write_golden(golden, [*unharmed[:5], next(case for case in cases if case.id in worse)])
        small, let_through = _gate(root)
    blocks = [
        Paragraph(
            f"{len(cases)} generated documents, {len(cases)} questions, BM25, and a baseline at "
            "chunk size 240. Someone halves the chunk size:"
        ),
        *blocked,
        Paragraph("Now the same change, seen through only six of those questions:"),
        *let_through,
        Paragraph(
            "One question in six could be luck, so the gate doesn't block. It says what it can't "
            "rule out instead. Try it on your own pipeline:"
        ),
        Commands(["ragci init"]),
    ]
    return Outcome({"full": full, "six_questions": small}, View("ragci demo", "plain", blocks))


def _gate(root: Root) -> tuple[Decision, list[Block]]:
    """Record a baseline, and gate the change. The blocks show what a user would see."""
    dispatch(parse(["baseline"]), QuietConsole(), root)
    gate, _ = dispatch(parse(["gate", _CHANGE]), QuietConsole(), root)
    assert isinstance(gate.data, Decision)
    return gate.data, [
        Commands([f"$ ragci gate {_CHANGE}"]),
        Paragraph(gate.view.title, gate.view.tone),
        *(replace(b, short=3) if isinstance(b, Table) else b for b in gate.view.blocks),
        Paragraph(f"Exit code {exit_code(gate)}\n", gate.view.tone),
    ]
