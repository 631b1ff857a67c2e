"""In Chromium, on scripted models: edits, errors and ratings on a slow, broken or proxied network."""

import json
import re
import threading
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import httpx
import pytest
from playwright.sync_api import expect

from bnf import limits
from bnf.study.feedback import final_ratings, read_feedback
from bnf.ui.tabs.audit import corpus
from tests.proxy import TcpProxy
from tests.ui.accessibility import find_violations
from tests.ui.actions import click_button, upload_file, wait_for_result
from tests.ui.scripted_tabs import open_title_tab, serve_scripted_tabs
from tests.ui.test_stopped_search import queries_on_screen, search

pytestmark = pytest.mark.slow
JOIN_REQUESTS = "**/queue/join*"
TWO_TYPOS = "The mirrror by the winndow"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with serve_scripted_tabs(tmp_path_factory.mktemp("tabs")) as app:
        yield app


@pytest.fixture(scope="module")
def network(app):
    with closing(TcpProxy(app.url)) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def shared_page(browser, network):
    with open_title_tab(browser, network.url) as page:
        yield page


@pytest.fixture
def page(shared_page, network):
    click_button(shared_page, "Title check", "tab")
    yield shared_page
    network.latency = 0
    network.reconnect()
    shared_page.unroute_all()
    shared_page.set_viewport_size({"width": 1280, "height": 720})


@pytest.fixture
def title(page):
    return page.get_by_label("Title to check")


def wait_for_check(page, text):
    result = page.locator('#title-result[aria-busy="false"]')
    expect(result.locator(".written").first).to_have_text(text)
    return result


def enter_title(page, text):
    page.get_by_label("Title to check").fill(text)
    return wait_for_check(page, text)


def expand_section(page, label):
    button = page.get_by_role("button", name=re.compile(label))
    if "open" not in button.get_attribute("class").split():
        button.click()


def test_two_fixes_clicked_before_the_server_replies_both_apply(page, title, network):
    result = enter_title(page, TWO_TYPOS)
    with network.hold_data(b"queue/join"):
        click_button(result, "mirror")
        click_button(page.locator("#title-result"), "window")
        expect(title).to_have_value("The mirror by the window")
    expect(wait_for_check(page, "The mirror by the window")).to_contain_text("understands this title")


def test_a_fix_clicked_offline_applies_to_its_word_and_keeps_what_is_typed_around_it(page, title, network):
    enter_title(page, f"👻 {TWO_TYPOS}")
    network.disconnect()
    title.fill(f"Oh! 👻 {TWO_TYPOS} seat")
    click_button(page, "window")
    title.press("End")
    title.press_sequentially(" two")
    click_button(page, "mirror")
    network.reconnect()
    wait_for_check(page, "Oh! 👻 The mirror by the window seat two")
    expect(title).to_have_value("Oh! 👻 The mirror by the window seat two")


def test_fix_all_skips_a_word_that_was_edited_since_the_check(page, title, network):
    enter_title(page, f'{TWO_TYPOS} of the "celllar"')
    with network.hold_data(b"queue/join"):
        title.fill('The mirrror by the winndows of the "celllar"')
        click_button(page, "Fix all")
    wait_for_check(page, 'The mirror by the winndows of the "cellar"')


@pytest.mark.parametrize(
    ("checked_text", "span", "current_text", "expected_start"),
    [
        ("teh cat teh dog", (8, 11), "the cat teh dog", 8),
        ("teh cat teh dog", (0, 3), "the cat teh dog", None),
        ("teh teh", (4, 7), "tech teh again", 5),
        ("a base ment", (2, 11), "in a base ment!", 5),
        ("a base ment", (2, 11), "a base of ment", None),
        ("the the end", (0, 7), "the end", None),
        ("a teh", (2, 5), "", None),
    ],
)
def test_a_span_follows_its_own_words(shared_page, checked_text, span, current_text, expected_start):
    arguments = [[{"start": span[0], "end": span[1]}], checked_text, current_text]
    assert shared_page.evaluate("values => bnfSpans.mapSpans(...values)[0]?.start", arguments) == expected_start


def test_corrupting_a_title_keeps_what_is_typed_meanwhile(page, title, network):
    enter_title(page, "The garden")
    with network.hold_data(b"queue/join") as has_request:
        click_button(page, "Corrupt this title")
        assert has_request.wait(60)
        title.fill("The garden at dusk")
    expect(title).to_have_value(re.compile(r"^The (?!garden )\w+ at dusk$"))


