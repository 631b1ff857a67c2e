"""A Space against loopback fakes of Prolific, the Hub's frame and the Hub's API. The models are scripted."""

import shutil
import threading
from contextlib import contextmanager
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlparse

import pytest
from playwright.sync_api import expect

from bnf.study.feedback import read_feedback
from bnf.study.participants import read_records
from tests.hub import stand_in_hub
from tests.servers import find_free_port, wait_until
from tests.ui.participants import HttpParticipant, write_small_study
from tests.ui.scripted_app import serve_scripted_app
from tests.visitors import Visitor

pytestmark = pytest.mark.slow

COMPLETION_CODE = "C1X2Y3Z4"
HUB_SANDBOX = "allow-forms allow-popups allow-popups-to-escape-sandbox allow-same-origin allow-scripts"
"""Like the Hub's frame, it does not allow top-level navigation."""


class ProlificHandler(BaseHTTPRequestHandler):
    """Serves Prolific's completion URL, and at any other path the Hub's frame around the `src` parameter."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlparse(self.path)
        parameters = parse_qs(url.query)
        if url.path == "/submissions/complete":
            body = "Submission accepted" if parameters.get("cc") == [COMPLETION_CODE] else "Wrong code"
        else:
            source = escape(parameters.get("src", [""])[0])
            body = f'<iframe src="{source}" sandbox="{HUB_SANDBOX}" width="1000" height="700"></iframe>'
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(body.encode())


@contextmanager
def serve_prolific():
    with ThreadingHTTPServer(("127.0.0.1", 0), ProlificHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def stop_space(app):
    """Stop the app as the Hub stops a Space, and wipe its disk."""
    app.process.terminate()
    app.process.wait()
    shutil.rmtree(app.directory)


def test_ratings_and_erasures_survive_a_restart_and_the_return_link_works_in_the_hubs_frame(browser, tmp_path):
    port, study_file = find_free_port(), write_small_study(tmp_path / "study.toml")
    query = "?PROLIFIC_PID=stayer&STUDY_ID=s1&SESSION_ID=t1"
    with stand_in_hub() as hub, serve_prolific() as prolific_url, browser.new_context() as context:
        redirect_line = f'redirect_url = "{prolific_url}/submissions/complete?cc={{code}}"'
        study_file.write_text(study_file.read_text().replace('redirect_url = ""', redirect_line))
        environment = {"SPACE_ID": "someone/study", "BNF_COMPLETION_CODE": COMPLETION_CODE, **hub.environment}

        with serve_scripted_app(tmp_path, port, study_file, **environment) as app:
            stayer = HttpParticipant(app.url, query)
            early, late = (HttpParticipant(app.url, f"?PROLIFIC_PID={name}-leaver") for name in ("early", "late"))
            for participant in (stayer, early, late):
                participant.advance(until_step=4)
            wait_until(lambda: "early-leaver" in repr(hub.history))
            expected_ratings = {
                record.participant: record.get_latest("ratings") for record in read_records(find_study_directory(app))
            }["stayer"]
            early.send("withdraw", "")
            stop_space(app)

        with serve_scripted_app(tmp_path, port, study_file, **environment) as app:
            early.load()
            assert "has been erased" in early.heading
            late.send("withdraw", "")
            wait_until(lambda: "leaver" not in repr(hub.history))
            stayer.advance()

            page = context.new_page()
            page.goto(f"{prolific_url}/frame?{urlencode({'src': f'{app.url}/{query}'})}")
            frame = page.frame_locator("iframe")
            frame.get_by_label("Resume code", exact=True).fill(stayer.storage["secret"], timeout=120_000)
            frame.get_by_role("button", name="Go on", exact=True).click()
            with context.expect_page(timeout=120_000) as opened:
                frame.get_by_role("link", name="Return to complete your submission").click(timeout=120_000)
            expect(opened.value.locator("body")).to_have_text("Submission accepted")
            records = read_records(find_study_directory(app))

    assert sorted(record.status for record in records) == ["included", "withdrew", "withdrew"]
    [record] = [record for record in records if record.participant]
    assert record.get_events("ratings")[0].details["ratings"] == expected_ratings
    assert record.consent["parameters"] == {"STUDY_ID": "s1", "SESSION_ID": "t1"}


def find_study_directory(app):
    [directory] = app.directory.glob("hub/*/studies/*")
    return directory


def test_a_tabs_ratings_survive_a_restart(tmp_path):
    with stand_in_hub() as hub:
        environment = {"SPACE_ID": "someone/tabs", **hub.environment}
        with serve_scripted_app(tmp_path, find_free_port(), **environment) as app:
            Visitor(app.url).call("feedback", "story", 5, "ok;=2+2;x", None)
            stop_space(app)
        with serve_scripted_app(tmp_path, find_free_port(), **environment) as app:
            Visitor(app.url).call("feedback", "story", 2, "'Salem's Lot", None)
            wait_until(lambda: "Salem" in repr(hub.history[-1]))
            [working_copy] = app.directory.glob("hub/*")
    ratings = [(row["rating"], row["comment"]) for row in read_feedback(working_copy)]
    assert ratings == [("5", "ok;=2+2;x"), ("2", "'Salem's Lot")]
