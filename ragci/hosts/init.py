"""`ragci init`: a project for the documents at hand, or a starter, and a host's CI files."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeAlias

from ragci.engine.project import Project
from ragci.errors import InputError, missing_extra
from ragci.hosts.ci_files import LAST_STEPS, as_yaml, ci_files, outdated_copies, warning
from ragci.hosts.discovery import Documents, find_documents
from ragci.io import git
from ragci.io.corpus import Selection, file_names
from ragci.io.documents import READERS
from ragci.io.files import IGNORE_RULES, STATE_DIR, Root, read_text, write_text
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Block, Commands, Paragraph, View
from ragci.samples import SAMPLES
from ragci.text.wording import count, some

Scaffold: TypeAlias = tuple[dict[str, str], list[Block]]
"""The text of each file, by its path from the root, and advice."""
_ADAPTER = "ragci_adapter.py"
_HEADER = """\
# Any key can also be set on the command line: ragci gate adapter.query.top_k=3
# `ragci gate --help` lists the keys.
"""
_READ_BY_THE_EXTRA = {".pdf": "pypdfium2", ".docx": "docx", ".html": "bs4", ".htm": "bs4"}


def execute(project: Project, is_dry_run: bool = False) -> Outcome:
    """A file that already exists is kept as it is."""
    root = project.root
    files, advice = _scaffold(project)
    kept = [name for name in files if (root / name).exists() or (root / name).is_symlink()]
    new = [name for name in files if name not in kept]
    lines = [f"{'Would write' if is_dry_run else 'Wrote'} {name}" for name in new]
    lines += [f"Kept {name}, which already exists" for name in kept]
    blocks: list[Block] = [*map(Paragraph, lines), *advice]
    warnings = [p.text for p in advice if isinstance(p, Paragraph) and p.tone == "warning"]
    summary: dict[str, Any] = {"written": new, "kept": kept, "warnings": warnings}
    if is_dry_run:
        return planned("a ragci project", blocks, **summary)
    for name in new:
        write_text(root / name, files[name])
    return Outcome(summary, View("A ragci project", "plain", blocks))


plan = partial(execute, is_dry_run=True)


def _scaffold(project: Project) -> Scaffold:
    root, settings, corpus = project.root, project.settings, project.settings.corpus
    configs = [name for name in ("ragci.yaml", "ragci.yml") if (root / name).exists()]
    pipeline = [name for name in (_ADAPTER, settings.golden.path) if (root / name).exists()]
    documents = None
    if corpus.path is not None:
        documents = Documents(corpus.path, list(corpus.include), list(corpus.exclude))
    elif not configs:
        documents = find_documents(root)
    names = _names(root, documents) if documents else []
    is_starter = not (configs or documents or len(pipeline) == 2)
    if configs:
        # These exist, so they are only listed as kept.
        files, advice = dict.fromkeys([*configs, *pipeline], ""), list[Block]()
    elif is_starter:
        files, advice = _starter(root)
    else:
        files, advice = _own_project(project, documents, names)
    files[f"{STATE_DIR}/.gitignore"] = f"{IGNORE_RULES}!.gitignore\n"
    libraries = {_READ_BY_THE_EXTRA.get(Path(name).suffix.lower(), "") for name in names} - {""}
    if not all(map(find_spec, libraries)):
        advice.append(warning(str(missing_extra("Reading these documents", "documents"))))
    if settings.init.ci:
        for_ci, ci_advice = ci_files(root, settings, needs_extra=bool(libraries))
        files |= for_ci
        advice += ci_advice
    return files, [*advice, *outdated_copies(root), *_next_step(project, is_starter)]


def _next_step(project: Project, is_starter: bool) -> list[Block]:
    settings = project.settings
    if is_starter:
        return [
            Paragraph("Record a baseline, then see what the gate says to a change:"),
            Commands(["ragci baseline", "ragci gate", "ragci gate adapter.index.chunk_size=20"]),
        ]
    if not settings.gate.against and not (project.root / settings.gate.baseline).exists():
        return [Paragraph("Next, record what the pipeline does today: `ragci baseline`")]
    if settings.init.ci:
        return [Paragraph(f"Next, commit these files, and {LAST_STEPS[settings.init.ci]}.")]
    return [Paragraph("Next, compare the pipeline with its baseline: `ragci gate`")]


def _names(root: Root, documents: Documents) -> list[str]:
    """The files of a corpus, from the project's folder."""
    if not (root / documents.path).is_dir():
        return [documents.path]
    names = file_names(root / documents.path, Selection(documents.include, documents.exclude))
    readable = (name for name in names if Path(name).suffix.lower() in READERS)
    return [Path(documents.path, name).as_posix() for name in readable]


def _starter(root: Root) -> Scaffold:
    starter = SAMPLES / "starter"
    files = {
        "ragci.yaml": read_text(starter / "ragci.yaml"),
        _ADAPTER: read_text(starter / "ragci_adapter.py.txt"),
        "tests/golden.jsonl": read_text(starter / "golden.jsonl"),
    }
    # Starter documents must not mix with files that are already there.
    if (root / "tests/corpus").exists():
        return files, []
    for path in sorted((starter / "corpus").iterdir()):
        files[f"tests/corpus/{path.name}"] = read_text(path)
    return files, [Paragraph("No documents were found, so those in tests/corpus are a sample.")]


def _own_project(project: Project, documents: Documents | None, names: list[str]) -> Scaffold:
    root, advice = project.root, list[Block]()
    adapter = project.settings.adapter["file"] if project.is_typed("adapter.file") else _ADAPTER
    config: dict[str, Any] = {"adapter": {"file": adapter}}
    if documents:
        if not (root / documents.path).exists():
            raise InputError(f"corpus.path: there is no file or folder at {documents.path}.")
        config["corpus"] = {key: value for key, value in documents._asdict().items() if value}
        text = f"The corpus is {count(len(names), 'file')}: {some(names, 3)}. If your pipeline"
        advice.append(Paragraph(f"{text} searches others, change `corpus` in ragci.yaml."))
        if hidden := len(git.ignored_files(root, map(Path, names))):
            advice.append(warning(f"git ignores {hidden:,} of them, so CI has to fetch those."))
    if project.is_typed("golden.path"):
        config["golden"] = {"path": project.settings.golden.path}
    if not (root / adapter).exists():
        text = f"{adapter} is a keyword search that works as it stands."
        advice.append(Paragraph(f"{text} The gate tests your pipeline once you call it there."))
    # In a config, `${` starts a reference to another key.
    written = _HEADER + as_yaml(config).replace("${", "\\${")
    return {"ragci.yaml": written, adapter: read_text(SAMPLES / "adapter.py.txt")}, advice
