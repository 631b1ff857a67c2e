import resource
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnf.errors import InputError
from bnf.files.output import write_atomically
from bnf.study.feedback import Feedback
from bnf.study.log import CsvLog, LogError
from bnf.study.store import Store

WRITER = """
import os, sys, threading
from pathlib import Path
from bnf.study.log import CsvLog
log = CsvLog(Path(sys.argv[1]), ["text"])
def write():
    for _ in range(5000):
        os.write(1, (log.append({"text": 'a,"b"\\r\\n👻' * 400})["id"] + "\\n").encode())
for _ in range(16):
    threading.Thread(target=write).start()
"""


@pytest.fixture
def log(tmp_path):
    return CsvLog(tmp_path / "log.csv", ["text"])


@given(st.lists(st.text(st.characters(codec="utf-8") | st.sampled_from("'=+-@;\t\r\n\",v1")), min_size=1, max_size=4))
def test_text_comes_back_exactly_as_typed(tmp_path_factory, texts):
    log = CsvLog(tmp_path_factory.mktemp("log") / "log.csv", ["text"])
    for text in texts:
        log.append({"text": text})
    assert [row["text"] for row in log.read()] == texts


def test_a_spreadsheet_sees_text_where_a_formula_was_typed(log):
    for text in ("=1+1", "\r=1+1", "  @SUM(A1)", "-2", "plain 👻"):
        log.append({"text": text})
    assert log.path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert list(pd.read_csv(log.path)["text"]) == ["'=1+1", "\r'=1+1", "'  @SUM(A1)", "'-2", "plain 👻"]


def test_v1_rows_keep_their_escaping_rule_beside_v2_rows(log):
    cells = {"''Salem's Lot": "'Salem's Lot", "'=1+1": "=1+1", "ok;'=2": "ok;'=2", "'\tindented": "\tindented"}
    rows = [f"r{index:032},2026-01-01T00:00:00.000+00:00,{cell},v1\r\n" for index, cell in enumerate(cells)]
    log.path.write_bytes("".join(["\ufeffid,time,text,version\r\n", *rows]).encode())
    for text in cells.values():
        log.append({"text": text})
    assert [row["text"] for row in log.read()] == 2 * list(cells.values())
    assert len(log.list_files()) == 1


def test_a_row_torn_anywhere_is_dropped_and_the_log_goes_on(log, tmp_path):
    log.append({"text": "first"})
    whole = log.path.read_bytes()
    log.append({"text": 'two,v1\r\nlines, "quoted" 👻'})
    both = log.path.read_bytes()
    for length in range(len(whole), len(both) - 2):
        log = CsvLog(tmp_path / f"{length}" / "log.csv", ["text"])
        write_atomically(log.path, both[:length])
        assert [row["text"] for row in log.read()] == ["first"]
        log.append({"text": "next"})
        assert [row["text"] for row in log.read()] == ["first", "next"]


def test_no_acknowledged_row_is_lost_with_32_writers_in_two_processes_that_are_killed(log):
    command = [sys.executable, "-c", WRITER, str(log.path)]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) for _ in range(2)]
    acknowledged = []
    for writer in writers:
        acknowledged += [writer.stdout.readline() for _ in range(40)]
    time.sleep(0.2)
    for writer in writers:
        writer.send_signal(signal.SIGKILL)
    for writer in writers:
        rest_of_output, _ = writer.communicate()
        acknowledged += rest_of_output.splitlines()
    log.append({"text": "after"})
    rows = log.read()
    assert {line.decode().strip() for line in acknowledged} <= {row["id"] for row in rows}
    assert {row["text"] for row in rows} == {'a,"b"\r\n👻' * 400, "after"}


def test_a_full_disk_is_reported_and_tears_nothing(log):
    log.append({"text": "first"})
    before, limit = log.path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 20, limit[1]))
    try:
        with pytest.raises(LogError, match="not saved"):
            log.append({"text": "x" * 100})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert log.path.read_bytes() == before


def test_feedback_is_tied_to_what_was_shown(tmp_path):
    feedback = Feedback(Store(tmp_path))
    shown = feedback.cache_result("title", {"text": "Zoë"})
    feedback.rate("title", 4, "good", shown)
    for arguments in [("other", 3), ("title", 0), ("title", True), ("story", 3, "", shown), ("title", 3, "x" * 5001)]:
        with pytest.raises(InputError):
            feedback.rate(*arguments)
    [row] = feedback.log.read()
    assert (row["rating"], row["comment"], row["shown"]) == ("4", "good", '{"text": "Zoë"}')
