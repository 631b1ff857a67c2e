"""Time and peak memory of each feature through Python, the CLI and HTTP. It needs an idle Linux machine."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gradio_client import Client, handle_file

import bnf
from benchmarks import inputs
from benchmarks.common import create_parser, get_peak_gigabytes, measure_seconds, print_table
from bnf.files.output import write_csv
from tests.servers import find_free_port, run_process

SERVER_PROGRAM = """
import sys
from bnf.ui import server, services
services.Services.load_in_background = lambda _: None  # Computing the tabs' examples would disturb the timings.
server.serve(services.Settings(), "127.0.0.1", int(sys.argv[1]))
"""
Cost = tuple[float, float]
"""Seconds and gigabytes."""


@dataclass(frozen=True)
class Job:
    """One measurement. Each of `rows` holds the arguments of one call, and `warm_up` those of an untimed call."""

    feature: str
    name: str
    rows: list[tuple[Any, ...]]
    warm_up: tuple[Any, ...] | None


def measure_jobs(jobs: Sequence[Job], run: Callable[[str, list[Any]], object], pid: int) -> Iterator[Cost]:
    """Measure `run` in the process `pid`, which keeps the models of earlier jobs."""
    for job in jobs:
        if job.warm_up:
            run(job.feature, [job.warm_up])
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak resident set size.
        yield measure_seconds(partial(run, job.feature, job.rows)), get_peak_gigabytes(pid)


def measure_python(jobs: Sequence[Job], _directory: Path) -> Iterator[Cost]:
    """Call the public functions."""
    functions = {"title": bnf.check_title, "story": partial(bnf.write_story, seed=0), "image": bnf.denoise}

    def run_feature(feature: str, rows: list[Any]) -> object:
        return bnf.audit(rows) if feature == "audit" else [functions[feature](*row) for row in rows]

    return measure_jobs(jobs, run_feature, os.getpid())


def measure_cli(jobs: Sequence[Job], directory: Path) -> Iterator[Cost]:
    """Run one command for each job, including the loading of its model."""
    for index, job in enumerate(jobs):
        table = directory / f"{index}.csv"
        write_csv(table, ["premise", "hypothesis"] if job.feature == "audit" else ["title"], job.rows)
        arguments = {
            "title": ["--file", table],
            "story": [*job.rows[0], "--seed", "0"],
            "image": [*job.rows[0], "--denoise"],
            "audit": [table, "--out", directory / str(index)],
        }[job.feature]
        command, started = [sys.executable, "-m", "bnf", job.feature, *arguments], time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        yield time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def measure_http(jobs: Sequence[Job], directory: Path) -> Iterator[Cost]:
    """Send one request for each row, through `gradio_client`."""
    port = find_free_port()
    endpoints = {"title": "/check_title", "story": "/write_story", "image": "/denoise_image", "audit": "/audit"}
    command = [sys.executable, "-c", SERVER_PROGRAM, port]
    with run_process(command, port, directory / "log", BNF_DATA_DIR=str(directory)) as process:
        client = Client(f"http://127.0.0.1:{port}", verbose=False, analytics_enabled=False)

        def run_feature(feature: str, rows: list[Any]) -> None:
            for row in rows:
                client.predict(*(map(handle_file, row) if feature == "image" else row), api_name=endpoints[feature])

        yield from measure_jobs(jobs, run_feature, process.pid)


# A child process inherits its parent's peak memory as `ru_maxrss`, so the CLI runs before Python loads the models.
INTERFACES = {"cli": measure_cli, "http": measure_http, "python": measure_python}


def create_jobs(
    data: Path, directory: Path, titles: list[int], megapixels: list[float], rows: list[int]
) -> Iterator[Job]:
    """Yield a job for each size. A title check also loads the writer's model."""
    for count in titles:
        yield Job("title", f"Titles: {count:,}", list(zip(inputs.sample_titles(data, count))), ("A wram-up",))
    yield Job("story", "One story", [("The mirrror in the cellar",)], None if titles else ("A warm-up",))
    for size in megapixels:
        width, file = round((size * 1.5e6) ** 0.5), directory / f"{size}.jpg"
        inputs.read_photos(data, 1)[0].resize((width, width * 2 // 3)).save(file, quality=92)
        yield Job("image", f"A JPEG of {size:g} megapixels", [(file,)], (file,))
    for count in rows:
        warm_up = ("A dog runs.", "An animal runs.")
        yield Job("audit", f"Audit rows: {count:,}", inputs.sample_nli_rows(data, count), warm_up)


def measure_interfaces(data: Path, through: list[str], **sizes: list[Any]) -> Iterator[list[str]]:
    """Yield a table row for each job and interface."""
    with TemporaryDirectory() as directory:
        jobs = list(create_jobs(data, Path(directory), **sizes))
        for name in filter(through.__contains__, INTERFACES):
            for job, (seconds, gigabytes) in zip(jobs, INTERFACES[name](jobs, Path(directory)), strict=True):
                yield [job.name, name, f"{seconds:,.1f}", f"{gigabytes:.1f}"]


if __name__ == "__main__":
    parser = create_parser(__doc__, validation=False, weights=False)
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=list(INTERFACES))
    parser.add_argument("--titles", nargs="*", type=int, default=[10], help="title counts")
    parser.add_argument("--megapixels", nargs="*", type=float, default=[2], help="image sizes")
    parser.add_argument("--rows", nargs="*", type=int, default=[1], help="row counts for the audit")
    print_table(["Input", "Interface", "Seconds", "Peak memory, GB"], measure_interfaces(**vars(parser.parse_args())))
