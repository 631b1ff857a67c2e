"""Kept words, accepted fixes, whole texts and the layout of a file, in Chromium on scripted models."""

import json
import re

import pytest
from playwright.sync_api import expect

from bnf.study.feedback import final_marks, read_feedback, read_word_decisions
from bnf.ui.tabs import story, title
from tests.servers import wait_until
from tests.ui.accessibility import find_violations
from tests.ui.actions import click_button, upload_file, wait_for_result
from tests.ui.scripted_tabs import open_title_tab, serve_scripted_tabs

pytestmark = pytest.mark.slow
READ_STORAGE = "localStorage.getItem('bnf-kept-words')"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with serve_scripted_tabs(tmp_path_factory.mktemp("tabs"), [title.TAB, story.TAB]) as app:
        yield app


@pytest.fixture(scope="module")
def shared_page(browser, app):
    with open_title_tab(browser, app.url) as page:
        yield page


@pytest.fixture
def page(shared_page):
    click_button(shared_page, "Title check", "tab")
    shared_page.evaluate("bnfKeptWords.clearWords()")
    return shared_page


def wait_for_decision(app, text, word, corrected):
    def is_logged():
        decisions = read_word_decisions(app.directory)
        return (text, word, corrected) in [
            (one.text, one.text[one.start : one.end], one.corrected) for one in decisions
        ]

    wait_until(is_logged)


def test_a_kept_word_is_logged_survives_a_reload_and_can_be_removed(page, app):
    text, result = "👻 Sara by the winndow", page.locator("#title-result")
    page.get_by_label("Title to check").fill(text)
    result.get_by_role("button", name="Keep “Sara”").dblclick()
    expect(result.locator(".flagged")).to_have_text(["winndow"])
    assert json.loads(page.evaluate(READ_STORAGE)) == {"format": 1, "value": ["Sara"]}
    assert find_violations(page) == []
    click_button(result, "window")
    expect(result).to_contain_text("understands this title")
    wait_for_decision(app, text, "Sara", text)
    wait_for_decision(app, text, "winndow", "👻 Sara by the window")
    assert final_marks(read_feedback(app.directory)) == []

    page.goto(f"{app.url}/?tab=title&title=Sara+sings")
    expect(result).to_contain_text("understands this title")
    click_button(page, "Stop keeping “Sara”")
    expect(result.locator(".flagged")).to_have_text(["Sara"])


def test_a_pasted_text_is_checked_and_a_fix_logs_only_its_sentence(page, app):
    text = "# Notes\n\n" + "It rained all day. " * 20 + "The mirrror broke. Run `winndow` in the celllar."
    field, result = page.get_by_label("Title to check"), page.locator("#title-result")
    field.fill(text)
    expect(result.locator("mark")).to_have_text(["mirrror", "celllar"])
    click_button(result, "mirror")
    expect(field).to_have_value(text.replace("mirrror", "mirror"))
    expect(result).to_contain_text("1 doubtful word in this text")
    click_button(result, "Keep “celllar”")
    expect(result).to_contain_text("No doubtful word")
    wait_for_decision(app, "The mirrror broke.", "mirrror", "The mirror broke.")
    field.fill("The garden")
    expect(result).to_contain_text("understands this title")


def test_the_visitor_chooses_the_column_and_the_header_of_a_file(page):
    click_button(page, re.compile("Check a file of titles"))
    upload_file(page, "#title-upload", "class.csv", "Pupil,Story ideas\nAnn,The mirrror\nBo,The lake\n")
    expect(page.get_by_role("alert")).to_contain_text("Choose the column")
    page.get_by_label("Column with the titles").click()
    click_button(page, "2: Story ideas", "option")
    titles = page.locator("#title-table td:first-child")
    expect(titles).to_have_text(["The mirrror", "Story ideas", "The lake"])
    click_button(page, "A heading", "radio")
    expect(titles).to_have_text(["The mirrror", "The lake"])


def test_compare_asks_about_an_uncertain_word_and_follows_each_answer(page, app):
    click_button(page, "Story", "tab")
    result = wait_for_result(page, "story-result")
    page.get_by_label("Story title").fill("Sara and the winndow")
    click_button(page, "Write both stories")
    expect(result.locator(".story-title")).to_have_text(["Sara and the winndow", "Sara and the window"])
    expect(result).to_contain_text("BNF kept “Sara”, which may be meant as “Sarah”.")
    click_button(result, "Sarah")
    expect(result.locator(".story-title")).to_have_text(["Sara and the winndow", "Sarah and the window"])
    click_button(result, "Keep “winndow”")
    expect(result.locator(".story-title")).to_have_text(["Sara and the winndow", "Sarah and the winndow"])
    wait_for_decision(app, "Sara and the winndow", "Sara", "Sarah and the winndow")


def test_the_co_writer_shares_the_kept_words_and_logs_decisions(page, app):
    click_button(page, "Story", "tab")
    click_button(page, "Write together", "tab")
    expect(page.locator("#co-writer").get_by_role("status")).not_to_be_empty()
    page.get_by_label("Your title").fill("The celllar door")
    click_button(page, "New storyline")
    click_button(page.locator("#co-writer"), "Keep “celllar”")
    expect(page.get_by_label("Storyline item 1", exact=True)).to_be_visible()
    wait_for_decision(app, "The celllar door", "celllar", "The celllar door")
    assert json.loads(page.evaluate(READ_STORAGE))["value"] == ["celllar"]
    click_button(page, "Stop keeping “celllar”")
    click_button(page, "Next sentence")
    expect(page.locator(".co-question")).to_contain_text("celllar")
    click_button(page, "Compare", "tab")
