"""The Title tab in Chromium, on the shipped weights."""

import re
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.ui.actions import click_button, submit_rating, wait_for_result

pytestmark = pytest.mark.slow
TITLES = Path(__file__).parents[2] / "assets" / "titles.txt"
MARKUP = "<img src=x> ${6*7} {{7}} a&b=c #1"


def get_title_field(page):
    return page.get_by_label("Title to check")


def test_the_tab_opens_with_a_round_trip_and_collapsed_numbers(page, app):
    result = wait_for_result(page, "title-result")
    expect(result.locator(".written")).to_have_text(["Wispers in the Libary", "Whispers in the Library"])
    expect(result.locator("mark.kept")).to_have_text(["Whispers", "Library"])
    assert submit_rating(page, app, "title")["text"] == "Wispers in the Libary"
    expect(page.get_by_text("ITR alone")).to_be_hidden()
    click_button(page, re.compile("The numbers"))
    expect(page.get_by_text("ITR alone")).to_be_visible()
    expect(page.locator("#title-chart")).to_contain_text("inverse: after the round trip")
    click_button(page, "La casa al final del camino")
    expect(result).to_contain_text("does not look like English")
    expect(page.locator("#title-chart")).to_be_hidden()


def test_a_title_is_checked_as_it_is_typed_and_an_error_collapses_the_last_result(page, app):
    title, result = get_title_field(page), wait_for_result(page, "title-result")
    title.clear()
    expect(page.locator("#title-feedback .rating")).to_be_hidden()
    title.press_sequentially("The littllle house")
    expect(result.locator(".large .cell")).to_have_text(["The", "littllle", "house"])
    expect(result.locator(".flagged")).to_have_text("littllle")
    expect(result.locator(".reading")).to_contain_text("→ little 9")
    click_button(result, "little")
    expect(title).to_have_value("The little house")
    expect(result).to_contain_text("The model understands this title.")

    title.fill("word " * 5000)
    error = page.locator(".form-card").get_by_role("alert")
    expect(error).to_contain_text("the limit is 20,000")
    click_button(page, "Show the previous result")
    assert submit_rating(page, app, "title")["text"] == "The little house"
    expect(page.locator(".toast-body")).to_have_count(0)
    expect(page.get_by_text("Error", exact=True).filter(visible=True)).to_have_count(0)
    title.fill("The little house")
    expect(error).to_have_count(0)
    click_button(page, "Corrupt this title")
    expect(title).not_to_have_value("The little house")


def test_a_link_reproduces_the_result_and_escapes_markup(page):
    result = wait_for_result(page, "title-result")
    get_title_field(page).fill(MARKUP)
    expect(result.locator(".written").first).to_have_text(MARKUP)
    click_button(page, "Copy a link to this result")
    link = page.get_by_label("Link to this result").first.input_value()
    page.goto(link.replace("level=hidden", "level=nonsense"))
    expect(result.locator(".written").first).to_have_text(MARKUP)
    expect(get_title_field(page)).to_have_value(MARKUP)
    expect(result.locator("img")).to_have_count(0)


def test_a_file_lists_flagged_titles_first_and_sorts_by_column(page):
    titles = TITLES.read_text().splitlines()
    click_button(page, re.compile("Check a file of titles"))
    page.locator("#title-upload input[type=file]").set_input_files(TITLES)
    table = wait_for_result(page, "title-table")
    with page.expect_download() as download:
        click_button(page, "Download as CSV")
    saved = pd.read_csv(download.value.path(), dtype={"title": str}, keep_default_na=False)
    assert list(saved["title"]) == titles
    flagged = list(saved["title"][~saved["ok"]])
    expect(table.locator(".verdict")).to_contain_text(f"{len(flagged)} of {len(titles)} titles need a look.")

    def read_column(number):
        return table.locator(f"td:nth-child({number})").all_inner_texts()

    assert read_column(1)[: len(flagged)] == flagged
    table.get_by_role("button", name="Order in file").click()
    assert read_column(1) == titles
    for descending in (False, True):
        table.get_by_role("button", name="ITR").click()
        scores = list(filter(None, read_column(4)))
        assert scores == sorted(scores, key=float, reverse=descending)
