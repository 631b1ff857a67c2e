"""The analysis and the report, on simulated participants."""

import re
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest

from bnf.study.analysis import Analysis, Cohort, planted
from bnf.study.design import Prompt, Trial, build_cells, load_design
from bnf.study.feedback import Feedback, final_ratings, read_feedback
from bnf.study.flow import OpenStory, Study
from bnf.study.participants import read_records
from bnf.study.records import Event
from bnf.study.store import Store
from bnf.viz.study import read_report
from tests.study.simulated import (
    VERSION_1,
    create_small_design,
    create_visitor,
    remove_recorded_design,
    rewrite_log,
    simulate_participant,
)


@pytest.fixture
def study(data_dir):
    return Study(create_small_design(blind=None), Store(data_dir))


def create_rating_function(rng, **effects):
    """A participant with a leaning of their own. Their ratings are drawn first, so their cell changes none."""
    bias, ratings = rng.normal(3.5, 0.7), {}
    for condition in ("bnf", "none", "spellcheck"):
        ratings[condition] = int(np.clip(round(bias + effects.get(condition, 0) + rng.normal(0, 0.6)), 1, 7))
    return ratings.get


def test_a_planted_effect_is_recovered_from_the_logs(study):
    rng = np.random.default_rng(0)
    raters = [create_rating_function(rng, bnf=1.5, spellcheck=1.5) for _ in range(36)]
    for number, rate in enumerate(raters):
        simulate_participant(study, f"p{number}", rate)
    report, analysis = read_report(study.store, study.design.name)
    [cohort] = analysis.cohorts
    over_none, over_spelling = cohort.compare_with_controls(cohort.primary)
    assert (over_none.name, over_none.size, over_spelling.name) == ("none", 36, "spellcheck")
    assert sorted(over_none.differences) == sorted(rate("bnf") - rate("none") for rate in raters)
    assert 0.8 < over_none.interval[0] < 1.5 < over_none.interval[1] < 2.2
    assert over_none.adjusted_p == pytest.approx(2 * over_none.p)
    assert over_none.adjusted_p < 0.001 < 0.05 < over_spelling.adjusted_p
    assert cohort.compare_positions().interval[0] < 0 < cohort.compare_positions().interval[1]

    ratings = analysis.trials.groupby("condition")["rating_match"]
    expected = [f"{ratings.mean()[name]:.2f} ({ratings.std()[name]:.2f})" for name in cohort.conditions]
    expected += ["fill 18 of 18 cells, with at most 2", "“The story matches what I meant.” (the primary outcome)"]
    assert [text for text in [*expected, "not significant", r"\toprule"] if text not in report] == []


def test_without_an_effect_about_one_study_in_twenty_finds_one():
    class Simulated(Cohort):
        controls = ("none", "spellcheck")

    rng, rejections, layouts = np.random.default_rng(0), [], build_cells(load_design("default"))
    rows = []
    for participant, cell in enumerate(layouts[::2]):
        rows += [(participant, trial.condition, trial.prompt) for trial in cell]
    trials = pd.DataFrame(rows, columns=["participant", "condition", "prompt"])
    for _ in range(400):
        biases = rng.normal(4, 0.8, 36)[trials["participant"]]
        cohort = Simulated("", [], None)
        vars(cohort)["trials"] = trials.assign(rating=np.clip(np.round(rng.normal(biases, 1.2)), 1, 7))
        rejections.append(any(comparison.adjusted_p < 0.05 for comparison in cohort.compare_with_controls("rating")))
    assert 0.02 < np.mean(rejections) < 0.07


@pytest.mark.parametrize("recorded", [True, False])
def test_a_pilot_with_another_first_question_is_reported_apart(data_dir, recorded):
    design, rng = load_design(VERSION_1), np.random.default_rng(0)
    pilot = Study(design, Store(data_dir))
    simulate_participant(pilot, "pilot", lambda condition: 1 if condition == "bnf" else 7)
    study = Study(design.model_copy(update={"questions": {"fit": "It fits."}}), Store(data_dir))
    for number in range(7):
        simulate_participant(study, f"p{number}", create_rating_function(rng, bnf=2))
    for record in [] if recorded else read_records(study.directory):
        remove_recorded_design(study, record.participant)
    report, analysis = read_report(study.store, design.name)
    assert [(cohort.outcomes[0], len(cohort.included)) for cohort in analysis.cohorts] == [("fit", 7), ("match", 1)]
    for expected in ("2 different designs", "“fit” was +", "over 7 participants", "1 included; tests need 6"):
        assert expected in report
    assert analysis.trials.groupby("design").size().sort_values().tolist() == [4, 28]


