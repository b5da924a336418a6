"""A database beside the output of `caption --out`, which lets it resume in constant memory.

It also remembers what Paracap has written, so that nobody else's file is replaced.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import check_version, file_sha256, fingerprint
from paracap.data_shards.common.input_files import file_size
from paracap.trainer.evaluation.output_files import has_content
from paracap.trainer.inference.generation import Candidate

VERSION = 1
_TABLES = """
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS captions (
        photo TEXT, settings TEXT, candidates TEXT, PRIMARY KEY (photo, settings));
    CREATE TABLE IF NOT EXISTS written (path BLOB, sha256 TEXT, PRIMARY KEY (path, sha256));
    CREATE TEMPORARY TABLE listed (photo TEXT UNIQUE, path BLOB);
"""


@dataclass(frozen=True)
class Photo:
    key: str  # It changes with the file.
    path: Path

    @classmethod
    def at(cls, path: Path) -> "Photo":
        path, facts = Path(os.path.abspath(path)), []
        with suppress(OSError):  # A member of a zip has only a size, and a missing file neither.
            facts.append(file_size(path))
            facts.append(path.stat().st_mtime_ns)
        return cls(fingerprint([str(path), facts]), path)


@contextmanager
def open_journal(path: Path, settings: str) -> Iterator["Journal"]:
    """`settings` is a fingerprint of all that decides the captions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            check_version(version or VERSION, VERSION, path)
            database.executescript(f"{_TABLES} PRAGMA user_version = {VERSION};")
            yield Journal(database, settings, path.parent)
            with database:  # Only now, so that a mistyped flag costs no earlier work.
                database.execute("DELETE FROM captions WHERE settings != ?", [settings])
    except sqlite3.DatabaseError as error:
        fix = "If no other `caption` is writing there and the disk has room, delete that file."
        raise UserError(f"Cannot keep track of the captions in {path} ({error}). {fix}") from None


class Journal:
    def __init__(self, database: sqlite3.Connection, settings: str, folder: Path) -> None:
        self._database, self._settings, self._folder = database, settings, folder

    def take(self, paths: Iterable[Path]) -> None:
        """Note the photos that this command is about."""
        rows = ((p.key, bytes(p.path)) for p in map(Photo.at, paths))
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO listed VALUES (?, ?)", rows)

    def count(self) -> int:
        return self._count("listed")

    def photos(self) -> Iterator[tuple[Photo, list[Candidate]]]:
        """Yield the photos in the order in which they were named, with any captions so far."""
        query = """SELECT listed.rowid, listed.photo, path, candidates FROM listed
            LEFT JOIN captions ON captions.photo = listed.photo AND settings = ?
            WHERE listed.rowid > ? ORDER BY listed.rowid LIMIT 1000"""
        last = 0  # While a query stayed open, SQLite's log could only grow.
        while rows := self._database.execute(query, [self._settings, last]).fetchall():
            last = rows[-1][0]
            for _, key, path, found in rows:
                candidates = [Candidate(*one) for one in json.loads(found or "[]")]
                yield Photo(key, Path(os.fsdecode(path))), candidates

    def has(self, key: str) -> bool:
        return self._count("listed WHERE photo = ?", key) > 0

    def add(self, photo: Photo, found: Sequence[Candidate]) -> None:
        row = photo.key, self._settings, json.dumps(list(map(astuple, found)))
        with self._database:
            self._database.execute("INSERT OR REPLACE INTO captions VALUES (?, ?, ?)", row)

    def may_replace(self, path: Path) -> bool:
        """Say whether a file is missing, empty, or just as Paracap once wrote it."""
        if not has_content(path):
            return True
        known = self._name(path), file_sha256(path)
        return self._count("written WHERE path = ? AND sha256 = ?", *known) > 0

    def claim(self, path: Path, content: Path) -> None:
        """Note that the file `content` is about to become `path`."""
        row = self._name(path), file_sha256(content)
        with self._database:
            self._database.execute("INSERT OR IGNORE INTO written VALUES (?, ?)", row)

    def _name(self, path: Path) -> bytes:
        return os.fsencode(os.path.relpath(path, self._folder))

    def _count(self, rows: str, *values: object) -> int:
        return self._database.execute(f"SELECT count(*) FROM {rows}", values).fetchone()[0]
