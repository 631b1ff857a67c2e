"""The blind stage, with simulated writers and raters."""

from collections import Counter

import pytest

from bnf.errors import InputError
from bnf.study.analysis import Analysis
from bnf.study.design import load_design
from bnf.study.flow import PAIR_CHOICES, Study
from bnf.study.participants import erase_participant, read_records
from bnf.study.records import collect_shared_stories
from bnf.study.store import Store
from tests.study.simulated import VERSION_1, create_small_design, create_visitor, simulate_participant

RATER = "&role=rater"


@pytest.fixture
def study(data_dir):
    study = Study(create_small_design(), Store(data_dir))
    for number in range(9):
        simulate_participant(study, f"writer{number}", judge=choose_bnf_story)
    return study


def choose_bnf_story(conditions):
    return PAIR_CHOICES[conditions.index("bnf")]


def test_a_pair_is_one_prompt_by_two_other_people_with_bnf_on_either_side(study):
    for number in range(3):
        simulate_participant(study, f"rater{number}", query=RATER, steps=1)
    records = read_records(study.directory)
    stories, bnf_sides = collect_shared_stories(records), Counter()
    for record in records:
        for pair in record.pairs:
            left, right = (stories[story_id] for story_id in pair)
            assert left.trial.prompt == right.trial.prompt
            assert len({left.writer, right.writer, record.participant}) == 3
            bnf_sides[left.trial.condition == "bnf", right.trial.condition == "bnf"] += 1
    assert set(bnf_sides) == {(True, False), (False, True)}


def test_raters_come_alone_with_their_own_code_and_their_agreement_is_reported(study, monkeypatch):
    monkeypatch.setenv("BNF_COMPLETION_CODE", "WRITERS")
    monkeypatch.setenv("BNF_RATER_COMPLETION_CODE", "RATERS")
    rater = simulate_participant(study, "rater", query=RATER, judge=choose_bnf_story)
    assert (rater.trials, rater.get_latest("code")) == ([], "RATERS")
    simulate_participant(study, "contrary", query=RATER, judge=lambda conditions: choose_bnf_story(conditions[::-1]))
    analysis = Analysis(read_records(study.directory))
    assert analysis.statuses == {"included": 9, "rater: included": 2}
    by_contrary = analysis.judgments["rater"] == "contrary"
    assert ((analysis.judgments["better"] == "bnf") != by_contrary).all()
    [cohort] = analysis.cohorts
    assert all(comparison.mean > 0 for comparison in cohort.blind.compare_with_controls(cohort.controls))
    assert min(cohort.blind.compute_agreement(control)[0] or 1 for control in cohort.controls) < 1


def test_erasure_takes_a_story_out_of_open_pairs_and_of_the_results(study):
    simulate_participant(study, "early", query=RATER, judge=choose_bnf_story)
    late = simulate_participant(study, "late", query=RATER, steps=2)
    story = study.get_current_pair(late)[0]
    erase_participant(study.store, study.design.name, story.writer, "withdrew")
    assert study.get_current_pair(late) == []
    assert simulate_participant(study, "late", query=RATER, judge=choose_bnf_story).status == "included"
    assert story.id not in Analysis(read_records(study.directory)).judgments.to_csv()
    assert not any(f"By {story.writer}" in path.read_text() for path in study.directory.glob("*.csv"))


def test_erased_people_keep_their_role_and_their_first_reason(study, bnf, tmp_path):
    simulate_participant(study, "rater", query=RATER, steps=3)
    study.withdraw(create_visitor(study, "rater", RATER))
    for name in ("rater", "writer0"):
        assert bnf("study", "delete", name).status == 0
    analysis = Analysis(read_records(study.directory))
    assert analysis.statuses == {"included": 8, "deleted": 1, "rater: withdrew": 1}
    assert Counter(analysis.people["role"]) == {"writer": 9, "rater": 1}
    assert "8 of 9 participants included" in bnf("study", "report", "--out", tmp_path / "report").out


def test_only_stories_whose_writers_agreed_and_finished_are_shown(data_dir):
    for number in range(4):
        simulate_participant(Study(load_design(VERSION_1), Store(data_dir)), f"never-asked{number}")
    study = Study(create_small_design(), Store(data_dir))
    simulate_participant(study, "unfinished", steps=9)
    simulate_participant(study, "inattentive", attentive=False)
    assert collect_shared_stories(read_records(study.directory)) == {}
    with pytest.raises(InputError, match="no stories to compare"):
        simulate_participant(study, "rater", query=RATER)
    assert study.read_record(create_visitor(study, "rater")).events == []
