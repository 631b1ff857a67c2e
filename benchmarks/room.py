"""Load test: simulated visitors use all four tabs and rate each result, while the server's memory is sampled."""

import argparse
import sys
import threading
import time
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.common import get_peak_gigabytes, print_table
from bnf.explain.data import read_inputs
from bnf.ui.tabs.audit.corpus import EXAMPLES
from tests.servers import serve_app
from tests.visitors import Crowd, Visitor


def _load_every_model(visitor: Visitor) -> None:
    """Wait for the startup models, and then trigger the lazily loaded hardened explainer."""
    visitor.wait_until_loaded()
    example = read_inputs(EXAMPLES).rows.iloc[0]
    view, *_ = visitor.call("search_one", example["premise"], example["hypothesis"], "full")
    visitor.choose("try_hardened", view)


def _print_latencies(crowd: Crowd) -> None:
    totals = {"All tabs": list(chain(*crowd.latencies.values()))}
    first_update_latencies = crowd.first_update_latencies | {
        "All tabs": list(chain(*crowd.first_update_latencies.values()))
    }
    rows = []
    for tab, latencies in (crowd.latencies | totals).items():
        seconds = [np.median(first_update_latencies[tab]), np.median(latencies), np.percentile(latencies, 95)]
        rows.append((tab, len(latencies), *(f"{value:.1f} s" for value in seconds)))
    print_table(["Tab", "Results", "Median until something is shown", "Median until complete", "p95"], rows)


def main(visitors: int, minutes: float) -> int:
    """Print the latencies and the memory. Returns a nonzero exit status if any request failed."""
    gigabytes, is_finished = [], threading.Event()
    with TemporaryDirectory() as directory, serve_app(Path(directory)) as app:
        _load_every_model(Visitor(app.url))

        def sample_memory() -> None:
            while not is_finished.wait(1):
                gigabytes.append(app.process.memory_info().rss / 1e9)

        threading.Thread(target=sample_memory, daemon=True).start()
        started = time.monotonic()
        crowd = Crowd(app, visitors, 60 * minutes)
        is_finished.set()
        peak = get_peak_gigabytes(app.process.pid)
    _print_latencies(crowd)
    result_count = sum(map(len, crowd.latencies.values()))
    print(f"{result_count:,} results, each with its rating, in {(time.monotonic() - started) / 60:.1f} minutes.")
    fifths = np.array_split(np.array(gigabytes), 5)
    print("Memory in each fifth, GB:", *(f"{fifth.mean():.2f}" for fifth in fifths))
    print(f"Peak, loading included: {peak:.2f} GB. Faults: {len(crowd.errors)}", *crowd.errors, sep="\n")
    return bool(crowd.errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--visitors", type=int, default=32)
    parser.add_argument("--minutes", type=float, default=10)
    sys.exit(main(**vars(parser.parse_args())))
