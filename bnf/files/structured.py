"""Parse Excel workbooks, Parquet, JSON and JSON Lines to rows of text."""

import io
import json
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from bnf.errors import InputError
from bnf.files.rows import Row, SizeLimit, SkippedRow, normalize_column_name
from bnf.files.streams import convert_read_errors

PARQUET_BATCH_SIZE = 64
"""Small, so that a decompression bomb is refused before it fills the memory."""
_JSON_ERRORS = (ValueError, RecursionError)
_parse_json = partial(json.loads, parse_int=str, parse_float=str)

type _NumberedValues = Iterable[tuple[int, Sequence[object]]]


def _format_cell(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value).encode(errors="replace").decode()  # JSON can hold a lone surrogate.


def _build_grid(numbered_values: _NumberedValues, limit: SizeLimit, max_rows: int | None = None) -> list[Row]:
    """Return the first `max_rows` non-blank rows, as text and padded to one length. `limit` is checked after each."""
    rows = []
    column_count = 0
    for line, values in numbered_values:
        cells = [_format_cell(value) for value in values]
        if any(cell.strip() for cell in cells):
            rows.append(Row(line, cells))
        column_count = max(column_count, len(cells))
        limit.check_cells(len(rows) * column_count)
        if len(rows) == max_rows:
            break
    return [Row(line, cells + [""] * (column_count - len(cells))) for line, cells in rows]


def list_visible_sheets(content: bytes, limit: SizeLimit) -> list[Any]:
    """Return the visible openpyxl worksheets of a workbook, without reading their rows."""
    from openpyxl import load_workbook

    with convert_read_errors(limit.name):
        limit.check_bytes(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        workbook = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]


def read_sheet_rows(sheet: Any, limit: SizeLimit, max_rows: int | None) -> list[Row]:
    """Read a worksheet from `list_visible_sheets`."""
    with convert_read_errors(limit.name):
        sheet.reset_dimensions()  # Some programs store wrong dimensions, which would truncate the sheet.
        return _build_grid(enumerate(sheet.values, 1), limit, max_rows)


def read_parquet_rows(content: bytes, limit: SizeLimit, max_rows: int | None) -> list[Row]:
    """Return a Parquet file's column names, followed by its rows."""
    from pyarrow import parquet

    def iterate_values(file: Any) -> Iterator[Sequence[object]]:
        yield file.schema_arrow.names
        byte_count = 0
        for batch in file.iter_batches(PARQUET_BATCH_SIZE):
            byte_count += batch.nbytes
            limit.check_bytes(byte_count)
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    with convert_read_errors(limit.name):
        file = parquet.ParquetFile(io.BytesIO(content))
        limit.check_rows(file.metadata.num_rows)
        limit.check_bytes(sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)))
        return _build_grid(enumerate(iterate_values(file)), limit, max_rows)


def _parse_json_values(name: str, lines: Iterator[str], skipped: list[SkippedRow]) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value with the number of its first line. JSON Lines is parsed lazily."""
    first_line = next(lines, "")
    try:
        first_value = _parse_json(first_line)
    except _JSON_ERRORS:
        all_lines = [first_line, *lines]
        try:
            yield 1, _parse_json("".join(all_lines))
            return
        except _JSON_ERRORS as error:
            if first_line in ("[\n", "{\n"):  # An indented document, whose lines cannot be parsed separately.
                raise InputError(f"{name} is not valid JSON: {error}.") from error
        numbered_lines = enumerate(all_lines, 1)
    else:
        yield 1, first_value
        numbered_lines = enumerate(lines, 2)
    for number, line in numbered_lines:
        try:
            if line.strip():
                yield number, _parse_json(line)
        except _JSON_ERRORS:
            skipped.append(SkippedRow(number, f"{name}, line {number}: not valid JSON."))


def _parse_records(lines: Iterator[str], limit: SizeLimit, skipped: list[SkippedRow]) -> Iterator[tuple[int, dict]]:
    """Yield each record with its number, which in JSON Lines is its line number. A bare string has the key `text`."""
    for first_number, value in _parse_json_values(limit.name, lines, skipped):
        items = value if isinstance(value, list) else [value]
        limit.check_rows(len(items))
        for number, item in enumerate(items, first_number):
            if isinstance(item, str):
                yield number, {"text": item}
            elif isinstance(item, dict):
                yield number, {normalize_column_name(name): cell for name, cell in item.items()}
            else:
                skipped.append(SkippedRow(number, f"{limit.name}, record {number}: not a JSON object."))


def read_json_rows(
    lines: Iterator[str], limit: SizeLimit, skipped: list[SkippedRow], max_rows: int | None
) -> list[Row]:
    """Return the keys of scalar values, followed by the first `max_rows` records. Invalid ones go to `skipped`."""
    records = dict(islice(_parse_records(lines, limit, skipped), max_rows))
    items = chain.from_iterable(record.items() for record in records.values())
    names = list(dict.fromkeys(name for name, cell in items if not isinstance(cell, dict | list)))
    has_content = any(records.values())
    if skipped and not has_content:
        raise InputError(skipped[0].message)
    if has_content and not names:
        raise InputError(f"{limit.name} must hold one JSON object for each row, not one for each column.")
    limit.check_cells(len(records) * len(names))
    values = ((number, list(map(record.get, names))) for number, record in records.items())
    return _build_grid(chain([(0, names)], values), limit)
