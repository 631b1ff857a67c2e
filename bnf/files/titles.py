"""The title check's input files: titles in a table or in a list, where a comma is no separator; texts; kept words."""

import re
from itertools import dropwhile, islice, product
from pathlib import Path
from statistics import mode

from bnf import limits
from bnf.errors import InputError
from bnf.files.rows import Row, drop_blank_rows, get_row_width, normalize_column_name
from bnf.files.sources import TableSource
from bnf.files.tables import (
    AMBIGUOUS_QUOTE,
    MAX_PREAMBLE_ROWS,
    SEPARATORS,
    Columns,
    Header,
    Table,
    build_table,
    create_header_error,
    find_column_indices,
    find_header,
    read_below_header,
    select_sheet,
)

MAX_QUOTED_LINES = 2
"""A spreadsheet's cell may hold a title and its subtitle. A longer quotation may be several titles."""
QUOTE_LOOKAHEAD_LINES = 20
"""A quotation mark that is not closed within this many lines was typed as part of a title."""
SAMPLE_ROW_COUNT = 200
MIN_TABLE_FRACTION = 0.7
"""A file is a table if more than this fraction of its first rows have several cells. Few titles have commas."""
MAX_CAPTION_ROWS = 2
"""In a spreadsheet, a heading and a date often stand right above the header."""
_SPREADSHEET_SUFFIXES = (".csv", ".tsv")
"""The text formats in which a spreadsheet may have added quotation marks."""
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"[ \t]*(?:\n|$)')
_QUALIFIED_NAME = re.compile(r"titles?\s*\(.*\)|titles?_\w+|\w+_titles?", re.IGNORECASE)
"""Such as "Title (English)" or "paper_title", which no story is called."""
_TITLE_QUALIFIERS = (
    "story,short story,book,novel,post,article,chapter,episode,film,movie,song,poem,entry,submission,page,"
    "original,working,draft,proposed,full"
).split(",")
_NAME_PATTERNS = ("{} title", "{} titles", "title of {}", "title of the {}")
_QUALIFIED_ALIASES = tuple(
    heading.format(qualifier) for heading, qualifier in product(_NAME_PATTERNS, _TITLE_QUALIFIERS)
)
"""They are enumerated, because a list may begin with a title such as "The Stolen Title"."""


def _strip_trailing_separators(lines: list[str]) -> list[str]:
    """A spreadsheet writes separators after every row if an empty column was ever edited."""
    filled = [line.rstrip("\n") for line in lines if line.strip("\n")]
    if all(line[-1] in SEPARATORS for line in filled):
        return [line.rstrip("\n" + SEPARATORS) + "\n" for line in lines]
    return lines


def _read_list_items(file: TableSource) -> list[Row]:
    """Return one item a line. In a CSV or TSV file, a quoted item may span lines."""
    if not file.is_delimited:
        return file.structured_rows
    is_exported = file.suffix in _SPREADSHEET_SUFFIXES
    lines = list(file.read_lines())
    if is_exported:
        lines = _strip_trailing_separators(lines)
    items = []
    start = 0
    while start < len(lines):
        item = lines[start].strip()
        lines_used = 1
        quoted = None
        if is_exported and item.startswith('"'):
            quoted = _QUOTED.match("".join(lines[start : start + QUOTE_LOOKAHEAD_LINES]))
        if quoted:
            lines_quoted = quoted[1].count("\n") + 1
            if lines_quoted <= MAX_QUOTED_LINES:
                item, lines_used = quoted[1].replace('""', '"'), lines_quoted
            elif file.suffix == ".csv":  # In a TSV file, each of those lines is a title.
                file.skip_row(start + 1, AMBIGUOUS_QUOTE)
                item, lines_used = "", lines_quoted
        if item.strip(SEPARATORS):
            items.append(Row(start + 1, [item]))
        start += lines_used
    return list(drop_blank_rows(items))


