"""Formats that 0.3.0 wrote first: version 2 studies, drafts, and `inject` files for text and for a table."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from bnf.study.design import load_design
from bnf.study.flow import Study
from bnf.study.store import Store
from tests.browser import launch_chromium
from tests.released.injections import CASES
from tests.servers import find_free_port
from tests.ui.cowriting import CoWriter
from tests.ui.scripted_app import serve_scripted_app

RELEASE = Path(__file__).parent / "0.3.0"
TIMEOUT_MILLISECONDS = 120_000


@pytest.fixture
def study_logs(data_dir):
    return shutil.copytree(RELEASE / "data", data_dir)


@pytest.mark.parametrize("file_name", ["trials.csv", "participants.csv", "judgments.csv"])
def test_the_report_has_every_value_of_the_released_report(study_logs, bnf, tmp_path, file_name):
    """Later releases may add columns."""
    outcome = bnf("study", "report", "--study", RELEASE / "study.toml", "--out", tmp_path / "report")
    assert outcome.status == 0, outcome.err
    expected = pd.read_csv(RELEASE / "report" / file_name)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "report" / file_name)[expected.columns], expected)


def test_an_unfinished_participant_resumes_with_the_saved_draft(study_logs):
    credentials = json.loads((RELEASE / "unfinished.json").read_text())
    study = Study(load_design(str(RELEASE / "study.toml")), Store(study_logs))
    visitor = study.identify_visitor(credentials["resume_code"], f"?PROLIFIC_PID={credentials['participant']}")
    record = study.read_record(visitor)
    assert (record.stage, record.trial_number, record.saved_draft.version) == ("story", 1, 1)
    sentences = [line["sentence"]["text"] for line in record.saved_draft.draft["lines"]]
    typed_sentence = f"It was {record.saved_draft.draft['title']['text']}."
    assert sentences == ["Take 0 of no idea, after nothing, ends.", *[typed_sentence] * 4]


@pytest.mark.slow
def test_a_draft_in_local_storage_opens_with_its_undo_history(tmp_path):
    entries = json.loads((RELEASE / "local_storage.json").read_text())
    local_storage = [{"name": name, "value": value} for name, value in entries.items()]
    with serve_scripted_app(tmp_path, find_free_port()) as app, launch_chromium() as browser:
        page = browser.new_page(storage_state={"origins": [{"origin": app.url, "localStorage": local_storage}]})
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        writer = CoWriter(page)
        page.goto(app.url)
        page.get_by_role("tab", name="Write together").click()
        expect(writer.title).to_have_value("The attic 👻", timeout=TIMEOUT_MILLISECONDS)
        first_sentence = "Take 0 of glimmmer idea 1.0, after nothing, ends. A café."
        assert writer.sentences == [first_sentence, "Typed by the person.", "", "", ""]
        assert writer.items[2:4] == ["glimmmer idea 3.0", "my own idea"]
        writer.press("Redo")
        expect(writer.get_sentence(3)).to_have_value("Undone.")
        writer.press("Undo")
        writer.press("Undo")
        expect(writer.get_sentence(2)).to_have_value("")


@pytest.mark.parametrize("name", ["table", pytest.param("text", marks=pytest.mark.slow)])
def test_an_inject_file_gives_the_released_diagnoses_and_repairs(name):
    expected_results = map(json.loads, (RELEASE / f"{name}.expected.jsonl").read_text().splitlines())
    results = CASES[name].compute_results(RELEASE / f"{name}.safetensors")
    for result, expected in zip(results, expected_results, strict=True):
        assert (result["ok"], result["itr"]) == (expected["ok"], pytest.approx(expected["itr"], rel=1e-3, abs=1e-3))
        assert result["ok"] or result["weakest_name"] == expected["weakest_name"]
        assert result["repaired"] == pytest.approx(expected["repaired"], abs=0.01)
