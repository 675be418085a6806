"""`ragci golden check`: finds what makes a golden set less trustworthy than it looks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

from ragci.engine.dataset import Dataset, document_text, make_dataset
from ragci.engine.project import Project
from ragci.engine.recordings import stored_baseline
from ragci.engine.scoring import strata_of
from ragci.errors import InputError
from ragci.golden.duplicates import near_duplicates
from ragci.golden.records import MARK, PROPOSED, Remark
from ragci.golden.store import command_line, golden_store
from ragci.model.case import Question, Target
from ragci.model.golden_file import read_golden
from ragci.record import Record
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.stats.power import never_blocks, too_little_to_lose
from ragci.stats.resampling import clusters
from ragci.stats.rule import Rule
from ragci.text.folding import fold
from ragci.text.tokens import words
from ragci.text.wording import count, share, some

_COPIED_SHARE = 0.7
_THIN_BELOW_GROUPS = 30
_LONG_GAP_CHARS = 10_000
_AROUND_CHARS = 200
_ROWS_SHOWN = 6
_UNSURE = {"approximate": "placed approximately", PROPOSED: "proposed by ragci"}
_T = TypeVar("_T")


class Gap(Record, frozen=True):
    """A stretch of the corpus that no question needs."""

    doc_id: str
    char_start: int
    char_end: int
    whole_document: bool
    begins: str


class Coverage(Record, frozen=True):
    documents: int
    documents_covered: int
    gaps: list[Gap]
    """The longest first."""


class ThinStratum(Record, frozen=True):
    slice: str
    questions: int
    groups: int
    can_block: bool


class Findings(Record, frozen=True):
    questions: int
    groups: int
    stale: list[Remark]
    """The gate counts these questions as missing."""
    loose: list[Remark]
    """Passages that count, but have moved, repeat, or were placed approximately."""
    duplicates: list[list[str]]
    near_duplicates: list[list[str]]
    copying: list[Remark]
    coverage: Coverage | None
    """None without a corpus. Stale anchors can't be found then either."""
    thin_strata: list[ThinStratum]
    to_review: int
    warnings: list[str] = []
    """Why a gate on these questions could never block."""
    split_strata: list[list[str]] = []
    """Sets of `name=value` that differ only in letter case or spacing."""


OUTPUT = Findings


def execute(project: Project) -> Outcome:
    store, rule = golden_store(project), Rule.of(project.settings)
    cases = read_golden(store.path)
    dataset = make_dataset(cases, project.corpus())
    questions = dataset.questions
    asked = {case.id: case.question for case in cases}
    same = _grouped((fold(text.casefold()).rstrip("?؟.。! "), id_) for id_, text in asked.items())
    equal = {ids[0]: ids for ids in same.values() if len(ids) > 1}
    alike = [[cases[at].id for at in each] for each in near_duplicates(list(asked.values()))]
    strata = _grouped((f"{k}={v}", q) for q in questions for k, v in strata_of(q.case).items())
    spellings = _grouped((fold(name.casefold()), name) for name in sorted(strata))
    findings = Findings(
        questions=len(cases),
        groups=_independent(questions),
        stale=[Remark(q.case.id, "stale", q.stale) for q in questions if q.stale],
        loose=[remark for q in questions if not q.stale for remark in _loose(q)],
        duplicates=list(equal.values()),
        near_duplicates=[ids for ids in alike if ids != equal.get(ids[0])],
        copying=_copying(dataset),
        coverage=None if dataset.corpus is None else _coverage(dataset),
        thin_strata=[
            ThinStratum(name, len(strata[name]), groups, groups >= rule.fewest_groups())
            for name in sorted(strata)
            if (groups := _independent(strata[name])) < _THIN_BELOW_GROUPS
        ],
        to_review=len(store.read().waiting),
        warnings=[*never_blocks([q.group for q in questions], rule), *_weak(project, rule)],
        split_strata=[names for names in spellings.values() if len(names) > 1],
    )
    return Outcome(findings, _view(project, findings, asked))


