import io

import pytest
from rich.cells import cell_len

from ragci.report.terminal import print_view
from ragci.report.view import Table, View

COLUMNS = ["metric", "question", "95% interval", "verdict"]
ROW = ["all_passages_recall@5", "北京是中国的首都 and " * 8, "[-0.318, -0.238]", "regression"]


@pytest.mark.parametrize("width", [50, 80, 100, 120, 250])
def test_a_table_fits_any_width_and_splits_no_figure(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    out = io.StringIO()
    print_view(View("Title", "plain", [Table("", COLUMNS, [ROW] * 3, (2,), 2, left_out=5)]), out)
    text = out.getvalue()
    assert max(map(cell_len, text.splitlines())) <= width
    assert (text.count(ROW[2]), text.count(ROW[3]), text.count("北")) == (2, 2, 16)
    assert text.endswith("and 6 more\n")


def test_a_table_that_becomes_a_list_names_every_cell(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    row = ["adapter.query.system_prompt", "Answer from the context. " * 3, "Be brief. " * 8]
    out = io.StringIO()
    print_view(View("Title", "plain", [Table("", ["setting", "baseline", "now"], [row])]), out)
    assert "baseline: Answer from" in out.getvalue()
    assert "now: Be brief" in out.getvalue()
