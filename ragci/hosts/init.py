"""`ragci init`: a project for the documents at hand, or a starter, and a host's CI files."""

import json
import re
from dataclasses import dataclass, field
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from ragci.config.packaged import CONF
from ragci.config.settings import Settings
from ragci.engine.project import Project
from ragci.errors import InputError, missing_extra
from ragci.hosts import github, gitlab
from ragci.io import git
from ragci.io.corpus import Selection, file_names
from ragci.io.discovery import Documents, find_documents
from ragci.io.documents import READERS
from ragci.io.files import IGNORE_RULES, STATE_DIR, Root, read_text, write_text
from ragci.io.secrets import redact
from ragci.report.outcome import Outcome, planned
from ragci.report.view import Block, Commands, Paragraph, View
from ragci.samples import SAMPLES
from ragci.text.wording import count, some

_HOSTS = {"gitlab": gitlab, "github": github}
_ADAPTER = "ragci_adapter.py"
_CONFIG = """\
# Any key can also be set on the command line: ragci gate adapter.query.top_k=3
# `ragci gate --help` lists the keys.
"""
_READ_BY_THE_EXTRA = {".pdf": "pypdfium2", ".docx": "docx", ".html": "bs4", ".htm": "bs4"}
_VARIABLE = re.compile(r"\$(?:([A-Z_][A-Z0-9_]*)\b|\{(\w+)\})")
_ON_THIS_MACHINE = re.compile(
    r"file:|^([/~]|\.\./|[A-Za-z]:[/\\])|[/@](localhost|127\.0\.0\.1)[:/]"
)


@dataclass
class Scaffold:
    root: Root
    new: dict[str, str] = field(default_factory=dict)
    """The text of each file to write, by its path from the root."""
    kept: list[str] = field(default_factory=list)
    advice: list[Block] = field(default_factory=list)

    def add(self, name: str, text: str) -> None:
        """A file that already exists is kept as it is."""
        if (self.root / name).exists() or (self.root / name).is_symlink():
            self.kept.append(name)
        else:
            self.new[name] = text

    def existing(self, name: str) -> str | None:
        return read_text(self.root / name) if (self.root / name).is_file() else None

    def say(self, text: str) -> None:
        self.advice.append(Paragraph(text))

    def warn(self, text: str) -> None:
        self.advice.append(Paragraph(text, "warning"))

    @property
    def summary(self) -> dict[str, Any]:
        warnings = [p.text for p in self.advice if isinstance(p, Paragraph) and p.tone == "warning"]
        return {"written": list(self.new), "kept": self.kept, "warnings": warnings}

    def describe(self, verb: str) -> list[Block]:
        lines = [f"{verb} {name}" for name in self.new]
        lines += [f"Kept {name}, which already exists" for name in self.kept]
        return [*map(Paragraph, lines), *self.advice]


def execute(project: Project) -> Outcome:
    files = _scaffold(project)
    for name, text in files.new.items():
        write_text(project.root / name, text)
    return Outcome(files.summary, View("A ragci project", "plain", files.describe("Wrote")))


def plan(project: Project) -> Outcome:
    files = _scaffold(project)
    return planned("a ragci project", files.describe("Would write"), **files.summary)


def _scaffold(project: Project) -> Scaffold:
    root, settings, files = project.root, project.settings, Scaffold(project.root)
    config = next((name for name in ("ragci.yaml", "ragci.yml") if (root / name).exists()), None)
    corpus = settings.corpus
    documents = None
    if corpus.path is not None:
        documents = Documents(corpus.path, list(corpus.include), list(corpus.exclude))
    elif not config:
        documents = find_documents(root)
    names = _names(root, documents) if documents else []
    has_pipeline = (root / _ADAPTER).exists() and (root / settings.golden.path).exists()
    is_starter = not (config or documents or has_pipeline)
    if config:
        own_files = (config, _ADAPTER, settings.golden.path)
        files.kept += [name for name in own_files if (root / name).exists()]
    elif is_starter:
        _add_starter(files)
    else:
        _add_project(files, project, documents, names)
    files.add(f"{STATE_DIR}/.gitignore", f"{IGNORE_RULES}!.gitignore\n")
    libraries = {_READ_BY_THE_EXTRA.get(Path(name).suffix.lower(), "") for name in names} - {""}
    if not all(map(find_spec, libraries)):
        files.warn(str(missing_extra("Reading these documents", "documents")))
    if settings.init.ci:
        _add_ci(files, settings, needs_extra=bool(libraries))
    _check_copies(files)
    files.advice += _next_step(root, settings, is_starter)
    return files


def _next_step(root: Root, settings: Settings, is_starter: bool) -> list[Block]:
    if is_starter:
        return [
            Paragraph("Record a baseline, then see what the gate says to a change:"),
            Commands(["ragci baseline", "ragci gate", "ragci gate adapter.index.chunk_size=20"]),
        ]
    if not settings.gate.against and not (root / settings.gate.baseline).exists():
        return [Paragraph("Next, record what the pipeline does today: `ragci baseline`")]
    if settings.init.ci:
        return [Paragraph(f"Next, commit these files, and {_HOSTS[settings.init.ci].LAST_STEP}.")]
    return [Paragraph("Next, compare the pipeline with its baseline: `ragci gate`")]


def _names(root: Root, documents: Documents) -> list[str]:
    """The files of a corpus, from the project's folder."""
    if not (root / documents.path).is_dir():
        return [documents.path]
    names = file_names(root / documents.path, Selection(documents.include, documents.exclude))
    readable = (name for name in names if Path(name).suffix.lower() in READERS)
    return [Path(documents.path, name).as_posix() for name in readable]


