"""In Chromium, on a slow or broken network: a search that would go on for ever, and the marks of its pairs."""

import json
import re
import time
from itertools import count
from types import SimpleNamespace

import pandas as pd
import pytest
from playwright.sync_api import expect

from bnf.explain.audit import Progress
from bnf.explain.results import Answer, Attempt, Audit, Case, Pair
from bnf.study.feedback import final_marks, read_feedback
from bnf.ui import queues, server
from bnf.ui.services import Services, Settings
from tests.servers import find_free_port
from tests.ui.actions import click_button, submit_rating, upload_file, wait_for_result
from tests.visitors import Visitor

ROUND_SECONDS = 0.5
MAX_PAIRS = 8
FIRST_EXAMPLE = "A worker is sweeping."
RESUME_LABEL = "Resume the last search"


def build_case_with_pair(row, asked):
    """A row after `MAX_PAIRS` finds the contradiction of row 1 again, with another second hypothesis."""
    dog = f"Dog {row if row <= MAX_PAIRS else 1}"
    yes, no = Answer(asked, "", f"{dog} is a pet."), Answer(f"No {row}.", "", f"{dog} is not a pet.")
    case = Case(f"{dog} runs.", asked, row, [Attempt("input", "", yes), Attempt("direct", "", no)])
    contradiction = (yes, no, yes.explanation, no.explanation, "pet", "templates", False)
    case.add_pair(Pair(*contradiction, case.premise, row, row, own=True, queries=2))
    return case


class EndlessAuditor:
    """Each round takes two queries, and the first few find a pair. Rounds that are in the cache take no time.

    The latest case is listed first, since in a real search too an earlier row can find its pair later.
    """

    def stream(self, table, method, *, scan, max_rows, cache):
        cases, asked = [], table.rows["hypothesis"].iloc[0]
        if asked == FIRST_EXAMPLE and len(table.rows) == 1:
            yield Progress(Audit(method, "endless", [build_case_with_pair(1, asked)], 0), 1, 1)
            return
        for number in count(1):
            if number not in cache:
                time.sleep(ROUND_SECONDS)
                cache[number] = True
            cases = [build_case_with_pair(number, asked), *cases]
            yield Progress(Audit(method, "endless", cases, 0), number, 999)


@pytest.fixture
def tab():
    return "audit"


@pytest.fixture
def app():
    services, auditor, port = Services(Settings()), EndlessAuditor(), find_free_port()
    services.auditor, services.models = lambda: auditor, []
    blocks = server.build_app(services)
    server.launch(blocks, "127.0.0.1", port)
    yield SimpleNamespace(url=f"http://127.0.0.1:{port}", directory=services.store.folder)
    blocks.close()


def download_column(page, column="explanation_a"):
    with page.expect_download() as download:
        click_button(page, "Download the pairs")
    return list(pd.read_csv(download.value.path(), keep_default_na=False)[column])


def get_displayed_pairs(page):
    return page.locator("#audit-result .pair .card:first-child b").all_inner_texts()


def queries_on_screen(page):
    return int(re.search(r"([\d,]+) queries", page.locator("#audit-result").inner_text())[1].replace(",", ""))


def search(page, premise, hypothesis):
    page.get_by_label("Premise").fill(premise)
    page.get_by_label("Hypothesis").fill(hypothesis)
    click_button(page, "Search")


def start_table_search(page):
    wait_for_result(page, "audit-result")
    click_button(page, re.compile("Search many inputs"))
    upload_file(page, "#audit-upload", "many.csv", "premise,hypothesis\nA dog runs.,It moves.\n")
    expect(page.locator("#audit-result")).to_contain_text("many.csv")


