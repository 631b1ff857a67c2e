"""One person, one record: lab computers, other browsers and phones, in Chromium. The models are scripted."""

import re

import pytest
from playwright.sync_api import expect

from bnf.study.design import load_design
from bnf.study.feedback import Feedback
from bnf.study.flow import Study
from bnf.study.participants import read_records
from bnf.study.store import Store
from bnf.viz.study import read_report
from tests.servers import find_free_port
from tests.study.simulated import PAGE, STORY_ANSWER, create_visitor, simulate_participant
from tests.ui.accessibility import find_violations
from tests.ui.participants import PHONE, PROMPTS, RESUME_CODE, BrowserParticipant, HttpParticipant, write_small_study
from tests.ui.scripted_app import serve_scripted_app

UNBLINDING_PATTERN = re.compile(r"BNF|Back-N-Forth|\bITR\b|inverse|round trip", re.IGNORECASE)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    file = write_small_study(directory / "study.toml")
    with serve_scripted_app(directory, find_free_port(), file, BNF_RESULTS_PASSWORD="sesame") as app:
        app.study = Study(load_design(file), Store(app.directory))
        yield app


@pytest.fixture
def computer(browser):
    with browser.new_context() as context:
        yield context


def find_record(server, participant):
    return next(record for record in read_records(server.study.directory) if record.participant == participant)


def test_with_no_id_the_next_person_gets_neither_the_story_nor_the_code_of_the_last(server, computer):
    first = BrowserParticipant(computer, server.url)
    first.expect_heading("no participant id")
    code = first.begin()
    first.title.fill("The first person's title")
    first.page.reload()
    expect(first.title).to_have_value("The first person's title")
    expect(first.saving).to_have_text("Saved")

    second = BrowserParticipant(computer, server.url)
    second.expect_heading("Was that you?")
    second.press("No, I am a new participant")
    second_code = second.begin()
    expect(second.title).not_to_have_value("The first person's title")
    # The tab that was left open reloads, either before or after the second person consents.
    first.expect_heading(re.compile("Was that you|no participant id"))
    assert "first person" not in second.page.evaluate("JSON.stringify(localStorage)")
    first.page.close()

    elsewhere = HttpParticipant(server.url, "", {"secret": second_code, "owner": ""})
    elsewhere.send("same_person")
    elsewhere.advance()
    second.page.reload()
    second.expect_heading("completion code is")
    second.expand_section("Withdraw from the study")
    second.press("Withdraw and erase my data")
    expect(second.page.get_by_text("Please type your resume code")).to_be_visible()

    second.page.goto(server.url)  # The same tab and the same address, with the finished page still showing.
    expect(second.get_button("I agree to take part")).to_be_visible()
    second.expand_section("Go on with a resume code")
    second.resume(code)
    expect(second.title).to_have_value("The first person's title")
    assert second.errors == []


def test_with_separate_links_back_shows_nothing_of_the_earlier_person(server, computer):
    tab = BrowserParticipant(computer, f"{server.url}/?participant=amy")
    tab.begin()
    tab.title.fill("Amy's title")
    tab.page.goto(f"{server.url}/?participant=zoe")
    expect(tab.get_button("I agree to take part")).to_be_visible()
    tab.page.go_back()
    tab.expect_heading("type your resume code")
    assert "Amy" not in tab.page.content() + tab.page.evaluate("JSON.stringify(localStorage)")
    tab.page.go_forward()
    tab.begin()
    tab.page.go_back()
    tab.expect_heading("type your resume code")
    tab.page.go_forward()
    tab.expect_heading("Story 1 of 3")


def test_after_storage_is_cleared_the_resume_code_or_a_new_one_from_the_owner_goes_on(server, computer):
    tab = BrowserParticipant(computer, f"{server.url}/?PROLIFIC_PID=cleared")
    code = tab.begin()
    tab.title.fill("Saved before")
    expect(tab.saving).to_have_text("Saved")
    tab.page.evaluate("localStorage.clear(); sessionStorage.clear()")
    tab.page.reload()
    tab.expect_heading("write to lab@example.org")
    tab.resume("AAAA-BBBB-CCCC")
    expect(tab.page.get_by_text("does not belong to this link")).to_be_visible()
    tab.resume(code.lower())
    expect(tab.title).to_have_value("Saved before")

    tab.expand_section("Pause, or change computers")
    expect(tab.page.locator("#resume-note")).to_contain_text(code)
    tab.press("I have noted my code: forget me on this computer")
    tab.expect_heading("type your resume code")
    tab.expand_section("Results, for the owner")
    tab.page.get_by_label("Password").fill("sesame")
    tab.page.get_by_label("Id of a participant").fill("cleared")
    tab.press("Make a new resume code")
    results = tab.page.locator("#results")
    expect(results).to_contain_text(RESUME_CODE)
    tab.resume(RESUME_CODE.search(results.inner_text())[0])
    expect(tab.title).to_have_value("Saved before")

    simulate_participant(server.study, "finisher")
    tab.press("Show the report")
    expect(results.frame_locator("iframe").get_by_text("Methods")).to_be_visible()
    tab.page.get_by_label("Password").fill("guess")
    tab.press("Show the report")
    expect(results).to_have_text("Wrong password.")
    expect(results.locator("iframe")).to_have_count(0)


