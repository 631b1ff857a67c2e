"""An append-only CSV log that loses no acknowledged row under concurrent writers, crashes and external edits.

A log consists of `NAME.csv`, `NAME.2.csv` and so on. A file that a spreadsheet has rewritten, or whose last row is
truncated, is never appended to: the next row starts the next file.
"""

import csv
import glob
import io
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from bnf import limits
from bnf.errors import BnfError, InputError, describe_error
from bnf.files.delimited import allow_long_cells
from bnf.files.output import encode_csv, format_csv, unescape_formula, write_atomically
from bnf.study.migrations import unescape_v1_cell

VERSION_CELL = "v2"
"""The last cell of each row, so it also marks the row as completely written."""
_CELL_DECODERS = {"v1": unescape_v1_cell, VERSION_CELL: unescape_formula}
"""The unescaping function for each row version. One file may contain rows of several versions."""
ERASED = "erased"
"""The `event` of the tombstone, which is the only row of an erased log."""
LOCK_TIMEOUT_SECONDS = 30
"""The lock is normally held for milliseconds, so reaching this timeout indicates a stuck process."""
TAIL_BYTES = 4096
"""The initial number of bytes searched for the start of a file's last row."""
_ROW_START = re.compile(rb"(?<=\r\n)(?=r[0-9a-f]{32},)")
"""Matches the position between a line break and a row id."""

Row = dict[str, str]
"""The text of each cell, by its column."""


