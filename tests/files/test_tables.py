import bz2
import csv
import gzip
import json
import lzma
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnf import limits
from bnf.errors import InputError
from bnf.files.sources import TableSource
from bnf.files.tables import parse_table, read_table
from bnf.files.titles import read_titles

COLUMNS = {"premise": ("sentence1",), "hypothesis": ("sentence2",)}
ROWS = [["A man, smiling; waves.", "007"], ['She says "hi" to Zoë.', "NA"]]
FRAME = pd.DataFrame(ROWS, columns=["premise", "hypothesis"])
CSV = FRAME.to_csv(index=False, lineterminator="\n")
TITLES = ["1984", "007", "NA", "None", "Run, Rabbit, Run", "Zoë’s door"]
LINES = "\n".join(TITLES)


def write_file(directory, name, content):
    path = directory / name
    if callable(content):
        content(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def create_workbook_writer(**sheets):
    def save(path):
        book = openpyxl.Workbook()  # Its own first sheet stays empty.
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name == "Hidden" else "visible"
            for row in rows:
                sheet.append([row] if isinstance(row, str) else row)
        book.save(path)

    return save


def create_zip_writer(files):
    def save(path):
        with zipfile.ZipFile(path, "w") as zipped:
            for name, text in files.items():
                zipped.writestr(name, text)

    return save


NOTES = ["Collected in May", "Ask before sharing"]
SHEET = [list(FRAME), *ROWS]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.csv.bz2", bz2.compress(CSV.encode())),
        ("a.csv.xz", lzma.compress(CSV.encode())),
        ("a.zip", create_zip_writer({"data/a.json": FRAME.to_json(orient="records"), "__MACOSX/data/._a.json": ""})),
        ("a.xlsx", create_workbook_writer(Notes=NOTES, Hidden=SHEET[:2], Rows=SHEET)),
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.replace("\n", "\r")),
        ("a.csv", FRAME.to_csv(index=False, sep=";")),
        ("a.tsv", FRAME.to_csv(index=False, sep="\t")),
        ("a.txt", FRAME.to_csv(index=False, sep="|")),
        ("a.csv", "My export, May\n\n" + CSV.replace("\n", "\n,\n\n")),
        ("a.csv", CSV.replace("premise,hypothesis", " Sentence 1 , HYPOTHESIS")),
        ("a.csv", FRAME.assign(note="x")[["note", "hypothesis", "premise"]].to_csv()),
        ("a.csv.gz", gzip.compress(CSV.encode())),
        ("a.jsonl", "\n\n".join(json.dumps({"sentence1": a, "sentence2": b, "n": [1]}) for a, b in ROWS)),
        ("a.json", FRAME.to_json(orient="records", indent=2)),
        ("a.xlsx", lambda path: FRAME.to_excel(path, index=False, startrow=2)),
        ("a.parquet", FRAME.assign(tags=[["x", "y"], None]).to_parquet),
        ("a.csv", FRAME.assign(**{"": ["seen", ""]}).to_csv(index=False)),
        ("a.parquet", FRAME.set_index("premise").to_parquet),
        ("a.csv", CSV.replace(" ", "\xa0")),
        ("a.csv", f"```csv\n{CSV}```\n"),
        ("why?.xlsx", FRAME.to_excel),
        ("a.csv", CSV.replace("NA", "NA,")),
        ("a.csv", FRAME.assign(note="x" * 200_000).to_csv(index=False)),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name, content):
    table = read_table(write_file(tmp_path, name, content), COLUMNS)
    assert (table.rows.to_numpy().tolist(), table.problems) == (ROWS, [])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", LINES),
        ("a.md", "| Title | By |\n|:---|---|\n" + "".join(f"| {title} | x |\n" for title in TITLES)),
        ("a.xlsx", create_workbook_writer(Notes=NOTES, List=["Story title", *TITLES])),
        ("a.xlsx", create_workbook_writer(List=TITLES)),
        ("a.csv", "Story title\n" + LINES),
        ("a.txt", "For the contest\n\nBook Titles:\n" + LINES),
        ("a.csv", pd.DataFrame({"Story Title": TITLES, " Author": "x"}).to_csv(index=False)),
        ("a.csv", pd.DataFrame({"text": "Once upon a time", "story_title": TITLES}).to_csv(index=False)),
        ("a.csv", pd.DataFrame({"Subtitle": "x", "Title (English)": TITLES}).to_csv(index=False, sep=";")),
        ("a.txt", "\ufeffTitle\r\n\r\n" + LINES.replace("\n", " \r\n")),
        ("a.csv", LINES),
        ("a.csv", "title\n" + LINES),
        ("a.csv", "Titles\n" + pd.DataFrame({"id": range(6), "title": TITLES}).to_csv(index=False)),
        ("a.csv", "Titles, October\n" + pd.DataFrame({"title": TITLES, "id": 1, "by": "x"}).to_csv(index=False)),
        ("a.txt", "October\n" + pd.DataFrame({"id": range(6), "title": TITLES}).to_csv(index=False)),
        ("a.csv", pd.DataFrame({"title": TITLES, "": ""}).to_csv(index=False)),
        ("a.csv", pd.DataFrame({"title": TITLES, "": ""}).to_csv(index=False, header=False)),
        ("a.csv", "My export\n" + pd.DataFrame({"title": TITLES, "note": [*[""] * 5, "x"]}).to_csv(index=False)),
        ("a.csv", pd.DataFrame({"title": TITLES, "": [*[""] * 5, "x"]}).to_csv(index=False)),
        ("a.csv", "Titles, October\n" + pd.DataFrame({"id": range(6), "title": TITLES}).to_csv(index=False)),
        ("a.csv", "Titles, October\n" + pd.DataFrame({"id": range(6), "title": TITLES}).to_csv(index=False, sep=";")),
        ("a.csv", "Title,\n" + pd.DataFrame({"id": range(6), "title": TITLES}).to_csv(index=False)),
        ("a.txt", "My list\nOctober\nDraft\n\nTitle\n" + LINES),
        ("a.json", json.dumps(TITLES)),
        ("a.xlsx", lambda path: pd.Series(["October", "Title", *TITLES]).to_excel(path, index=False, header=False)),
        ("a.csv", "My titles\n\n" + pd.DataFrame({"Title": TITLES}).to_csv(index=False)),
        ("a.csv", pd.DataFrame({"id": range(6), "TITLE": TITLES}).to_csv(index=False, sep=";")),
        ("a.txt", pd.DataFrame({"id": range(6), "title": TITLES}).to_csv(index=False, sep="\t")),
        ("a.jsonl", "\n".join(json.dumps({"title": title}) for title in [1984, *TITLES[1:]])),
        ("a.xlsx", lambda path: pd.Series([1984, *TITLES[1:]]).to_excel(path, index=False, header=False)),
    ],
)
def test_titles_stay_text_and_commas_split_nothing(tmp_path, name, content):
    assert list(read_titles(write_file(tmp_path, name, content)).rows["title"]) == TITLES


