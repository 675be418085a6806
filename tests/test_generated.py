import pytest

from tests import generate


@pytest.mark.parametrize("files", [generate.schemas, generate.configuration_page])
def test_generated_files_are_current(files):
    stale = [
        p.name for p, text in files().items() if not p.exists() or p.read_text("utf-8") != text
    ]
    assert not stale, "run `make generated`"
