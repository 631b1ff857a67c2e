"""Simulated visitors, who send the page's HTTP requests without the cost of a browser."""

import html
import json
import random
import re
import secrets
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx
from gradio_client.utils import apply_diff

from bnf.runtime.concurrency import get_last
from bnf.story.manuscript import Line, Manuscript, Passage
from bnf.study.feedback import TABS, read_feedback

SUBJECTS = "dog horse boy girl woman farmer dancer sailor child cook".split()
LOCATIONS = "field street kitchen garden station forest harbour cellar attic market".split()
UNCHANGED = ({"__type__": "update"}, {"__type__": "update", "props": {"__type__": "update"}})
"""How Gradio sends a skipped output, and a skipped `gr.HTML`."""


class RefusedError(Exception):
    pass


class Visitor:
    def __init__(self, url):
        self.http, self.session = httpx.Client(base_url=url, timeout=600), secrets.token_hex(6)
        config = self.http.get("/config").json()
        self.events = {event["api_name"]: event["id"] for event in config["dependencies"]}
        self.outputs = {event["api_name"]: event["outputs"] for event in config["dependencies"]}
        self.components = {part["props"].get("elem_id"): part["id"] for part in config["components"]}

    def wait_until_loaded(self):
        request = {"fn_index": self.events["report_status"], "data": [], "session_hash": self.session}
        while isinstance(self.http.post("/gradio_api/run/predict", json=request).json()["data"][0], str):
            time.sleep(0.5)

    def upload(self, path):
        [stored] = self.http.post("/gradio_api/upload", files={"files": (path.name, path.read_bytes())}).json()
        return {"path": stored, "meta": {"_type": "gradio.FileData"}}

    def stream_messages(self, event, *inputs, **details):
        """Yield the event's server-sent messages. Closing the iterator is equivalent to closing the page."""
        request = {"fn_index": self.events[event], "data": inputs, "session_hash": self.session, **details}
        self.http.post("/gradio_api/queue/join", json=request).raise_for_status()
        with self.http.stream("GET", "/gradio_api/queue/data", params={"session_hash": self.session}) as stream:
            yield from (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))

    def cancel(self, event, message):
        request = {"fn_index": self.events[event], "event_id": message["event_id"], "session_hash": self.session}
        self.http.post("/gradio_api/cancel", json=request).raise_for_status()

    def stream_updates(self, event, *inputs, **details):
        """Yield the current values of the event's outputs after each update."""
        sent = shown = None
        for message in self.stream_messages(event, *inputs, **details):
            if message["msg"] not in ("process_generating", "process_completed"):
                continue
            if not message["success"]:
                raise RefusedError(message["output"]["error"])
            data = message["output"]["data"]
            is_diff = sent is not None and message["msg"] == "process_generating"
            sent = list(map(apply_diff, sent, data)) if is_diff else data
            shown = [old if new in UNCHANGED else new for old, new in zip(shown or sent, sent, strict=True)]
            yield shown

    def call(self, event, *inputs):
        """Return the final values of the event's outputs."""
        return get_last(self.stream_updates(event, *inputs))

    def choose(self, event, view):
        """Click the first `render_choice` button of a view. Returns the final outputs."""
        choice = json.loads(html.unescape(re.search('data-choice="([^"]*)"', view)[1]))
        return get_last(self.stream_updates(event, event_data={"index": 0, "value": choice}))

    def _call_component(self, elem_id, function, message):
        target = {"component_id": self.components[elem_id], "fn_name": function, "session_hash": self.session}
        reply = self.http.post("/gradio_api/component_server/", json={"data": message, **target}).json()
        if "error" in reply:
            raise RefusedError(reply["error"])
        return reply

    def rate(self, tab, stars, comment, shown):
        message = {"stars": stars, "comment": comment, "shown": shown, "page": self.session}
        return self._call_component(f"{tab}-feedback", "store_rating", message)

    def call_co_writer(self, name, context="", **request):
        return self._call_component("co-writer", "answer", {"name": name, "context": context, "request": request})

    def finish_story(self, title, seed):
        """Request a storyline, and then each sentence."""
        draft = Manuscript(title=Passage(text=title), seed=seed).model_dump()
        items = self.call_co_writer("plan", action="finish", draft=draft, retry_count=0)["items"]
        lines = [
            Line(id=str(index), item=Passage(text=item, generated=item)).model_dump()
            for index, item in enumerate(items)
        ]
        draft["lines"] = lines
        for index, line in enumerate(lines):
            reply = self.call_co_writer("sentence", action="finish", draft=draft, retry_count=0, line_index=index)
            line["sentence"] = {"text": reply["sentence"], "generated": reply["sentence"]}
        return {"storyline": items, "story": " ".join(line["sentence"]["text"] for line in lines)}


