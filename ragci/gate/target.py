"""The branch that a change will be merged into, and the acceptance that a change may bring."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ragci.config.packaged import packaged_config
from ragci.config.settings import Text
from ragci.engine.project import Project
from ragci.engine.recordings import baseline_text
from ragci.errors import InputError
from ragci.io import git
from ragci.io.checkout import export
from ragci.io.files import Root, read_text, write_text
from ragci.model.formats import Format
from ragci.record import Record, fingerprint

_CONFIG_FILES = ("*.yaml", "*.yml")


class Acceptance(Record, frozen=True, kw_only=True):
    reason: Text
    changes: list[str] = []
    """For a reviewer. The gate works its own figures out from the two baselines."""
    accepted_at: str
    merge_base: str | None
    """The commit of the target branch that it was accepted on."""
    replaces: str | None
    """The digest of that commit's baseline. None where it has none."""
    baseline: str
    """The digest of the baseline that was recorded."""


ACCEPTANCE = Format("acceptance", 1, Acceptance, "Write it again with `ragci accept`.")


def acceptance_path(baseline: str | Path) -> Path:
    return Path(baseline).with_name(f"{Path(baseline).stem}.acceptance.json")


def write_acceptance(path: Path, acceptance: Acceptance) -> None:
    content = msgspec.json.encode(ACCEPTANCE.stamp | msgspec.to_builtins(acceptance))
    write_text(path, f"{msgspec.json.format(content.decode())}\n")


def baseline_digest(text: str | None) -> str | None:
    """A hash of a baseline's content, which line endings and a formatter's layout don't change."""
    with suppress(msgspec.DecodeError, RecursionError):
        return text and fingerprint(msgspec.json.decode(text))
    return fingerprint(text)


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
        """A branch that renames the file or moves the project is held to the commit's own."""
        root, name = self.project.root, self.project.settings.gate.baseline
        text = git.file_at(root, commit, name)
        if text is None and not self.project.is_typed("gate.baseline"):
            with suppress(InputError):
                text = git.file_at(root, commit, self.configured(commit).settings.gate.baseline)
        if text is None:
            changed = git.changed_since(root, self.base)
            gone = [n for n in changed if n.endswith(f"/{name}") and not (root.folder / n).exists()]
            text = git.file_at(root, commit, gone[0]) if len(gone) == 1 else None
        return text

    @cached_property
    def inherited(self) -> str | None:
        """The newest of the target's baselines that the branch has had too.

        That is the merge base's, unless the branch is stacked on one that was squashed since.
        """
        if same_baseline(self.at_base, self.at_tip):
            return self.at_base
        had = {*map(baseline_digest, (*self._versions("HEAD"), baseline_text(self.project)))}
        shared = (text for text in self._versions(self.tip) if baseline_digest(text) in had)
        return next(shared, self.at_base)

    def _versions(self, commit: str) -> Iterator[str]:
        """The baselines from the merge base to this commit, the newest first."""
        root, name = self.project.root, self.project.settings.gate.baseline
        commits = git.commits_changing(root, f"{self.base}..{commit}", name)
        return filter(None, (git.file_at(root, changed, name) for changed in commits))

    @property
    def has_moved(self) -> bool:
        """Whether the target has a newer baseline than the branch has from it."""
        return not same_baseline(self.inherited, self.at_tip)

    @cached_property
    def has_pipeline(self) -> bool:
        """Whether ragci is set up on the target. A config that can't be read counts as one."""
        root = self.project.root
        # A branch that moves the project to another folder doesn't add the gate.
        for name in git.changed_since(root, self.base):
            if Path(name).name in ("ragci.yaml", "ragci.yml") and not (root / name).exists():
                return True
        with suppress(InputError):
            return self.configured(self.tip, with_overrides=False).has_pipeline or (
                self._golden_at_base is not None
            )
        return True

    def has_merged(self, acceptance: Acceptance, commit: str) -> bool:
        path = acceptance_path(self.project.settings.gate.baseline)
        return acceptance.baseline in (git.file_at(self.project.root, commit, path) or "")

    @cached_property
    def _golden_at_base(self) -> str | None:
        return git.file_at(self.project.root, self.base, self.project.settings.golden.path)

    @property
    def has_other_questions(self) -> bool:
        """Whether the branch has changed the golden file. One that git doesn't have hasn't."""
        root, name = self.project.root, self.project.settings.golden.path
        if self._golden_at_base is None:
            return git.has_path(root, "HEAD", name)
        ours = read_text(root / name) if (root / name).exists() else ""
        return ours.splitlines() != self._golden_at_base.splitlines()

    @cached_property
    def questions(self) -> dict[str, str]:
        """The text of the merge base's questions by id, as far as it can be read."""
        with suppress(msgspec.DecodeError):
            rows = msgspec.json.Decoder(dict).decode_lines(self._golden_at_base or "")
            return {str(row.get("id")): str(row.get("question", "")) for row in rows}
        return {}

    def configured(self, commit: str, with_overrides: bool = True) -> Project:
        """The project as a commit's YAML files describe it. None of its code is imported."""
        project, top = self.project, git.top_folder(self.project.root)
        typed = project.arguments if with_overrides else []
        arguments = [argument for argument in typed if "gate.allow_accept=" not in argument]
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


def stored_acceptance(project: Project) -> Acceptance | None:
    path = project.root / acceptance_path(project.settings.gate.baseline)
    return ACCEPTANCE.read(path) if path.exists() else None
