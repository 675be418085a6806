"""Takes a sample of traffic into review, with what production retrieved and answered on offer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from ragci.config.settings import Settings
from ragci.golden.anchoring import anchor
from ragci.golden.records import Candidate, ImportResult, Remark, Suggested
from ragci.golden.store import GoldenStore
from ragci.golden.traffic import LOG, Asked, masking, read_traffic
from ragci.io.secrets import mask_keys
from ragci.model.case import Case, Passage
from ragci.model.protocols import Corpus
from ragci.text.wording import count

Uncovered: TypeAlias = Callable[[Sequence[Case]], Sequence[bool]]
"""For each question, whether it lands where no question of the golden set does."""
_CHOSEN_FROM = 10
"""How many times `golden.count` of the most asked questions are tried for uncovered areas."""
_PERSONAL = "Read your users' words before you commit them: {}."
_MASKED = "keys, e-mail addresses and phone numbers are masked, but names and the like are not"


def import_traffic(
    path: Path,
    sign: str,
    store: GoldenStore,
    corpus: Corpus | None,
    settings: Settings,
    save: bool,
    uncovered: Uncovered | None,
) -> ImportResult:
    """The questions wait for review. With `golden.accept_all` they join the set, with no labels."""
    keys = settings.golden
    most = keys.count * _CHOSEN_FROM if uncovered else keys.count
    traffic = read_traffic(path, settings, most, store.read().known.values())
    sample = sample_of(traffic.questions, keys.count, uncovered)
    sampled = _candidates(sample, corpus, masking(settings))
    with store.editing(save) as golden:
        known = golden.known
        cases = [each for each in sampled if each.case.id not in known]
        for candidate in cases:
            golden.settle(candidate, hold=not keys.accept_all)
    notes = [_PERSONAL.format(_MASKED if keys.mask else "only keys are masked")]
    if keys.format == "auto" and traffic.sources[0].format == LOG:
        notes.append(
            f"{path} was read as a log of traffic, going by {sign}. If it holds test cases, add "
            "golden.format=table."
        )
    if traffic.skipped_in_all > (listed := len(traffic.skipped)):
        notes.append(f"{traffic.skipped_in_all:,} were skipped; the first {listed:,} are listed.")
    if keys.accept_all and cases:
        notes.append(
            "They have no labels, so they don't gate until `ragci golden pool` gives some."
        )
    asked = sum(question.count for question in sample)
    return ImportResult(
        sources=traffic.sources,
        rows=traffic.asked + traffic.skipped_in_all,
        added=len(cases) if keys.accept_all else 0,
        present=traffic.known,
        to_review=0 if keys.accept_all else len(cases),
        duplicates=asked - len(cases),
        not_sampled=traffic.asked - traffic.known - asked,
        skipped=traffic.skipped,
        questions=len(golden.cases),
        with_passages=sum(bool(case.required_passages) for case in known.values()),
        remarks=[Remark(each.case().id, "sampled", _how_often(each)) for each in sample],
        notes=notes,
    )


def sample_of(questions: list[Asked], most: int, uncovered: Uncovered | None) -> list[Asked]:
    """Poorly rated ones first, then those of uncovered areas, then the most asked."""
    if uncovered is None or len(questions) <= most:
        return questions
    is_new = uncovered([question.case() for question in questions])
    order = sorted(range(len(questions)), key=lambda at: (not questions[at].poor, not is_new[at]))
    return [questions[at] for at in order[:most]]


def _how_often(asked: Asked) -> str:
    return f"asked {count(asked.count, 'time')}" + (", rated poorly" if asked.poor else "")


def _candidates(
    sample: Sequence[Asked], corpus: Corpus | None, clean: Callable[[str], str]
) -> list[Candidate]:
    retrieved = [Case("", "", asked.retrieved) for asked in sample]
    cases = []
    for asked, anchored in zip(sample, anchor(retrieved, corpus, fresh=True).cases, strict=True):
        passages = []
        for at, chunk in enumerate(asked.retrieved):
            if (placed := anchored.placed.get(at)) and placed.how != "unplaced":
                # Its text is now the corpus's, and so no user's.
                found = placed.passage
                passages.append(Passage(found.doc_id, found.char_start, found.char_end, found.text))
            elif chunk.text or corpus is None:
                doc_id = chunk.doc_id and mask_keys(chunk.doc_id)
                passages.append(Passage(doc_id, text=chunk.text and clean(chunk.text)))
        note = f"From production: {_how_often(asked)}. What it retrieved and answered may be wrong."
        offer = Suggested(tuple(passages), asked.answer or None, note)
        cases.append(Candidate(asked.case(), suggested=offer))
    return cases
