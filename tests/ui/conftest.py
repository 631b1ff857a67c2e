"""Fixtures for Chromium, and for the real app in a subprocess."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browser import launch_chromium
from tests.proxy import TcpProxy
from tests.servers import serve_app

LATENCY_SECONDS = 0.6

expect.set_options(timeout=240_000)


@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def app(tmp_path_factory):
    with serve_app(tmp_path_factory.mktemp("app")) as app:
        yield app


@pytest.fixture
def tab():
    """The tab on which a page opens. A test or a module can override it."""
    return "title"


@pytest.fixture
def page(browser, app, tab):
    context, external_urls = browser.new_context(), []
    context.on(
        "request",
        lambda request: request.url.startswith((app.url, "blob:", "data:")) or external_urls.append(request.url),
    )
    page = context.new_page()
    page.goto(f"{app.url}/?tab={tab}")
    yield page
    context.close()
    assert external_urls == []


@pytest.fixture
def network(app):
    with closing(TcpProxy(app.url)) as proxy:
        yield proxy


@pytest.fixture
def slow_page(browser, network, tab):
    """A page behind `network`, with latency added after it has loaded. The fixture fails if the page reloads."""
    with closing(browser.new_context()) as context:
        page, loads = context.new_page(), []
        page.goto(f"{network.url}/?tab={tab}")
        expect(page.locator(f"#{tab}-result")).to_be_attached()
        page.on("load", loads.append)
        network.latency = LATENCY_SECONDS
        yield page
        assert loads == []
