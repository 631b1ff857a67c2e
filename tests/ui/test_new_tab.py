"""A new tab is one module, and the shared components give it cached examples, errors and a rating."""

import importlib
import json
import os
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from bnf.errors import ModelError
from bnf.study.feedback import read_feedback
from bnf.ui import components, queues, server, tabs
from bnf.ui.services import Services, Settings
from tests.servers import find_free_port, wait_until
from tests.ui.actions import click_button
from tests.visitors import RefusedError, Visitor, extract_record


@pytest.fixture
def precompute():
    return True


@pytest.fixture
def app(monkeypatch, precompute):
    """The app with only the new tab.

    Its model appends each input to `calls`, raises any of `failures`, and blocks on "hello" until `is_unblocked`.
    """
    monkeypatch.setattr(tabs, "__path__", [str(Path(__file__).with_name("new_tab"))])
    monkeypatch.setattr(components, "Examples", partial(components.Examples, precompute=precompute))
    monkeypatch.setattr("gc.freeze", lambda: None)
    app = SimpleNamespace(services=Services(Settings()), calls=[], failures=[], is_unblocked=threading.Event())

    def model(text):
        if app.failures:
            raise app.failures.pop()
        app.calls.append(text)
        if text == "hello":
            app.is_unblocked.wait()
        return text.upper()

    monkeypatch.setattr(importlib.import_module("bnf.ui.tabs.shout"), "load_model", lambda: model)
    app.is_unblocked.set()
    app.services.models.clear()
    blocks, port = server.build_app(app.services), find_free_port()
    server.launch(blocks, "127.0.0.1", port)
    app.url = f"http://127.0.0.1:{port}"
    app.visitor = Visitor(app.url)
    yield app
    app.is_unblocked.set()
    blocks.close()


def test_examples_are_computed_once_after_loading_and_answer_when_the_queue_is_full(app, monkeypatch):
    assert app.calls == []
    app.services.load_in_background()
    wait_until(lambda: len(app.calls) == 2)
    shown = app.visitor.call("shout", "my own")[0]
    app.visitor.rate("shout", 5, "", extract_record(shown))
    [row] = read_feedback(app.services.store.folder)
    assert (row["tab"], json.loads(row["shown"])["shouted"]) == ("shout", "MY OWN")

    monkeypatch.setattr(queues.TITLES, "max_pending", -queues.TITLES.max_concurrency)
    with pytest.raises(RefusedError, match="busy"):
        app.visitor.call("shout", "my own")
    assert "GOOD NIGHT" in app.visitor.call("shout", "good night")[0]
    assert app.calls == ["hello", "good night", "my own"]


@pytest.mark.parametrize(
    ("failure", "message"), [(ModelError("No <b>model</b>."), "No &lt;b&gt;model"), (KeyError("secret"), "went wrong")]
)
def test_an_error_is_displayed_and_a_failed_example_is_retried(app, failure, message):
    app.failures.append(failure)
    messages = []
    with pytest.raises(RefusedError):
        messages.extend(error_html for _view, error_html in app.visitor.stream_updates("shout", "hello"))
    assert message in messages[-1]
    view, error_html = app.visitor.call("shout", "hello")
    assert ("HELLO" in view, error_html) == (True, "")


def test_a_typed_input_does_not_wait_for_the_example_that_is_still_being_computed(browser, app):
    app.is_unblocked.clear()
    app.services.load_in_background()
    wait_until(lambda: app.calls == ["hello"])
    with browser.new_context() as context:
        page = context.new_page()
        with page.expect_response("**/queue/data?*"):
            page.goto(app.url)
        page.get_by_label("Text", exact=True).fill("my own")
        click_button(page, "Shout")
        expect(page.locator('#shout-result[aria-busy="false"]')).to_contain_text("MY OWN")


@pytest.mark.parametrize("precompute", [False])
def test_a_paid_model_is_not_called_before_a_click(browser, app):
    app.services.load_in_background()
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{app.url}/?tab=shout&text=linked")
        expect(page.get_by_label("Text", exact=True)).to_have_value("linked")
        click_button(page, "good night")
        expect(page.locator('#shout-result[aria-busy="false"]')).to_contain_text("GOOD NIGHT")
    assert app.calls == ["good night"]


def test_a_download_removes_the_directories_of_expired_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    expired, recent = components.create_download_path("old.csv"), components.create_download_path("new.csv")
    expired.write_text("old")
    expired_at = time.time() - components.FILE_TTL_SECONDS - 1
    os.utime(expired.parent, (expired_at, expired_at))
    components.create_download_path("next.csv")
    assert (expired.parent.exists(), recent.parent.exists()) == (False, True)