def _list_header_indices(file: TableSource, top: list[Row]) -> list[int]:
    """Return the possible indices of a list's header: first, under a caption, or after the first blank line."""
    indices = [0]
    if file.suffix in (*_SPREADSHEET_SUFFIXES, ".xlsx"):
        indices += range(1, MAX_CAPTION_ROWS + 1)
    after_blank_lines = [index for index in range(1, len(top)) if top[index].line > top[index - 1].line + 1]
    indices += after_blank_lines[:1]
    return [index for index in indices if index < len(top)]


def _find_list_header(file: TableSource, items: list[Row], columns: Columns) -> int | None:
    """Return the index of a list's header: an unambiguous name at a possible index, or any alias in the first row."""
    top = items[:MAX_PREAMBLE_ROWS]
    indices = _list_header_indices(file, top)
    [(column, aliases)] = columns.items()
    unambiguous_names = [column, *(alias for alias in aliases if alias in _QUALIFIED_ALIASES)]
    for name, index in product(unambiguous_names, indices):
        if normalize_column_name(top[index].cells[0]) == normalize_column_name(name):
            return index
    starts_with_alias = bool(top) and bool(find_column_indices(top[0].cells[:1], columns))
    return 0 if starts_with_alias else None


def _find_separator(file: TableSource, min_fraction: float = MIN_TABLE_FRACTION) -> str | None:
    """Return the separator if the file is a table, or None if it is a list."""
    if not file.is_delimited:
        is_list = file.suffix == ".xlsx" and all(get_row_width(row.cells) < 2 for row in file.structured_rows)
        return None if is_list else ","
    row_counts = {}  # By separator, how many rows have the most common number of cells.
    for separator in SEPARATORS if file.suffix in _SPREADSHEET_SUFFIXES else "\t":
        sample = [row.cells for row in islice(file.iterate_rows(separator), SAMPLE_ROW_COUNT)]
        if sum(get_row_width(cells) > 1 for cells in sample) > min_fraction * len(sample):
            lengths = [len(cells) for cells in sample if len(cells) > 1]
            row_counts[separator] = lengths.count(mode(lengths))
    return max(row_counts, key=row_counts.__getitem__, default=None)


def _get_title_aliases(file: TableSource, column: str | None) -> Columns:
    """Return the possible names of the column of titles. In a table, they include its only qualified one."""
    if column:
        return {column: ()}
    names = ["titles", *_QUALIFIED_ALIASES, "text"]
    if _find_separator(file):
        for separator in SEPARATORS:
            first_row = next(file.iterate_rows(separator), Row(0, [])).cells
            qualified = [cell for cell in first_row if _QUALIFIED_NAME.fullmatch(cell.strip())]
            if get_row_width(first_row) > 1 and len(qualified) == 1:
                names += qualified
    return {"title": names}


def _find_table_header(file: TableSource, columns: Columns) -> Header | None:
    """A row with commas is a header only above similar rows or with the exact name, so that "Text, Me" is a title."""
    header = find_header(file, columns)
    if header is None or (file.is_delimited and len(header.cells) == 1):
        return None
    is_exact = header.is_exact and (get_row_width(header.cells) > 1 or header.row_index == 0)
    return header if header.matches_body or is_exact or _find_separator(file) else None


def _read_named_column(file: TableSource, column: str | None) -> Table:
    """Read the file as a table if it has a table's header, and otherwise as a list."""
    columns = _get_title_aliases(file, column)
    if header := _find_table_header(file, columns):
        return read_below_header(file, header, columns)
    items = _read_list_items(file)
    header_index = _find_list_header(file, items, columns)
    if header_index is not None:
        return build_table(file, items[header_index:], columns)
    if column or _find_separator(file) or not (items or file.skipped):
        raise InputError(f"{create_header_error(file, columns)}\nChoose the column of titles by its name or number.")
    return build_table(file, [Row(0, ["title"]), *items], columns)


def _read_rows(file: TableSource, *, is_table: bool = False) -> tuple[list[Row], str, bool]:
    """Return the rows from the detected header on, or else all; their separator; and whether a header was detected."""
    columns = _get_title_aliases(file, None)
    if header := _find_table_header(file, columns):
        return list(islice(file.iterate_rows(header.separator), header.row_index, None)), header.separator, True
    if separator := _find_separator(file, 0 if is_table else MIN_TABLE_FRACTION):
        return list(file.iterate_rows(separator)), separator, not file.is_delimited and file.suffix != ".xlsx"
    items = _read_list_items(file)
    header_index = _find_list_header(file, items, columns)
    return items[header_index or 0 :], ",", header_index is not None