def test_one_version_1_file_is_one_design_before_and_after_the_upgrade(data_dir):
    study = Study(load_design(VERSION_1), Store(data_dir))
    for name in ("before", "after"):
        simulate_participant(study, name)
    remove_recorded_design(study, "before")
    analysis = Analysis(read_records(study.directory))
    assert [len(cohort.included) for cohort in analysis.cohorts] == [2]
    assert set(analysis.trials["design"]) == set(analysis.people["design"]) == {study.design.fingerprint}


def test_time_on_task_leaves_out_time_away(study):
    simulate_participant(study, "p", steps=2)
    for _ in range(2):
        OpenStory(study, create_visitor(study, "p"), 2).log_event("undo", {})
    simulate_participant(study, "p", steps=4)
    pauses = iter([30, 3600])
    now = datetime.now(UTC)

    def set_time(row):
        nonlocal now
        now += timedelta(seconds=next(pauses) if row["event"] == "undo" else 20 if row["event"] == "story" else 0)
        row["time"] = now.isoformat()

    rewrite_log(study, "p", set_time)
    [row] = Analysis(read_records(study.directory)).trials.to_dict("records")
    assert (row["seconds"], row["seconds_away"]) == (50, 3600)


ASKED = ("check_shown", {"field": "title", "text": "The lost sheet"})


@pytest.mark.parametrize(
    ("title", "events", "expected_outcome"),
    [
        ("The Lost Sheet!", [ASKED], planted.KEPT),
        ("the lost sheep", [], planted.THEMSELVES),
        ("A sheep", [("check_shown", {"field": "sentence", "text": "A sheet"})], planted.THEMSELVES),
        ("The lost sheep", [ASKED, ("suggestion_accepted", {"field": "title", "fix": "sheep"})], planted.BY_SUGGESTION),
        (
            "The lost sheep",
            [ASKED, ("suggestion_accepted", {"field": "title", "fix": "sweet"})],
            planted.AFTER_QUESTION,
        ),
        ("The lost lamb", [], planted.OTHER_TITLE),
    ],
)
def test_who_fixed_the_title(title, events, expected_outcome):
    trial = Trial("bnf", "Assistant A", 0, "", "The lost sheet", True, "The lost sheep")
    assert (
        planted.classify_error_outcome(trial, title, [Event.now("p", *event) for event in events]) == expected_outcome
    )


@pytest.mark.parametrize(
    ("title", "intended"),
    [
        ("Their dog is over their", "Their dog is over there"),
        ("The the lost sheep", "The lost sheep"),
        ("A day remember", "A day to remember"),
        ("The sheep lost", "The lost sheep"),
    ],
)
def test_a_fix_counts_though_the_wrong_title_has_no_word_of_its_own(title, intended):
    trial = Trial("bnf", "Assistant A", 0, "", title, True, intended)
    assert [planted.classify_error_outcome(trial, final, []) for final in (title, intended)] == [
        planted.KEPT,
        planted.THEMSELVES,
    ]


def test_one_doubt_about_both_halves_of_a_split_word_catches_it():
    prompt = Prompt(task="", title="The base ment", intended="The basement")
    doubt = SimpleNamespace(text="base ment", suggestions=["basement"])
    assert planted.detect_error(prompt, lambda title: [doubt]) == planted.Detection(
        is_flagged=True, suggests_intended=True
    )


def test_a_pool_with_few_planted_errors_still_gets_its_report(data_dir):
    clean = [Prompt(task=f"Task {number}") for number in range(11)]
    prompts = [load_design("default").prompts[0], *clean]
    study = Study(create_small_design(blind=None, prompts=prompts), Store(data_dir))
    for number in range(6):
        simulate_participant(study, f"p{number}")
    assert "over 6 participants" in read_report(study.store, study.design.name)[0]


