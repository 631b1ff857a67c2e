"""Arguments, intervals and tables."""

import argparse
import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest


def create_parser(description: str | None, *, validation: bool = True, weights: bool = True) -> argparse.ArgumentParser:
    """A parser with `--data`, and with `--weights` and `--validation` unless they are turned off."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the data directory that docs/training.md describes")
    if weights:
        parser.add_argument("--weights", type=Path, help="a directory written by `bnf train`")
    if validation:
        parser.add_argument("--validation", action="store_true", help="use held-out training data, not the test files")
    return parser


def format_proportion(outcomes: Iterable[object]) -> str:
    """A percentage with its 95% Wilson interval."""
    hits = [bool(outcome) for outcome in outcomes]
    if not hits:
        return "none"
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{sum(hits) / len(hits):.1%} ({100 * low:.1f}–{100 * high:.1f})"


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock duration of one call."""
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def measure_milliseconds(function: Callable[[Any], object], items: Sequence[Any]) -> np.ndarray:
    """The time for each item but the first, which warms up."""
    return np.array([1000 * measure_seconds(partial(function, item)) for item in items])[1:]


def get_peak_gigabytes(pid: int) -> float:
    """Return the peak resident set size of the process `pid`. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", status)
    return int(kibibytes) * 1024 / 1e9


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, as the manual shows it."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
