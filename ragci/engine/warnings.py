"""Watches a run for set-ups that would give a quiet, wrong number."""

from collections import Counter
from collections.abc import Sequence

from ragci.engine.scan import CorpusScan
from ragci.errors import InputError
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import ALL
from ragci.model.run import Metric
from ragci.model.trace import Observation


class RunChecks:
    def __init__(self, metrics: Sequence[Metric], top_k: object, scan: CorpusScan | None) -> None:
        self._cuts = [cut for metric in metrics if (cut := parse_cut(metric.name))]
        self._top_k, self._has_corpus = top_k, scan is not None
        self._budgets = {cut.size for cut in self._cuts if cut.in_chars}
        self._unfilled: Counter[int] = Counter()
        self._matched = self._most_chunks = self._textless = self._split = 0
        self._doubts: list[tuple[str, str]] = []
        self._is_ever_found = False
        self._wanted: set[str | None] = set()
        self._returned: set[str | None] = set()

    def see(self, observation: Observation) -> None:
        retrieval, match = observation.trace.retrieval, observation.match
        if retrieval is None or match is None:
            return
        self._matched += 1
        if match.doubtful_ids:
            self._doubts.append(next(iter(match.doubtful_ids.items())))
        self._is_ever_found |= bool(match.pieces)
        self._most_chunks = max(self._most_chunks, len(match.chunk_chars))
        for budget in self._budgets:
            self._unfilled[budget] += sum(match.chunk_chars) < budget
        if len(retrieval.steps) > 1 and self._cuts:
            cut, filled = self._cuts[0], sum(bool(step.chunks) for step in retrieval.steps)
            size = sum(match.chunk_chars) if cut.in_chars else len(match.chunk_chars)
            self._split += filled > 1 and size > cut.size
        needs_text = False
        for target in observation.question.targets:
            self._wanted.add(target.passage.doc_id)
            needs_text |= not target.passage.is_whole_document
        for step in retrieval.steps:
            for chunk in step.chunks:
                self._returned.add(chunk.doc_id)
                if not chunk.text and chunk.char_start is None:
                    self._textless += needs_text

    def warnings(self) -> list[str]:
        """Raises where the scores would be meaningless."""
        if not self._matched:
            return []
        return [
            *self._about_ids(),
            *self._about_text(),
            *self._about_cut_offs(),
            *self._about_steps(),
        ]

    def _about_steps(self) -> list[str]:
        if not self._split:
            return []
        cut = self._cuts[0]
        return [
            f"On {self._split:,} of {self._matched:,} questions the pipeline searched in several "
            f"steps, and {cut} cuts through them: it sees the first step's chunks first. Use "
            f"{cut.measure}@all, or metrics.steps=last or cited."
        ]

    def _about_text(self) -> list[str]:
        if not self._textless:
            return []
        return [
            f"{self._textless:,} chunks have no text and no offsets, so each counts as its whole "
            "document. Return a chunk's text as `text`."
        ]

    def _about_ids(self) -> list[str]:
        wanted, returned = set(filter(None, self._wanted)), set(filter(None, self._returned))
        doubts = self._doubts
        doubted = {doc_id for doc_id, _ in doubts}
        # One lookalike may be another document. A pattern of them is another spelling.
        is_pattern = len(doubts) >= 3 and (len(doubted) > 1 or doubted.isdisjoint(returned))
        if pairs := sorted(doubts):
            message = (
                f"The pipeline says {pairs[0][1]!r} where the golden set says {pairs[0][0]!r}, so "
                "their chunks can't match. Make the adapter return the golden set's doc_id."
            )
            if not self._has_corpus:
                message += " Or set corpus.path, which shows whether they are one document."
            if is_pattern or not self._is_ever_found:
                raise InputError(message)
            return [message]
        if wanted and returned and wanted.isdisjoint(returned) and not self._is_ever_found:
            return [
                "The pipeline returned no document of the golden set. It has ids such as "
                f"{min(returned)!r}; the golden set, such as {min(wanted)!r}."
            ]
        return []

    def _about_cut_offs(self) -> list[str]:
        setting = "" if self._top_k is None else f" adapter.query.top_k is {self._top_k}."
        short: dict[int, str] = {}
        for cut in self._cuts:
            if not cut.in_chars and ALL > cut.size > self._most_chunks:
                short.setdefault(cut.size, str(cut))
        return [
            *(
                f"{name} looks at {size} chunks, but no question got more than "
                f"{self._most_chunks}.{setting}"
                for size, name in short.items()
            ),
            *(
                f"On {count} of {self._matched} questions the chunks don't fill the budget of "
                f"{budget} characters, which favours big chunks.{setting}"
                for budget, count in self._unfilled.items()
                if count
            ),
        ]