def _create_row(values: Mapping[str, object]) -> dict[str, object]:
    """Add the version to `values`, and a new id and the current time unless `values` has them."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    return {"id": f"r{uuid.uuid4().hex}", "time": now, **values, "version": VERSION_CELL}


def extract_tombstone(content: bytes) -> bytes:
    """Return the header and tombstone row if `content` begins with them, and empty bytes otherwise."""
    file = io.BytesIO(content)
    header, first_row = file.readline(), file.readline()
    cells = zip(header.split(b","), first_row.split(b","), strict=False)
    return header + first_row if (b"event", ERASED.encode()) in cells else b""


def remove_shared_rows(other: bytes, content: bytes) -> bytes:
    """Return `content` without the rows whose ids occur in `other`, or empty bytes if no row remains."""
    header, *rows = _ROW_START.split(content)
    if not rows:  # A spreadsheet has rewritten the file, so `_ROW_START` cannot split it.
        return content
    remaining_rows = [row for row in rows if row.partition(b",")[0] not in other]
    return header + b"".join(remaining_rows) if remaining_rows else b""


def _read_last_row(file: BinaryIO) -> bytes:
    """Return the bytes from the last row id to the end of `file`, reading only its tail."""
    size = file.seek(0, os.SEEK_END)
    length = TAIL_BYTES
    while True:
        file.seek(max(0, size - length))
        tail = file.read()
        if starts := list(_ROW_START.finditer(tail)):
            return tail[starts[-1].start() :]
        if length >= size:
            return b""
        length *= 2


def _parse_csv(content: bytes) -> list[list[str]] | None:
    """Parse `content` as CSV, or return None if it ends inside a quoted cell or a UTF-8 sequence."""
    try:
        with allow_long_cells():
            return list(csv.reader(io.StringIO(content.decode(), newline=""), strict=True))
    except (UnicodeDecodeError, csv.Error):
        return None


class LogError(BnfError):
    """A row could not be stored."""


def _get_log_name(path: Path) -> str:
    """Return NAME for both `NAME.csv` and `NAME.2.csv`."""
    return path.name.split(".")[0]


@contextmanager
def lock_log(path: Path) -> Iterator[None]:
    """Lock all files of a log against other threads and processes. An `OSError` becomes a `LogError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f"{_get_log_name(path)}.lock"), timeout=LOCK_TIMEOUT_SECONDS):
            yield
    except OSError as error:
        cause = error.strerror or "the log cannot be written"
        raise LogError(f"Your answer was not saved ({cause}). It is still here, so you can try again.") from error


class LogFiles:
    """The files of the log that contains `path`. No directory listing is cached."""

    def __init__(self, path: Path) -> None:
        self.first = path.with_name(f"{_get_log_name(path)}.csv")

    def _get_path(self, number: int) -> Path:
        return self.first if number == 1 else self.first.with_suffix(f".{number}.csv")

    def _list_prefixed(self) -> set[Path]:
        return set(self.first.parent.glob(f"{glob.escape(self.first.stem)}*.csv"))

    def _list_numbers(self) -> list[int]:
        """Return the sorted sequence numbers of the existing files."""
        name_pattern = re.compile(rf"{re.escape(self.first.stem)}(?:\.(?P<number>[1-9][0-9]*))?\.csv")
        matches = [name_pattern.fullmatch(path.name) for path in self._list_prefixed()]
        return sorted(int(match["number"] or 1) for match in matches if match)

    def list_numbered(self) -> list[Path]:
        """Return the numbered files in order."""
        return [self._get_path(number) for number in self._list_numbers()]

    def list_files(self) -> list[Path]:
        """Return the numbered files in order, followed by copies with the same prefix, such as "NAME - Copy.csv"."""
        numbered = self.list_numbered()
        return numbered + sorted(self._list_prefixed() - set(numbered))

    @property
    def path(self) -> Path:
        """The file with the highest number, which holds the row that was appended last, or else `first`."""
        return self._get_path(max(self._list_numbers(), default=1))

    def get_next(self) -> Path:
        """Return the path with the next sequence number."""
        return self._get_path(max(self._list_numbers(), default=1) + 1)


def _deduplicate_rows(rows: list[Row]) -> list[Row]:
    """Sort by time, and keep the latest row of each id. Among copies with equal times, the first is kept."""
    by_id: dict[object, Row] = {}
    for row in rows:
        identity = row["id"] or tuple(row.values())
        if identity not in by_id or row["time"] > by_id[identity]["time"]:
            by_id[identity] = row
    return sorted(by_id.values(), key=lambda row: row["time"])


class CsvLog(LogFiles):
    """The log whose first file is `path`. Each row gets an `id`, a `time` and a `version` beside its `fields`."""

    def __init__(self, path: Path, fields: Sequence[str]) -> None:
        super().__init__(path)
        self._columns = ["id", "time", *fields, "version"]
        self._header = encode_csv(self._columns, [])

    def _encode_row(self, row: Mapping[str, object]) -> bytes:
        """Encode `row` as one CSV record with its line terminator."""
        cells = [row.get(name, "") for name in self._columns]
        return format_csv([cells]).encode(errors="replace")

    def _can_append(self, path: Path) -> bool:
        """Return whether `path` is empty, or has our exact header and ends in a complete row."""
        if not path.exists() or path.stat().st_size == 0:
            return True
        with path.open("rb") as file:
            if file.read(len(self._header)) != self._header:
                return False
            last_row = _read_last_row(file)
        rows = _parse_csv(last_row) or []
        is_one_row = len(rows) == 1 and len(rows[0]) == len(self._columns)
        return is_one_row and rows[0][-1] in _CELL_DECODERS and last_row.endswith(b"\r\n")

    def _read_file(self, path: Path, problems: list[str]) -> list[Row]:
        """Return the complete rows of `path`, even if a spreadsheet saved it. Others are reported in `problems`."""
        # These import pandas, which a process that only writes can do without.
        from bnf.files.sources import TableSource
        from bnf.files.tables import parse_table

        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path.name}: {describe_error(error)}.") from error
        if self._header.startswith(content):
            return []
        # A truncated row could parse as several rows, or make the file invalid UTF-8.
        last_row = _read_last_row(io.BytesIO(content))
        if content.startswith(self._header) and _parse_csv(last_row) is None:
            content = content.removesuffix(last_row)
            problems.append(f"{path.name}: the last row breaks off.")

        file = TableSource(path.name, ".csv", io.BytesIO(content), limits.MAX_TABLE_BYTES, verbatim=True)
        table = parse_table(file, dict.fromkeys(self._columns, ()))
        problems += table.problems
        rows = []
        for line, *cells in table.rows.itertuples():
            row = dict(zip(table.rows.columns, cells, strict=True))
            if decode := _CELL_DECODERS.get(row["version"]):
                rows.append({column: decode(cell) for column, cell in row.items()})
            else:
                problems.append(f"{path.name}, line {line}: the row is incomplete, or its version is unknown.")
        return rows

    def append(self, values: Mapping[str, object]) -> dict[str, object]:
        """Append a row, and return it after `fsync`. On failure, roll the write back and raise a `LogError`."""
        with lock_log(self.first):
            path = self.path
            if not self._can_append(path):
                path = self.get_next()
            row = _create_row(values)
            with path.open("ab", buffering=0) as file:
                size = file.seek(0, os.SEEK_END)
                header = self._header if size == 0 else b""
                unwritten = header + self._encode_row(row)
                try:
                    while unwritten:
                        written = file.write(unwritten)
                        unwritten = unwritten[written:]
                    os.fsync(file.fileno())
                except OSError:
                    file.truncate(size)
                    raise
        return row

    def erase(self, values: Mapping[str, object]) -> list[Path]:
        """Replace the content of all files and copies with one tombstone row, and return their paths."""
        tombstone = _create_row({**values, "event": ERASED})
        content = self._header + self._encode_row(tombstone)
        with lock_log(self.first):
            files = self.list_files() or [self.first]
            for path in files:
                write_atomically(path, content)
        return files

    def read(self, problems: list[str] | None = None, *, strict: bool = True) -> list[Row]:
        """Return the deduplicated rows, oldest first, with their cells unescaped.

        Args:
            problems: Receives a message for each skipped row or file.
            strict: Raise an `InputError` if a numbered file is unreadable. An unreadable copy is always skipped.
        """
        problems = [] if problems is None else problems
        numbered_files = self.list_numbered()
        rows = []
        for path in self.list_files():
            try:
                rows += self._read_file(path, problems)
            except InputError as error:
                if strict and path in numbered_files:
                    raise
                problems.append(str(error))
        # A copy from before an erasure does not bring its rows back.
        tombstones = [row for row in rows if row.get("event") == ERASED]
        return tombstones[:1] or _deduplicate_rows(rows)
