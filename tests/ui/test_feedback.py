"""In Chromium, on a slow or broken network: a rating stores the displayed result, and no input is lost."""

import json
import re

import pytest
from playwright.sync_api import expect

from bnf.study.feedback import final_ratings, read_feedback
from tests.servers import serve_app
from tests.ui.actions import click_button, submit_rating, upload_file, wait_for_result


@pytest.fixture
def page(slow_page):
    return slow_page


@pytest.mark.parametrize("tab", ["story"])
def test_a_rating_after_stop_stores_the_displayed_partial_story(page, app):
    wait_for_result(page, "story-result")
    result = page.locator("#story-result")
    page.get_by_label("Story title").fill("The littllle garden")
    click_button(page, "Write both stories")
    expect(result).to_contain_text("littllle garden")
    page.locator(".stop-button").dispatch_event("click")  # It is hidden if the stories are finished already.
    wait_for_result(page, "story-result")
    shown = submit_rating(page, app, "story")
    stories = [" ".join(story.split()) for story in result.locator(".story").all_inner_texts()]
    assert stories == [" ".join(shown[side]["story"].split()) for side in ("without", "with")]
    assert shown["finished"] == ("Stopped." not in result.inner_text())


def test_a_rating_stores_a_file_of_titles_and_a_refused_file_leaves_nothing_of_the_last(page, app):
    click_button(page, re.compile("Check a file of titles"))
    upload_file(page, "#title-upload", "mine.txt", "The littllle things\nThe house by the lake\n")
    expect(page.locator("#title-table")).to_contain_text("1 of 2 titles needs a look.")
    file = submit_rating(page, app, "title-file")["file"]
    assert (file["name"], [title["ok"] for title in file["titles"]]) == ("mine.txt", [False, True])
    upload_file(page, "#title-upload", "other.xls", "A title")
    expect(page.locator(".problem").get_by_role("alert")).to_contain_text("other.xls")
    expect(page.locator("#title-table table")).to_have_count(0)
    expect(page.locator("#title-file-feedback .rating")).to_be_hidden()
    expect(page.get_by_role("button", name="Download as CSV")).to_be_hidden()


def test_a_page_survives_an_outage_and_a_restart_and_its_rating_stores_what_it_shows(page, network, tmp_path):
    title, result = page.locator("#title-input input, #title-input textarea"), page.locator("#title-result")
    title.fill("The littllle things")
    expect(result).to_contain_text("littllle")
    network.disconnect()
    title.fill("The mirrror")
    expect(page.get_by_text("No connection")).to_be_visible()
    expect(result).to_contain_text("littllle")
    network.reconnect()
    expect(result).to_contain_text("mirrror")
    expect(page.get_by_text("No connection")).to_be_hidden()
    network.disconnect()
    with serve_app(tmp_path) as restarted:
        network.target = restarted.url
        network.reconnect()
        assert submit_rating(page, restarted, "title")["text"] == "The mirrror"


def test_a_rating_takes_one_click_and_a_comment_stays_with_the_result_that_was_rated(page, app):
    wait_for_result(page, "title-result")
    form, initial_row_count = page.locator("#title-feedback"), len(read_feedback(app.directory))
    comment = form.get_by_label("Comment", exact=True)
    expect(comment).to_be_hidden()
    for stars in (4, 2, 4):
        click_button(form, f"{stars} of 5")
    comment.fill("=First.")
    click_button(form, "Send comment")
    comment.fill("Second.")
    expect(form).to_contain_text("is saved")
    expect(comment).to_have_value("Second.")

    click_button(page, "The littllle things")
    expect(page.locator("#title-result")).to_contain_text("littllle")
    expect(form.get_by_text("about the earlier result")).to_be_visible()
    click_button(form, "3 of 5")
    click_button(form, "Send comment")
    expect(comment).to_be_hidden()
    expect(form.get_by_role("button", pressed=True)).to_have_count(0)
    rows = read_feedback(app.directory)[initial_row_count:]
    assert [row["comment"] for row in rows if row["comment"]] == ["=First.", "=First.", "Second."]
    [counted] = final_ratings(rows)
    assert (counted["rating"], json.loads(counted["shown"])["text"]) == ("3", "Wispers in the Libary")
