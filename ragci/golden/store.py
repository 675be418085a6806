"""A golden set with the candidates that wait for its review, as a project's commands find them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock
from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.golden.records import GENERATED, Candidate, Doubt, Suggested, has_proposal, origin_of
from ragci.io.files import STATE_DIR, Root, make_folder
from ragci.io.rows import convert_row, json_rows, write_rows
from ragci.model.case import Case
from ragci.model.formats import RowFormat
from ragci.model.golden_file import case_from_row, case_to_row, read_cases, write_golden
from ragci.model.protocols import Corpus
from ragci.record import Record, fingerprint

CANDIDATES = RowFormat(1, key="version")


class CandidateRow(Record, frozen=True):
    version: int
    rejected: bool
    case: dict[str, Any]
    """As it would stand in a golden file. Beside its fields stand `suggested`,
    `updates_accepted_case`, and in `accepted_as` the accepted case that it was made from."""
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

    @property
    def proposals(self) -> list[Case]:
        return [each.case for each in self.waiting if has_proposal(each.case) and not each.doubts]

    def is_rejected(self, id_: str) -> bool:
        return id_ not in self.cases and self.candidates[id_].rejected

    def accept(self, case: Case) -> None:
        self.cases[case.id] = case
        self.candidates.pop(case.id, None)

    def revise(self, case: Case, ends_update: bool) -> None:
        """Put a newer version in the place of a known case. What waits for review follows it."""
        old, queued = self.cases.get(case.id), self.candidates.get(case.id)
        if old:
            self.cases[case.id] = case
        if not queued:
            return
        rebased = _rebased(queued, old, case) if old else replace(queued, case=case)
        if rebased is None or (ends_update and queued.is_update):
            del self.candidates[case.id]
        else:
            self.candidates[case.id] = rebased

    def settle(self, placed: Candidate, hold: bool = False) -> None:
        """Take in a case that was just anchored. It waits if it is in doubt or needs a person."""
        case, queued = placed.case, self.candidates.get(placed.case.id)
        if case.id in self.cases:
            self.cases[case.id] = case
            if placed.doubts and not (queued and queued.is_update):
                self.candidates[case.id] = placed
            elif queued and queued.doubts and not queued.is_update:
                del self.candidates[case.id]
            return
        needs_a_person = queued and (not queued.doubts or origin_of(case) == GENERATED)
        if placed.doubts or hold or needs_a_person:
            self.candidates[case.id] = replace(queued or placed, case=case, doubts=placed.doubts)
        else:
            self.accept(case)


class GoldenStore:
    def __init__(self, root: Root, name: str) -> None:
        self.path = root / name
        key = fingerprint(Path(os.path.relpath(self.path.resolve(), root.folder)).as_posix())
        self.candidates_path = root / STATE_DIR / "review" / f"{self.path.stem}-{key[:6]}.jsonl"

    def read(self) -> GoldenSet:
        by_id = {case.id: case for case in read_cases(self.path)} if self.path.exists() else {}
        is_stored = self.candidates_path.exists()
        queued = read_candidates(self.candidates_path, by_id) if is_stored else ()
        return GoldenSet(by_id, {candidate.case.id: candidate for candidate in queued})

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


def _rebased(candidate: Candidate, base: Case, now: Case) -> Candidate | None:
    """The candidate with the edits that its accepted case has had, from `base` to `now`."""
    if base == now:
        return candidate
    if candidate.is_change and base.required_passages != now.required_passages:
        return None  # Passages that were written since take the place of proposed ones.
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
        if candidate.suggested:
            case["suggested"] = candidate.suggested
        if candidate.is_update:
            case["updates_accepted_case"] = True
        if id_ in golden.cases and not candidate.rejected:
            case["accepted_as"] = case_to_row(golden.cases[id_])
        rows.append(CandidateRow(CANDIDATES.version, candidate.rejected, case, candidate.doubts))
    return rows


def read_candidates(path: Path, accepted: Mapping[str, Case] = {}) -> Iterator[Candidate]:
    """Each with the edits that its `accepted` case has had since it was stored."""
    for where, fields in json_rows(path):
        row = convert_row(where, CANDIDATES.read(where, fields), CandidateRow)
        base = row.case.pop("accepted_as", None)
        suggested = None
        is_update = bool(row.case.pop("updates_accepted_case", False))
        # A field of that name that the user wrote has no note.
        if isinstance(row.case.get("suggested"), dict) and "note" in row.case["suggested"]:
            suggested = convert_row(where, row.case.pop("suggested"), Suggested)
        case = case_from_row(where, row.case)
        doubts = tuple(d for d in row.doubts if 0 <= d.passage < len(case.required_passages))
        candidate = Candidate(case, doubts, row.rejected, suggested, is_update)
        if not isinstance(base, dict):
            yield candidate
        # A question that was deleted must not come back through its proposal.
        elif case.id in accepted:
            rebased = _rebased(candidate, case_from_row(where, base), accepted[case.id])
            if rebased:
                yield rebased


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
