"""Concurrency limits and cancellation, on a small app whose handlers block until they are cancelled."""

import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gradio as gr
import httpx
import pytest
from playwright.sync_api import expect

from bnf.runtime.concurrency import raise_if_cancelled
from bnf.ui import cancellation, components, queues, server
from bnf.ui.views import ViewTrigger, bind_view
from tests.servers import find_free_port, wait_until
from tests.ui.actions import click_button
from tests.visitors import Visitor

MAX_QUEUED_EVENTS = 3
TIMEOUT_SECONDS = 30


@pytest.fixture(scope="module")
def module_app():
    """One slot. `started` lists the inputs in order, and `ended` has an event for each. Only "fast" returns."""
    app = SimpleNamespace(started=[], ended=defaultdict(threading.Event))
    queue = queues.Queue("jobs", max_concurrency=1, max_pending=1)

    def block(text):
        app.started.append(text)
        try:
            while text != "fast":
                raise_if_cancelled()
                time.sleep(0.01)
        finally:
            app.ended[text].set()
        return text

    def stream(text):
        yield "started"
        yield block(text)

    def search(text):
        yield {view: f"Running {text}"}
        yield {view: f"Finished {block(text)}"}

    with gr.Blocks(analytics_enabled=False) as blocks:
        field, start, stop = gr.Textbox(label="Text"), gr.Button("Start"), gr.Button("Stop")
        error_display, view = components.add_error_display(), components.add_result_view("result")
        services = SimpleNamespace(warmup_tasks=[])
        rows = {"Example": {"text": "example"}}
        examples = components.Examples(services, "test", {"text": field}, rows, str.upper)
        handler = examples.wrap_handler(lambda result: {view: result}, fallback=queue(search))
        triggers = [ViewTrigger(listener, handler, [field]) for listener in (start.click, examples.then)]
        bind_view(*triggers, view=view, outputs=[], error_display=error_display, stop=stop.click)
        for function in (block, stream):
            gr.on([], queue(function), field, field, api_name=function.__name__, **queue.event_options)
    port = find_free_port()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(server, "MAX_QUEUED_EVENTS", MAX_QUEUED_EVENTS)
        server.launch(blocks, "127.0.0.1", port)
    app.url = f"http://127.0.0.1:{port}"
    yield app
    cancellation.cancel_all_events()
    blocks.close()


@pytest.fixture
def app(module_app):
    module_app.started.clear()
    module_app.ended.clear()
    return module_app


@pytest.fixture
def join_queue(app):
    """Start a request of another visitor and return its messages. It is closed after the test."""
    streams = []

    def join(text, event="block"):
        streams.append(Visitor(app.url).stream_messages(event, text))
        next(streams[-1])
        return streams[-1]

    yield join
    for stream in reversed(streams):
        stream.close()
    wait_until(lambda: all(app.ended[text].is_set() for text in app.started))


def submit_text(page, text):
    page.get_by_label("Text", exact=True).fill(text)
    click_button(page, "Start")


@pytest.mark.parametrize("action", ["cancel", "disconnect"])
@pytest.mark.parametrize("event", ["block", "stream"])
def test_handler_that_never_yields_is_cancelled(app, event, action):
    visitor = Visitor(app.url)
    messages = visitor.stream_messages(event, "job")
    first_message = next(messages)
    wait_until(lambda: app.started == ["job"])
    assert not app.ended["job"].wait(0.5)
    if action == "cancel":
        visitor.cancel(event, first_message)
    else:
        messages.close()
    assert app.ended["job"].wait(TIMEOUT_SECONDS)


@pytest.mark.slow
def test_full_queue_refuses_api_clients_and_pages(app, page, join_queue):
    expect(page.get_by_label("Text", exact=True)).to_be_visible()
    join_queue("running")
    wait_until(lambda: app.started == ["running"])
    for index in range(MAX_QUEUED_EVENTS):
        join_queue(f"queued {index}")
    with pytest.raises(httpx.HTTPStatusError, match="503"):
        Visitor(app.url).call("block", "fast")
    submit_text(page, "fast")
    expect(page.get_by_text("busy")).to_be_visible()
    expect(page.locator("#result")).to_have_attribute("aria-busy", "false")


@pytest.mark.slow
def test_new_request_takes_the_slot_of_the_one_that_it_supersedes(app, page):
    submit_text(page, "slow")
    expect(page.locator("#result")).to_contain_text("Running slow")
    submit_text(page, "fast")
    expect(page.locator('#result[aria-busy="false"]')).to_contain_text("Finished fast")
    assert app.started == ["slow", "fast"]


@pytest.mark.slow
def test_double_click_holds_one_position_and_stop_leaves_the_queue(app, page, join_queue):
    running = join_queue("running")
    notice, idle_view = page.locator("#queue-position"), page.locator('#result[aria-busy="false"]')
    page.get_by_label("Text", exact=True).fill("queued")
    page.get_by_role("button", name="Start").dblclick()
    expect(notice).to_contain_text("You are next in the queue.")
    wait_until(lambda: httpx.get(f"{app.url}/gradio_api/queue/status").json()["queue_size"] == 1)
    click_button(page, "Stop")
    expect(idle_view).to_be_attached()
    expect(notice).to_be_empty()
    expect(page.get_by_role("alert")).to_have_count(0)
    running.close()
    submit_text(page, "fast")
    expect(idle_view).to_contain_text("Finished fast")
    assert app.started == ["running", "fast"]


@pytest.mark.slow
def test_cached_example_bypasses_the_queue_and_reload_cancels(app, page, join_queue):
    running = join_queue("running")
    click_button(page, "Example")
    expect(page.locator("#result")).to_contain_text("EXAMPLE")
    running.close()
    submit_text(page, "slow")
    expect(page.locator("#result")).to_contain_text("Running slow")
    wait_until(lambda: "slow" in app.started)
    page.reload()
    assert app.ended["slow"].wait(TIMEOUT_SECONDS)


def test_direct_calls_respect_both_limits():
    started, release = [], threading.Event()

    @queues.Queue("jobs", max_concurrency=1, max_pending=1)
    def run_job(index):
        started.append(index)
        return release.wait(TIMEOUT_SECONDS)

    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(run_job, index) for index in range(3)]
        wait_until(lambda: started and any(future.done() for future in futures))
        [refused] = [future for future in futures if future.done()]
        assert "busy" in refused.exception().message and len(started) == 1
        release.set()
    assert len(started) == 2


def test_throttling_keeps_the_first_and_last_state():
    states = list(queues.throttle_updates(range(1000)))
    assert (states[0], states[-1], len(states) < 100) == (0, 999, True)
