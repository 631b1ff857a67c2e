from concurrent.futures import ThreadPoolExecutor

import pytest

from bnf.errors import InputError
from bnf.study.design import load_design
from bnf.study.flow import OpenStory, StoryClosedError, Study
from bnf.study.participants import get_participant_log, read_records
from bnf.study.records import SavedDraft
from bnf.study.store import Store
from tests.study.simulated import (
    PAGE,
    STORY_ANSWER,
    create_small_design,
    create_visitor,
    remove_recorded_design,
    simulate_participant,
)


@pytest.fixture
def study(data_dir):
    return Study(load_design("default"), Store(data_dir))


def test_nothing_is_logged_before_consent_and_no_stage_can_be_skipped(study):
    visitor = create_visitor(study, "p")
    with pytest.raises(StoryClosedError):
        OpenStory(study, visitor, 0).save(0, {"title": "Too soon"})
    study.advance(visitor, 0, "preference", {"choice": "Assistant A"})
    study.advance(visitor, 3, "ratings", dict.fromkeys(study.design.questions, 7))
    study.withdraw(visitor)
    assert not list(study.store.folder.rglob("*.csv"))


def test_a_double_click_records_once(study):
    visitor = create_visitor(study, "p")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: study.advance(visitor, 0, "consent", {}), range(8)))
    assert [event.name for event in study.read_record(visitor).events] == ["consent"]


def test_answers_are_checked(study):
    visitor = create_visitor(study, "p")
    simulate_participant(study, "p", steps=2)
    with pytest.raises(InputError, match="at least one sentence"):
        study.advance(visitor, 2, "story", STORY_ANSWER | {"assisted": False})
    with pytest.raises(InputError, match="at least 4 sentences"):
        study.advance(visitor, 2, "story", STORY_ANSWER | {"page": PAGE | {"story": "One.\nTwo.\nThree."}})
    with pytest.raises(InputError, match="give your story a title"):
        study.advance(visitor, 2, "story", STORY_ANSWER | {"page": PAGE | {"title": " \t"}})
    simulate_participant(study, "p", steps=3)
    with pytest.raises(InputError, match="every question"):
        study.advance(visitor, 3, "ratings", dict.fromkeys(study.design.questions, 8))


def test_a_new_process_resumes_at_the_same_place(study):
    before = simulate_participant(study, "p", steps=4)
    saved = OpenStory(study, create_visitor(study, "p"), 4).save(0, {"title": "So far"})
    after = Study(study.design, Store(study.store.folder)).read_record(create_visitor(study, "p"))
    assert (after.stage, after.trial_number, after.trials, after.saved_draft) == ("story", 2, before.trials, saved)


def test_of_saves_from_one_version_only_the_first_counts(study):
    simulate_participant(study, "p", steps=2)
    story = OpenStory(study, create_visitor(study, "p"), 2)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda number: story.save(0, {"title": number}, [("undo", {})]), range(8)))
    assert replies == [story.read_record().saved_draft] * 8
    assert [event.name for event in story.read_record().events[2:]] == ["draft", "undo"]
    with pytest.raises(InputError, match="has changed since"):
        study.advance(story.visitor, 2, "story", STORY_ANSWER)
    assert story.save(1, {"title": "Next"}) == SavedDraft(2, {"title": "Next"})


def test_what_a_page_reports_while_writing_cannot_change_an_answer(study):
    simulate_participant(study, "p", steps=6, attentive=False)
    stray = {"attentive": True, "pairs": 5, "browser": "another"}
    OpenStory(study, create_visitor(study, "p"), 6).log_event("undo", stray)
    assert simulate_participant(study, "other").status == "included"
    assert simulate_participant(study, "p").status == "failed the attention check"


def test_a_story_that_is_handed_in_takes_no_more_saves(study):
    simulate_participant(study, "p", steps=4)
    with pytest.raises(StoryClosedError):
        OpenStory(study, create_visitor(study, "p"), 2).save(99, {"title": "From the older tab"})
    assert study.read_record(create_visitor(study, "p")).saved_draft == SavedDraft()


def test_withdrawing_erases_everything_and_only_the_participant_can(study, bnf):
    for name in ("leaver", "other"):
        simulate_participant(study, name, steps=5)
    with pytest.raises(InputError, match="resume code"):
        study.withdraw(study.identify_visitor("a stranger's browser", "?PROLIFIC_PID=leaver"))
    study.withdraw(create_visitor(study, "leaver"))
    assert sorted(record.stage for record in read_records(study.directory)) == ["erased", "ratings"]
    assert [bnf("study", "delete", name).status for name in ("other", "nobody")] == [0, 2]
    stored = "".join(path.read_text() for path in study.directory.iterdir())
    assert not any(text in stored for text in ("leaver", "other", "It opened"))


def test_a_finished_record_is_erased_only_with_the_resume_code(study):
    visitor = create_visitor(study, "p")
    simulate_participant(study, "p")
    with pytest.raises(InputError, match="resume code"):
        study.withdraw(visitor, "a guess")
    assert study.read_record(visitor).stage == "done"
    study.withdraw(visitor, visitor.secret)
    assert study.read_record(visitor).stage == "erased"


def test_the_owner_can_replace_a_lost_resume_code(study):
    simulate_participant(study, "p", steps=4)
    code = study.replace_resume_code("p")
    assert study.read_record(study.identify_visitor(code, "?PROLIFIC_PID=p")).step == 4
    assert study.find_record(create_visitor(study, "p")) is None
    with pytest.raises(InputError, match="No participant"):
        study.replace_resume_code("nobody")


def test_prolific_gets_its_fixed_code_from_a_secret_and_its_ids_are_logged(data_dir, monkeypatch):
    monkeypatch.setenv("BNF_COMPLETION_CODE", "C1X2Y3Z4\n")
    study = Study(create_small_design(), Store(data_dir))
    link = "&STUDY_ID=s1&SESSION_ID=t1&email=secret"
    last = simulate_participant(study, "p", query=link).step - 1
    assert study.read_record(create_visitor(study, "p")).get_latest("code") == "C1X2Y3Z4"
    assert study.read_record(create_visitor(study, "p")).consent["parameters"] == {"STUDY_ID": "s1", "SESSION_ID": "t1"}
    assert "C1X2Y3Z4" not in repr(simulate_participant(study, "nearly", steps=last))
    assert "secret" not in get_participant_log(study.directory, "p").path.read_text()


def test_a_stage_that_two_servers_both_logged_counts_once(study):
    visitor, record = create_visitor(study, "p"), simulate_participant(study, "p", steps=4)
    study.append_event(visitor, record, "ratings", record.get_events("ratings")[0].details)
    assert (study.read_record(visitor).stage, len(study.read_record(visitor).get_events("ratings"))) == ("story", 1)


def test_whoever_is_under_way_finishes_the_design_that_they_consented_to(data_dir):
    simulate_participant(Study(create_small_design(), Store(data_dir)), "early", steps=3)
    edited = Study(create_small_design(questions={"fit": "It fits."}), Store(data_dir))
    assert "match" in simulate_participant(edited, "early").get_latest("ratings")


def test_a_record_without_a_design_is_never_continued_under_another(study):
    simulate_participant(study, "p", steps=5)
    remove_recorded_design(study, "p")
    with pytest.raises(InputError, match="changed since you began"):
        simulate_participant(study, "p")
    assert study.read_record(create_visitor(study, "p")).step == 5
