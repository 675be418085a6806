import gzip
import json
from pathlib import Path

import docx
import pytest

from ragci.config.settings import CorpusColumns, CorpusSettings
from ragci.errors import InputError
from ragci.io import documents
from ragci.io.corpus import open_corpus
from tests.store.pdfs import pdf_of
from tests.support import write, write_jsonl


def read(include=(), exclude=(), path="docs", id=None, text=None, save=True):
    warnings = []
    settings = CorpusSettings(path, CorpusColumns(id, text), [*include], [*exclude], None)
    corpus = open_corpus(settings, warnings.append, save=save)
    return {document.doc_id: document.text for document in corpus}, " ".join(warnings)


def test_each_format_gives_its_text_and_the_rest_is_named():
    write("docs/a.html", "<h1>Fees</h1><script>x()</script><p>One\n  &amp; <b>two</b>.</p>")
    Path("docs/b.PDF").write_bytes(pdf_of("On paper."))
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


def test_a_text_box_is_read_once():
    box = "<w:txbxContent><w:p><w:r><w:t>In a box.</w:t></w:r></w:p></w:txbxContent>"
    run = f"""<w:r {docx.oxml.ns.nsdecls("w")}><mc:AlternateContent
        xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006">
        <mc:Choice Requires="wps"><w:drawing>{box}</w:drawing></mc:Choice>
        <mc:Fallback><w:pict>{box}</w:pict></mc:Fallback></mc:AlternateContent></w:r>"""
    document = docx.Document()
    paragraph = document.add_paragraph("Before ")
    paragraph._p.append(docx.oxml.parse_xml(run))
    paragraph.add_run("and after.")
    document.save("a.docx")
    assert read(path="a.docx")[0] == {"a.docx": "Before and after.\n\nIn a box."}


@pytest.mark.parametrize(
    ("html", "is_text"),
    [
        ("<details><summary>Q</summary>Inside</details>", True),
        ('<div hidden="until-found">Inside</div>', True),
        ('<div id="a" hidden>Inside</div><a aria-controls="a">Q</a>', True),
        ('<div role="tabpanel" hidden>Inside</div>', True),
        ("<h3><button>Q</button></h3><div hidden>Inside</div>", True),
        ('<p>Q</p><div class="error" hidden>Inside</div>', False),
    ],
)
def test_hidden_html_is_text_where_a_reader_can_open_it(html, is_text):
    write("a.html", f"<h1>Help</h1>{html}")
    assert ("Inside" in read(path="a.html")[0]["a.html"]) == is_text


def test_text_is_extracted_once_for_each_content(monkeypatch):
    extracted, extract = [], documents.READERS[".html"]
    monkeypatch.setitem(documents.READERS, ".html", lambda p: extracted.append(p) or extract(p))
    page = write("docs/a.html", "<p>One.</p>")
    read(save=False)
    assert not Path(".ragci").exists()
    read()
    page = page.rename("docs/b.html")
    assert read()[0] == {"b.html": "One."}
    assert len(extracted) == 2
    write(page, "<p>Two.</p>")
    assert read()[0] == {"b.html": "Two."}
    for entry in Path(".ragci/text").glob("cache.db*"):
        entry.unlink()
        entry.write_text("damaged", encoding="utf-8")
    assert read()[0] == {"b.html": "Two."}


ROWS = [{"id": 1, "contents": "One & all."}, {"id": 2, "contents": "Two."}]
TREC = """<DOC>\n<DOCNO> 1 </DOCNO>\n<TEXT>\n<P>One &amp; all.</P>\n</TEXT>\n</DOC>
<doc><docno>2</docno><text>Two.</text></doc>"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.jsonl", "\n".join(map(json.dumps, ROWS))),
        ("c.json", json.dumps(ROWS, indent=1)),
        ("c.json", json.dumps({"name": "x", "documents": ROWS})),
        ("c.csv", "\ufeffDoc ID,Body\r\n1,One & all.\r\n,\r\n2,Two.\r\n"),
        ("c.jsonl.gz", "\n".join(map(json.dumps, ROWS))),
        ("c.txt", TREC),
        ("docs/ft/ft911", TREC),
        ("docs/part-0.parquet", None),
    ],
)
def test_a_collection_is_read_in_any_usual_form(name, content):
    path = write(name, "")
    if content is None:
        from pyarrow import Table, parquet

        parquet.write_table(Table.from_pylist(ROWS), path)
    else:
        path.write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    assert read(path=path.parts[0])[0] == {"1": "One & all.", "2": "Two."}


def test_a_trec_collection_may_have_its_judgements_beside_it():
    write("docs/docs.txt", TREC)
    write("docs/qrels.txt", "51 0 1 1")
    texts, warning = read()
    assert texts == {"1": "One & all.", "2": "Two."}
    assert "qrels.txt" in warning


def test_fields_are_named_by_paths_as_the_error_advises():
    write_jsonl("c.jsonl", [{"key": "a", "page": {"parts": [{"t": "One."}, {"t": "Two."}]}}])
    with pytest.raises(InputError, match=r"c.jsonl:1.*key, page.*corpus.columns.id"):
        read(path="c.jsonl")
    assert read(path="c.jsonl", id="key", text="page.parts[].t")[0] == {"a": "One.\n\nTwo."}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.trec", TREC[:-10], "ends in the middle"),
        ("c.json", json.dumps(ROWS, indent=1)[:-9], "ends in the middle"),
        ("c.parquet", "text", "as Parquet"),
    ],
)
def test_a_damaged_collection_is_refused(name, content, message):
    with pytest.raises(InputError, match=message):
        read(path=str(write(name, content)))
