"""Parse CSV and TSV, in which a quotation mark may be either CSV quoting or literal text."""

import csv
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, tee

from bnf.errors import InputError
from bnf.files.rows import Row, get_row_width

MAX_CELL_LENGTH = 2**24
"""The `csv` module's default is 131,072, which a stored result or a long story can exceed."""
MAX_REREADS = 50
"""After an unclosed quotation mark the following lines are parsed again, on average at most this many times."""
_CELL_LIMIT_LOCK = threading.RLock()


@contextmanager
def allow_long_cells() -> Iterator[None]:
    """Raise the field size limit of `csv` temporarily, since it is global to the process."""
    with _CELL_LIMIT_LOCK:
        previous_limit = csv.field_size_limit(MAX_CELL_LENGTH)
        try:
            yield
        finally:
            csv.field_size_limit(previous_limit)


def _parse_row(lines: Iterator[str], separator: str, verbatim: bool) -> tuple[list[str] | None, int]:
    """Return the cells of the first row, or None if its quotes are unbalanced, and the number of lines consumed."""
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=not verbatim)
    try:
        with allow_long_cells():
            return next(reader, None), reader.line_num
    except csv.Error:
        return None, reader.line_num


def _spans_tsv_rows(cells: Sequence[str], lines: Sequence[str]) -> bool:
    """Whether a quoted cell spans lines that each have a tab. Text rarely has tabs, so those lines are rows."""
    has_inner_row = any("\t" in cell and "\n" in cell for cell in cells)
    return has_inner_row and all("\t" in line for line in lines if line.strip())


def is_ambiguous_multiline(cells: Sequence[str], separator: str, column_count: int) -> bool:
    """Whether a quoted cell spans three or more lines, each of which would be a complete row of the table.

    Text does have commas, so such a cell is indistinguishable from a literal quotation across several rows.
    """
    if column_count < 2 or not any(cell.count("\n") >= 2 for cell in cells):
        return False
    lines = separator.join(cells).split("\n")
    return all(get_row_width(line.split(separator)) == column_count for line in lines if line.strip())


def parse_delimited_rows(name: str, lines: Iterator[str], separator: str, *, verbatim: bool) -> Iterator[Row]:
    """Parse `lines` lazily. Quotation marks that do not enclose a whole cell are literal text."""
    line_number = 1
    furthest_line = reread_count = 0
    while True:
        lines, lookahead, checkpoint = tee(lines, 3)
        cells, line_count = _parse_row(lookahead, separator, verbatim)
        if not line_count:
            return
        row_lines = list(islice(lines, line_count))
        furthest_line = max(furthest_line, line_number + line_count)
        if cells is None or (separator == "\t" and not verbatim and _spans_tsv_rows(cells, row_lines)):
            reread_count += line_count
            if reread_count > MAX_REREADS * furthest_line:
                raise InputError(f"{name} has many unclosed quotation marks, as on line {line_number}.")
            lines, line_count = checkpoint, 1
            cells = next(lines).rstrip("\r\n").split(separator)
        yield Row(line_number, cells)
        line_number += line_count