def test_a_table_search_survives_invalid_input_stop_and_disconnection_and_saves_every_mark(slow_page, app, network):
    page = slow_page
    result, pairs = page.locator("#audit-result"), page.locator("#audit-result .pair")
    start_table_search(page)
    search(page, "", "It rests.")
    expect(page.get_by_text("The premise is empty.")).to_be_visible()
    queries = queries_on_screen(page)
    expect(result).not_to_contain_text(f" {queries} queries")
    expect(pairs.nth(MAX_PAIRS - 1)).to_be_visible()
    expect(result).to_contain_text("Searching:")
    click_button(page, "Stop")
    expect(page.get_by_role("button", name=RESUME_LABEL)).to_be_visible()
    expect(result).to_contain_text("Stopped:")
    found, queries = get_displayed_pairs(page), queries_on_screen(page)
    assert found == [f"Dog {number} is a pet." for number in range(1, MAX_PAIRS + 1)]
    assert download_column(page) == found
    assert [pair["explanation_a"] for pair in submit_rating(page, app, "audit")["pairs"]] == found

    for index in range(6):
        click_button(pairs.nth(index), "They do")
    click_button(pairs.first, "They do not")
    expect(result.get_by_text("is saved")).to_have_count(6)
    marked = result.get_by_role("button", pressed=True)
    expect(marked).to_have_text(["They do not"] + ["They do"] * 5)
    rows = [row for row in read_feedback(app.directory) if row["mark"]]
    assert sorted(final_marks(rows)) == ["false inconsistency"] + ["true inconsistency"] * 5
    assert {json.loads(row["shown"])["explanation_a"] for row in rows} == set(found[:6])

    click_button(page, RESUME_LABEL)
    expect(result).not_to_contain_text(f" {queries} queries")
    network.disconnect()
    expect(result).to_contain_text("Stopped:")
    expect(page.get_by_text("The connection was lost")).to_have_id("offline")
    assert queries_on_screen(page) > queries
    expect(marked).to_have_count(6)
    expect(pairs.first).to_contain_text("No 1.")
    click_button(pairs.last, "They do not")
    expect(pairs.last).to_contain_text("Saving…")
    true, false = "true inconsistency", "false inconsistency"
    assert download_column(page, "mark") == [false, *[true] * 5, "", false]
    network.reconnect()
    expect(pairs.last).to_contain_text("is saved")
    assert download_column(page) == get_displayed_pairs(page) == found
    click_button(page, RESUME_LABEL)
    expect(result).to_contain_text("Searching:")


def test_a_new_search_replaces_a_running_one(slow_page):
    page, result = slow_page, slow_page.locator("#audit-result")
    start_table_search(page)
    page.evaluate("""() => { window.seen = []; const view = document.querySelector('#audit-result');
        new MutationObserver(() => seen.push(view.innerText))
            .observe(view, {subtree: true, childList: true, characterData: true}); }""")
    # The second click comes before the server has answered the first.
    search(page, "A cat sits.", "It rests.")
    search(page, "A cow stands.", "It grazes.")
    expect(result).to_contain_text(re.compile("It grazes.*Dog 3 is a pet", re.DOTALL))
    seen = page.evaluate("seen")
    first = next(index for index, text in enumerate(seen) if "It grazes." in text)
    assert all("It grazes." in text for text in seen[first:])
    assert not any("Stopped" in text or "Error" in text for text in seen)


def test_a_search_that_starts_while_the_last_stream_of_updates_is_closing_gets_its_updates(slow_page, network):
    page, result = slow_page, slow_page.locator("#audit-result")
    start_table_search(page)
    with network.hold_data(b"close_stream") as is_closing:
        click_button(page, "Stop")
        assert is_closing.wait(60)
        with page.expect_response(re.compile("queue/join")):
            search(page, "A cat sits.", "It rests.")
    expect(result).to_contain_text("It rests.")


def test_a_waiting_visitor_sees_the_queue_position_until_the_search_begins(page, app):
    wait_for_result(page, "audit-result")
    others = [Visitor(app.url) for _ in range(queues.AUDIT_TABLES.max_concurrency + 1)]
    *running, waiting = [other.stream_messages("search_shown", "", False, "full") for other in others]
    for messages in running:
        next(message for message in messages if message["msg"] == "process_generating")
    assert next(waiting)["rank"] == 0
    click_button(page, re.compile("Search many inputs"))
    click_button(page, "Search the rows shown")
    notice = page.locator("#queue-position")
    expect(notice).to_contain_text("You are number 2 in the queue.")
    waiting.close()
    expect(notice).to_contain_text("You are next in the queue.")
    running[0].close()
    expect(page.locator("#audit-result")).to_contain_text("Searching:")
    expect(notice).to_be_empty()
    running[1].close()


BUTTON_POSITIONS_SCRIPT = """() => [...document.querySelectorAll('#audit-buttons button, #audit-result button')]
    .filter((button) => button.checkVisibility())
    .map((button) => button.getBoundingClientRect())
    .map((box) => [box.x, Math.round(box.y + scrollY)])"""


def test_new_pairs_move_no_button_and_a_reload_loses_no_query(page):
    result, resume_button = page.locator("#audit-result"), page.get_by_role("button", name=RESUME_LABEL)
    start_table_search(page)
    expect(result.locator(".pair").nth(1)).to_be_visible()
    result.get_by_text("How it was found").first.click()
    positions = page.evaluate(BUTTON_POSITIONS_SCRIPT)
    expect(result.locator(".pair").nth(MAX_PAIRS - 1)).to_be_visible()
    expect(result.get_by_text("began with the input").first).to_be_visible()
    assert page.evaluate(BUTTON_POSITIONS_SCRIPT)[: len(positions)] == positions
    expect(resume_button).to_be_hidden()
    queries = queries_on_screen(page)
    page.reload()
    expect(wait_for_result(page, "audit-result")).to_contain_text(FIRST_EXAMPLE)
    resume_button.click()
    expect(result).to_contain_text("many.csv")
    assert queries_on_screen(page) >= queries
