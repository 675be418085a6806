"""`ragci golden check`: finds what makes a golden set less trustworthy than it looks."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from ragci.contract import Document
from ragci.engine.project import Project
from ragci.engine.questions import prepare_questions, relevant_passages
from ragci.engine.recordings import stored_baseline
from ragci.engine.scan import CorpusScan, scan_corpus
from ragci.engine.scoring import strata_of
from ragci.errors import InputError
from ragci.golden.records import MARK, Remark, is_proposed
from ragci.golden.store import command_line, golden_store
from ragci.model.case import Case, Question, Target
from ragci.model.golden_file import read_golden
from ragci.model.protocols import Corpus
from ragci.model.run import Run
from ragci.record import Record
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Commands, Paragraph, Table, View
from ragci.stats.power import never_blocks, too_little_to_lose
from ragci.stats.resampling import clusters, joined_by
from ragci.stats.rule import Rule
from ragci.text.folding import fold
from ragci.text.tokens import words
from ragci.text.wording import count, some

_ALIKE = 0.8
_RUN = 3
# Questions from one template would otherwise each be compared with all the others.
_MOST_COMPARED = 200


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


COPYING = 0.7
THIN = 30
_LONG_GAP = 10_000
# A label may be two words of the sentence from which the question was written.
_AROUND = 200


def check(
    cases: Sequence[Case],
    slices: Sequence[Iterable[str]],
    corpus: Corpus | None,
    fewest_groups: int,
    to_review: int,
    warn_of: Callable[[list[str | None]], list[str]],
) -> Findings:
    """`slices` holds each case's strata as `name=value`. `warn_of` is given the groups."""
    scan = None if corpus is None else scan_corpus(corpus, cases)
    questions = prepare_questions(cases, scan)
    texts = [case.question for case in cases]
    equal = equal_questions(texts)
    exactly = set(map(tuple, equal))
    similar = [
        positions for positions in similar_questions(texts) if tuple(positions) not in exactly
    ]
    return Findings(
        questions=len(cases),
        groups=len(set(map(_unit, questions))),
        stale=[Remark(q.case.id, "stale", q.stale) for q in questions if q.stale],
        loose=[remark for q in questions if not q.stale for remark in _loose(q)],
        duplicates=[[cases[at].id for at in positions] for positions in equal],
        near_duplicates=[[cases[at].id for at in positions] for positions in similar],
        copying=_copying(questions, scan),
        coverage=None if corpus is None else _coverage(questions, corpus),
        thin_strata=_thin(questions, slices, fewest_groups),
        to_review=to_review,
        split_strata=_split(slices),
        warnings=warn_of([question.group for question in questions]),
    )


def _unit(question: Question) -> tuple[bool, str]:
    return question.group is None, question.group or question.case.id


def _loose(question: Question) -> Iterator[Remark]:
    id_ = question.case.id
    named = {p.doc_id for label in relevant_passages(question.case) for p in label.options}
    options = [option for target in question.targets for option in target.options]
    for target in options:
        passage = target.passage
        if len(target.places) > 1:
            yield Remark(id_, "repeated", f"the quote occurs {len(target.places)} times")
        elif passage.doc_id and passage.doc_id not in named:
            yield Remark(id_, "moved", f"its document is now {passage.doc_id}")
        elif target.places and passage.char_start not in (None, target.places[0].start):
            yield Remark(id_, "moved", f"its offsets in {passage.doc_id} are out of date")
        if passage.extra.get(MARK) == "approximate" and not question.case.reviewed_at:
            yield Remark(id_, "approximate", "placed approximately, and not reviewed")
        if is_proposed(passage) and not question.case.reviewed_at:
            yield Remark(id_, "approximate", "proposed by ragci, and not reviewed")


def _copying(questions: Sequence[Question], scan: CorpusScan | None) -> list[Remark]:
    def around(target: Target) -> str:
        if scan is None or not target.places:
            return target.passage.text or ""
        place = target.places[0]
        return scan.texts[place.doc_id].text[max(0, place.start - _AROUND) : place.end + _AROUND]

    runs = lru_cache(256)(word_runs)
    shares = [
        (copied_share(q.case.question, [runs(around(target)) for target in q.targets]), q.case.id)
        for q in questions
    ]
    return [
        Remark(id_, "copying", f"{share:.0%} of its words are lifted from its passage")
        for share, id_ in sorted(shares, key=lambda pair: -pair[0])
        if share >= COPYING
    ]