def test_clearing_the_computer_removes_the_owners_report_and_password(server, computer):
    tab = BrowserParticipant(computer, server.url)
    other_device = HttpParticipant(server.url, "")
    other_device.send("resume", tab.begin())
    other_device.advance()
    tab.page.reload()
    tab.expect_heading("completion code is")
    tab.expand_section("Results, for the owner")
    tab.page.get_by_label("Password").fill("sesame")
    tab.press("Show the report")
    expect(tab.page.locator("#results iframe")).to_be_visible()
    tab.page.evaluate("bnfKeptWords.addWord('Odile')")
    tab.press("Clear this computer for the next person")
    tab.page.wait_for_function("!localStorage.getItem('bnf-kept-words')?.includes('Odile')")
    expect(tab.get_button("I agree to take part")).to_be_visible()
    tab.expand_section("Results, for the owner")
    expect(tab.page.get_by_label("Password")).to_have_value("")
    expect(tab.page.locator("#results iframe")).to_have_count(0)


def test_on_a_phone_each_stage_opens_at_its_task_and_the_settings_are_fixed(server, browser):
    with browser.new_context(**PHONE) as phone:
        tab = BrowserParticipant(phone, f"{server.url}/?PROLIFIC_PID=phone")
        tab.begin()
        for setting in ("Genre", "Length", "Diversity and seed"):
            expect(tab.root.get_by_text(setting, exact=True)).to_be_hidden()
        tab.write(1)
        tab.submit_and_rate()
        tab.expect_heading("You now have a different assistant")
        expect(tab.heading.get_by_role("heading", level=2)).to_be_in_viewport(ratio=1)
        tab.write(2)
        tab.press("This story is finished")
        expect(tab.page.locator("#rating-attention")).to_be_visible()
        expect(tab.heading.get_by_role("heading", level=2)).to_be_in_viewport(ratio=1)


def test_long_words_wrap_and_right_to_left_text_is_laid_out_so(server, browser):
    long_word, hebrew = "w" * 150, "שלום, עולם!"
    simulate_participant(server.study, "hebrew", steps=2)
    author = create_visitor(server.study, "hebrew")
    story = {"page": PAGE | {"title": long_word, "story": "\n".join([hebrew, long_word] * 2)}}
    server.study.advance(author, 2, "story", STORY_ANSWER | story)
    with browser.new_context(**PHONE) as phone:
        tab = BrowserParticipant(phone, f"{server.url}/?PROLIFIC_PID=hebrew")
        tab.resume(server.study.replace_resume_code("hebrew"))
        expect(tab.heading.locator(".card p")).to_have_css("direction", "rtl")
        assert tab.page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]

        Feedback(server.study.store).rate("title", 5, f"{hebrew} {long_word * 20}")
        tab.page.goto("about:blank")
        tab.page.set_content(read_report(server.study.store, server.study.design.name)[0])
        tab.page.get_by_text("Latest comments").click()
        comment = tab.page.get_by_role("cell", name=hebrew)
        expect(comment).to_have_css("direction", "rtl")
        assert comment.bounding_box()["width"] < PHONE["viewport"]["width"]


def test_the_server_writes_with_the_fixed_settings_whatever_a_page_sends(server):
    tab = HttpParticipant(server.url, "?PROLIFIC_PID=tinkerer")
    tab.advance(until_step=2)
    given = tab.task["draft"]
    tab.ask("plan", action="plan", retry_count=0, draft=given | {"seed": 1, "diversity": 1.5, "length": "long"})
    logged = find_record(server, "tinkerer").get_events("generation")[0].details
    assert (logged["seed"], logged["diversity"], len(logged["items"])) == (given["seed"], given["diversity"], 5)


def test_consent_names_the_contact_and_the_sharing_and_declining_stores_nothing(server, computer):
    before = len(read_records(server.study.directory))
    tab = BrowserParticipant(computer, f"{server.url}/?PROLIFIC_PID=decliner")
    for text in ("lab@example.org", "Other participants will read your stories"):
        expect(tab.page.locator("#study-consent")).to_contain_text(text)
    tab.press("I do not want to take part")
    tab.expect_heading("nothing about you was stored")
    tab.page.goto(f"{server.url}/?PROLIFIC_PID={{{{%PROLIFIC_PID%}}}}")
    tab.expect_heading("id in your link is not valid")
    assert len(read_records(server.study.directory)) == before


def test_each_stage_passes_axe_and_names_neither_the_project_nor_its_method(server, computer):
    found = {}

    def audit_stage(tab, stage):
        words = f"{tab.page.title()} {tab.page.locator('body').inner_text()}"
        found[stage] = find_violations(tab.page) + UNBLINDING_PATTERN.findall(words)

    writer = BrowserParticipant(computer, f"{server.url}/?PROLIFIC_PID=looker")
    expect(writer.page.locator("#study-consent")).to_contain_text("lab@example.org")
    audit_stage(writer, "consent")
    writer.begin()
    writer.press("This story is finished")
    expect(writer.page.locator("#study-story").get_by_role("alert")).to_contain_text("at least one sentence")
    writer.write(1)
    writer.expand_section("Withdraw from the study")
    audit_stage(writer, "story")
    writer.press("This story is finished")
    expect(writer.page.locator("#rating-match")).to_be_visible()
    expect(writer.page.locator(".problem p")).to_have_count(0)
    audit_stage(writer, "ratings")

    for number in range(len(PROMPTS) + 1):
        HttpParticipant(server.url, f"?PROLIFIC_PID=author{number}").advance()
    rater = BrowserParticipant(computer, f"{server.url}/?PROLIFIC_PID=judge&role=rater")
    rater.press("I agree to take part")
    rater.press("Start")
    rater.expect_heading("Pair 1 of")
    audit_stage(rater, "pair")
    assert not any(found.values()), found
