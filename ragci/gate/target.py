"""The branch that a change will be merged into, and what it holds."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ragci.config.packaged import packaged_config
from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.gate.acceptance import ACCEPTANCE, Acceptance, acceptance_path, baseline_digest
from ragci.io import git
from ragci.io.checkout import export
from ragci.io.files import Root, read_text

_CONFIG_FILES = ("*.yaml", "*.yml")


@dataclass(frozen=True)
class TargetBranch:
    project: Project
    ref: str
    tip: str
    merge_base: str | None
    """None where the histories don't meet, as in a shallow clone."""

    @property
    def base(self) -> str:
        return self.merge_base or self.tip

    @cached_property
    def at_tip(self) -> str | None:
        """The text of the baseline at the target's tip."""
        return self._baseline_at(self.tip)

    @cached_property
    def at_base(self) -> str | None:
        return self.at_tip if self.base == self.tip else self._baseline_at(self.base)

    def _baseline_at(self, commit: str) -> str | None:
        """A branch that gives the file another name is still held to the commit's own."""
        root = self.project.root
        text = git.file_at(root, commit, self.project.settings.gate.baseline)
        if text is None and not self.project.is_typed("gate.baseline"):
            with suppress(InputError):
                return git.file_at(root, commit, self.configured(commit).settings.gate.baseline)
        return text

    @property
    def has_moved(self) -> bool:
        """Whether the target's baseline has changed since the branch left it."""
        return not same_baseline(self.at_base, self.at_tip)

    def has_merged(self, acceptance: Acceptance, commit: str) -> bool:
        path = acceptance_path(self.project.settings.gate.baseline)
        return acceptance.baseline in (git.file_at(self.project.root, commit, path) or "")

    def questions(self) -> dict[str, str]:
        """The text of the merge base's questions by id, as far as it can be read."""
        text = git.file_at(self.project.root, self.base, self.project.settings.golden.path)
        with suppress(msgspec.DecodeError):
            rows = msgspec.json.Decoder(dict).decode_lines(text or "")
            return {str(row.get("id")): str(row.get("question", "")) for row in rows}
        return {}

    def configured(self, commit: str) -> Project:
        """The project as a commit's YAML files describe it. None of its code is imported."""
        project, top = self.project, git.top_folder(self.project.root)
        arguments = [a for a in project.arguments if "gate.allow_accept=" not in a]
        with tempfile.TemporaryDirectory() as folder:
            export(Root(top), commit, Path(folder), *_CONFIG_FILES)
            try:
                return project.compose(
                    Root(folder / project.root.folder.relative_to(top)), arguments
                )
            except InputError as error:
                problem = str(error).replace(f"{Path(folder).resolve()}/", "")
                raise InputError(f"The config on {self.ref} can't be read. {problem}") from error

    def sets(self, key: str) -> bool:
        """Whether the tip's config has another value for a key of `gate` than the default."""
        if not git.words_at(self.project.root, self.tip, [key], *_CONFIG_FILES):
            return False
        value = getattr(self.configured(self.tip).settings.gate, key)
        return bool(value != packaged_config("gate/default")[key])

    def why_no_accepting(self) -> str | None:
        """A branch's own `ragci.yaml` has no say in this."""
        project, ref = self.project, self.ref
        if project.is_typed("gate.allow_accept") and not project.settings.gate.allow_accept:
            return "gate.allow_accept=false is on the command line"
        if self.sets("allow_accept"):
            return f"{ref} sets gate.allow_accept=false"
        if '"allow_accept":false' in "".join((self.at_tip or "").split()):
            return f"the baseline on {ref} was recorded with gate.allow_accept=false"
        return None


def find_target(project: Project) -> TargetBranch | None:
    """A typed ref wins, and else `gate.baseline_ref`, so a branch can't choose its own target."""
    gate = project.settings.gate
    if gate.against and project.is_typed("gate.against"):
        gate = gate if project.is_typed("gate.baseline_ref") else replace(gate, baseline_ref=None)
    if (ref := gate.baseline_ref or gate.against) is None:
        return None
    if (tip := git.commit_of(project.root, ref)) is None:
        raise InputError(
            f"gate.{'baseline_ref' if gate.baseline_ref else 'against'}: git doesn't know {ref!r} "
            "here. Fetch it first, such as with `git fetch origin main`."
        )
    return TargetBranch(project, ref, tip, git.merge_base(project.root, tip))


def guess_target(project: Project) -> TargetBranch | None:
    """The likely target that HEAD left last; else HEAD itself. None outside a repository."""
    root = project.root
    if (head := git.commit_of(root, "HEAD")) is None:
        return None
    refs = git.likely_targets(root)
    if not refs or (base := git.merge_base(root, *refs)) is None:
        return TargetBranch(project, "HEAD", head, head)
    ref = next((ref for ref in refs if git.merge_base(root, ref) == base), base)
    return TargetBranch(project, ref, git.commit_of(root, ref) or base, base)


def same_baseline(one: str | None, other: str | None) -> bool:
    return one == other or baseline_digest(one) == baseline_digest(other)


def own_baseline(project: Project) -> str | None:
    """The text of the baseline in the working tree."""
    path = project.root / project.settings.gate.baseline
    return read_text(path) if path.exists() else None


def own_acceptance(project: Project) -> Acceptance | None:
    path = project.root / acceptance_path(project.settings.gate.baseline)
    return ACCEPTANCE.read(path) if path.exists() else None