def _add_starter(files: Scaffold) -> None:
    starter = SAMPLES / "starter"
    files.add("ragci.yaml", read_text(starter / "ragci.yaml"))
    files.add(_ADAPTER, read_text(starter / "ragci_adapter.py.txt"))
    files.add("tests/golden.jsonl", read_text(starter / "golden.jsonl"))
    # Starter documents must not mix with files that are already there.
    if not (files.root / "tests/corpus").exists():
        for path in sorted((starter / "corpus").iterdir()):
            files.add(f"tests/corpus/{path.name}", read_text(path))
        files.say("No documents were found here, so those in tests/corpus are a sample.")


def _add_project(
    files: Scaffold, project: Project, documents: Documents | None, names: list[str]
) -> None:
    adapter = project.settings.adapter["file"] if project.is_typed("adapter.file") else _ADAPTER
    config: dict[str, Any] = {"adapter": {"file": adapter}}
    if documents:
        if not (files.root / documents.path).exists():
            raise InputError(f"corpus.path: there is no file or folder at {documents.path}.")
        config["corpus"] = {key: value for key, value in documents._asdict().items() if value}
        files.say(
            f"The corpus is {count(len(names), 'file')}: {some(names, 3)}. "
            "If your pipeline searches others, change `corpus` in ragci.yaml."
        )
        if hidden := git.ignored_files(files.root, map(Path, names)):
            files.warn(f"git ignores {len(hidden):,} of them, so a CI job has to fetch those.")
    if project.is_typed("golden.path"):
        config["golden"] = {"path": project.settings.golden.path}
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=10_000)
    # In a config, `${` starts a reference to another key.
    files.add("ragci.yaml", _CONFIG + text.replace("${", "\\${"))
    files.add(adapter, read_text(SAMPLES / "adapter.py.txt"))
    if adapter in files.new:
        files.say(
            f"{adapter} is a keyword search that works as it stands. The gate tests your pipeline "
            "once you call it there."
        )


def _add_ci(files: Scaffold, settings: Settings, needs_extra: bool) -> None:
    host, root = _HOSTS[str(settings.init.ci)], files.root
    source = settings.init.source or _installed_from()
    _check_source(files, source)
    # A GitHub workflow doesn't expand variables in an action's inputs.
    install = source if host is gitlab else _VARIABLE.sub(r"${{ secrets.\1\2 }}", source)
    if needs_extra and re.match(r"[\w+]+://", source):
        install = f"ragci[documents] @ {install}"
    inputs: dict[str, Any] = {
        "install": install,
        "directory": root.folder.relative_to(root.repository).as_posix(),
        "baseline": settings.gate.baseline,
    }
    if settings.gate.against:
        inputs["against"] = True
    pipeline = _at_the_top(root, host.PIPELINE)
    files.add(pipeline, host.pipeline(root, inputs))
    files.add(_at_the_top(root, host.COPY), _template(host.TEMPLATE))
    existing = files.existing(pipeline)
    # A new template gives keys to ragci that an older one refuses.
    if existing and "install:" in existing and install and install not in existing:
        files.say(f"The job must install this version too. In {pipeline}, set `install` to:")
        files.advice.append(Commands([install]))
    files.advice += host.advice(root, inputs, existing)


def _check_copies(files: Scaffold) -> None:
    for name, host in _HOSTS.items():
        copy = _at_the_top(files.root, host.COPY)
        if files.existing(copy) not in (None, _template(host.TEMPLATE)):
            files.warn(
                f"{copy} is not this version's, and an older one lets a result that can't be "
                f"trusted merge. To renew it, delete it and run `ragci init init.ci={name}`."
            )


def _at_the_top(root: Root, name: str) -> str:
    """CI files go to the top of the repository, of which the project may be one folder."""
    return "../" * len(root.folder.relative_to(root.repository).parts) + name


def _template(name: str) -> str:
    # The originals are beside conf/ in a checkout, and under _ci/ in a wheel.
    return read_text(CONF.parent / ("_ci" if CONF.name == "_conf" else "") / name)


def _check_source(files: Scaffold, source: str) -> None:
    # `git@host` names a user, and `name:$TOKEN@host` a variable.
    rest = re.sub(r"://(git|([^/:@]*:)?\$)@", "://", _VARIABLE.sub("$", source))
    if redact(rest) != rest:
        raise InputError(
            "init.source holds a password or token, which would be committed. "
            "Name a CI variable in its place, such as $DEPLOY_TOKEN."
        )
    fix = "Set the input `install` to an address such as git+https://HOST/PATH.git@COMMIT."
    if not source:
        files.warn(f"The CI job doesn't know where to install ragci from. {fix}")
    elif _ON_THIS_MACHINE.search(source):
        files.warn(f"{source} is on this machine, so a CI runner can't install from it. {fix}")
    elif "ssh://" in source:
        files.warn(f"{source} needs an SSH key, which a CI runner has only if you add one. {fix}")
    for name in dict.fromkeys(map("".join, _VARIABLE.findall(source))):
        if not name.startswith(("CI_", "GITHUB_")):
            files.say(f"Add {name} to the project's CI secrets or variables.")


def _installed_from() -> str:
    """The git URL and commit that pip installed this copy from, or nothing."""
    for distribution in distributions(name="ragci"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if vcs := origin.get("vcs_info"):
            return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return ""