@pytest.mark.parametrize(
    "titles",
    [
        ["The house", "The lake", "Text", "Text, Me", "title", "The end"],
        ["Text, Me", "Run, Rabbit", "The end", "Home"],
        ["The Stolen Title", "Home"],
    ],
)
def test_titles_that_resemble_a_header_are_kept(tmp_path, titles):
    assert list(read_titles(write_file(tmp_path, "a.csv", "\n".join(titles))).rows["title"]) == titles


def test_an_unbalanced_quote_is_literal_and_loses_no_row(tmp_path):
    table = read_table(write_file(tmp_path, "a.csv", 'premise,hypothesis\n"Stop" he said,a\n"open,b\nc,d\n'), COLUMNS)
    assert table.rows.to_numpy().tolist() == [['"Stop" he said', "a"], ['"open', "b"], ["c", "d"]]


def test_quotes_in_a_plain_list_are_part_of_the_title(tmp_path):
    titles = ['"Run"', '"Stop," she said', 'An "open', "Title"]
    assert list(read_titles(write_file(tmp_path, "a.txt", "\n".join(titles))).rows["title"]) == titles


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.csv", CSV + "one, two,three\n", "line 4: more cells"),
        ("a.csv", CSV + 'a,"Stop\nb,c\nd,he said"\n', "line 4: a quotation runs over several lines"),
        ("a.csv", FRAME.assign(note="").to_csv(index=False) + "one, two,three,\n", "line 4: more cells"),
        ("a.jsonl", FRAME.to_json(orient="records", lines=True) + "{oops\n", "line 3: not valid JSON"),
    ],
)
def test_an_invalid_row_is_reported_and_the_rest_are_read(tmp_path, name, content, problem):
    table = read_table(write_file(tmp_path, name, content), COLUMNS)
    assert table.rows.to_numpy().tolist() == ROWS
    assert [problem in message for message in table.problems] == [True]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.xlsx", create_workbook_writer(), "is empty"),
        (
            "a.xlsx",
            create_workbook_writer(May=SHEET, Notes=NOTES, June=SHEET),
            "which sheet of a.xlsx to read: “May”, “June”",
        ),
        ("a.zip", create_zip_writer({"a.csv": CSV, "b.csv": CSV}), "holds 2 files"),
        ("a.rtf", r"{\rtf1\ansi premise,hypothesis}", "Save it as plain text"),
        ("a.csv", "a,b\n1,2\n", "no header with “premise” and “hypothesis”"),
        ("a.csv", CSV.encode("cp1252"), "not UTF-8"),
        ("a.csv", CSV.encode("utf-16"), "not UTF-8"),
        ("a.json", FRAME.to_json(), "one JSON object for each row"),
        ("a.json", json.dumps({"premise": TITLES}, indent=2), "one JSON object for each row"),
        ("a.json", FRAME.to_json(orient="records", indent=2)[:-3], "not valid JSON"),
        ("a.csv", "premise,hypothesis\n" + 'a","b\n' * 500, "unclosed quotation marks"),
        ("a.csv.xz", "not compressed", "Cannot read"),
        ("a.csv", "premise,hypothesis,Premise\na,b,c\n", "two columns named"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "Cannot read"),
        ("a.xlsx", "not a workbook", "Cannot read"),
        ("a.xls", b"\xd0\xcf", "Save it as .xlsx"),
        ("a.parquet", "not parquet", "Cannot read"),
    ],
)
def test_an_unusable_table_raises_an_error_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_table(write_file(tmp_path, name, content), COLUMNS)


