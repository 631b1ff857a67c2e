"""Accessibility of every tab with its example shown and its details open, in light and dark, and on a phone."""

from playwright.sync_api import expect

from tests.ui.accessibility import find_violations
from tests.ui.actions import click_button
from tests.ui.cowriting import CoWriter
from tests.ui.test_title_tab import TITLES

PHONE_WIDTH = 360


def open_details(page):
    closed = page.locator("button.label-wrap:not(.open):visible")
    while closed.count():
        closed.first.click()


def iter_tabs(page):
    """Show each tab in turn, and yield its label once it has its opening result. A new tab is covered too."""
    tabs = page.locator("#tabs > .tab-wrapper").get_by_role("tab")
    expect(tabs.last).to_have_text("About")
    for label in tabs.all_inner_texts():
        click_button(page, label, "tab")
        panel = page.locator("#tabs > [role=tabpanel]:visible")
        shown = panel.locator("#about" if label == "About" else '.result[aria-busy="false"] [data-record]')
        expect(shown.first).to_be_attached()
        open_details(page)
        yield label


def test_axe_finds_nothing_and_a_phone_shows_all_tabs_without_scrolling_sideways(page):
    violations = {}
    for label in iter_tabs(page):
        if label == "Title check":
            page.locator("#title-upload input[type=file]").set_input_files(TITLES)
            expect(page.locator("#title-table table")).to_be_visible()
            click_button(page.locator("#title-feedback"), "4 of 5")
            page.get_by_label("Title to check").fill("word " * 5000)
            expect(page.locator(".problem").get_by_role("alert")).to_be_visible()
        violations[label] = find_violations(page)
    click_button(page, "Story", "tab")
    click_button(page, "Write together", "tab")
    writer = CoWriter(page)
    writer.title.fill("The mirrror")
    writer.press("New storyline")
    expect(writer.questions).to_be_visible()
    violations["Write together"] = find_violations(page)
    assert not any(violations.values()), violations

    click_button(page, "Compare", "tab")
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 700})
    for label in iter_tabs(page):
        page.evaluate("scrollTo(0, 0)")
        expect(page.get_by_role("tab", name=label, exact=True)).to_be_in_viewport(ratio=0.99)
        page.wait_for_function("width => document.documentElement.scrollWidth === width", arg=PHONE_WIDTH)


def test_axe_detects_low_contrast_in_one_scheme_and_an_unlabelled_input(browser):
    with browser.new_context() as context:
        page = context.new_page()
        page.set_content("""<html lang="en"><title>Test</title><style>.dark { background: #111 }</style>
            <body><p style="color: #222">Dark text</p><input><script>
            const query = matchMedia('(prefers-color-scheme: dark)');
            query.onchange = () => document.body.classList.toggle('dark', query.matches);
            </script>""")
        violations = find_violations(page)
    assert [violation.partition(":")[0] for violation in violations] == ["light, label", "dark, color-contrast"]
