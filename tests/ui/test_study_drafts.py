"""What a participant has typed or ticked survives whatever happens to the page. The models are scripted."""

import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bnf.study.design import load_design
from bnf.study.flow import OpenStory, Study
from bnf.study.participants import get_participant_log, read_records
from bnf.study.store import Store
from tests.servers import find_free_port
from tests.study.simulated import VERSION_1, create_visitor, simulate_participant
from tests.ui.cowriting import REQUESTS, CoWriter
from tests.ui.participants import BrowserParticipant, write_small_study
from tests.ui.scripted_app import serve_scripted_app

STORY, RATINGS, PREFERENCE = 2, 3, 10
"""Step indices in the version 1 study."""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_scripted_app(tmp_path_factory.mktemp("study"), find_free_port(), VERSION_1) as app:
        yield app


class Participant:
    """Someone who has got as far as `step`, in a browser of their own."""

    def __init__(self, browser, app, name, step):
        self.study = Study(load_design(VERSION_1), Store(app.directory))
        self.visitor, self.link = create_visitor(self.study, name), f"{app.url}/?PROLIFIC_PID={name}"
        simulate_participant(self.study, name, steps=step)
        secret = {
            "name": "bnfParticipant",
            "value": json.dumps({"secret": self.visitor.secret, "owner": self.visitor.link.owner}),
        }
        self.storage_state = {"origins": [{"origin": app.url, "localStorage": [secret]}]}
        self.context = browser.new_context(storage_state=self.storage_state)

    def open(self, writer=None, context=None):
        writer = writer or CoWriter((context or self.context).new_page())
        writer.set_network(latency=0)
        writer.page.goto(self.link)
        expect(writer.page.locator("#study-heading .bnf")).to_be_attached()
        writer.set_network()
        return writer

    @property
    def record(self):
        return self.study.read_record(self.visitor)

    @property
    def saved_title(self):
        return self.record.saved_draft.draft["title"]["text"]


@pytest.fixture
def arrive(browser, server, request):
    arrived = []

    def arrive(step, app=server):
        arrived.append(Participant(browser, app, request.node.name[:60], step))
        return arrived[-1]

    yield arrive
    for participant in arrived:
        participant.context.close()


def read_local_storage(page):
    return page.evaluate("Object.entries(localStorage).filter(([key]) => key != 'bnfParticipant').join()")


def test_typing_survives_refresh_back_and_an_outage_and_saved_is_true(arrive):
    person = arrive(STORY)
    writer = person.open()
    writer.set_network(offline=True)
    writer.title.fill("Typed offline")
    expect(writer.saving).to_contain_text("Not saved yet")
    writer.page.goto("about:blank")
    writer.set_network(latency=0)
    writer.page.go_back()
    expect(writer.title).to_have_value("Typed offline")
    writer.type(writer.title, ", never blurred")
    person.open(writer)
    expect(writer.title).to_have_value("Typed offline, never blurred")

    writer.set_network(offline=True)
    writer.type(writer.title, "!")
    expect(writer.saving).to_contain_text("Not saved yet")
    writer.set_network()
    expect(writer.saving).to_have_text("Saved")
    assert person.saved_title == "Typed offline, never blurred!"


def test_a_save_whose_answer_is_lost_is_logged_once_and_later_typing_stays(arrive):
    person = arrive(STORY)
    writer = person.open()
    writer.title.fill("One")
    writer.press("Undo")
    writer.hold("save")
    writer.press("Redo")
    lost = writer.wait_for_held_request()
    lost.fetch()
    writer.type(writer.title, " two")
    lost.abort()
    writer.page.unroute(REQUESTS)
    expect(writer.saving).to_have_text("Saved")
    assert (writer.title.input_value(), person.saved_title) == ("One two", "One two")
    assert [len(person.record.get_events(name)) for name in ("undo", "redo")] == [1, 1]


def test_a_link_open_twice_never_brings_an_older_story_back(arrive):
    person = arrive(STORY)
    older, newer = person.open(), person.open()
    newer.title.fill("The newer title")
    newer.press_and_wait("Next sentence")
    older.title.click()
    older.title.blur()
    expect(older.get_sentence(1)).to_have_value(newer.sentences[0])
    newer.type(newer.get_sentence(2), "Typed just before handing in.")
    story = "\n".join(newer.sentences[:2])
    newer.press("This story is finished")
    for window in (older, newer):
        expect(window.page.locator("#study-heading")).to_contain_text("Typed just before handing in.")
    assert (person.record.submitted_page["title"], person.record.submitted_page["story"]) == ("The newer title", story)
    assert (read_local_storage(newer.page), older.errors, newer.errors) == ("", [], [])


def test_a_save_from_an_older_version_is_refused_and_the_page_catches_up(arrive):
    person = arrive(STORY)
    writer = person.open()
    writer.title.fill("First")
    expect(writer.saving).to_have_text("Saved")
    saved = person.record.saved_draft
    newer = saved.draft | {"title": {"text": "Newer, from elsewhere", "generated": ""}}
    OpenStory(person.study, person.visitor, STORY).save(saved.version, newer)
    writer.type(writer.title, " and stale")
    expect(writer.title).to_have_value("Newer, from elsewhere")
    expect(writer.status).to_contain_text("changed in another window")
    assert person.saved_title == "Newer, from elsewhere"
    writer.press("Undo")
    expect(writer.saving).to_have_text("Saved")
    assert person.saved_title == "First and stale"


