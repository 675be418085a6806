from pathlib import Path

from ragci.io.corpus import Selection, file_names
from tests.support import write


def test_a_link_never_replaces_the_real_folder():
    for name in ("docs/v2/a.md", "docs/.old/b.md", "elsewhere/c.md"):
        write(name, "text")
    links = {
        "latest": "v2",
        "old": ".old",
        "more": "../elsewhere",
        "v2/up": "..",
        ".old/v": "../v2",
    }
    for name, target in links.items():
        Path("docs", name).symlink_to(target)
    assert file_names(Path("docs")) == ["more/c.md", "old/b.md", "v2/a.md"]
    assert file_names(Path("docs"), Selection(["latest/"])) == ["latest/a.md"]
