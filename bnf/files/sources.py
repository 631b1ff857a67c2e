"""`TableSource`, which opens a table file and selects the parser for its format."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import tee
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from bnf import limits
from bnf.errors import InputError
from bnf.files.delimited import parse_delimited_rows
from bnf.files.rows import Row, SizeLimit, SkippedRow, drop_blank_rows
from bnf.files.streams import BUFFER_BYTES, get_file_name, open_stream
from bnf.files.structured import list_visible_sheets, read_json_rows, read_parquet_rows, read_sheet_rows

LOOKAHEAD_ROWS = 1000
"""Rows that are read beyond `max_rows`, to find the header and the modal cell count."""
MAX_LINES_PER_ROW = 3
"""Allows for empty lines and for cells of several lines, when a file is refused by its line count alone."""
_STRUCTURED_SUFFIXES = (".xlsx", ".parquet", ".json", ".jsonl", ".ndjson")
"""Any other file is read as lines of text."""
_OPENING_FENCE = re.compile(r"\A```\w*")
_CLOSING_FENCE = re.compile(r"```\s*\Z")
_UNSUPPORTED_SUFFIXES_BY_ADVICE = {
    "Save it as .xlsx or .csv.": ".xls .xlsm .xlsb .ods .numbers".split(),
    "Save it as plain text or .csv.": ".rtf .doc .docx .odt .pages .pdf .html .htm .xml".split(),
    "Unpack it first.": ".tar .tgz .7z .rar .zst".split(),
}
"""Some of these are text, whose markup would otherwise be parsed as rows."""


def _strip_code_fence(lines: Iterator[str]) -> Iterator[str]:
    """Remove the Markdown fence around a table that was copied from a chat or a README."""
    pending = [_OPENING_FENCE.sub("", next(lines, ""))]  # The latest non-blank line, and the blank ones after it.
    for line in lines:
        if not line.isspace():
            yield from pending
            pending = []
        pending.append(line)
    yield _CLOSING_FENCE.sub("", pending[0])


@dataclass
class TableSource:
    """A file, or one sheet of a workbook, and the rows that it holds."""

    name: str
    suffix: str
    """The file's suffix, after decompression."""
    stream: BinaryIO
    max_bytes: int
    verbatim: bool = False
    """Whether a program wrote the file, so that cells are not stripped and all quotation marks are CSV quoting."""
    max_rows: int | None = None
    """The number of data rows that the caller needs. If it is set, the file is read lazily."""
    sheet: Any = None
    """In a workbook, the openpyxl worksheet to read."""
    skipped: list[SkippedRow] = field(default_factory=list)

    @classmethod
    @contextmanager
    def open(
        cls, source: str | Path | pd.DataFrame, max_bytes: int, *, max_rows: int | None = None
    ) -> Iterator["TableSource"]:
        """Open a path, a URL or a data frame."""
        if isinstance(source, pd.DataFrame):
            stream = io.BytesIO(source.to_json(orient="records").encode())
            yield cls("The table", ".json", stream, max_bytes, max_rows=max_rows)
            return
        name = get_file_name(source)
        with open_stream(source, SizeLimit(name, max_bytes)) as (suffix, content):
            for advice, suffixes in _UNSUPPORTED_SUFFIXES_BY_ADVICE.items():
                if suffix in suffixes:
                    raise InputError(f"{name} is in a format that cannot be read here. {advice}")
            yield cls(name, suffix, content, max_bytes, max_rows=max_rows)

    @property
    def limit(self) -> SizeLimit:
        """The size limit of this file."""
        return SizeLimit(self.name, self.max_bytes)

    @property
    def sample_size(self) -> int | None:
        """The number of rows from which the table's structure is inferred, or None for all rows."""
        return None if self.max_rows is None else min(self.max_rows, limits.MAX_TABLE_ROWS) + LOOKAHEAD_ROWS

    @property
    def is_delimited(self) -> bool:
        """Whether the file is delimited text."""
        return self.suffix not in _STRUCTURED_SUFFIXES

    def skip_row(self, line: int, reason: str) -> None:
        """Add the row at `line` to `skipped`."""
        self.skipped.append(SkippedRow(line, f"{self.name}, line {line}: {reason}"))

    def list_sheets(self) -> list["TableSource"]:
        """Return a workbook's visible, non-empty sheets, or any other file as its only sheet."""
        if self.suffix != ".xlsx":
            return [self]
        sheets = []
        cell_count = 0
        for worksheet in list_visible_sheets(self.stream.read(), self.limit):
            sheet = replace(self, sheet=worksheet)
            if sheet.structured_rows:
                sheets.append(sheet)
                cell_count += sum(len(row.cells) for row in sheet.structured_rows)
                self.limit.check_cells(cell_count)
        if not sheets:
            raise InputError(f"{self.name} is empty.")
        return sheets

    def _decode_lines(self) -> Iterator[str]:
        text = io.TextIOWrapper(self.stream, "utf-8-sig", newline="" if self.verbatim else None)
        line_count = 0
        try:
            while lines := text.readlines(BUFFER_BYTES):
                line_count += len(lines)
                self.limit.check_rows(line_count // MAX_LINES_PER_ROW)
                yield from lines
        except UnicodeDecodeError as error:
            raise InputError(f"{self.name} is not UTF-8 text. Save it as UTF-8 (in Excel, “CSV UTF-8”).") from error

    @cached_property
    def _lines(self) -> Iterator[str]:
        lines = self._decode_lines()
        if self.max_rows is None:
            lines = iter(list(lines))  # An oversized file is refused before any time is spent on parsing it.
        return lines if self.verbatim else _strip_code_fence(lines)

    def read_lines(self) -> Iterator[str]:
        """Iterate over a text file's lines from the start, each with its line break. Lines are decoded only once."""
        self._lines, lines = tee(self._lines)
        return lines

    @cached_property
    def structured_rows(self) -> list[Row]:
        """The non-blank rows of a file that is not delimited."""
        if self.suffix == ".xlsx":
            return read_sheet_rows(self.sheet, self.limit, self.sample_size)
        if self.suffix == ".parquet":
            return read_parquet_rows(self.stream.read(), self.limit, self.sample_size)
        return read_json_rows(self.read_lines(), self.limit, self.skipped, self.sample_size)

    def iterate_rows(self, separator: str) -> Iterator[Row]:
        """Iterate over the non-blank rows. `separator` applies only to a delimited file."""
        if not self.is_delimited:
            return iter(self.structured_rows)
        return drop_blank_rows(parse_delimited_rows(self.name, self.read_lines(), separator, verbatim=self.verbatim))
