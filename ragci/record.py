"""The base of every record, and a stable hash of one."""

import hashlib

import msgspec


class Record(msgspec.Struct, frozen=True):
    """Frozen data. Every field is written, so it suits JSON output."""


class SparseRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """Frozen data that is stored by the thousand: fields at their default are not written."""


def fingerprint(*parts: object) -> str:
    """A short hash of JSON-like values that is the same on every machine."""
    try:
        encoded = msgspec.json.encode(parts, order="deterministic")
    except TypeError:
        # Only keys that are text can be sorted, and YAML allows numbers.
        plain = msgspec.to_builtins(parts, str_keys=True)
        encoded = msgspec.json.encode(plain, order="deterministic")
    return hashlib.sha256(encoded).hexdigest()[:16]
