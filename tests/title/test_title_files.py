"""Choosing the column and the header of a file of titles."""

import pandas as pd
import pytest

from bnf.errors import InputError
from bnf.files.titles import list_columns, read_titles

TITLES = ["Red, White and Blue", "The Lake"]
TABLE = "Ann;Red, White and Blue\nBo;The Lake\n"


@pytest.mark.parametrize(
    ("name", "content", "column", "has_header"),
    [
        ("a.txt", "Story ideas\nRed, White and Blue\nThe Lake\n", None, True),
        ("a.csv", 'Name\r\n"Red, White and Blue"\r\nThe Lake\r\n', None, True),
        ("a.csv", "Name\nRed, White and Blue\nThe Lake\n", "Name", None),
        ("a.csv", TABLE, 2, None),
        ("a.csv", TABLE, "2", False),
        ("a.csv", f"Our class\nYear 6\nMay\n\nPupil;Idea\n{TABLE}", 2, True),
        ("a.csv", f"Pupil;Title\n{TABLE}", 2, None),
        ("a.csv", f"Pupil;Title\n{TABLE}", None, True),
        ("a.csv", f"Pupil;2027\n{TABLE}", "2027", None),
        ("a.jsonl", '{"id": 1, "idea": "Red, White and Blue"}\n{"id": 2, "idea": "The Lake"}', 2, False),
    ],
)
def test_the_chosen_column_is_read(tmp_path, name, content, column, has_header):
    (tmp_path / name).write_text(content)
    table = read_titles(tmp_path / name, column, has_header=has_header)
    assert (list(table.rows.iloc[:, 0]), table.problems) == (TITLES, [])


def test_without_a_header_a_column_name_is_a_title(tmp_path):
    (tmp_path / "a.txt").write_text("Text\nThe Lake\n")
    assert list(read_titles(tmp_path / "a.txt", has_header=False).rows["title"]) == ["Text", "The Lake"]


def test_a_workbook_lists_its_columns_and_reads_one_by_number(tmp_path):
    pd.DataFrame({"Pupil": ["Ann", "Bo"], "Idea": TITLES}).to_excel(tmp_path / "a.xlsx", index=False)
    assert list_columns(tmp_path / "a.xlsx", 2**20) == ["Pupil", "Idea"]
    assert list(read_titles(tmp_path / "a.xlsx", 2, has_header=True).rows["title"]) == TITLES


@pytest.mark.parametrize(
    ("column", "has_header", "message"),
    [(None, None, "name or number"), (None, False, "from 1 to 2"), (3, True, "from 1 to 2"), ("Ann", False, "number")],
)
def test_an_ambiguous_or_missing_column_is_rejected(tmp_path, column, has_header, message):
    (tmp_path / "a.csv").write_text(TABLE)
    with pytest.raises(InputError, match=message):
        read_titles(tmp_path / "a.csv", column, has_header=has_header)
