"""The Story tab's comparison in Chromium, on the shipped weights."""

import re

import pytest
from playwright.sync_api import expect

from tests.ui.actions import click_button, submit_rating, wait_for_result

RECORD_UPDATES_SCRIPT = """() => {
    window.seen = [new Set(), new Set()];
    const note = () => document.querySelectorAll('.story').forEach((story, side) => seen[side].add(story.textContent));
    new MutationObserver(note).observe(document.body, {subtree: true, childList: true, characterData: true});
}"""


pytestmark = pytest.mark.slow


@pytest.fixture
def tab():
    return "story"


def write_stories(page, title):
    page.get_by_label("Story title").fill(title)
    click_button(page, "Write both stories")


def test_stories_stream_side_by_side_and_their_link_has_the_seed(page, app):
    result = wait_for_result(page, "story-result")
    expect(result).to_contain_text("BNF changed “Flours” to “Flowers”")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    page.evaluate(RECORD_UPDATES_SCRIPT)
    page.get_by_role("button", name="Genre, length and seed").click()
    page.get_by_role("spinbutton", name="Seed").fill("7")
    write_stories(page, "The littllle house")
    expect(result).to_contain_text("BNF changed “littllle” to “little”")
    assert min(page.evaluate("seen.map(versions => versions.size)")) > 2
    shown = submit_rating(page, app, "story")
    assert result.locator(".story").all_inner_texts() == [shown["without"]["story"], shown["with"]["story"]]
    assert (shown["without"]["title"], shown["with"]["title"]) == ("The littllle house", "The little house")
    click_button(page, "Copy a link to this result")
    expect(page.locator("#story-feedback input")).to_have_value(re.compile(r"title=The\+littllle\+house&seed=7&"))


def test_the_latest_request_wins(page):
    result = wait_for_result(page, "story-result")
    write_stories(page, "The littllle lighthouse")
    expect(page.locator("#story-result")).to_contain_text("lighthouse")
    click_button(page, "The mirrror in the attic")
    expect(result).to_contain_text("BNF changed “mirrror” to “mirror”")
    expect(result).not_to_contain_text(re.compile("Writing…|Stopped"))
