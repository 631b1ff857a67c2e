"""The Search tab in Chromium, on the shipped weights."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from bnf.study.feedback import read_feedback
from tests.ui.actions import click_button, submit_rating, upload_file, wait_for_result


@pytest.fixture
def tab():
    return "audit"


def test_the_tab_opens_on_a_pair_with_its_trace_which_can_be_marked_downloaded_and_rated(page, app):
    result = wait_for_result(page, "audit-result")
    expect(result).to_contain_text(re.compile(r"contradicts itself\. Found \d+ contradictory pair"))
    expect(result.locator(".station").first).to_contain_text("A worker is sweeping.")
    pair = result.locator(".pair").first
    first, second = pair.locator("b").all_inner_texts()
    assert (" not " in f" {first} ".lower()) != (" not " in f" {second} ".lower())
    expect(result.get_by_text(second, exact=True).filter(visible=True)).to_have_count(1)
    query_numbers = [step.split()[1].rstrip(".") for step in pair.locator("li").all_inner_texts()]
    result.get_by_text("The whole search").click()
    marked_rows = result.locator(".in-pair", has_text="Pair 1").all_inner_texts()
    assert [row.split()[0] for row in marked_rows] == query_numbers
    assert (first in marked_rows[0], second in marked_rows[1]) == (True, True)

    click_button(pair, "They do")
    expect(pair).to_contain_text("with the pair, is saved")
    assert read_feedback(app.directory)[-1]["mark"] == "true inconsistency"
    with page.expect_download() as download:
        click_button(page, "Download the pairs")
    assert pd.read_csv(download.value.path())["explanation_a"][0] == first
    assert submit_rating(page, app, "audit")["pairs"][0]["explanation_b"] == second

    click_button(page, re.compile("The two methods"))
    expect(page.locator("#audit-funnel")).to_contain_text("Pairs and echoes")
    page.get_by_label(re.compile("The paper's")).check()
    page.get_by_label("Hypothesis").fill("")
    click_button(page, "Search")
    expect(page.locator(".form-card").get_by_role("alert")).to_have_text("The hypothesis is empty.")
    expect(result).to_contain_text("Method: our search")
    page.get_by_label("Hypothesis").fill("Un trabajador está barriendo la calle.")
    click_button(page, "Search")
    expect(result).to_contain_text(re.compile("does not look like English.*Method: the paper's search", re.DOTALL))
    expect(page.get_by_role("alert")).to_have_count(0)


def test_on_a_phone_a_row_brings_its_result_into_view_and_a_refused_file_leaves_nothing_of_the_last(page):
    page.set_viewport_size({"width": 360, "height": 700})
    result = wait_for_result(page, "audit-result")
    assert page.locator("#audit-premise textarea").evaluate("field => field.scrollHeight - field.clientHeight") <= 2
    click_button(page, re.compile("Search many inputs"))
    page.get_by_label("Only rows that mention").fill("beach")
    expect(page.locator("#audit-rows [data-row]")).to_have_count(1)
    page.locator("#audit-rows").get_by_text("A brown dog").click()
    expect(result).to_contain_text("A pet is running on the sand.")
    expect(result.locator(".verdict")).to_be_in_viewport(ratio=1)
    result.get_by_text("The whole search").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    row = "A man in an orange vest is sweeping the street.,A worker is sweeping."
    upload_file(page, "#audit-upload", "good.csv", f"premise,hypothesis\n{row}\n")
    expect(result).to_contain_text(re.compile("good.csv.*Found", re.DOTALL))
    page.get_by_label(re.compile("Scan:")).check()
    click_button(page, "Use the file again")
    expect(page.get_by_role("alert")).to_contain_text("To be scanned, a file needs a column")
    upload_file(page, "#audit-upload", "own.csv", "premise,explanation\nA,A dog is a pet.\nA,A dog is not a pet.\n")
    expect(result).to_contain_text(re.compile("own.csv.*in 2 rows.*Method: a scan", re.DOTALL))
    upload_file(page, "#audit-upload", "bad.csv", "one,two\n1,2\n")
    expect(page.get_by_role("alert")).to_contain_text("bad.csv has no header")
    expect(page.locator("#audit-result .pair")).to_have_count(0)
    expect(page.get_by_role("button", name="Download the pairs")).to_be_hidden()


def test_the_hardened_model_is_asked_the_pairs_own_questions_and_then_searched(page, app):
    result = wait_for_result(page, "audit-result")
    reasons = result.locator(".pair").first.locator("b").all_inner_texts()
    click_button(result, "Try the hardened model")
    expect(result.locator(".hardening .verdict")).to_contain_text("A new search")
    before, after = result.locator(".hardening .pair").first.locator(".card").all()
    expect(before.locator("b")).to_have_text(reasons)
    record = submit_rating(page, app, "audit")
    change = record["hardened"]["changes"][0]
    expect(after.locator("b")).to_have_text([change["after_a"], change["after_b"]])
    assert "explainer_hardened" in record["hardened"]["summary"]["model"]
    assert "explainer_hardened" not in record["summary"]["model"]
