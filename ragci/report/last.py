"""The last result as it was worded, from which `ragci report` renders it again."""

import msgspec

from ragci.core.errors import InputError
from ragci.report.view import View
from ragci.store.files import STATE_DIR, replacing
from ragci.store.versioned import Format

LAST_PATH = STATE_DIR / "last.json"


class LastFile(msgspec.Struct):
    view: View


LAST = Format("last", 1, LastFile, "Run the command again, such as `ragci gate`.")


def save_last(view: View) -> None:
    # Encoded directly: a copy as dicts would double the memory of a large gate.
    with replacing(LAST_PATH) as file:
        file.write(msgspec.json.encode({**LAST.stamp, "view": view}))


def read_last() -> View:
    if not LAST_PATH.exists():
        raise InputError(
            f"There is no result to report: {LAST_PATH} doesn't exist. "
            "Run `ragci gate` or `ragci run` first."
        )
    return LAST.read(LAST_PATH).view
