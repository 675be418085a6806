"""Whether passages are found in the text that other tools make of the same documents, and are not
once a figure in them is changed. It needs pypdf, pymupdf, pdfminer.six, markdownify and html2text.

python -m tests.benchmarks.real_tools FILE.pdf ... FILE.html ...
"""

import random
import re
import sys
from collections import Counter
from pathlib import Path

from ragci.contract import Chunk, Document, RetrievalTrace, Step
from ragci.engine.dataset import make_dataset
from ragci.io.documents import read_document
from ragci.metrics.retrieval import found_ranks
from ragci.model.case import Case, Passage
from ragci.model.trace import Trace
from ragci.text.tokens import chunk_spans, sentence_spans

PASSAGES_A_FILE = 150


def conversions(path):
    """Each tool's chunks: the pages of a PDF, or 4,000 characters of Markdown."""
    if path.suffix == ".pdf":
        import pymupdf
        import pypdf
        from pdfminer.high_level import extract_text

        yield "pypdf", [page.extract_text() for page in pypdf.PdfReader(path).pages]
        yield "PyMuPDF", [page.get_text() for page in pymupdf.open(path)]
        yield "pdfminer", extract_text(path).split("\f")
        return
    import html2text
    import markdownify

    page = path.read_text(encoding="utf-8", errors="replace")
    for tool, convert in (
        ("markdownify", markdownify.markdownify),
        ("html2text", html2text.html2text),
    ):
        text = convert(page)
        yield tool, [text[start:end] for start, end in chunk_spans(text, 4000)]


def is_prose(sentence):
    """Ten words or more and a full stop, which leaves out tables, code and lists of contents."""
    words = sentence.split()
    plain = sum(re.fullmatch(r"\W*[^\W\d]+\W*", word) is not None for word in words)
    return 10 <= len(words) <= 80 and plain > 0.7 * len(words) and sentence.endswith(".")


def with_another_figure(text, rng):
    at = rng.choice([digit.start() for digit in re.finditer("[0-9]", text)])
    return f"{text[:at]}{(int(text[at]) + rng.randint(1, 8)) % 10}{text[at + 1 :]}"


def found(passages, document, chunks):
    """For each passage, whether the chunks hold it."""
    cases = [Case(str(n), "?", (passage,)) for n, passage in enumerate(passages)]
    dataset = make_dataset(cases, document and [document])
    trace = Trace(RetrievalTrace([Step("?", [Chunk(text, "d") for text in chunks])]))
    seen = (dataset.observe(question, trace) for question in dataset.questions)
    return [found_ranks(s.question.targets, s.match, 0.5)[0] is not None for s in seen]


def main(paths):
    counts, rng = Counter(), random.Random(0)
    for path in paths:
        text = read_document(path)[0]
        spans = [span for span in sentence_spans(text) if is_prose(text[slice(*span)])]
        spans = rng.sample(spans, min(len(spans), PASSAGES_A_FILE))
        same = [Passage("d", *span, text[slice(*span)]) for span in spans]
        edited, changed = text, []
        for passage in (p for p in same if re.search("[0-9]", p.text)):
            start, end, new = (
                passage.char_start,
                passage.char_end,
                with_another_figure(passage.text, rng),
            )
            edited = edited[:start] + new + edited[end:]
            changed += [Passage("d", start, end, new)] if new not in text else []
        for tool, chunks in conversions(path):
            for corpus in (True, False):
                for kind, passages, source in (("same", same, text), ("changed", changed, edited)):
                    flags = found(passages, Document("d", source) if corpus else None, chunks)
                    counts[tool, corpus, kind, "found"] += sum(flags)
                    counts[tool, corpus, kind, "all"] += len(flags)
                    for passage, flag in zip(passages, flags, strict=True):
                        if flag != (kind == "same"):
                            print(
                                f"{path.name}, {tool}, {corpus}, {kind}: {passage.text!r}",
                                file=sys.stderr,
                            )
    print("| Tool | Corpus | Found | Found with a figure changed |")
    for tool, corpus in dict.fromkeys(key[:2] for key in counts):
        cells = [
            f"{counts[tool, corpus, kind, 'found']} of {counts[tool, corpus, kind, 'all']}"
            for kind in ("same", "changed")
        ]
        print(f"| {tool} | {corpus} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
