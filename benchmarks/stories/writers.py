"""Writers on the same titles and edits: `write` with each, make a blind `sheet`, label it, then `report`."""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.common import get_peak_gigabytes, print_table
from benchmarks.stories.quality import join_labels
from benchmarks.stories.write import DATA, Record, add_id, map_in_threads, read_records, save_records, save_sheet
from bnf.runtime.concurrency import get_last
from bnf.story.results import Draft, Sampling
from bnf.story.writer import Writer, load_writer


def run_task(writer: Writer, seed: int, task: Record) -> Record:
    """Write a short story for a title, or finish a draft whose last sentence was edited."""
    sampling = Sampling(seed)
    if "change" in task:
        originals = {len(task["sentences"]) - 1: task["original"]}
        edited = Draft(task["title"], tuple(task["storyline"]), tuple(task["sentences"]), originals=originals)
        draft = get_last(writer.finish(writer.replan(edited, sampling), sampling))
    else:
        draft = get_last(writer.write(task["title"], sampling, length="short"))
    record = {"writer": writer.name, "title": task["title"], "change": task.get("change", "")}
    return add_id(record | {"storyline": draft.storyline, "story": draft.story})


def write_stories(writer_name: str) -> None:
    """Replace the records of `writer_name` in writers.jsonl, and print their cost."""
    titles = pd.read_csv(DATA / "writer_titles.csv")[["title"]].to_dict("records")
    tasks, writer = [*titles, *read_records(DATA / "writer_edits.jsonl")], load_writer(writer=writer_name)
    started = time.process_time()
    records = map_in_threads(partial(run_task, writer), tasks)
    seconds = (time.process_time() - started) / len(tasks)
    print(f"{seconds:.1f} s of processor time a story. Peak memory: {get_peak_gigabytes(os.getpid()):.1f} GB.")
    others = [record for record in read_records(DATA / "writers.jsonl") if record["writer"] != writer.name]
    save_records(others + records, "writers")


def write_sheet(path: Path) -> None:
    """Write every story in shuffled order, without its writer or storyline."""
    records = read_records(DATA / "writers.jsonl")
    save_sheet((f"{record['id']} {record['change'] or record['title']}\n{record['story']}" for record in records), path)


def print_report() -> None:
    """Print each writer's counts."""
    rows = []
    for writer, records in join_labels("writers", "writer").groupby("writer", sort=False):
        stories, edits = records[records["change"] == ""], records[records["change"] != ""]
        is_logical, is_on_subject, has_ending = (stories[name] == "1" for name in ("logical", "on_subject", "ending"))
        outcomes = (is_logical, is_on_subject & has_ending, is_logical & is_on_subject & has_ending)
        counts = [f"{outcome.sum()} of {len(outcome)}" for outcome in (*outcomes, edits["respected"] == "1")]
        rows.append([writer, *counts])
    print_table(["Writer", "Free of slips in logic", "On subject, with an ending", "Both", "Edits respected"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    (write := commands.add_parser("write")).set_defaults(run=write_stories)
    write.add_argument("writer_name", help="as for `bnf story --writer`")
    (sheet := commands.add_parser("sheet")).set_defaults(run=write_sheet)
    sheet.add_argument("path", type=Path)
    commands.add_parser("report").set_defaults(run=print_report)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)
