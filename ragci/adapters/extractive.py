"""An answer with no model: the retrieved sentence that shares most with the question."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from ragci.adapters.terms import Analyzer
from ragci.contract import Answer, Chunk

DECLINED = "The documents don't answer this."
_SENTENCE_END = re.compile(r"(?<=[.!?؟।])\s+|(?<=[。！？])|\n\s*\n|\n(?=\s*[#*|-])")


def extract_answer(query: str, chunks: Sequence[Chunk], analyzer: Analyzer) -> Answer:
    wanted = set(analyzer.terms(query))
    sentences = [
        (sentence.strip(), chunk, shared)
        for chunk in chunks
        for sentence in _SENTENCE_END.split(chunk.text)
        if (shared := wanted.intersection(analyzer.terms(sentence)))
    ]
    if not sentences:
        return Answer(DECLINED)
    # A term that most sentences have says little about which one answers.
    spread = Counter(term for _, _, shared in sentences for term in shared)
    text, chunk, _ = max(
        sentences, key=lambda s: math.fsum(math.log1p(len(sentences) / spread[t]) for t in s[2])
    )
    return Answer(text, [chunk])
