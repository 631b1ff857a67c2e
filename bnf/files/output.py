"""Writing results: CSV that a spreadsheet cannot mistake for formulas, atomic writes and overwrite protection."""

import csv
import io
import os
import re
import secrets
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from bnf.errors import InputError

BOM = "\ufeff"
"""Without it, Excel reads UTF-8 as a legacy code page."""
_FORMULA_START = r"""
    (?: ^              (?= (?: '    | [^\S\t\r\n] )* [=+\-@＝＋－＠] )
      | (?<=[;\t\r\n]) (?= (?: ['"] | [^\S\t\r\n] )* [=+\-@＝＋－＠] ) )
"""
"""Matches each position in a cell at which a spreadsheet could start to parse a formula.

A spreadsheet that splits on semicolons or tabs ignores the quoting of a comma-separated file. It starts a cell after
each of those delimiters and each line break, and drops quotation marks there. The lookahead also skips apostrophes, so
that text which already looks escaped is escaped again and the encoding is reversible.
"""


def escape_formula(text: str) -> str:
    """Insert an apostrophe wherever a spreadsheet could start a formula in `text`."""
    return re.sub(_FORMULA_START, "'", text, flags=re.VERBOSE)


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return re.sub(f"{_FORMULA_START}'", "", text, flags=re.VERBOSE)


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Format `rows` as CSV, with formulas escaped in every string."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for row in rows:
        writer.writerow([escape_formula(cell) if isinstance(cell, str) else cell for cell in row])
    return buffer.getvalue()


def encode_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Encode a complete CSV file that Excel opens."""
    return (BOM + format_csv([header, *rows])).encode(errors="replace")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `encode_csv` to `path` atomically."""
    write_atomically(path, encode_csv(header, rows))


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file completely or not at all, even if the power fails or another process writes it too.

    A symbolic link is followed. An existing file keeps its mode and, where permitted, its owner and group.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_suffix(f".{secrets.token_hex(4)}.partial")
    try:
        with temporary.open("wb") as file:
            with suppress(OSError):  # The file is new, or its file system has no permissions.
                status = path.stat()
                temporary.chmod(stat.S_IMODE(status.st_mode))
                if sys.platform != "win32":
                    os.chown(temporary, -1, status.st_gid)
                    os.chown(temporary, status.st_uid, -1)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def check_overwrite(paths: Iterable[Path], overwrite: bool) -> None:
    """Raise an `InputError` if one of `paths` exists, unless `overwrite` is set."""
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} already exists. Choose another path, or pass --overwrite.")


def assign_unique_stems(files: Iterable[Path]) -> dict[Path, str]:
    """Return a unique output stem for each file, numbering duplicates."""
    stems: dict[Path, str] = {}
    used_stems = set()
    for file in dict.fromkeys(files):
        stem, number = file.stem, 1
        while stem.casefold() in used_stems:  # Windows and macOS have case-insensitive file names.
            number += 1
            stem = f"{file.stem}-{number}"
        stems[file] = stem
        used_stems.add(stem.casefold())
    return stems
