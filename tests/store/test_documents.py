from pathlib import Path

import docx

from ragci.core.settings.golden import CorpusSettings
from ragci.store.corpus import open_corpus
from tests.support import write

PDF = b"""%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 99]/Contents 4 0 R/Resources
<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj
4 0 obj<</Length 36>>stream
BT /F 9 Tf 9 50 Td (On paper.) Tj ET
endstream endobj
trailer<</Root 1 0 R>>"""


def read(include=(), exclude=()):
    warnings = []
    corpus = open_corpus(CorpusSettings("docs", [*include], [*exclude], None), warnings.append)
    return {document.doc_id: document.text for document in corpus}, " ".join(warnings)


def test_each_format_gives_its_text_and_the_rest_is_named():
    write("docs/a.html", "<h1>Fees</h1><script>x()</script><p>One\n  &amp; <b>two</b>.</p>")
    Path("docs/b.PDF").write_bytes(PDF)
    document = docx.Document()
    document.add_paragraph("In Word.")
    document.add_table(1, 1).cell(0, 0).text = "A cell."
    document.save("docs/c.docx")
    for name in ("broken.pdf", "broken.docx", "logo.png"):
        write(f"docs/{name}", "Not what its name says.")
    texts, warnings = read()
    assert texts == {
        "a.html": "Fees\n\nOne & two.",
        "b.PDF": "On paper.",
        "c.docx": "In Word.\n\nA cell.",
    }
    assert all(name in warnings for name in ("broken.pdf", "broken.docx", "logo.png"))


def test_patterns():
    for name in ("a.md", "b.txt", "drafts/c.md", "guides/d.md"):
        write(f"docs/{name}", "Text.")
    assert list(read(["*.md"], ["drafts/"])[0]) == ["a.md", "guides/d.md"]
