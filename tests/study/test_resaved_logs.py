"""Logs that their owner opened, saved again or copied."""

import csv
import io
import shutil

import pandas as pd
import pytest

from bnf.errors import InputError
from bnf.study.design import load_design
from bnf.study.feedback import Feedback, final_marks, read_feedback
from bnf.study.flow import Study
from bnf.study.participants import erase_participant, get_participant_log, read_records
from bnf.study.store import Store, open_store
from tests.study.simulated import create_visitor, simulate_participant

COMMENTS = ["  plain, with; marks ", 'two\nlines, "quoted" 👻', "=1+1", "café"]


def resave_csv(content, *, add_column=False, **dialect):
    rows = list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([*row, "notes"] if add_column else row for row in rows)
    return text.getvalue().encode()


RESAVE_FUNCTIONS = {
    "CR": lambda content: content.replace(b"\r\n", b"\r"),
    "LF": lambda content: content.replace(b"\r\n", b"\n"),
    "no last line break": lambda content: content.rstrip(),
    "no BOM": lambda content: resave_csv(content),
    "semicolons": lambda content: resave_csv(content, delimiter=";").rstrip(),
    "tabs": lambda content: resave_csv(content, delimiter="\t"),
    "all quoted": lambda content: resave_csv(content, quoting=csv.QUOTE_ALL),
    "an added column": lambda content: resave_csv(content, add_column=True).rstrip(),
    "pandas": lambda content: pd.read_csv(io.BytesIO(content)).to_csv().encode(),
}


@pytest.fixture
def feedback():
    feedback = Feedback(open_store())
    for comment in COMMENTS:
        feedback.rate("title", 4, comment)
    return feedback


@pytest.fixture
def study():
    return Study(load_design("default"), open_store())


def read_comments(feedback):
    return [row["comment"] for row in read_feedback(feedback.store.folder)]


@pytest.mark.parametrize("resave", RESAVE_FUNCTIONS.values(), ids=RESAVE_FUNCTIONS)
def test_a_resaved_log_is_left_alone_and_every_row_is_read(feedback, resave):
    path = feedback.log.path
    path.write_bytes(resaved := resave(path.read_bytes()))
    feedback.rate("title", 5, "after")
    Feedback(feedback.store).rate("title", 5, "after a restart")
    assert path.read_bytes() == resaved
    assert read_comments(feedback) == [*COMMENTS, "after", "after a restart"]
    assert [file.name for file in feedback.log.list_files()] == ["feedback.csv", "feedback.2.csv"]


@pytest.mark.parametrize("resaving", ["semicolons", "pandas"])
def test_a_participant_goes_on_after_their_log_was_resaved_and_copied(study, resaving):
    simulate_participant(study, "zoe", steps=4)
    log = get_participant_log(study.directory, "zoe")
    before, path = study.read_record(create_visitor(study, "zoe")), log.path
    shutil.copy(path, path.with_stem(f"{path.stem} - Copy"))
    path.write_bytes(RESAVE_FUNCTIONS[resaving](path.read_bytes()))
    assert study.read_record(create_visitor(study, "zoe")) == before
    simulate_participant(study, "zoe")
    assert [record.stage for record in read_records(study.directory)] == ["done"]
    erase_participant(study.store, study.design.name, "zoe", "deleted")
    assert [b"zoe" in file.read_bytes() for file in study.directory.glob("*.csv")] == [False] * 3
    assert [len(record.events) for record in read_records(study.directory)] == [1]


def test_a_copied_log_counts_once(feedback):
    shutil.copy(feedback.log.path, feedback.store.folder / "feedback - Copy.csv")
    feedback.rate("title", 5, "after")
    assert read_comments(feedback) == [*COMMENTS, "after"]


def test_a_log_that_cannot_be_read_is_named_and_the_rest_are_reported(study, feedback, bnf, tmp_path):
    for name in ("intact", "damaged"):
        simulate_participant(study, name)
    damaged = get_participant_log(study.directory, "damaged").path
    damaged.write_text("Some notes of mine\n")
    feedback.log.path.write_bytes(feedback.log.path.read_text(encoding="utf-8").encode("utf-16"))
    feedback.rate("image", 2, "still counted")
    outcome = bnf("study", "report", "--out", tmp_path / "report", "--json")
    assert (outcome.status, outcome.records) == (2, [{"consented": 1, "included": 1}])
    report = (tmp_path / "report/report.html").read_text(encoding="utf-8")
    for expected in (damaged.name, "feedback.csv is not UTF-8", "still counted"):
        assert expected in report
    with pytest.raises(InputError, match=damaged.name):  # Else the participant would start again as a new one.
        study.read_record(create_visitor(study, "damaged"))


def test_an_append_reads_only_the_ends_of_a_long_log(feedback, monkeypatch):
    path, bytes_read = feedback.log.path, []
    header, rows = path.read_bytes().split(b"\r\n", 1)
    path.write_bytes(header + b"\r\n" + rows * 25_000)

    class Counting(io.FileIO):
        def read(self, size=-1):
            bytes_read.append(len(content := super().read(size)))
            return content

    monkeypatch.setattr(type(path), "open", lambda path, mode, **_: Counting(path, mode))
    feedback.rate("title", 5)
    assert (feedback.log.path, 0 < sum(bytes_read) < 10_000) == (path, True)


def test_a_change_of_mind_and_a_rating_sent_twice_count_once(tmp_path):
    feedback, pair = Feedback(Store(tmp_path)), {"premise": "A dog runs."}
    for judge, true in [("one", True), ("other", True), ("one", False), (None, True)]:
        feedback.mark_pair(pair, true=true, judge=judge)
    for page in ("one", "one", "other"):
        feedback.rate_shown("title", 4, "", {"text": "A title"}, page)
    rows = read_feedback(tmp_path)
    assert final_marks(rows) == ["false inconsistency", "true inconsistency", "true inconsistency"]
    assert [row["rating"] for row in rows if row["rating"]] == ["4", "4"]
