"""Each tab in Chromium, and the HTTP endpoints, on the shipped weights."""

import base64
import json

import httpx
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from playwright.sync_api import expect

from bnf import limits
from bnf.study.feedback import read_feedback
from tests.docs import DEFAULT_URL, EXAMPLES
from tests.image_files import HEIC
from tests.ui.actions import wait_for_result
from tests.visitors import Visitor


def activate_by_keyboard(page, name):
    """Focus the control `name` with the Tab key, and press Enter."""
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.innerText?.trim()") == name:
            return page.keyboard.press("Enter")
    raise AssertionError(f"The Tab key does not reach {name}")


def test_the_keyboard_alone_gets_a_result_in_every_tab(page):
    wait_for_result(page, "title-result")
    activate_by_keyboard(page, "The littllle things")
    expect(page.locator("#title-result")).to_contain_text("“littllle” may be meant")
    activate_by_keyboard(page, "little")
    expect(page.locator("#title-result")).to_contain_text("understands this title")
    for tab, example, result, text in [
        ("Story", "The mirrror in the attic", "story", "BNF changed “mirrror”"),
        ("Image", "A clean cat", "image", "left as it is"),
        ("Inconsistency search", "A worker is sweeping.", "audit", "Found"),
    ]:
        activate_by_keyboard(page, tab)
        activate_by_keyboard(page, example)
        expect(page.locator(f"#{result}-result")).to_contain_text(text)


def test_the_co_writer_works_with_the_shipped_models(app):
    visitor = Visitor(app.url)
    [doubt] = visitor.call_co_writer("check", text="She found the mirrror in the attic.")["doubts"]
    assert (doubt["text"], doubt["suggestions"][0]) == ("mirrror", "mirror")
    written = visitor.finish_story("The mirror in the attic", seed=1)
    assert len(written["story"].split()) > 3 * len(written["storyline"]) > 0


def test_the_http_endpoints(app):
    client = Client(app.url, verbose=False, analytics_enabled=False)
    names = {"/check_title", "/check_text", "/write_story", "/audit", "/denoise_image", "/feedback"}
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == names
    check = client.predict("The littllle things", api_name="/check_title")
    assert (check["ok"], check["corrected"]) == (False, "The little things")
    client.predict("title", 2, "over HTTP", check["result_id"], api_name="/feedback")
    assert json.loads(read_feedback(app.directory)[-1]["shown"])["words"] == check["words"]
    assert client.predict("The littllle things", api_name="/write_story")["title"] == "The little things"
    assert client.predict("A dog runs.", "An animal runs.", "paper", api_name="/audit")["label"] == "entailment"
    image = client.predict(handle_file(HEIC), api_name="/denoise_image")
    assert (image["label"], base64.b64decode(image["denoised_png_base64"])[1:4]) == ("espresso", b"PNG")
    for arguments, name, message in [
        (["x" * 301], "/check_title", "limit is 300"),
        (["title", 6, ""], "/feedback", "1 to 5"),
    ]:
        with pytest.raises(AppError, match=message):
            client.predict(*arguments, api_name=name)


def test_oversized_request_is_rejected_but_large_upload_is_accepted(app, tmp_path):
    body = b" " * (limits.MAX_REQUEST_BYTES + 1)
    assert httpx.post(f"{app.url}/gradio_api/queue/join", content=body, timeout=60).status_code == 413
    (tmp_path / "large.txt").write_bytes(body)
    assert Visitor(app.url).upload(tmp_path / "large.txt")["path"].endswith("large.txt")


def test_no_visitor_can_fetch_the_log(app):
    Client(app.url, verbose=False, analytics_enabled=False).predict("title", 3, "private", api_name="/feedback")
    with httpx.Client(base_url=app.url, timeout=60) as client:
        assert client.get(f"/gradio_api/file={app.directory / 'feedback.csv'}").status_code == 403
        labels = [component["props"].get("label") for component in client.get("/config").json()["components"]]
    assert "About" in labels and "Results, for the owner" not in labels


def test_the_manuals_http_example(app):
    [code] = [code for code in EXAMPLES.values() if DEFAULT_URL in code]
    exec(code.replace(DEFAULT_URL, app.url), {})
    assert read_feedback(app.directory)[-1]["comment"] == "Good catch"