def test_columns_without_a_title_header_are_not_read_as_titles(tmp_path):
    path = write_file(tmp_path, "a.csv", "original,corrupted\nA door,A dor\nA cat,A kat\n")
    with pytest.raises(InputError, match="no header with “title”"):
        read_titles(path)
    assert list(read_titles(path, "corrupted").rows["corrupted"]) == ["A dor", "A kat"]


def test_limits_hold_after_decompression(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_titles(write_file(tmp_path, "a.txt.gz", gzip.compress(b"a\n" * 2**21)), max_bytes=2**20)
    monkeypatch.setattr(limits, "MAX_TABLE_ROWS", 1)
    with pytest.raises(InputError, match="limit of 1 rows"):
        read_table(write_file(tmp_path, "a.csv", CSV), COLUMNS)


LONG_FRAME = pd.DataFrame({"premise": "One,\ntwo " + "x" * 100, "hypothesis": map(str, range(20_000))})


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda path: LONG_FRAME.to_csv(path, index=False)),
        ("a.tsv.gz", lambda path: LONG_FRAME.to_csv(path, index=False, sep="\t")),
        ("a.csv.zip", lambda path: LONG_FRAME.to_csv(path, index=False)),
        ("a.jsonl", lambda path: LONG_FRAME.to_json(path, orient="records", lines=True)),
    ],
)
def test_max_rows_reads_only_the_start_of_a_text_file(tmp_path, name, save):
    path = write_file(tmp_path, name, save)
    assert read_table(path, COLUMNS, None, 2**20, max_rows=3).rows.to_numpy().tolist() == LONG_FRAME[:3].values.tolist()
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_table(path, COLUMNS, None, 2**20)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV + "one, two,three\na,b\n"),
        ("a.jsonl", FRAME.to_json(orient="records", lines=True) + '{oops\n{"premise": "a", "hypothesis": "b"}'),
    ],
)
@pytest.mark.parametrize(("max_rows", "row_count", "problem_count"), [(1, 1, 0), (2, 2, 0), (3, 3, 1), (10**20, 3, 1)])
def test_max_rows_counts_valid_rows_and_ignores_later_problems(
    tmp_path, name, content, max_rows, row_count, problem_count
):
    table = read_table(write_file(tmp_path, name, content), COLUMNS, max_rows=max_rows)
    assert table.rows.to_numpy().tolist() == [*ROWS, ["a", "b"]][:row_count]
    assert len(table.problems) == problem_count


@pytest.mark.parametrize(("name", "save"), [("a.xlsx", FRAME.to_excel), ("a.parquet", FRAME.to_parquet)])
def test_max_rows_applies_to_binary_formats(tmp_path, name, save):
    assert read_table(write_file(tmp_path, name, save), COLUMNS, max_rows=1).rows.to_numpy().tolist() == ROWS[:1]


