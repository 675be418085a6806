"""The JSON report."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from ragci.store.versioned import Format


class ReportFile(msgspec.Struct):
    command: str
    status: Literal["ok", "regression", "untrustworthy", "error"]
    title: str
    created_at: str
    result: Annotated[
        dict[str, Any],
        Meta(
            description="What `format=json` prints: see output/COMMAND.schema.json. "
            "With the status `error`, it has only `error`, the message."
        ),
    ]


REPORT = Format("report", 1, ReportFile, "Write it again with `ragci report report=json`.")
