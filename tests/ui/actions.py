"""Actions that the browser tests share."""

import json

from playwright.sync_api import expect

from bnf.study.feedback import read_feedback


def click_button(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def submit_rating(page, app, tab):
    """Give four stars, and return the logged `shown` column."""
    form = page.locator(f"#{tab}-feedback")
    click_button(form, "4 of 5")
    expect(form).to_contain_text("Your feedback is saved")
    row = read_feedback(app.directory)[-1]
    assert (row["tab"], row["rating"]) == (tab.removesuffix("-file"), "4")
    return json.loads(row["shown"])


def wait_for_result(page, view_id):
    """Wait until the view has a result and no pending event, and return its locator."""
    view = page.locator(f'#{view_id}[aria-busy="false"]')
    expect(view.locator("[data-record]")).to_be_attached()
    return view


def upload_file(page, selector, name, text):
    clear = page.locator(selector).get_by_role("button", name="Clear")
    if clear.count():
        clear.click()
    file = {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
    page.locator(f"{selector} input[type=file]").set_input_files(file)