def _coverage(questions: Sequence[Question], corpus: Corpus) -> Coverage:
    spans = defaultdict(list)
    options = (option for q in questions for target in q.targets for option in target.options)
    for place in (place for option in options for place in option.places):
        spans[place.doc_id].append((place.start, place.end))
    documents, gaps = 0, []
    for document in corpus:
        documents += 1
        gaps += _gaps(document, spans)
    return Coverage(documents, len(spans), sorted(gaps, key=lambda g: g.char_start - g.char_end))


def _gaps(document: Document, spans: Mapping[str, list[tuple[int, int]]]) -> list[Gap]:
    text, labelled = document.text, spans.get(document.doc_id, [])
    gaps, reached = [], 0
    for start, end in [*sorted(labelled), (len(text), len(text))]:
        if not labelled or start - reached >= _LONG_GAP:
            begins = " ".join(text[reached : reached + 200].split())[:50]
            gaps.append(Gap(document.doc_id, reached, start, not labelled, begins))
        reached = max(reached, end)
    return gaps


def _split(slices: Sequence[Iterable[str]]) -> list[list[str]]:
    spellings = defaultdict(list)
    for name in sorted({name for names in slices for name in names}):
        spellings[fold(name.casefold())].append(name)
    return [variants for variants in spellings.values() if len(variants) > 1]


def _thin(
    questions: Sequence[Question], slices: Sequence[Iterable[str]], fewest: int
) -> list[ThinStratum]:
    members = defaultdict(list)
    for question, names in zip(questions, slices, strict=True):
        for name in names:
            members[name].append(_unit(question))
    return [
        ThinStratum(name, len(units), groups, groups >= fewest)
        for name, units in sorted(members.items())
        if (groups := len(set(units))) < THIN
    ]


_SHOWN = 6


def findings_view(
    findings: Findings, questions: Mapping[str, str], command: Callable[[str], str]
) -> View:
    """`questions` is by id, and `command` turns words into a line to type."""
    blocks: list[Block] = [Paragraph(f"Warning: {text}", "warning") for text in findings.warnings]

    def table(title: str, columns: list[str], rows: list[list[str]]) -> None:
        if rows:
            blocks.append(Table(f"{title} ({len(rows):,})", columns, rows, (), _SHOWN))

    for title, remarks in (
        ("Stale anchors: the gate counts these questions as missing", findings.stale),
        ("Loose anchors: these still count", findings.loose),
    ):
        table(title, ["Id", "Passage"], [[r.id, r.detail] for r in remarks])
    for title, sets in (
        ("Duplicates", findings.duplicates),
        ("Near-duplicates", findings.near_duplicates),
    ):
        rows = [[some(ids, 4), " ≈ ".join(_wordings(ids, questions))] for ids in sets]
        table(title, ["Ids", "Question"], rows)
    table(
        "Questions that copy their passage: they flatter lexical search",
        ["Id", "Copied", "Question"],
        [[r.id, r.detail.split()[0], questions[r.id]] for r in findings.copying],
    )
    table(
        "Strata that differ only in case or spacing: give each one spelling",
        ["Spellings"],
        [[", ".join(map(repr, variants))] for variants in findings.split_strata],
    )
    table(
        "Thin strata: too few independent questions to gate on",
        ["Stratum", "Questions", "Independent", ""],
        [
            [s.slice, str(s.questions), str(s.groups), "" if s.can_block else "can never block"]
            for s in findings.thin_strata
        ],
    )
    if not blocks:
        blocks.append(Paragraph("No problem was found with the questions.", "good"))
    if findings.coverage is None:
        blocks.append(Paragraph("Set corpus.path to check anchors and coverage too.", "warning"))
    else:
        blocks += _coverage_blocks(findings.coverage)
    moved = findings.stale or any(remark.kind == "moved" for remark in findings.loose)
    steps = ["golden anchor"] if moved else []
    if findings.to_review:
        steps.append("golden review")
        blocks.append(Paragraph(f"To review: {count(findings.to_review, 'question')}."))
    blocks += [Paragraph("Next:"), Commands([command(words) for words in steps or ["power"]])]
    title = f"{count(findings.questions, 'question')} in {count(findings.groups, 'group')}"
    return View(title, "bad" if findings.stale else "plain", blocks)


def _wordings(ids: list[str], questions: Mapping[str, str]) -> list[str]:
    return list(dict.fromkeys(questions[id_] for id_ in ids))[:2]


