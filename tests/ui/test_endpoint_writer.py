"""The Story tab in Chromium, with a stand-in endpoint as its writer."""

from contextlib import closing
from itertools import chain

import pytest
from playwright.sync_api import expect

from tests.endpoint import StandInEndpoint, build_chunk, error
from tests.servers import find_free_port
from tests.ui.cowriting import CoWriter
from tests.ui.scripted_app import serve_scripted_app

pytestmark = pytest.mark.slow
STORY = "\n".join(f"{number}. The <b>kite</b> flew {number} miles." for number in range(1, 9))


@pytest.fixture(scope="module")
def endpoint():
    with closing(StandInEndpoint()) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def app(tmp_path_factory, endpoint):
    with serve_scripted_app(tmp_path_factory.mktemp("app"), find_free_port(), BNF_WRITER=endpoint.url) as app:
        yield app


@pytest.fixture
def tab():
    return "story"


def stream_heartbeats(endpoint):
    """A stalled reply that still notices when its client disconnects."""
    while not endpoint.closed.wait(0.05):
        yield build_chunk()


def test_compare_names_the_host_streams_and_stops(page, endpoint):
    expect(page.get_by_text("sent to 127.0.0.1")).to_be_visible()
    assert endpoint.requests == []

    endpoint.reply = lambda _: chain([build_chunk("1. A kite rises slowly")], stream_heartbeats(endpoint))
    page.get_by_label("Story title").fill("The mirrror")
    page.get_by_role("button", name="Write both stories").click()
    result = page.locator("#story-result")
    expect(result.locator(".tag")).to_have_text(["A kite rises"] * 2)
    page.get_by_role("button", name="Stop").click()
    expect(result).to_contain_text("Stopped.")
    assert endpoint.client_disconnected.wait(60)

    endpoint.reply = lambda _: STORY
    page.get_by_role("button", name="Write both stories").click()
    expect(result).to_contain_text("cannot tell whether the mistake did harm")
    expect(result.locator(".story").first).to_contain_text("The <b>kite</b> flew 8 miles.")


def test_a_failure_in_the_co_writer_loses_no_draft(page, endpoint):
    endpoint.reply = lambda _: STORY
    page.get_by_role("tab", name="Write together").click()
    writer = CoWriter(page)
    writer.title.fill("The Kite")
    writer.press_and_wait("Next sentence")
    expect(writer.get_sentence(1)).to_have_value("The <b>kite</b> flew 1 miles.")
    writer.type(writer.get_sentence(1), " Really.")
    before = writer.items, writer.sentences

    endpoint.reply = lambda _: error(503, "Overloaded.")
    writer.press_and_wait("Write the rest")
    expect(writer.status).to_contain_text("status 503")
    assert (writer.items, writer.sentences) == before

    endpoint.reply = lambda _: "2. They watched porn."
    writer.press_and_wait("Next sentence")
    expect(writer.status).to_contain_text("word filter")
