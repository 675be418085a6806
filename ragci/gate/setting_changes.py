"""What differs between two runs: their settings, source files and documents."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import chain
from typing import Any

import msgspec

from ragci.config.settings import Role, flatten, role_of
from ragci.engine.provenance import DIGITS, content_digest, document_checksums, file_digest
from ragci.io import git
from ragci.io.files import Root
from ragci.io.secrets import holds_secret, is_secret
from ragci.model.run import RunInfo
from ragci.record import Record
from ragci.report.view import Block, table
from ragci.text.wording import count, shortened

OF_THE_RULE = (Role.RULE, Role.STRICT)
ABSENT = "absent"
MOST_SHOWN = 10
_MOST_LINES = 4
_LONGEST_LINE = 160
_MOST_BYTES_COMPARED = 200_000
_NAME_BEFORE_A_VALUE = re.compile(r"""([\w.-]+)["'\]]*\s*[=:,>\]]""")
_WORD = re.compile(r"[^\s\"'=:,()\[\]{}<>]+")
_TOKEN = re.compile(r"(?=[A-Za-z+=]*\d)[A-Za-z\d+=]{16,}|[\da-f]{8}(-[\da-f]{4}){3}|-----BEGIN")


class SettingChange(Record, frozen=True):
    key: str
    before: Any
    after: Any


def changed_settings(
    baseline: RunInfo, run: RunInfo, gate_config: Mapping[str, Any], root: Root | None = None
) -> list[SettingChange]:
    """The pipeline's settings come from the run, and the rule's from `gate_config`."""
    before = {key: value for key, value in flatten(baseline.config) if key not in baseline.unread}
    after = {key: value for key, value in flatten(run.config) if _is_of_the_pipeline(key)}
    after |= {key: value for key, value in flatten(gate_config) if role_of(key) in OF_THE_RULE}
    # The CI templates turn this on themselves, and it only makes the gate stricter.
    if after.get("gate.count_failures"):
        del after["gate.count_failures"]
    # A key that only one side has is a newer ragci's, unless users choose the keys there.
    open_ended = ("adapter.", "gate.limits.") if gate_config else ("adapter.",)
    keys = [key for key in after if key in before or key.startswith(open_ended)]
    keys += [key for key in before if key.startswith(open_ended) and key not in after]
    changes = [SettingChange(k, before.get(k), after.get(k)) for k in keys if k not in run.unread]
    changes += [
        SettingChange(f"{name} contents", digest[:8], run.fingerprints[name][:8])
        for name, digest in baseline.fingerprints.items()
        if name in run.fingerprints
        # The pipeline's files are listed by name, and the adapter is usually one of them.
        if name != "adapter.file" or before.get(name) not in baseline.files
    ]
    differing = [change for change in changes if change.before != change.after]
    return differing + changed_sources(baseline, run, root)


def _is_of_the_pipeline(key: str) -> bool:
    return role_of(key) in (Role.PIPELINE, Role.DOCUMENTS, Role.MEASURE) or key == "llm.model"


def settings_table(
    title: str, settings: Sequence[SettingChange], sides: Sequence[str] = ("baseline", "now")
) -> list[Block]:
    rows = [(c.key, setting_text(c.before), setting_text(c.after)) for c in settings]
    return table(title, ["setting", *sides], rows, numeric=())


def setting_text(value: object, most: int = 400) -> str:
    return shortened(value if isinstance(value, str) else msgspec.json.encode(value).decode(), most)


def changed_sources(
    before: RunInfo, after: RunInfo, root: Root | None = None
) -> list[SettingChange]:
    """With the project's `root`, a file is shown by its changed lines where it can be."""
    files = changed_files(before, after, root)
    if root:
        files[:MOST_SHOWN] = [
            changed_lines(root, file, before.commit, after.commit) or file
            for file in files[:MOST_SHOWN]
        ]
    changes = _listed("file", files)
    old, new = before.documents, after.documents
    if old and new and old != new:
        had, has, is_complete = document_checksums(old, new)
        changes += _listed("document", _differing(had, has, had.keys() | has.keys()))
        if not is_complete:
            totals = count(old.count, "document"), count(new.count, "document")
            changes.append(SettingChange("too many changed documents to name", *totals))
    return changes