def test_submitting_on_a_stale_device_shows_the_newer_story_and_then_succeeds(arrive, browser):
    person = arrive(STORY)
    first = person.open()
    first.title.fill("Two devices")
    first.press_and_wait("Next sentence")
    expect(first.saving).to_have_text("Saved")
    with browser.new_context(storage_state=person.storage_state) as second_device:
        second = person.open(context=second_device)
        second.type(second.get_sentence(2), "Added on the second device.")
        expect(second.saving).to_have_text("Saved")
    first.press("This story is finished")
    expect(first.page.get_by_role("alert")).to_contain_text("The story has changed")
    expect(first.get_sentence(2)).to_have_value("Added on the second device.")
    first.press("This story is finished")
    expect(first.page.locator("#rating-match")).to_be_visible()
    assert person.record.submitted_page["story"].endswith("Added on the second device.")


def test_open_pages_keep_their_design_across_a_restart_with_edited_questions(browser, tmp_path):
    port, study_file = find_free_port(), write_small_study(tmp_path / "study.toml")
    expected = {"match": 7, "coherence": 5, "control": 3, "trust": 1}
    with browser.new_context() as laptop, browser.new_context() as phone:
        with serve_scripted_app(tmp_path, port, study_file) as app:
            writer = BrowserParticipant(laptop, f"{app.url}/?participant=a+b@x.org")
            writer.begin()
            writer.write(1)
            writer.press("This story is finished")
            for name, rating in expected.items():
                writer.page.locator(f"#rating-{name}").get_by_role("radio", name=str(rating)).check()
            newcomer = BrowserParticipant(phone, f"{app.url}/?participant=newcomer")
            expect(newcomer.page.locator("#study-consent")).to_contain_text("about 30 minutes")

        text = study_file.read_text().replace("about 30 minutes", "about 45 minutes")
        match_line, trust_line = re.findall(r"^(?:match|trust) = .*$", text, re.MULTILINE)
        swapped_lines = {match_line: trust_line, trust_line: f'{match_line}\nfun = "It was fun."'}
        study_file.write_text("\n".join(swapped_lines.get(line, line) for line in text.splitlines()))

        with serve_scripted_app(tmp_path, port, study_file):
            writer.press("Continue")
            writer.expect_heading("Story 2 of 3")
            newcomer.press("I agree to take part")
            expect(newcomer.page.get_by_role("alert")).to_contain_text("read it again")
            expect(newcomer.page.locator("#study-consent")).to_contain_text("about 45 minutes")
            newcomer.begin()
    records = {record.participant: record for record in read_records(app.directory / "studies/bnf-writing")}
    assert records["a+b@x.org"].get_latest("ratings") == expected
    assert list(records["newcomer"].design.questions) == ["trust", "coherence", "control", "match", "fun"]


def test_ticked_ratings_survive_a_refresh_and_do_not_reach_the_next_story(arrive):
    person = arrive(RATINGS)
    writer = person.open()
    page, questions = writer.page, list(person.study.design.questions)
    writer.set_network(offline=True)
    for answer, question in enumerate(questions, 1):
        page.locator(f"#rating-{question}").get_by_role("radio", name=str(answer)).check()
    person.open(writer)
    expect(page.get_by_role("radio", checked=True)).to_have_count(len(questions))
    writer.press("Continue")
    writer.title.fill("The second")
    writer.press("This story is finished")
    expect(page.get_by_text("let the assistant write at least one sentence")).to_be_visible()
    writer.press_and_wait("Next sentence")
    writer.press("This story is finished")
    expect(page.locator("#rating-attention")).to_be_visible()
    expect(page.get_by_role("radio", checked=True)).to_have_count(0)
    assert list(person.record.get_events("ratings")[0].details["ratings"].values()) == [1, 2, 3, 4]


def test_a_comment_survives_a_refresh_and_withdrawing_clears_the_browser(arrive, browser):
    person = arrive(PREFERENCE)
    writer = person.open()
    page = writer.page
    page.get_by_role("radio", name="Assistant B").check()
    page.get_by_label("Anything to add?").press_sequentially("Never blurred")
    person.open(writer)
    expect(page.get_by_label("Anything to add?")).to_have_value("Never blurred")
    expect(page.get_by_role("radio", name="Assistant B")).to_be_checked()

    with browser.new_context() as elsewhere:
        stranger = person.open(context=elsewhere).page
        expect(stranger.locator("#study-heading")).to_contain_text("used in another browser")
        expect(stranger.get_by_role("radio")).to_have_count(0)

    page.get_by_role("button", name="Withdraw from the study").click()
    writer.press("Withdraw and erase my data")
    expect(page.locator("#study-heading")).to_contain_text("has been erased")
    page.wait_for_function("localStorage.length == 1")


def test_a_restart_that_loses_the_last_rows_loses_no_word(arrive, tmp_path):
    port = find_free_port()
    with serve_scripted_app(tmp_path, port, VERSION_1) as app:
        person = arrive(STORY, app)
        log = get_participant_log(person.study.directory, person.visitor.participant).path
        uploaded = Path(shutil.copy(log, tmp_path))
        writer = person.open()
        writer.title.fill("Before")
        writer.press_and_wait("Next sentence")
        expect(writer.saving).to_have_text("Saved")
    uploaded.replace(log)
    writer.type(writer.title, " and during")
    expect(writer.saving).to_contain_text("Not saved yet")
    with serve_scripted_app(tmp_path, port, VERSION_1):
        expect(writer.saving).to_have_text("Saved")
        sentence = writer.sentences[0]
        writer.press("This story is finished")
        expect(writer.page.locator("#rating-match")).to_be_visible()
    assert (person.record.submitted_page["title"], person.record.submitted_page["story"]) == (
        "Before and during",
        sentence,
    )