def _coverage_blocks(coverage: Coverage) -> list[Block]:
    covered = f"{coverage.documents_covered:,} of {count(coverage.documents, 'document')}"
    rows = [
        [
            gap.doc_id,
            "all" if gap.whole_document else f"{gap.char_start:,}–{gap.char_end:,}",
            f"{gap.char_end - gap.char_start:,}",
            gap.begins,
        ]
        for gap in coverage.gaps
    ]
    title = f"Parts of the corpus that no question covers ({len(rows):,})"
    table = Table(title, ["Document", "Part", "Characters", "Begins"], rows, (2,), _SHOWN)
    return [*([table] if rows else []), Paragraph(f"The questions reach {covered}.")]


def _about_scores(baseline: Run, cluster: str, rule: Rule) -> list[str]:
    name = baseline.info.primary
    if any(metric.name == name and metric.lower_is_better for metric in baseline.info.metrics):
        return []
    scored = [result for result in baseline.results if name in result.scores]
    scores = [result.scores[name] for result in scored]
    return too_little_to_lose(name, scores, clusters(scored, cluster).tolist(), rule)


OUTPUT = Findings


def execute(project: Project) -> Outcome:
    settings = project.settings
    store = golden_store(project)
    cases = read_golden(store.path)
    rule, baseline = Rule.of(settings), None
    # A damaged baseline is the gate's to report.
    with suppress(InputError):
        baseline = stored_baseline(project)
    weak = _about_scores(baseline.run, settings.stats.cluster, rule) if baseline else []
    findings = check(
        cases,
        [[f"{name}={value}" for name, value in strata_of(case).items()] for case in cases],
        project.corpus(),
        rule.fewest_groups(),
        len(store.read().waiting),
        lambda groups: [*never_blocks(groups, rule), *weak],
    )
    questions = {case.id: case.question for case in cases}
    return Outcome(findings, findings_view(findings, questions, partial(command_line, project)))


class Wording(NamedTuple):
    words: frozenset[str]
    numbers: frozenset[str]

    @classmethod
    def of(cls, question: str) -> "Wording":
        distinct = frozenset(words(question))
        return cls(distinct, frozenset(w for w in distinct if any(map(str.isdigit, w))))

    def resembles(self, other: "Wording") -> bool:
        """Four words in five are shared, and no number differs."""
        if self.numbers != other.numbers or not self.words:
            return False
        return len(self.words & other.words) >= _ALIKE * len(self.words | other.words)


def equal_questions(questions: Sequence[str]) -> list[list[int]]:
    """Sets of positions whose questions differ only in case, spacing and final punctuation."""
    return _sets([[" ".join(q.casefold().split()).rstrip("?？؟.。! ")] for q in questions])


def similar_questions(questions: Sequence[str]) -> list[list[int]]:
    wordings = [Wording.of(question) for question in questions]
    frequency = Counter(word for wording in wordings for word in wording.words)
    holders: dict[Hashable, list[int]] = defaultdict(list)
    links: list[list[Hashable]] = [[at] for at in range(len(questions))]
    for at, wording in enumerate(wordings):
        # Two sets that are this alike must share one of their rarest few words.
        rarest = sorted(wording.words, key=lambda word: (frequency[word], word))
        few = rarest[: len(rarest) - math.ceil(_ALIKE * len(rarest) - 1e-9) + 1]
        keys = [(word, wording.numbers) for word in few]
        others = {other for key in keys for other in holders[key][-_MOST_COMPARED:]}
        links[at] += [other for other in others if wording.resembles(wordings[other])]
        for key in keys:
            holders[key].append(at)
    return _sets(links)


def _sets(links: Sequence[Sequence[Hashable]]) -> list[list[int]]:
    members = defaultdict(list)
    for at, number in enumerate(joined_by(links).tolist()):
        members[number].append(at)
    return [positions for positions in members.values() if len(positions) > 1]


def word_runs(text: str) -> set[tuple[str, ...]]:
    tokens = words(text)
    return set(zip(*(tokens[at:] for at in range(_RUN)), strict=False))


def copied_share(question: str, runs: Sequence[set[tuple[str, ...]]]) -> float:
    """The share of the question's words that stand in a run of three which a passage also has."""
    tokens = words(question)
    starts = [
        at for at in range(len(tokens)) if any(tuple(tokens[at : at + _RUN]) in r for r in runs)
    ]
    return len({at + step for at in starts for step in range(_RUN)}) / max(1, len(tokens))