def test_an_error_collapses_the_older_verdict_until_there_is_a_new_one_or_it_is_asked_for(page, title):
    enter_title(page, "The garden")
    expand_section(page, "The numbers")
    locators = [page.get_by_text("understands this title"), page.get_by_text("ITR alone"), page.locator("#title-chart")]
    for restore in (partial(title.fill, "The garden"), partial(click_button, page, "Show the previous result")):
        title.fill("x" * (limits.MAX_PAGE_TEXT_LENGTH + 1))
        expect(page.get_by_role("alert")).to_contain_text("the limit is")
        for locator in [*locators, page.locator("#title-feedback .rating")]:
            expect(locator).to_be_hidden()
        restore()
        for locator in locators:
            expect(locator).to_be_visible()


@pytest.mark.parametrize(
    "last_title", ["The second", "x" * (limits.MAX_PAGE_TEXT_LENGTH + 1)], ids=["valid", "refused"]
)
def test_a_late_reply_to_an_earlier_title_does_not_replace_the_latest_result(page, title, last_title):
    enter_title(page, "The garden")
    routes = []
    page.route(JOIN_REQUESTS, lambda route: routes.append(route), times=1)
    title.fill("The first")
    while not routes:
        page.wait_for_timeout(20)
    reply = routes[0].fetch()
    page.wait_for_timeout(1000)  # The server checks the first title.
    with page.expect_response("**/queue/data?*"):
        title.fill(last_title)
    page.wait_for_timeout(1000)  # Both results reach the page.
    routes[0].fulfill(response=reply)
    expect(page.locator("#title-result")).to_have_attribute("aria-busy", "false")
    is_valid = len(last_title) <= limits.MAX_TITLE_LENGTH
    expect(page.locator(".written:visible")).to_have_text([last_title] * 2 if is_valid else [])


def test_on_a_phone_every_tooltip_stays_on_the_screen(page):
    page.set_viewport_size({"width": 360, "height": 700})
    for cell in enter_title(page, "The garden by the old winndow").locator(".cell").all():
        cell.focus()
        left, right = cell.evaluate("""cell => {
            const style = getComputedStyle(cell, '::after');
            const container = getComputedStyle(cell).position === 'static' ? cell.offsetParent : cell;
            const left = container.getBoundingClientRect().left + parseFloat(style.left);
            return [left, left + parseFloat(style.width)];
        }""")
        assert 0 <= left < right <= 360
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_right_to_left_text_runs_from_right_to_left(page, title):
    result = enter_title(page, "הבית על האגם!")
    for element in (title, result.locator(".written").first, result.locator(".pieces"), result.locator(".cells")):
        expect(element).to_have_css("direction", "rtl")


def test_an_empty_upload_button_is_named_by_its_visible_text(page):
    expand_section(page, "Check a file of titles")
    expect(page.locator("#title-upload").get_by_role("button", name=re.compile("Drop File Here"))).to_be_visible()
    enter_title(page, TWO_TYPOS)
    assert find_violations(page) == []


def reply_with_error_page(status, route):
    route.fulfill(status=status, content_type="text/html", body="<html><h1>Error</h1><hr>nginx</html>")


def test_a_rate_limited_request_is_retried_and_a_proxys_error_page_becomes_a_sentence(page, title):
    page.route(JOIN_REQUESTS, partial(reply_with_error_page, 429))
    title.fill("The rate limit")
    expect(page.locator("#offline")).to_contain_text("too many requests")
    page.unroute(JOIN_REQUESTS)
    wait_for_check(page, "The rate limit")
    expect(page.locator("#offline, .toast-body").filter(visible=True)).to_have_count(0)

    page.route(JOIN_REQUESTS, partial(reply_with_error_page, 403), times=1)
    title.fill("The firewall")
    expect(page.locator(".toast-body")).to_contain_text("refused the request (status 403)")
    expand_section(page, "Check a file of titles")
    page.route(re.compile(r"/upload(\?|$)"), partial(reply_with_error_page, 413))
    upload_file(page, "#title-upload", "titles.txt", "A title")
    expect(page.get_by_text("too large for this server").first).to_be_visible()
    expect(page.locator("body")).not_to_contain_text(re.compile("SyntaxError|nginx"))
    enter_title(page, "The next title")


