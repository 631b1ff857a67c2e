"""Rows of text, the common form into which every table format is read, and the limits on their size."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bnf import limits
from bnf.errors import InputError

CELL_BYTES = 8
"""The memory of an empty cell. A small file can describe a huge grid of them."""


class Row(NamedTuple):
    """The cells of one row, with its one-based line number. That is 0 for a header made from JSON keys."""

    line: int
    cells: list[str]


class SkippedRow(NamedTuple):
    """A row that could not be read, and the message that reports it."""

    line: int
    message: str


class SizeLimit(NamedTuple):
    """Raises an `InputError` as soon as the file called `name` exceeds a limit."""

    name: str
    max_bytes: int

    def check_bytes(self, byte_count: int) -> None:
        """Check `byte_count` against `max_bytes`."""
        if byte_count > self.max_bytes:
            raise InputError(f"{self.name} unpacks to more than the limit of {self.max_bytes // 2**20} MB.")

    def check_cells(self, cell_count: int) -> None:
        """Check the memory of `cell_count` empty cells against `max_bytes`."""
        self.check_bytes(CELL_BYTES * cell_count)

    def check_rows(self, row_count: int) -> None:
        """Check `row_count` against `limits.MAX_TABLE_ROWS`."""
        if row_count > limits.MAX_TABLE_ROWS:
            raise InputError(f"{self.name} has more than the limit of {limits.MAX_TABLE_ROWS:,} rows.")


def get_row_width(cells: Sequence[str]) -> int:
    """Return the number of cells up to the last non-blank one."""
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def drop_blank_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows that have a non-blank cell."""
    return (row for row in rows if any(cell.strip() for cell in row.cells))


def normalize_column_name(name: str) -> str:
    """Case-fold `name`, and remove its whitespace and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())
