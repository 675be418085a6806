"""The log of model calls, in SQLite. It is also their cache, and parallel workers share it."""

import errno
import os
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from ragci.config.settings import LogSettings
from ragci.errors import InputError
from ragci.io.files import make_folder
from ragci.io.secrets import masked
from ragci.llm.calls import Call
from ragci.model.formats import check_version
from ragci.record import Record

_APPLICATION_ID, _VERSION = int.from_bytes(b"rgci"), 1
_CREATE = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE calls (
        id INTEGER PRIMARY KEY, created_at TEXT NOT NULL, key TEXT NOT NULL,
        repeat INTEGER NOT NULL, judge TEXT NOT NULL, version TEXT NOT NULL, run TEXT,
        question TEXT, provider TEXT NOT NULL, endpoint TEXT NOT NULL, model TEXT NOT NULL,
        options TEXT NOT NULL, prompt TEXT NOT NULL, reply TEXT NOT NULL, verdict TEXT,
        scores TEXT NOT NULL, error TEXT, input_tokens INTEGER, output_tokens INTEGER,
        cost_usd REAL, latency_ms REAL NOT NULL, attempts INTEGER NOT NULL
    );
    CREATE INDEX calls_by_key ON calls (key, repeat);
    CREATE TABLE uses (
        run TEXT NOT NULL, question TEXT NOT NULL, call INTEGER NOT NULL REFERENCES calls,
        PRIMARY KEY (run, question, call)
    ) WITHOUT ROWID;
    PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {_VERSION};
    COMMIT;"""
_FIELDS = Call.__struct_fields__
_COLUMNS = ", ".join(_FIELDS)
_INSERT = f"INSERT INTO calls ({_COLUMNS}) VALUES (:{', :'.join(_FIELDS)})"
_AS_JSON = ("options", "prompt", "verdict", "scores")
_MAY_HOLD_SECRETS = ("model", "options", "prompt", "reply", "verdict", "error")
# Its parameters are the `log` settings. One that is null or false matches every call.
_MATCHES = """
    id = ifnull(:call, id) AND judge = ifnull(:judge, judge) AND model = ifnull(:model, model)
    AND version = ifnull(:version, version) AND (:failed IS NOT 1 OR error IS NOT NULL)
    AND (ifnull(:run, :question) IS NULL OR id IN (
        SELECT call FROM uses
        WHERE run = ifnull(:run, run) AND question = ifnull(:question, question)
    ))
    AND (:inconsistent IS NOT 1 OR error IS NULL AND key IN (
        SELECT key FROM calls WHERE error IS NULL GROUP BY key HAVING count(DISTINCT scores) > 1
    ))"""


class Totals(msgspec.Struct, frozen=True):
    calls: int
    failed: int
    input_tokens: int
    output_tokens: int
    cost_usd: float
    unpriced: int
    """Calls that got a reply whose cost is unknown."""


class CallListing(Record, frozen=True):
    """The result of `ragci judge log`: the totals of all matching calls, and `log.limit` calls."""

    totals: Totals
    calls: list[Call]


class CallLog:
    """Reads and appends calls. The first write creates the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def add(self, call: Call) -> Call:
        """Store the call, and return it with its id."""
        row = asdict(call) | {name: masked(getattr(call, name)) for name in _MAY_HOLD_SECRETS}
        if row["reply"] != call.reply:
            # With stars in it, the reply could score differently, so it is never reused.
            row["key"] = f"masked-{call.key}"
        row |= {n: msgspec.json.encode(row[n]).decode() for n in _AS_JSON if row[n] is not None}
        with self._using() as db:
            return replace(call, id=db.execute(_INSERT, row | {"id": None}).lastrowid)

    def note_use(self, call: Call, run: str | None, question: str | None) -> None:
        with self._using() as db:
            use = run or "", question or "", call.id
            db.execute("INSERT OR IGNORE INTO uses VALUES (?, ?, ?)", use)

    def with_key(self, key: str, repeat: int) -> list[Call]:
        return self._select("key = ? AND repeat = ? ORDER BY id", [key, repeat])

    def calls(self, wanted: Mapping[str, object]) -> Iterator[Call]:
        """The calls that match some `log` settings, oldest first. They are read one by one."""
        values = defaultdict(lambda: None, wanted)
        for (id_,) in self._rows(f"SELECT id FROM calls WHERE {_MATCHES} ORDER BY id", values):
            yield from self._select("id = ?", [id_])

    def listing(self, wanted: LogSettings) -> CallListing:
        order = "key, id" if wanted.inconsistent else "id DESC"
        calls = self._select(f"{_MATCHES} ORDER BY {order} LIMIT :limit", asdict(wanted))
        if wanted.call is not None and not calls:
            raise InputError(f"{self.path} has no call {wanted.call}. See `ragci judge log`.")
        totals = self._rows(
            "SELECT count(*), count(error), ifnull(sum(input_tokens), 0), "
            "ifnull(sum(output_tokens), 0), total(cost_usd), "
            f"ifnull(sum(cost_usd IS NULL AND reply != ''), 0) FROM calls WHERE {_MATCHES}",
            asdict(wanted),
        )
        return CallListing(Totals(*totals[0]) if totals else Totals(0, 0, 0, 0, 0.0, 0), calls)

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    def _select(self, where: str, values: Any) -> list[Call]:
        calls = []
        for row in self._rows(f"SELECT {_COLUMNS} FROM calls WHERE {where}", values):
            fields = dict(zip(_FIELDS, row, strict=True))
            try:
                fields |= {n: msgspec.json.decode(fields[n]) for n in _AS_JSON if fields[n]}
                calls.append(msgspec.convert(fields, Call))
            except msgspec.DecodeError as error:
                raise self._explained(error) from error
        return calls

    def _rows(self, query: str, values: Any) -> list[Any]:
        if self._connection is None and not self.path.exists():
            return []
        with self._using() as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._open()
                yield self._connection
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from error

    def _open(self) -> sqlite3.Connection:
        from filelock import FileLock

        make_folder(self.path.parent)
        # SQLite doesn't wait for another process while it changes the journal mode.
        with FileLock(f"{self.path}.lock"), ExitStack() as on_failure:
            db = sqlite3.connect(
                self.path, timeout=60, isolation_level=None, check_same_thread=False
            )
            on_failure.callback(db.close)
            is_new = not db.execute("SELECT 1 FROM sqlite_master").fetchone()
            if not is_new:
                if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                    raise InputError(f"{self.path} is not a ragci call log. Set another log.path.")
                check_version(self.path, db.execute("PRAGMA user_version").fetchone()[0], _VERSION)
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            if is_new:
                db.executescript(_CREATE)
            on_failure.pop_all()
        return db

    def _explained(self, error: Exception) -> Exception:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if name.startswith(("SQLITE_BUSY", "SQLITE_CANTOPEN", "SQLITE_READONLY")):
            return InputError(f"Can't use {self.path}: {error}.")
        return InputError(
            f"The call log {self.path} is damaged ({error}). Move it away to start a new one; "
            "its calls will then be made again."
        )
