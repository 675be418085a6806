"""Names the source files and documents that differ between two runs."""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from itertools import chain
from typing import NamedTuple

from ragci.engine.provenance import DIGITS, content_digest, document_checksums, file_digest
from ragci.gate.records import SettingChange
from ragci.io import git
from ragci.io.files import Root
from ragci.io.secrets import is_secret, redact
from ragci.model.run import RunInfo
from ragci.text.wording import count

ABSENT = "absent"
MOST_SHOWN = 10
_MOST_LINES, _LONGEST_LINE, _MOST_BYTES_COMPARED = 4, 160, 200_000
_NAME_BEFORE_A_VALUE = re.compile(r"""([\w.-]+)["'\]]*\s*[=:,>\]]""")
_WORD = re.compile(r"[^\s\"'=:,()\[\]{}<>]+")
_TOKEN = re.compile(r"(?=[A-Za-z+=]*\d)[A-Za-z\d+=]{16,}|[\da-f]{8}(-[\da-f]{4}){3}|-----BEGIN")


class FileChange(NamedTuple):
    name: str
    """From the project's folder."""
    before: str
    after: str
    """Each is a digest, or ABSENT."""


def changed_sources(
    before: RunInfo, after: RunInfo, root: Root | None = None
) -> list[SettingChange]:
    """With the project's `root`, a file is shown by its changed lines where it can be."""
    files = changed_files(before, after, root)
    changes = _rows("file", {f.name: f.before for f in files}, {f.name: f.after for f in files})
    for at, file in enumerate(files[:MOST_SHOWN]):
        if root and (lines := changed_lines(root, file, before.commit, after.commit)):
            changes[at] = SettingChange(changes[at].key, *lines)
    old, new = before.documents, after.documents
    if old is None or new is None or old == new:
        return changes
    had, has, is_complete = document_checksums(old, new)
    changes += _rows("document", had, has)
    if not is_complete:
        totals = count(old.count, "document"), count(new.count, "document")
        changes.append(SettingChange("too many changed documents to name", *totals))
    return changes


def changed_files(before: RunInfo, after: RunInfo, root: Root | None) -> list[FileChange]:
    """By name. A file that only one run read may be the same in both, so that is looked up."""
    old, new = dict(before.files), dict(after.files)
    if root and old and new:
        for name in old.keys() - new.keys():
            new[name] = (file_digest(root / name) or ABSENT)[:DIGITS]
        unrecorded = new.keys() - old.keys()
        if unrecorded and before.commit and not before.dirty:
            for name in unrecorded & git.changed_since(root, before.commit):
                content = git.content_at(root, before.commit, name)
                old[name] = ABSENT if content is None else content_digest(content)[:DIGITS]
    names = sorted(old.keys() & new.keys())
    return [FileChange(name, old[name], new[name]) for name in names if old[name] != new[name]]


def version_of(root: Root, name: str, digest: str, commit: str | None) -> bytes | None:
    """The content that had this digest: as the file is now, or from git.

    A baseline is often recorded before the edit that it measures is committed, so later commits are
    searched as well as its own.
    """
    if (file_digest(root / name) or "").startswith(digest):
        return (root / name).read_bytes()
    for revision in chain([commit] if commit else [], git.recent_versions(root, name)):
        content = git.content_at(root, revision, name)
        if content is not None and content_digest(content).startswith(digest):
            return content
    return None


def changed_lines(
    root: Root, file: FileChange, old_commit: str | None, new_commit: str | None
) -> tuple[str, str] | None:
    """The lines that went and those that came, if they are few and may be shown."""
    if ABSENT in (file.before, file.after):
        return None
    old = _lines(version_of(root, file.name, file.before, old_commit))
    new = _lines(version_of(root, file.name, file.after, new_commit))
    if old is None or new is None:
        return None
    went: list[str] = []
    came: list[str] = []
    for kind, old_start, old_end, new_start, new_end in SequenceMatcher(a=old, b=new).get_opcodes():
        if kind == "equal":
            continue
        if any(_secrets(old, old_start, old_end)) or any(_secrets(new, new_start, new_end)):
            return None
        went += old[old_start:old_end]
        came += new[new_start:new_end]
    longest = max(map(len, went + came), default=0)
    if max(len(went), len(came)) > _MOST_LINES or not 0 < longest <= _LONGEST_LINE:
        return None
    return "\n".join(went) or "(no such line)", "\n".join(came) or "(no such line)"


def _lines(content: bytes | None) -> list[str] | None:
    """Without indentation and empty lines. None for what isn't a small text file."""
    if content is None or len(content) > _MOST_BYTES_COMPARED or b"\0" in content:
        return None
    lines = content.decode("utf-8-sig", errors="replace").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _secrets(lines: list[str], start: int, end: int) -> Iterator[str]:
    """Those of the lines that may hold one. It errs towards hiding, as a checksum does no harm."""
    for at in range(start, end):
        line = lines[at]
        # A name may stand a few lines above its value, which opens a list, a string or a block.
        openers = [o for o in lines[max(0, at - 3) : at] if o[-1] in "=:([{|>\\" or '"""' in o]
        names = _NAME_BEFORE_A_VALUE.findall(" ".join([*openers, line]))
        is_named = any(_may_be_secret(n, word) for n in names for word in _WORD.findall(line))
        if is_named or _TOKEN.search(line) or redact(line) != line:
            yield line


def _may_be_secret(name: str, value: str) -> bool:
    """A list such as `api_keys` holds secrets too, unlike a count such as `max_tokens`."""
    singular = name if value.isdigit() else name.rstrip("sS")
    return value != name and (is_secret(name, value) or is_secret(singular, value))


def _rows(noun: str, before: Mapping[str, str], after: Mapping[str, str]) -> list[SettingChange]:
    names = sorted(n for n in before.keys() | after.keys() if before.get(n) != after.get(n))
    rows = [
        SettingChange(f"{noun} {name}", before.get(name, ABSENT), after.get(name, ABSENT))
        for name in names[:MOST_SHOWN]
    ]
    if rest := names[MOST_SHOWN:]:
        present = [sum(side.get(n, ABSENT) != ABSENT for n in rest) for side in (before, after)]
        rows.append(
            SettingChange(count(len(rest), f"more {noun}"), *(f"{n:,} present" for n in present))
        )
    return rows