def write_sparse_workbook(path):
    book = openpyxl.Workbook()
    for row in range(1, 500):
        book.active.cell(row, 1, "title")
    book.active["XFD1"] = "stray"
    book.save(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xlsx", write_sparse_workbook),
        ("a.parquet", pd.DataFrame({"title": ["x" * 1000] * 5000}).to_parquet),
        ("a.jsonl", "\n".join(json.dumps({f"id{n}": "title"}) for n in range(2000))),
    ],
    ids=["xlsx", "parquet", "jsonl"],
)
def test_a_small_file_that_describes_a_huge_table_is_refused(tmp_path, name, content):
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_titles(write_file(tmp_path, name, content), max_bytes=2**20)


def test_a_lone_surrogate_is_replaced(tmp_path):
    assert list(read_titles(write_file(tmp_path, "a.jsonl", r'"Boo \ud83d"')).rows["title"]) == ["Boo ?"]


@pytest.mark.parametrize(
    "rows",
    [
        [['"Stop', "a"], ["b", "c"], ['he said"', "d"]],
        [["a", '"Stop'], ["b", "c"], ["d", 'he said"']],
        [['"Stop', "a"], ["b", 'he said"']],
    ],
)
def test_a_quotation_typed_across_rows_of_a_tsv_loses_none(tmp_path, rows):
    text = "\n".join("\t".join(row) for row in [list(COLUMNS), *rows])
    table = read_table(write_file(tmp_path, "a.tsv", text), COLUMNS)
    assert (table.rows.to_numpy().tolist(), table.problems) == (rows, [])


def test_a_quotation_across_a_list_drops_no_title_silently(tmp_path):
    titles = ['"Stop', "The lake", 'He said"', "Home"]
    assert list(read_titles(write_file(tmp_path, "a.tsv", "\n".join(titles))).rows["title"]) == titles
    table = read_titles(write_file(tmp_path, "a.csv", "\n".join(titles)))
    assert list(table.rows["title"]) == ["Home"]
    assert "line 1: a quotation runs over" in table.problems[0]


@pytest.mark.parametrize("separator", ",;\t")
def test_an_exported_cell_may_have_several_lines(tmp_path, separator):
    rows = [["Roses are red,\nviolets are blue,\nand so on", "a"], ["b", "One\nand, then, two"]]
    text = pd.DataFrame(rows, columns=list(COLUMNS)).to_csv(index=False, sep=separator)
    assert read_table(write_file(tmp_path, "a.csv", text), COLUMNS).rows.to_numpy().tolist() == rows


def test_a_list_without_a_header_is_not_guessed_among_sheets(tmp_path):
    with pytest.raises(InputError, match="“Notes”, “List”"):
        read_titles(write_file(tmp_path, "a.xlsx", create_workbook_writer(Notes=NOTES, List=TITLES)))


@given(st.lists(st.text(' \t\r\n",;`\xa0\0\u2028a'), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_verbatim_cells_round_trip_exactly(tmp_path_factory, texts, separator):
    path, rows = tmp_path_factory.getbasetemp() / "verbatim.csv", [["id", text] for text in texts]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([list(COLUMNS), *rows])
    with path.open("rb") as stream:
        table = parse_table(TableSource(path.name, ".csv", stream, 2**20, verbatim=True), COLUMNS)
    assert (table.rows.to_numpy().tolist(), table.problems) == (rows, [])


def test_a_url_is_read_whole_or_not_at_all(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", len(CSV.encode()))
            self.end_headers()
            self.wfile.write(CSV.encode()[:-20] if "cut" in self.path else CSV.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        base_url = f"http://127.0.0.1:{server.server_port}"
        for url in (f"{base_url}/a.csv?raw=1", write_file(tmp_path, "a.csv", CSV).as_uri()):
            assert read_table(url, COLUMNS).rows.to_numpy().tolist() == ROWS
        with pytest.raises(InputError, match="cut short"):
            read_table(f"{base_url}/cut.csv", COLUMNS)
        server.shutdown()


def test_a_header_without_titles_raises_an_error(tmp_path):
    with pytest.raises(InputError, match="a header, but no titles"):
        read_titles(write_file(tmp_path, "a.csv", "Story title,Author\n"))


def test_a_table_without_a_header_does_not_lose_a_first_row_that_says_title(tmp_path):
    with pytest.raises(InputError, match="no header with “title”"):
        read_titles(write_file(tmp_path, "a.csv", "The Stolen Title,Ann\nHome,Bo\nThe lake,Cy\n"))
