"""The app as a Space on ZeroGPU, with the real `spaces` package and a stand-in for the platform."""

import os
import subprocess
import sys

from playwright.sync_api import expect

import bnf
from bnf.story.writer import load_writer
from bnf.study.store.rate_limiter import BUCKET_CAPACITY
from bnf.title.check import load_checker
from bnf.vision.guard import load_guard
from tests.browser import launch_chromium
from tests.docs import ROOT
from tests.hub import stand_in_hub
from tests.servers import find_free_port
from tests.ui.scripted_app import serve_scripted_app
from tests.visitors import Visitor


def test_no_work_touches_cuda():
    # The stand-in has no models, so they must be in the cache.
    load_guard(), load_checker(), load_writer()
    bnf.audit([("A dog runs.", "An animal moves.")], budget=2)
    with stand_in_hub() as hub:
        command = [sys.executable, "-m", "tests.hosting.zero_gpu_work"]
        process = subprocess.run(command, cwd=ROOT, env=os.environ | hub.zero_gpu, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def assert_anonymous(app, button):
    """The page, once it shows `button`, has neither the Space's name nor anything from another host."""
    with launch_chromium() as browser:
        page, external_urls = browser.new_page(), []

        def abort_request(route):
            external_urls.append(route.request.url)
            route.abort()

        page.route(lambda url: not url.startswith(app.url), abort_request)
        page.goto(f"{app.url}/?PROLIFIC_PID=zoe")
        page.get_by_role("button", name=button).first.wait_for(timeout=90_000)
        page.locator("#loading").wait_for(state="hidden", timeout=90_000)
        assert external_urls == []
        expect(page.locator("#huggingface-space-header")).to_have_count(0)
        for path in ("/", "/config", "/gradio_api/info"):
            assert "secret-project" not in page.request.get(app.url + path).text()


def test_a_study_starts_and_hides_the_space_name(tmp_path):
    with stand_in_hub() as hub, serve_scripted_app(tmp_path, find_free_port(), "default", **hub.zero_gpu) as app:
        assert "POST /startup-report" in hub.requests
        assert_anonymous(app, "I agree")


def test_the_tabs_hide_the_space_name_and_sigterm_commits_pending_rows(tmp_path):
    with stand_in_hub(speed=1) as hub, serve_scripted_app(tmp_path, find_free_port(), **hub.zero_gpu) as app:
        assert_anonymous(app, "Write")
        visitor = Visitor(app.url)
        for number in range(2 * BUCKET_CAPACITY):
            comment = f"comment {number}."
            if visitor.call("feedback", "story", 5, comment, None) != ["saved"]:
                break
        assert comment not in repr(hub.history)
        app.process.terminate()
        assert app.process.wait(60) == 0
        assert comment in repr(hub.history)