def _read_numbered_column(file: TableSource, number: int | None, has_header: bool | None) -> Table:
    """Read column `number`, from 1. None selects the column of titles, or the only one."""
    rows, separator, is_header_detected = _read_rows(file, is_table=(number or 1) > 1)
    if not rows:
        raise InputError(file.skipped[0].message if file.skipped else f"{file.name} is empty.")
    width = max(get_row_width(rows[0].cells), mode([len(row.cells) for row in rows if len(row.cells) > 1] or [1]))
    if has_header and not is_header_detected and width > 1:  # A caption above the header has one cell.
        rows = list(dropwhile(lambda row: get_row_width(row.cells) < 2, rows))
    if number is None:
        [index, *_] = find_column_indices(rows[0].cells, _get_title_aliases(file, None)).get("title", [-1])
        number = index + 1 if width > 1 else 1
    if not 1 <= number <= width:
        raise InputError(f"Choose the column of titles in {file.name} by its number, from 1 to {width}.")
    # Line 0 is the keys of a JSON or Parquet file.
    skips_header = rows[0].line == 0 or (is_header_detected if has_header is None else has_header)
    names = ["title" if index == number - 1 else "other" for index in range(max(width, len(rows[0].cells)))]
    return build_table(file, [Row(0, names), *rows[skips_header:]], {"title": ()}, separator)


def _select_sheet(file: TableSource, column: str | None = None) -> TableSource:
    return select_sheet(file, lambda sheet: find_header(sheet, _get_title_aliases(sheet, column)) is not None)


def list_columns(source: str | Path, max_bytes: int) -> list[str]:
    """Return the first cell of each column of a file of titles."""
    with TableSource.open(source, max_bytes) as file:
        rows = _read_rows(_select_sheet(file))[0][:MAX_PREAMBLE_ROWS]
    cells = max((row.cells for row in rows), key=get_row_width, default=[])
    return cells[: get_row_width(cells)]


def read_titles(
    source: str | Path,
    column: str | int | None = None,
    max_bytes: int = limits.MAX_TABLE_BYTES,
    *,
    has_header: bool | None = None,
) -> Table:
    """Return the titles in a file, as a table of one column.

    Args:
        source: A path or URL.
        column: The column's name, or its number from 1. A string of digits is a number unless a header has it.
        max_bytes: The limit on the file's size after decompression.
        has_header: Whether the first row is a header. None detects a header by the usual names of a title column.
    """
    name = column if isinstance(column, str) else None
    with TableSource.open(source, max_bytes) as opened:
        file = _select_sheet(opened, None if name and name.isdecimal() else name)
        if name and name.isdecimal() and (has_header is False or not _find_table_header(file, {name: ()})):
            column, name = int(name), None
        if name and has_header is False:
            raise InputError("A file without a header has no column names. Give the column's number.")
        if name or (column is None and has_header is None):
            table = _read_named_column(file, name)
        else:
            table = _read_numbered_column(file, column if isinstance(column, int) else None, has_header)
    if table.rows.empty:
        raise InputError(table.problems[0] if table.problems else f"{file.name} has a header, but no titles.")
    return table


def read_text(path: Path, max_length: int) -> str:
    """Return a UTF-8 file of up to `max_length` characters, with its byte order mark and line breaks unchanged."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            text = file.read(max_length + 1)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.")
    if len(text) > max_length:
        raise InputError(f"{path.name} has more than the limit of {max_length:,} characters.")
    return text


def read_words(path: Path) -> tuple[str, ...]:
    """Return the kept words in a file, separated by line breaks, commas or semicolons. `#` starts a comment."""
    text = re.sub(r"(?<!\S)#[^\r\n]*", "", read_text(path, limits.MAX_TEXT_LENGTH).removeprefix("\ufeff"))
    return limits.validate_words(dict.fromkeys(entry.strip(' "') for entry in re.split(r"[\r\n\t,;]+", text)))