def test_a_result_that_is_rated_again_counts_once_with_its_last_rating(tmp_path):
    feedback = Feedback(Store(tmp_path))
    for rating in (4, 2, 4):
        feedback.rate_shown("title", rating, "", {"text": "A title"}, "one page")
        time.sleep(0.002)  # Rows are timed to the millisecond.
    feedback.rate_shown("title", 1, "", {"text": "A title"}, "another page")
    assert [row["rating"] for row in final_ratings(read_feedback(tmp_path))] == ["4", "1"]
    assert "2.50" in read_report(feedback.store, "any")[0]


def test_the_report_accounts_for_everyone_and_says_when_they_are_too_few(study, bnf, tmp_path):
    for name, options in {"007": {}, "b": {"attentive": False}, "c": {"steps": 4}, "d": {"steps": 6}}.items():
        simulate_participant(study, name, **options)
    study.withdraw(create_visitor(study, "d"))
    study.advance(study.identify_visitor("a-resume-code", "?pid=zoe"), 0, "consent", {})
    rewrite_log(study, "b", lambda row: row["event"] == "preference" and row["details"].update(comment="=<i>dull</i>"))
    Feedback(study.store).rate("image", 5, "<b>neat</b>")
    [people] = bnf("study", "report", "--out", tmp_path / "report", "--json").records
    assert people == {
        "consented": 5,
        "included": 1,
        "failed the attention check": 1,
        "stopped at instructions": 1,
        "stopped at story 2": 1,
        "withdrew": 1,
    }
    report = (tmp_path / "report/report.html").read_text()
    for expected in ("Too few participants", "&lt;b&gt;neat", "&lt;i&gt;dull", "had “pid” (1)"):
        assert expected in report
    trials = pd.read_csv(tmp_path / "report/trials.csv", dtype=str)
    assert trials["participant"].value_counts().to_dict() == {"007": 3, "b": 3, "c": 1}
    payments = pd.read_csv(tmp_path / "report/participants.csv", dtype=str).set_index("participant")
    codes = {name: study.read_record(create_visitor(study, name)).get_latest("code") for name in ("007", "b")}
    assert (len(payments), payments["code"].dropna().to_dict()) == (5, codes)
    assert payments["comment"]["b"] == "'=<i>dull</i>"
    assert bnf("study", "report", "--out", tmp_path / "report").status == 2


def test_a_data_directory_without_logs_is_an_error(bnf, data_dir, tmp_path):
    outcome = bnf("study", "report", "--out", tmp_path / "report")
    assert (outcome.status, f"{data_dir} (BNF_DATA_DIR) holds no logs" in outcome.err) == (2, True)
    assert not (tmp_path / "report").exists()


def test_the_owners_view_has_a_report_before_anyone_has_come(study):
    assert "nobody is included yet" in read_report(study.store, study.design.name)[0]


def test_a_logged_parameter_never_overwrites_another_column(data_dir):
    parameters = {name: f"{name}-value" for name in ("code", "status", "parameter_code", "demographic_age", "STUDY_ID")}
    study = Study(create_small_design(blind=None, logged_parameters=list(parameters)), Store(data_dir))
    record = simulate_participant(study, "p", query=f"&{urlencode(parameters)}")
    [row] = Analysis([record]).people.to_dict("records")
    assert (row["code"], row["status"], row["STUDY_ID"]) == (record.get_latest("code"), "included", "STUDY_ID-value")
    for name in ("code", "status", "parameter_code", "demographic_age"):
        assert row[f"parameter_{name}"] == f"{name}-value"


def test_a_significantly_worse_result_is_a_warning(study, monkeypatch):
    monkeypatch.setattr("bnf.viz.study.results._compute_required_sample_size", lambda cohort: 6)
    for index in range(6):
        simulate_participant(study, f"p{index}", {"bnf": 4 + index % 2, "none": 1, "spellcheck": 7}.get)
    report = read_report(study.store, study.design.name)[0]
    verdicts = re.findall(r'<div class="(verdict[^"]*)"[^>]*>With BNF[^<]*, ([a-z ]+)\)', report)
    assert verdicts == [("verdict", "significantly better"), ("verdict warn", "significantly worse")]
