"""Scores one made-up retrieval."""

from ragci.contract import Chunk, Document, RetrievalTrace, Step
from ragci.engine.dataset import make_dataset
from ragci.engine.scoring import Scoring
from ragci.metrics.catalog import builtin_scorers
from ragci.model.case import Case
from ragci.model.trace import Trace

# No two characters are alike, so every piece of it occurs once.
TEXT = "".join(chr(0x4E00 + n) for n in range(3000))


def result_of(passages, chunks, names, documents=None, threshold=0.5):
    corpus = documents and [Document(doc_id, text) for doc_id, text in documents.items()]
    dataset = make_dataset([Case("q", "?", tuple(passages))], corpus)
    trace = Trace(RetrievalTrace([Step("?", list(chunks))]))
    scoring = Scoring(names[0], builtin_scorers(names, threshold), threshold)
    [result] = scoring.results([dataset.observe(dataset.questions[0], trace)])
    return result


def chunk(start, end, text=TEXT, doc_id="d"):
    return Chunk(text[start:end], doc_id, start, end)


def without_offsets(chunks):
    return [Chunk(each.text, each.doc_id) for each in chunks]
