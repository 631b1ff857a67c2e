"""The table reader: finds the header below any preamble, and reads the requested columns as text."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import median, mode

import pandas as pd

from bnf import limits
from bnf.errors import InputError
from bnf.files.delimited import is_ambiguous_multiline
from bnf.files.output import unescape_formula
from bnf.files.rows import Row, get_row_width, normalize_column_name
from bnf.files.sources import TableSource

Columns = Mapping[str, Sequence[str]]
"""Each requested column with its aliases."""

SEPARATORS = ",;\t|"
_SPACES = str.maketrans("\xa0\u202f\0", "   ")
"""Non-breaking spaces come with text copied from a web page, and NULs with fixed-width exports."""
_SPREADSHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
"""The formats in which one of our exports, with its escaped formulas, may be uploaded again."""
_MARKDOWN_RULE = re.compile(r"[\s:|]*---[-\s:|]*")
MAX_PREAMBLE_ROWS = 30
MAX_EXACT_HEADER_INDEX = 5
"""Within this many rows, a row with the primary names is accepted as the header, whatever follows it."""
MIN_MATCHING_FRACTION = 0.6
"""More than this fraction of the rows below a header must have the same cell count."""
MAX_EXCERPT_LENGTH = 200
AMBIGUOUS_QUOTE = (
    "a quotation runs over several lines that look like rows. Close it on its own line, or save the table as .xlsx."
)


@dataclass(frozen=True)
class Table:
    """The rows that were read from a file, and the errors of those that were skipped."""

    rows: pd.DataFrame
    """The requested columns, indexed by line number."""
    problems: list[str]
    """One message for each row that was skipped."""

    def warn_and_get_rows(self) -> pd.DataFrame:
        """Print `problems` to standard error, and return `rows`."""
        sys.stderr.writelines(f"Left out: {problem}\n" for problem in self.problems)
        return self.rows


@dataclass(frozen=True)
class Header:
    """A row near the top that names the requested columns."""

    separator: str
    row_index: int
    """Among the non-blank rows."""
    cells: list[str]
    matches_body: bool
    """Whether it has several cells, and most rows below it have as many. False for "Titles, October"."""
    is_exact: bool
    """Whether it is within `MAX_EXACT_HEADER_INDEX` and uses no aliases."""


def find_column_indices(header: Sequence[str], columns: Columns) -> dict[str, list[int]]:
    """For each of `columns` that `header` has, return every index of its most preferred name."""
    header_names = [normalize_column_name(cell) for cell in header]
    indices = {}
    for column, aliases in columns.items():
        for name in map(normalize_column_name, (column, *aliases)):
            if name and name in header_names:
                indices[column] = [index for index, other in enumerate(header_names) if other == name]
                break
    return indices


def _has_all_columns(cells: Sequence[str], columns: Columns) -> bool:
    return len(find_column_indices(cells, columns)) == len(columns)


def _matches_body(cells: list[str], rows_below: list[list[str]]) -> bool:
    if len(cells) < 2:
        return False
    if not rows_below:
        return True
    is_regular = sum(len(row) == len(cells) for row in rows_below) > MIN_MATCHING_FRACTION * len(rows_below)
    return is_regular and median(map(get_row_width, rows_below)) <= get_row_width(cells)


def _iterate_header_candidates(file: TableSource, separator: str, columns: Columns) -> Iterator[Header]:
    top = [row.cells for row in islice(file.iterate_rows(separator), 2 * MAX_PREAMBLE_ROWS)]
    without_aliases = dict.fromkeys(columns, ())
    for index, cells in enumerate(top[:MAX_PREAMBLE_ROWS]):
        if _has_all_columns(cells, columns):
            is_exact = index < MAX_EXACT_HEADER_INDEX and _has_all_columns(cells, without_aliases)
            yield Header(separator, index, cells, _matches_body(cells, top[index + 1 :]), is_exact)


def find_header(file: TableSource, columns: Columns) -> Header | None:
    """Return the likeliest of the rows that name all `columns`, under any separator."""
    default = "\t" if file.suffix == ".tsv" else ","  # It comes first, and so wins a tie.
    separators = default + SEPARATORS.replace(default, "") if file.is_delimited else default
    headers = chain.from_iterable(_iterate_header_candidates(file, separator, columns) for separator in separators)
    return max(headers, key=lambda header: (header.matches_body, header.is_exact, len(header.cells) > 1), default=None)


def select_sheet(file: TableSource, has_header: Callable[[TableSource], bool]) -> TableSource:
    """Return the only sheet that satisfies `has_header`, or raise an `InputError` if that is ambiguous."""
    sheets = file.list_sheets()
    if len(sheets) > 1:
        sheets = [sheet for sheet in sheets if has_header(sheet)] or sheets
    if len(sheets) > 1:
        names = ", ".join(f"“{sheet.sheet.title}”" for sheet in sheets)
        raise InputError(
            f"It is not clear which sheet of {file.name} to read: {names}. "
            "Give only one of them the expected header, or save it as a file of its own."
        )
    return sheets[0]


def _get_cell(file: TableSource, cells: Sequence[str], index: int) -> str:
    text = cells[index] if index < len(cells) else ""
    if file.verbatim:
        return text
    if file.suffix in _SPREADSHEET_SUFFIXES:
        text = unescape_formula(text)
    return text.translate(_SPACES).strip()


def build_table(file: TableSource, rows: Iterable[Row], columns: Columns, separator: str = ",") -> Table:
    """Extract `columns` from `rows`, the first of which is the header. An ambiguous row is skipped."""
    remaining_rows = iter(rows)
    header = next(remaining_rows).cells
    body = list(islice(remaining_rows, file.sample_size or limits.MAX_TABLE_ROWS + 1))  # One more exceeds the limit.
    file.limit.check_rows(len(body))
    if separator == "|" and body and _MARKDOWN_RULE.fullmatch("|".join(body[0].cells)):
        del body[0]
    indices = find_column_indices(header, columns)
    for column, matches in indices.items():
        if len(matches) > 1:
            raise InputError(f"{file.name} has two columns named “{column}”. Rename one.")

    header_width = get_row_width(header)
    modal_length = mode(len(row.cells) for row in body) if body else 0
    expected_length = max(len(header), modal_length)
    # Where the last column may be blank, a separator inside a text shows only as one more empty cell.
    may_end_blank = any(get_row_width(row.cells) < header_width for row in body)
    may_be_typed = file.is_delimited and not file.verbatim
    cells_by_line = {}
    last_line = math.inf
    for line, cells in chain(body, remaining_rows):
        is_shifted = may_end_blank and len(cells) > expected_length and get_row_width(cells) == header_width
        overflows = get_row_width(cells) > header_width and len(cells) != len(header)
        if is_shifted or overflows:
            file.skip_row(line, f"more cells than the header has. Quote text with a “{separator}”.")
        elif may_be_typed and is_ambiguous_multiline(cells, separator, header_width):
            file.skip_row(line, AMBIGUOUS_QUOTE)
        elif cells != header or len(header) == 1:  # Files joined end to end repeat their header.
            cells_by_line[line] = [_get_cell(file, cells, index) for [index] in indices.values()]
            if len(cells_by_line) == file.max_rows:
                last_line = line
                break
    frame = pd.DataFrame(list(cells_by_line.values()), index=list(cells_by_line), columns=list(indices), dtype=object)
    return Table(frame, [row.message for row in file.skipped if row.line <= last_line])


def read_below_header(file: TableSource, header: Header, columns: Columns) -> Table:
    """Read `columns` from the rows below `header`."""
    rows = islice(file.iterate_rows(header.separator), header.row_index, None)
    return build_table(file, rows, columns, header.separator)


def create_header_error(file: TableSource, columns: Columns) -> InputError:
    """Create an error that names the expected `columns` and quotes the file's first row."""
    first_row = next(file.iterate_rows(","), None)
    if first_row is None:
        return InputError(f"{file.name} is empty.")
    expected = " and ".join(f"“{column}”" for column in columns)
    excerpt = ", ".join(first_row.cells)[:MAX_EXCERPT_LENGTH]
    return InputError(f"{file.name} has no header with {expected}. Its first row is: {excerpt}")