def _grouped(pairs: Iterable[tuple[str, _T]]) -> dict[str, list[_T]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def _independent(questions: Sequence[Question]) -> int:
    """How many groups they make. A question in no group is one by itself."""
    return len({question.group or (question.case.id,) for question in questions})


def _weak(project: Project, rule: Rule) -> list[str]:
    """A warning if the baseline has too little to lose. A damaged one is the gate's to report."""
    with suppress(InputError):
        if baseline := stored_baseline(project):
            name, metrics = baseline.run.info.primary, baseline.run.info.metrics
            scored = [result for result in baseline.run.results if name in result.scores]
            groups = clusters(scored, project.settings.stats.cluster).tolist()
            if not any(metric.name == name and metric.lower_is_better for metric in metrics):
                return too_little_to_lose(name, [row.scores[name] for row in scored], groups, rule)
    return []


def _loose(question: Question) -> Iterator[Remark]:
    case = question.case
    for target in (option for each in question.targets for option in each.options):
        passage = target.passage
        if len(target.places) > 1:
            yield Remark(case.id, "repeated", f"the quote occurs {len(target.places)} times")
        elif passage.doc_id not in {each.doc_id for each in case.every_passage}:
            yield Remark(case.id, "moved", f"its document is now {passage.doc_id}")
        elif target.places and passage.char_start not in (None, target.places[0].start):
            yield Remark(case.id, "moved", f"its offsets in {passage.doc_id} are out of date")
        if not case.reviewed_at and (how := _UNSURE.get(str(passage.extra.get(MARK)))):
            yield Remark(case.id, "approximate", f"{how}, and not reviewed")


def _copying(dataset: Dataset) -> list[Remark]:
    """By the share of a question's words that stand in a run of three which a passage also has."""
    spaced = lru_cache(256)(lambda text: f" {' '.join(words(text))} ")
    shares = {}
    for question in dataset.questions:
        sources = [spaced(_surroundings(dataset, target)) for target in question.targets]
        asked = words(question.case.question)
        lifted: set[int] = set()
        for at in range(len(asked) - 2):
            if any(f" {' '.join(asked[at : at + 3])} " in source for source in sources):
                lifted.update(range(at, at + 3))
        shares[question.case.id] = len(lifted) / max(1, len(asked))
    return [
        Remark(id_, "copying", f"{shares[id_]:.0%} of its words are lifted from its passage")
        for id_ in sorted(shares, key=lambda id_: -shares[id_])
        if shares[id_] >= _COPIED_SHARE
    ]


def _surroundings(dataset: Dataset, target: Target) -> str:
    """A label may be two words of the sentence from which the question was written."""
    if dataset.corpus is None or not target.places:
        return target.passage.text or ""
    place = target.places[0]
    document = document_text(dataset, place.doc_id) or ""
    return document[max(0, place.start - _AROUND_CHARS) : place.end + _AROUND_CHARS]


def _coverage(dataset: Dataset) -> Coverage:
    options = (each for q in dataset.questions for target in q.targets for each in target.options)
    spans = _grouped((p.doc_id, (p.start, p.end)) for option in options for p in option.places)
    documents, gaps = 0, []
    for document in dataset.corpus or ():
        documents += 1
        text, labelled = document.text, spans.get(document.doc_id, [])
        reached = 0
        for start, end in [*sorted(labelled), (len(text), len(text))]:
            if not labelled or start - reached >= _LONG_GAP_CHARS:
                begins = " ".join(text[reached : reached + 200].split())[:50]
                gaps.append(Gap(document.doc_id, reached, start, not labelled, begins))
            reached = max(reached, end)
    return Coverage(documents, len(spans), sorted(gaps, key=lambda g: g.char_start - g.char_end))


def _extent(gap: Gap) -> str:
    return "all" if gap.whole_document else f"{gap.char_start:,}–{gap.char_end:,}"


def _view(project: Project, findings: Findings, asked: Mapping[str, str]) -> View:
    blocks: list[Block] = [Paragraph(f"Warning: {text}", "warning") for text in findings.warnings]

    def table(title: str, columns: list[str], rows: list[list[str]]) -> None:
        if rows:
            blocks.append(Table(f"{title} ({len(rows):,})", columns, rows, (), _ROWS_SHOWN))

    for title, remarks in (
        ("Stale anchors: the gate counts these questions as missing", findings.stale),
        ("Loose anchors: these still count", findings.loose),
        ("Questions that copy their passage: they flatter lexical search", findings.copying),
    ):
        table(title, ["Id", "Question", "Why"], [[r.id, asked[r.id], r.detail] for r in remarks])
    sets = {"Duplicates": findings.duplicates, "Near-duplicates": findings.near_duplicates}
    for title, alike in sets.items():
        rows = [[some(ids, 4), asked[ids[0]], asked[ids[-1]]] for ids in alike]
        table(title, ["Ids", "First", "Last"], rows)
    rows = [[", ".join(map(repr, names))] for names in findings.split_strata]
    table("Strata that differ only in case or spacing: give each one spelling", ["Spellings"], rows)
    rows = [
        [s.slice, str(s.questions), str(s.groups), "" if s.can_block else "can never block"]
        for s in findings.thin_strata
    ]
    columns = ["Stratum", "Questions", "Independent", ""]
    table("Thin strata: too few independent questions to gate on", columns, rows)
    if not blocks:
        blocks.append(Paragraph("No problem was found with the questions.", "good"))
    if coverage := findings.coverage:
        rows = [[gap.doc_id, _extent(gap), gap.begins] for gap in coverage.gaps]
        table("Parts of the corpus that no question covers", ["Document", "Part", "Begins"], rows)
        reach = share(coverage.documents_covered, coverage.documents, "document")
        blocks.append(Paragraph(f"The questions reach {reach}."))
    else:
        blocks.append(Paragraph("Set corpus.path to check anchors and coverage too.", "warning"))
    has_moved = findings.stale or any(remark.kind == "moved" for remark in findings.loose)
    steps = ["golden anchor"] if has_moved else []
    if findings.to_review:
        steps.append("golden review")
        blocks.append(Paragraph(f"To review: {count(findings.to_review, 'question')}."))
    blocks += [Paragraph("Next:"), Commands([command_line(project, s) for s in steps or ["power"]])]
    title = f"{count(findings.questions, 'question')} in {count(findings.groups, 'group')}"
    return View(title, "bad" if findings.stale else "plain", blocks)
