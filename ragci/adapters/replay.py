"""Results that were made elsewhere: JSONL, or a TREC run."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from ragci.adapters.pipeline import Responder
from ragci.contract import Chunk
from ragci.errors import InputError, QuestionError
from ragci.io.rows import json_rows, read_lines, with_known_spelling
from ragci.model.case import Case

_FIELDS = ("id", "chunks", "steps", "answer", "cost_usd", "declined", "error")


class Replay(Responder):
    timed = False

    def __init__(self, path: str | None) -> None:
        if path is None:
            raise InputError("adapter=replay needs adapter.path: JSONL of results, or a TREC run.")
        self._path = Path(path)
        first = next((line for _, line in read_lines(self._path)), None)
        if first is None:
            raise InputError(f"adapter.path: {path} is empty.")
        is_json = first[0] in "{[" or self._path.suffix.lower() in (".json", ".jsonl")
        self._replies = _read_jsonl(self._path) if is_json else _read_trec(self._path)

    def respond(self, case: Case, index: Any, config: dict[str, Any]) -> dict[str, Any]:
        reply = self._replies.get(case.id)
        if reply is None:
            raise QuestionError(f"{self._path} has no result for this id")
        if reply.get("error"):
            raise QuestionError(str(reply["error"]))
        if isinstance(reply.get("chunks"), list):
            return {**reply, "chunks": reply["chunks"][: config.get("top_k")]}
        return reply


def _read_jsonl(path: Path) -> dict[str, dict[str, Any]]:
    replies: dict[str, dict[str, Any]] = {}
    for where, row in json_rows(path):
        row = with_known_spelling(row, _FIELDS)
        if "id" not in row or not row.keys() & {"chunks", "steps", "answer", "declined", "error"}:
            raise InputError(f"{where}: a result needs an `id`, and `chunks` or an `answer`.")
        if replies.setdefault(str(row["id"]), row) is not row:
            raise InputError(f"{where}: the id {row['id']!r} is used twice.")
    return replies


def _read_trec(path: Path) -> dict[str, dict[str, Any]]:
    import numpy as np

    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for where, line in read_lines(path):
        if line.startswith("#"):
            continue
        try:
            query, _, doc_id, _, score_text, *_ = line.split()
            score = float(score_text)
        except ValueError:
            score = math.nan
        if math.isnan(score):
            raise InputError(f"{where}: expected a TREC run line, `qid Q0 doc rank score tag`.")
        if doc_id in scores[query]:
            raise InputError(f"{where}: {doc_id} is listed twice for query {query}.")
        scores[query][doc_id] = score

    def trec_eval_order(chunk: Chunk) -> tuple[Any, str | None]:
        # It ignores the rank column, holds scores in single precision, and breaks ties by id.
        return np.float32(chunk.score), chunk.doc_id

    chunks = {q: [Chunk("", d, score=s) for d, s in docs.items()] for q, docs in scores.items()}
    return {q: {"chunks": sorted(c, key=trec_eval_order, reverse=True)} for q, c in chunks.items()}
