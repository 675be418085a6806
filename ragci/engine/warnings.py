"""Watches a run for set-ups that would give a quiet, wrong number."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ragci.errors import InputError
from ragci.metrics.catalog import parse_cut
from ragci.metrics.retrieval import ALL
from ragci.model.run import Metric
from ragci.model.trace import Observation


class RunChecks:
    def __init__(self, metrics: Sequence[Metric], top_k: object, has_corpus: bool) -> None:
        self._cuts = [cut for metric in metrics if (cut := parse_cut(metric.name))]
        self._top_k, self._has_corpus = top_k, has_corpus
        self._chars: list[int] = []
        """Of all the chunks of each reply that could be matched."""
        self._most_chunks = self._textless = self._split = self._found = 0
        self._doubts: list[tuple[str, str]] = []
        self._wanted: set[str | None] = set()
        self._returned: set[str | None] = set()

    def see(self, seen: Observation) -> None:
        retrieval, match, targets = seen.trace.retrieval, seen.match, seen.question.targets
        if retrieval is None or match is None:
            return
        chunks = [chunk for step in retrieval.steps for chunk in step.chunks]
        self._chars.append(sum(match.chunk_chars))
        self._most_chunks = max(self._most_chunks, len(match.chunk_chars))
        self._doubts += islice(match.doubtful_ids.items(), 1)
        self._found += bool(match.pieces)
        if not self._found:
            self._wanted.update(target.passage.doc_id for target in targets)
        self._returned.update([chunk.doc_id for chunk in chunks])
        if bare := [chunk for chunk in chunks if not chunk.text and chunk.char_start is None]:
            self._textless += 0 if all(t.passage.is_whole_document for t in targets) else len(bare)
        if self._cuts and sum(bool(step.chunks) for step in retrieval.steps) > 1:
            size = self._chars[-1] if self._cuts[0].in_chars else len(match.chunk_chars)
            self._split += size > self._cuts[0].size

    def warnings(self) -> Iterator[str]:
        """Raises where the scores would be meaningless."""
        yield from self._about_ids()
        if self._textless:
            yield (
                f"{self._textless:,} chunks have no text and no offsets, so each counts as its "
                "whole document. Return a chunk's text as `text`."
            )
        setting = "" if self._top_k is None else f" adapter.query.top_k is {self._top_k}."
        # One warning for each size, in the name of the first metric that has it.
        for cut in {(cut.size, cut.in_chars): cut for cut in reversed(self._cuts)}.values():
            if cut.in_chars and (unfilled := sum(chars < cut.size for chars in self._chars)):
                yield (
                    f"On {unfilled} of {len(self._chars)} questions the chunks don't fill the "
                    f"budget of {cut.size} characters, which favours big chunks.{setting}"
                )
            elif not cut.in_chars and self._chars and ALL > cut.size > self._most_chunks:
                yield (
                    f"{cut} looks at {cut.size} chunks, but no question got more than "
                    f"{self._most_chunks}.{setting}"
                )
        if self._split:
            yield (
                f"On {self._split:,} of {len(self._chars):,} questions the pipeline searched in "
                f"several steps, and {self._cuts[0]} cuts through them: it sees the first step's "
                f"chunks first. Use {self._cuts[0].measure}@all, or metrics.steps=last or cited."
            )

    def _about_ids(self) -> Iterator[str]:
        wanted, returned = set(filter(None, self._wanted)), set(filter(None, self._returned))
        if self._doubts:
            labelled, said = min(self._doubts)
            message = (
                f"The pipeline says {said!r} where the golden set says {labelled!r}, so their "
                "chunks can't match. Make the adapter return the golden set's doc_id."
            )
            if not self._has_corpus:
                message += " Or set corpus.path, which shows whether they are one document."
            # One lookalike may be another document. A pattern of them is another spelling.
            is_varied = len(dict(self._doubts)) > 1 or labelled not in returned
            if (len(self._doubts) >= 3 and is_varied) or not self._found:
                raise InputError(message)
            yield message
        elif wanted and returned and wanted.isdisjoint(returned) and not self._found:
            yield (
                "The pipeline returned no document of the golden set. It has ids such as "
                f"{min(returned)!r}; the golden set, such as {min(wanted)!r}."
            )
