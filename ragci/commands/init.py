"""`ragci init`"""

from pathlib import Path

from ragci import samples
from ragci.commands.context import Context, Outcome
from ragci.report.view import Block, Commands, Paragraph, View
from ragci.store.files import STATE_DIR, read_text, write_text

_STARTER = Path(samples.__file__).with_name("starter")
_IGNORE_RULES = "# Only the baseline belongs in git.\n*\n!.gitignore\n!baseline.json\n"


def execute(context: Context) -> Outcome:
    files = {
        Path("ragci.yaml"): read_text(_STARTER / "ragci.yaml"),
        Path("ragci_adapter.py"): read_text(_STARTER / "ragci_adapter.py.txt"),
        Path("tests/golden.jsonl"): read_text(_STARTER / "golden.jsonl"),
        STATE_DIR / ".gitignore": _IGNORE_RULES,
    }
    # Starter documents must not mix with a corpus that is already there.
    if not Path("tests/corpus").exists():
        documents = sorted((_STARTER / "corpus").iterdir())
        files |= {Path("tests/corpus", path.name): read_text(path) for path in documents}
    if Path("ragci.yml").exists():
        del files[Path("ragci.yaml")]
    kept = [path.as_posix() for path in files if path.exists() or path.is_symlink()]
    written = [path.as_posix() for path in files if path.as_posix() not in kept]
    if not context.settings.dry_run:
        for name in written:
            write_text(Path(name), files[Path(name)])
    verb = "Would write" if context.settings.dry_run else "Wrote"
    blocks: list[Block] = [Paragraph(f"{verb} {name}") for name in written]
    blocks += [Paragraph(f"Kept {name}, which already exists") for name in kept]
    blocks += [
        Paragraph("Record a baseline, then see what the gate says to a change:"),
        Commands(["ragci baseline", "ragci gate", "ragci gate adapter.index.chunk_size=20"]),
    ]
    return Outcome({"written": written, "kept": kept}, View("A ragci project", "plain", blocks))