def extract_record(view):
    """Return the JSON record that a browser would send with a rating of `view`."""
    return html.unescape(re.search('data-record="([^"]*)"', view)[1])


def _create_task(tab, marker, rng):
    """Return an event's name and inputs, which `marker` makes unique."""
    subject, location = rng.choice(SUBJECTS), rng.choice(LOCATIONS)
    title = f"The {subject} in the {location}{location[-1]} {marker}"
    if tab == "audit":
        premise = f"A {subject} with number {marker} stands in a {location}."
        return "search_one", premise, f"A {subject} is outside.", "full"
    if tab == "title":
        return "show_check", title, "hidden", "inf", None
    if tab == "story":
        return "compare_stories", title, rng.randrange(1000), "", "medium", None
    return "check", None, "Coffee", rng.choice(["noise", "pgd"]), 4 + marker / 10**7, "inverse", False, None


class Crowd:
    """A load test in which each visitor cycles through the four tabs, at least once, and rates every result.

    Attributes:
        latencies: By tab, the seconds until each result was complete.
        first_update_latencies: By tab, the seconds until the first part of each result was shown.
        errors: A message for each failed request or check.
    """

    def __init__(self, app, visitors, seconds, pause=2.0):
        self.latencies, self.first_update_latencies, self.errors = defaultdict(list), defaultdict(list), []
        self._app, self._pause, self._deadline = app, pause, time.monotonic() + seconds
        self._markers_by_comment = {}
        """For each rating's comment, a text that only its own result has."""
        with ThreadPoolExecutor(visitors) as pool:
            list(pool.map(self._run_visitor, range(visitors)))
        self._check_ratings()

    def _request_result(self, visitor, tab, task):
        started, first_update_latency = time.monotonic(), None
        for view, *_ in visitor.stream_updates(*task):
            if first_update_latency is None and isinstance(view, str):
                first_update_latency = time.monotonic() - started
        self.latencies[tab].append(time.monotonic() - started)
        self.first_update_latencies[tab].append(first_update_latency)
        return view

    def _request_and_rate(self, visitor, tab, marker, task):
        shown = self._request_result(visitor, tab, task)
        visitor.rate(tab, 4, f"crowd {marker}", extract_record(shown))
        self._markers_by_comment[f"crowd {marker}"] = str(task[4] if tab == "image" else marker)
        if tab != "image" and str(marker) not in shown:
            self.errors.append(f"{task} was shown another result")

    def _run_visitor(self, number):
        visitor, rng, request_index = Visitor(self._app.url), random.Random(number), 0
        while request_index < len(TABS) or time.monotonic() < self._deadline:
            tab = TABS[(number + request_index) % len(TABS)]
            marker = 1_000_001 + 10_000 * number + 10 * request_index
            task = _create_task(tab, marker, rng)
            try:
                self._request_and_rate(visitor, tab, marker, task)
            except (RefusedError, httpx.HTTPError) as error:
                self.errors.append(f"{task}: {error!r}")
            time.sleep(rng.uniform(0, 2 * self._pause))
            request_index += 1

    def _check_ratings(self):
        rows = [row for row in read_feedback(self._app.directory) if row["comment"] in self._markers_by_comment]
        stored = Counter(row["comment"] for row in rows)
        for comment in self._markers_by_comment:
            if stored[comment] != 1:
                self.errors.append(f"{comment} was stored {stored[comment]} times")
        for row in rows:
            if self._markers_by_comment[row["comment"]] not in row["shown"]:
                self.errors.append(f"{row['comment']} rates another result")