def parse_table(file: TableSource, columns: Columns, optional: Columns | None = None) -> Table:
    """Read the table whose header names all of `columns`, with those `optional` columns that it has."""
    header = find_header(file, columns)
    if header is None:
        raise create_header_error(file, columns)
    return read_below_header(file, header, {**columns, **(optional or {})})


def read_table(
    source: str | Path | pd.DataFrame,
    columns: Columns,
    optional: Columns | None = None,
    max_bytes: int = limits.MAX_TABLE_BYTES,
    *,
    max_rows: int | None = None,
) -> Table:
    """Find the header by the names of `columns`, whatever their case and spacing, and read the rows below it.

    Args:
        source: A path or URL of a CSV, TSV, JSON, JSONL, xlsx or Parquet file, compressed or not, or a data frame.
        columns: The columns that the file must have, each with its aliases.
        optional: Further columns, which are read if the file has them.
        max_bytes: The limit on the file's size after unpacking.
        max_rows: Return only the first rows, and stop reading soon after them.

    Raises:
        InputError: The file cannot be read, is too large, or lacks a column.
    """
    if max_rows is not None and max_rows < 1:
        raise InputError("The limit must be 1 or more.")
    with TableSource.open(source, max_bytes, max_rows=max_rows) as opened:
        file = select_sheet(opened, lambda sheet: find_header(sheet, columns) is not None)
        return parse_table(file, columns, optional)
