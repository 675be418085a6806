"""The acceptance file: why a branch moves the bar, tied to the baselines before and after."""

from contextlib import suppress
from pathlib import Path

import msgspec

from ragci.config.settings import Text
from ragci.io.files import write_text
from ragci.model.formats import Format
from ragci.record import Record, fingerprint


class Acceptance(Record, frozen=True, kw_only=True):
    reason: Text
    changes: list[str] = []
    """For a reviewer. The gate works its own figures out from the two baselines."""
    accepted_at: str
    merge_base: str | None
    """The commit of the target branch that it was accepted on."""
    replaces: str | None
    """The digest of that commit's baseline. None where it has none."""
    baseline: str
    """The digest of the baseline that was recorded."""


ACCEPTANCE = Format("acceptance", 1, Acceptance, "Write it again with `ragci accept`.")


def acceptance_path(baseline: str | Path) -> Path:
    return Path(baseline).with_name(f"{Path(baseline).stem}.acceptance.json")


def write_acceptance(path: Path, acceptance: Acceptance) -> None:
    content = msgspec.json.encode(ACCEPTANCE.stamp | msgspec.to_builtins(acceptance))
    write_text(path, f"{msgspec.json.format(content.decode())}\n")


def baseline_digest(text: str | None) -> str | None:
    """A hash of a baseline's content, which line endings and a formatter's layout don't change."""
    with suppress(msgspec.DecodeError, RecursionError):
        return text and fingerprint(msgspec.json.decode(text))
    return fingerprint(text)
