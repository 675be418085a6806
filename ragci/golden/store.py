"""A golden set with the candidates that wait for its review, as a project's commands find them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.records import UPDATE, Candidate, Doubt, suggested, without_suggestions
from ragci.io.files import STATE_DIR, Root, make_folder
from ragci.io.rows import convert_row, json_rows, write_rows
from ragci.model.case import Case
from ragci.model.formats import RowFormat
from ragci.model.golden_file import case_from_row, case_to_row, read_cases, write_golden
from ragci.model.protocols import Corpus
from ragci.record import Record, fingerprint

CANDIDATES = RowFormat(1, key="version")
_BASE = "accepted_as"
"""The field of a stored candidate that holds the accepted case which it was made from."""


class CandidateRow(Record, frozen=True):
    version: int
    rejected: bool
    case: dict[str, Any]
    """As it would stand in a golden file."""
    doubts: tuple[Doubt, ...]


ROWS = {"candidates": CandidateRow}


@dataclass
class GoldenSet:
    """Accepted cases and candidates, by id. A case with a stale passage is in both."""

    cases: dict[str, Case]
    candidates: dict[str, Candidate]

    @property
    def waiting(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates.values() if not candidate.rejected]

    @property
    def known(self) -> dict[str, Case]:
        """Every case that is accepted, waiting or rejected."""
        return {id_: candidate.case for id_, candidate in self.candidates.items()} | self.cases

    def is_rejected(self, id_: str) -> bool:
        return id_ not in self.cases and self.candidates[id_].rejected

    def accept(self, case: Case) -> None:
        extra = {name: value for name, value in case.extra.items() if name != UPDATE}
        self.cases[case.id] = without_suggestions(replace(case, extra=extra))
        self.candidates.pop(case.id, None)

    def is_change(self, case: Case) -> bool:
        """Whether only a proposal or an update for an accepted question is under review."""
        # The suggestions stay with a proposal whose passage a reviewer has replaced.
        return suggested(case) != suggested(self.cases.get(case.id, case)) or UPDATE in case.extra


class GoldenStore:
    def __init__(self, root: Root, name: str) -> None:
        self.path = root / name
        key = fingerprint(Path(os.path.relpath(self.path.resolve(), root.folder)).as_posix())
        self.candidates_path = root / STATE_DIR / "review" / f"{self.path.stem}-{key[:6]}.jsonl"

    def read(self) -> GoldenSet:
        cases = read_cases(self.path) if self.path.exists() else ()
        golden = GoldenSet({case.id: case for case in cases}, {})
        for candidate in (
            read_candidates(self.candidates_path) if self.candidates_path.exists() else ()
        ):
            now, row = golden.cases.get(candidate.case.id), candidate.case.extra.pop(_BASE, None)
            base = case_from_row(str(self.candidates_path), row) if isinstance(row, dict) else None
            is_relabelled = base and now and base.required_passages != now.required_passages
            # Passages that someone has since written by hand take the place of proposed ones.
            is_replaced = is_relabelled and golden.is_change(candidate.case)
            # A question that was deleted must not come back through its proposal.
            is_deleted = base is not None and now is None
            if not is_replaced and not is_deleted:
                golden.candidates[candidate.case.id] = _rebased(candidate, base, now)
        return golden

    @contextmanager
    def editing(self, save: bool = True) -> Iterator[GoldenSet]:
        """Lock and read both files, and save what the caller changed."""
        if not save:
            yield self.read()
            return
        make_folder(self.candidates_path.parent)
        with FileLock(self.candidates_path.with_suffix(".lock")):
            before = self.read()
            after = GoldenSet(dict(before.cases), dict(before.candidates))
            yield after
            # A case reaches its new file before it leaves its old one, so a kill loses nothing.
            stored = _rows(before)
            if before.cases.keys() - after.cases.keys():
                both = GoldenSet(before.cases, before.candidates | after.candidates)
                stored = self._save_candidates(stored, both)
            if list(after.cases.values()) != list(before.cases.values()):
                write_golden(self.path, after.cases.values())
            self._save_candidates(stored, after)

    def _save_candidates(self, stored: list[CandidateRow], golden: GoldenSet) -> list[CandidateRow]:
        if (rows := _rows(golden)) != stored:
            write_rows(self.candidates_path, rows)
        return rows


def _rebased(candidate: Candidate, base: Case | None, now: Case | None) -> Candidate:
    """The candidate with the edits that its accepted case has had, from `base` to `now`."""
    if base is None or now is None or base == now:
        return candidate
    row, old, new = map(case_to_row, (candidate.case, base, now))
    edited = {name for name in old | new if old.get(name) != new.get(name)}
    if now.unanswerable and not base.unanswerable:
        edited.add("required_passages")
    row = {name: value for name, value in row.items() if name in new or name not in edited}
    case = case_from_row(now.id, row | {name: new[name] for name in new if name in edited})
    doubts = tuple(d for d in candidate.doubts if d.passage < len(case.required_passages))
    return replace(candidate, case=case, doubts=doubts)


def _rows(golden: GoldenSet) -> list[CandidateRow]:
    rows = []
    for id_, candidate in golden.candidates.items():
        case = case_to_row(candidate.case)
        case |= {"suggested": candidate.suggested} if candidate.suggested else {}
        case |= {UPDATE: True} if candidate.is_update else {}
        if id_ in golden.cases and not candidate.rejected:
            case[_BASE] = case_to_row(golden.cases[id_])
        rows.append(CandidateRow(CANDIDATES.version, candidate.rejected, case, candidate.doubts))
    return rows


def read_candidates(path: Path) -> Iterator[Candidate]:
    for where, fields in json_rows(path):
        row = convert_row(where, CANDIDATES.read(where, fields), CandidateRow)
        case = case_from_row(where, row.case)
        doubts = tuple(d for d in row.doubts if 0 <= d.passage < len(case.required_passages))
        offered = suggested(case) if suggested(case).note else None
        yield Candidate(case, doubts, row.rejected, offered, UPDATE in case.extra)


def golden_store(project: Project) -> GoldenStore:
    return GoldenStore(project.root, project.settings.golden.path)


def required_corpus(project: Project, command: str) -> Corpus:
    if (corpus := project.corpus()) is None:
        raise InputError(f"`ragci {command}` needs the documents. Set corpus.path.")
    return corpus


def other_source(project: Project) -> Path | None:
    """`golden.source`, unless that is the golden set itself."""
    golden = project.settings.golden
    path = project.root / (golden.source or golden.path)
    return None if path.resolve() == (project.root / golden.path).resolve() else path


def command_line(project: Project, words: str, *overrides: str) -> str:
    """A command on the same golden set and corpus."""
    return project.suggest(words, *overrides, repeat=("golden.path", "corpus"))