def test_only_event_streams_turn_a_proxys_buffering_off(app):
    with httpx.stream("GET", f"{app.url}/gradio_api/queue/data", params={"session_hash": "unknown"}) as stream:
        assert stream.headers["x-accel-buffering"] == "no"
    assert "x-accel-buffering" not in httpx.get(f"{app.url}/config").headers


def test_a_rating_given_during_a_stream_stays_until_another_result_is_shown(page, app):
    click_button(page, "Inconsistency search", "tab")
    result, form = wait_for_result(page, "audit-result"), page.locator("#audit-feedback")
    search(page, "A cat sits.", "It rests.")
    expect(page.locator("#audit-result")).to_contain_text("Dog 2 is a pet")
    form.get_by_role("button", name="4 of 5").dispatch_event("click")  # Each new pair moves the stars.
    expect(form).to_contain_text("is saved")
    expect(page.locator("#audit-result")).not_to_contain_text(f" {queries_on_screen(page)} queries")
    click_button(page, "Stop")
    expect(result).to_contain_text("Stopped:")
    expect(form.get_by_role("button", pressed=True)).to_have_accessible_name("4 of 5")
    click_button(form, "2 of 5")
    expect(form).to_contain_text("is saved")
    [rating] = final_ratings(read_feedback(app.directory))
    assert (rating["rating"], json.loads(rating["shown"])["summary"]["queries"]) == ("2", queries_on_screen(page))
    search(page, "A cow stands.", "It grazes.")
    expect(page.locator("#audit-result")).to_contain_text("It grazes.")
    expect(form.get_by_role("button", pressed=True)).to_have_count(0)
    click_button(page, "Stop")


@pytest.fixture
def esnli_file(tmp_path, monkeypatch):
    """The path of the file that a fake e-SNLI host serves on loopback. It does not exist yet."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        monkeypatch.setattr(corpus, "OFFICIAL_TEST", f"http://127.0.0.1:{host.server_port}/esnli_test.csv")
        yield tmp_path / "esnli_test.csv"
        host.shutdown()


def test_load_esnli_reports_a_failed_download_and_then_lists_filters_and_searches_its_rows(page, esnli_file):
    click_button(page, "Inconsistency search", "tab")
    expand_section(page, "Search many inputs")
    table, load_button = page.locator("#audit-rows"), page.get_by_role("button", name="Load e-SNLI")
    load_button.click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"Cannot read esnli_test\.csv.*404"))
    expect(table).to_contain_text("A brown dog")

    # The published file's columns, with rows of our own.
    columns = ["Explanation", "Sentence1_marked", "Sentence2_marked", "Sentence1_Highlighted", "Sentence2_Highlighted"]
    header = ["pairID,gold_label,Sentence1,Sentence2", *(f"{name}_{number}" for number in "123" for name in columns)]
    row_count = limits.MAX_PAGE_AUDIT_ROWS + 1
    rows = [
        f"{index}.jpg#1r1e,entailment,Skater {index} glides .,A person moves ."
        + ',A skater is a person .,*Skater* glides .,A *person* moves .,"0,1",{}' * 3
        for index in range(1, row_count + 1)
    ]
    esnli_file.write_text("\n".join([",".join(header), *rows]))
    load_button.click()
    expect(table).to_contain_text(f"The first {limits.MAX_PAGE_AUDIT_ROWS} of {row_count} rows")
    expect(load_button.or_(page.get_by_role("alert"))).to_have_count(0)

    esnli_file.unlink()  # It is downloaded once.
    page.get_by_label("Only rows that mention").fill(f"skater {row_count}")
    expected_cells = [f"Skater {row_count} glides .", "A person moves .", "entailment", "A skater is a person ."]
    expect(table.locator("td")).to_have_text(expected_cells)
    click_button(page, "Search the rows shown")
    expect(page.locator("#audit-result")).to_contain_text(
        re.compile("Inputs from the table.*A person moves", re.DOTALL)
    )
    click_button(page, "Stop")


def test_a_reload_stays_on_the_selected_tab_and_a_link_opens_its_own(page, network):
    click_button(page, "About", "tab")
    page.reload()
    expect(page.get_by_role("tab", selected=True)).to_have_text("About")
    page.goto(f"{network.url}/?tab=title&title=Linked")
    wait_for_check(page, "Linked")