def changed_files(before: RunInfo, after: RunInfo, root: Root | None) -> list[SettingChange]:
    """Each side is a digest, or ABSENT. A file that only one run read may be the same in both."""
    old, new = dict(before.files), dict(after.files)
    if root and old and new:
        for name in old.keys() - new.keys():
            new[name] = (file_digest(root / name) or ABSENT)[:DIGITS]
        unrecorded = new.keys() - old.keys()
        if unrecorded and before.commit and not before.dirty:
            for name in unrecorded & git.changed_since(root, before.commit):
                content = git.content_at(root, before.commit, name)
                old[name] = ABSENT if content is None else content_digest(content)[:DIGITS]
    return _differing(old, new, old.keys() & new.keys())


def _differing(
    old: Mapping[str, str], new: Mapping[str, str], names: set[str]
) -> list[SettingChange]:
    changed = sorted(name for name in names if old.get(name) != new.get(name))
    return [SettingChange(name, old.get(name, ABSENT), new.get(name, ABSENT)) for name in changed]


def _listed(noun: str, changes: Sequence[SettingChange]) -> list[SettingChange]:
    rows = [SettingChange(f"{noun} {c.key}", c.before, c.after) for c in changes[:MOST_SHOWN]]
    if rest := changes[MOST_SHOWN:]:
        had, has = sum(c.before != ABSENT for c in rest), sum(c.after != ABSENT for c in rest)
        rows.append(
            SettingChange(count(len(rest), f"more {noun}"), f"{had:,} present", f"{has:,} present")
        )
    return rows


def version_of(root: Root, name: str, digest: str, commit: str | None) -> bytes | None:
    """The content that had this digest: as the file is now, or from git.

    A baseline is often recorded before the edit that it measures is committed, so later commits are
    searched as well as its own.
    """
    if digest == ABSENT:
        return None
    if (file_digest(root / name) or "").startswith(digest):
        return (root / name).read_bytes()
    for revision in chain([commit] if commit else [], git.recent_versions(root, name)):
        content = git.content_at(root, revision, name)
        if content is not None and content_digest(content).startswith(digest):
            return content
    return None


def changed_lines(
    root: Root, file: SettingChange, old_commit: str | None, new_commit: str | None
) -> SettingChange | None:
    """The lines that went and those that came, if they are few and may be shown."""
    old = _lines(version_of(root, file.key, file.before, old_commit))
    new = _lines(version_of(root, file.key, file.after, new_commit))
    if old is None or new is None:
        return None
    went: list[int] = []
    came: list[int] = []
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(a=old, b=new).get_opcodes():
        if kind != "equal":
            went += range(old_start, old_end)
            came += range(new_start, new_end)
    before, after = _quoted(old, went), _quoted(new, came)
    if before is None or after is None or before == after:
        return None
    return SettingChange(file.key, before, after)


def _lines(content: bytes | None) -> list[str] | None:
    """Without indentation and empty lines. None for what isn't a small text file."""
    if content is None or len(content) > _MOST_BYTES_COMPARED or b"\0" in content:
        return None
    lines = content.decode("utf-8-sig", errors="replace").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _quoted(lines: list[str], changed: list[int]) -> str | None:
    if len(changed) > _MOST_LINES or any(_is_unfit(lines, at) for at in changed):
        return None
    return "\n".join(lines[at] for at in changed) or "(no such line)"


def _is_unfit(lines: list[str], at: int) -> bool:
    """Too long, or perhaps with a secret. It errs towards hiding, as a checksum does no harm."""
    line = lines[at]
    if len(line) > _LONGEST_LINE or _TOKEN.search(line) or holds_secret(line):
        return True
    # A name may stand a few lines above its value, which opens a list, a string or a block.
    openers = [o for o in lines[max(0, at - 3) : at] if o[-1] in "=:([{|>\\" or '"""' in o]
    names = _NAME_BEFORE_A_VALUE.findall(" ".join([*openers, line]))
    return any(_may_be_secret(name, word) for name in names for word in _WORD.findall(line))


def _may_be_secret(name: str, value: str) -> bool:
    """A list such as `api_keys` holds secrets too, unlike a count such as `max_tokens`."""
    singular = name if value.isdigit() else name.rstrip("sS")
    return value != name and (is_secret(name, value) or is_secret(singular, value))
