"""Parquet files, a few rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from ragci.errors import InputError, missing_extra

_BATCH_ROWS = 256


def read_parquet(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row as JSON would give it, after a `file:row N` for messages."""
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise missing_extra(f"Reading {path}", "parquet") from error
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            batches = file.iter_batches(_BATCH_ROWS)
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                # This turns dates into text, and NaN into null.
                plain = msgspec.json.decode(msgspec.json.encode(row, enc_hook=str))
                yield f"{path}:row {number}", plain
    except (ArrowException, OSError, ValueError) as error:
        raise InputError(f"Can't read {path} as Parquet: {error}") from error
