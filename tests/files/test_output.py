"""CSV output: no spreadsheet evaluates a cell, and the readers return the original text."""

import csv
import io
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnf.files.output import escape_formula, format_csv, unescape_formula, write_atomically, write_csv
from bnf.files.tables import read_table
from bnf.files.titles import read_titles

CELL_TEXT = st.lists(st.sampled_from([*"'\"=+-@＝;,\t\r\n a", ";=", "\n@", ';"+']), max_size=10).map("".join)
INERT_TEXTS = ["'Salem's Lot", "''Tis", "a=b; c-d", "one, -two", '"@home" he said', "zoe@example.org"]
FORMULA_TEXTS = ["=1+1", "'=1+1", "ok;=2+2;x", "ok;'=2", "a\t@b", "list:\n- one", "-5 degrees"]


@given(CELL_TEXT)
def test_unescape_inverts_escape(text):
    assert unescape_formula(escape_formula(text)) == text


@pytest.mark.parametrize("delimiter", ",;\t")
@given(st.lists(CELL_TEXT, min_size=1, max_size=3))
def test_no_cell_starts_a_formula_under_any_delimiter(delimiter, cells):
    rows = csv.reader(io.StringIO(format_csv([cells, cells]), newline=""), delimiter=delimiter)
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@＝"))] == []


@pytest.mark.parametrize("text", INERT_TEXTS)
def test_text_that_cannot_be_evaluated_is_not_escaped(text):
    assert escape_formula(text) == text


def test_an_uploaded_export_has_the_original_text(tmp_path):
    path, texts = tmp_path / "export.csv", INERT_TEXTS + FORMULA_TEXTS
    write_csv(path, ["title", "itr"], [[text, -0.5] for text in texts])
    assert read_titles(path).rows["title"].tolist() == texts
    assert read_table(path, {"title": (), "itr": ()}).rows.to_numpy().tolist() == [[text, "-0.5"] for text in texts]


def test_a_format_that_is_never_escaped_is_not_unescaped(tmp_path):
    path = tmp_path / "titles.jsonl"
    path.write_text('{"title": "\'=1+1"}')
    assert read_titles(path).rows["title"].tolist() == ["'=1+1"]


@pytest.mark.skipif(sys.platform == "win32", reason="Requires POSIX permissions.")
def test_an_atomic_write_follows_a_symlink_and_keeps_the_mode(tmp_path):
    target, link = tmp_path / "private.txt", tmp_path / "link.txt"
    target.touch(0o600)
    link.symlink_to(target)
    write_atomically(link, b"new")
    assert (link.is_symlink(), target.read_bytes(), target.stat().st_mode & 0o777) == (True, b"new", 0o600)
    assert sorted(tmp_path.iterdir()) == [link, target]
