"""Many simulated co-writers on the Story tab, whose writer is a mock endpoint with no latency.

The latencies are therefore the app's own. The visitors and the endpoint run in this process, on the app's machine.
The visitors send no title checks, so the app loads no model.
"""

import argparse
import random
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.common import get_peak_gigabytes, print_table
from tests.endpoint import StandInEndpoint
from tests.servers import find_free_port
from tests.ui.scripted_app import serve_scripted_app
from tests.visitors import Visitor

SENTENCE = "went down to the harbour before dawn and found that the old boat had drifted out on the tide"


def reply_with_list(request: dict) -> str:
    """Eight storyline items of 7 words, or eight sentences of 20."""
    text = " ".join(SENTENCE.split()[:6]) if len(request["messages"]) == 1 else SENTENCE
    return "\n".join(f"{number}. Hero{secrets.token_hex(3)} {text}." for number in range(1, 9))


class TimedVisitor(Visitor):
    """Pauses before each request, and records its latency in seconds."""

    def __init__(self, url: str, seed: int, mean_pause: float) -> None:
        super().__init__(url)
        self.latencies: list[float] = []
        self._random, self._mean_pause = random.Random(seed), mean_pause

    def call_co_writer(self, name, context="", **request):  # noqa: ANN001, ANN003, ANN201
        time.sleep(self._random.uniform(0, 2 * self._mean_pause))
        started = time.monotonic()
        reply = super().call_co_writer(name, context, **request)
        self.latencies.append(time.monotonic() - started)
        return reply


def main(writers: int, pause: float) -> int:
    """Print the latencies. The exit status is 1 if a story is incomplete."""
    with closing(StandInEndpoint()) as endpoint, TemporaryDirectory() as directory:
        endpoint.reply = reply_with_list
        with serve_scripted_app(Path(directory), find_free_port(), BNF_WRITER=endpoint.url) as app:
            process = psutil.Process(app.process.pid)
            visitors = [TimedVisitor(app.url, seed, pause) for seed in range(writers)]
            visitors[0].wait_until_loaded()
            cpu_before = sum(process.cpu_times()[:2])
            with ThreadPoolExecutor(writers) as pool:
                stories = list(
                    pool.map(lambda visitor: visitor.finish_story(f"The Boat {visitor.session}", 0), visitors)
                )
            cpu_seconds, gigabytes = sum(process.cpu_times()[:2]) - cpu_before, get_peak_gigabytes(app.process.pid)
    latencies = {
        "Storyline": [visitor.latencies[0] for visitor in visitors],
        "Sentence": np.ravel([visitor.latencies[1:] for visitor in visitors]),
    }
    rows = []
    for name, seconds in latencies.items():
        rows.append((name, len(seconds), f"{np.median(seconds):.2f} s", f"{np.percentile(seconds, 95):.2f} s"))
    print_table(["Request", "Count", "Median latency", "p95"], rows)
    incomplete_count = sum(story["story"].count("Hero") != 8 for story in stories)
    print(f"The app took {1000 * cpu_seconds / (9 * writers):.0f} ms of processor time for each request.")
    print(f"Peak memory: {gigabytes:.1f} GB. Incomplete stories: {incomplete_count}.")
    return bool(incomplete_count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writers", type=int, default=200)
    parser.add_argument("--pause", type=float, default=5, help="mean seconds of reading before each request")
    sys.exit(main(**vars(parser.parse_args())))
