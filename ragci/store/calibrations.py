"""Verdicts of `judge calibrate`: a small file for each version of a judge, with no user's text."""

from pathlib import Path

import msgspec

from ragci.core.judging import CalibrationVerdict
from ragci.store.versioned import Format

CALIBRATION = Format(
    "calibration", 1, CalibrationVerdict, "Delete it, and run `ragci judge calibrate` again."
)


def verdict_path(folder: str, judge: str, version: str) -> Path:
    return Path(folder, f"{judge}-{version}.json")


def read_verdict(path: Path) -> CalibrationVerdict | None:
    return CALIBRATION.read(path) if path.exists() else None


def write_verdict(path: Path, result: CalibrationVerdict) -> None:
    """Only the verdict's own fields of a fuller result are kept."""
    CALIBRATION.write(path, msgspec.convert(msgspec.to_builtins(result), CalibrationVerdict))
