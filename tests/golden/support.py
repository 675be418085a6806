"""A few documents, and shorthands for the `golden` commands."""

import shutil
from pathlib import Path

from ragci.golden.records import Candidate, Suggested
from ragci.golden.store import GoldenStore
from ragci.io.files import Root
from ragci.model.case import Case, Passage
from tests.support import ragci, read_jsonl, write

REFUNDS = "Refunds reach your card within fourteen days of the return."
PARCELS = "Parcels over twenty kilograms travel by rail and take a week."
MISQUOTED = "Parcels over twenty kilograms must be flown overnight."
CONFIG = "Settings live in [/etc/app], and arr[i] holds each of them."
GOLDEN = Path("tests/golden.jsonl")


def write_documents():
    write("docs/billing.md", f"# Billing\n\nWe take cards. {REFUNDS} Ask us.\n")
    write("docs/shipping.md", f"# Shipping\n\n{PARCELS}\n\n{CONFIG}\n")
    write("ragci.yaml", "corpus: {path: docs}\n")


def write_suggestions():
    """Two accepted questions, for which what production gave waits for review."""
    offered = Suggested((Passage("shipping.md", text=PARCELS),), "By rail", "From production")
    with GoldenStore(Root(), str(GOLDEN)).editing() as both:
        both.cases = {name: Case(name, name) for name in "AB"}
        both.candidates = {
            name: Candidate(Case(name, name), suggested=offered) for name in both.cases
        }


def fresh_clone():
    """Of `.ragci`, git has only the baseline."""
    for path in set(Path(".ragci").iterdir()) - {Path(".ragci/baseline.json")}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def golden(*arguments):
    done = ragci("golden", *arguments, "format=json")
    assert done.code == 0, done.text
    return done.json


def imported(source, *overrides):
    return golden("import", f"golden.source={source}", *overrides)


def cases():
    return read_jsonl(GOLDEN)


def passages():
    return [passage for case in cases() for passage in case.get("required_passages", ())]


def assert_anchored(root="docs"):
    for passage in passages():
        text = Path(root, passage["doc_id"]).read_text(encoding="utf-8")
        assert text[passage["char_start"] : passage["char_end"]] == passage["text"]
