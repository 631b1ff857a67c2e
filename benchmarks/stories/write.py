"""Write the stories that are to be judged, and the sheets for blind labelling.

A sheet is in shuffled order and never says which system or side produced a story. data/README.md has the questions.
"""

import argparse
import hashlib
import json
import random
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bnf.runtime.concurrency import get_last
from bnf.story.results import Draft, Sampling
from bnf.story.write import compare, write_story
from bnf.story.writer import Writer, load_writer
from bnf.title.check import load_checker

DATA = Path(__file__).with_name("data")
THREAD_COUNT = 16
Record = dict[str, Any]


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def add_id(record: Record) -> Record:
    """The id is a hash of the story, so that a label cannot be joined to another text."""
    return {"id": hashlib.sha256(record["story"].encode()).hexdigest()[:8], **record}


def map_in_threads(function: Callable[[int, Any], Any], items: Sequence[Any]) -> list[Any]:
    """Return `function(index, item)` for each item. The index serves as a seed."""
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return list(pool.map(function, range(len(items)), items))


def save_records(records: Iterable[Record], name: str) -> None:
    (DATA / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def save_sheet(entries: Iterable[str], path: Path) -> None:
    unique_entries = sorted(set(entries))
    random.Random(0).shuffle(unique_entries)
    path.write_text("\n\n".join(unique_entries) + "\n", encoding="utf-8")


def _format_lines(storyline: Sequence[str], sentences: Sequence[str]) -> str:
    """Return one line for each storyline item and its sentence."""
    return "\n".join(f"[{item}] {sentence}" for item, sentence in zip(storyline, sentences, strict=True))


def write_stories(sheets: Path) -> None:
    """Write a story for each title, with no genre, and pair it with that of release 0.2.0."""

    def write_record(seed: int, title: str) -> Record:
        story = write_story(title, bnf=False, seed=seed)
        return add_id(story.to_dict() | {"sentences": story.draft.sentences})

    records = map_in_threads(write_record, list(pd.read_csv(DATA / "titles.csv")["title"]))
    baseline_records, rng, pairs = read_records(DATA / "stories_0.2.0.jsonl"), random.Random(0), []
    for record, old in zip(records, baseline_records, strict=True):
        record["shown_as"] = rng.choice("AB")
        first, second = (record, old) if record["shown_as"] == "A" else (old, record)
        pairs.append(f"{record['id']} {record['title']}\nA: {first['story']}\nB: {second['story']}")
    save_records(records, "stories")
    save_sheet(pairs, sheets / "preferences.txt")
    entries = (
        f"{record['id']} {record['title']}\n{_format_lines(record['storyline'], record['sentences'])}"
        for record in records
    )
    save_sheet(entries, sheets / "stories.txt")


def write_mistakes(sheets: Path) -> None:
    """Write both sides of Compare for each title with a mistake."""

    def write_both_sides(seed: int, case: Record) -> list[Record]:
        both = get_last(compare(load_writer(), load_checker().check(case["typed"]), Sampling(seed)))
        sides = {"without": both.without, "with": both.with_bnf}
        return [
            add_id(case | {"side": side, "title": record.title, "story": record.story})
            for side, record in sides.items()
        ]

    records = []
    for kind in ("misspellings", "swaps"):
        cases = pd.read_csv(DATA / f"{kind}.csv").assign(kind=kind).to_dict("records")
        for both in map_in_threads(write_both_sides, cases):
            records += both
    save_records(records, "mistakes")
    save_sheet(
        (f"{record['id']} {record['intended']}\n{record['story']}" for record in records), sheets / "mistakes.txt"
    )


def finish_edited_draft(writer: Writer, seed: int, edit: Record) -> Record:
    """Plan and write the rest of a story in stories.jsonl whose storyline or sentence was edited."""
    [original] = [story for story in read_records(DATA / "stories.jsonl") if story["title"] == edit["title"]]
    typed = frozenset(index for index, item in enumerate(edit["storyline"]) if item not in original["storyline"])
    originals = {}
    for index, sentence in enumerate(edit["sentences"]):
        if sentence != original["sentences"][index]:
            originals[index] = original["sentences"][index]
    edited = Draft(edit["title"], tuple(edit["storyline"]), tuple(edit["sentences"]), None, typed, originals)
    draft = get_last(writer.finish(writer.replan(edited, Sampling(seed)), Sampling(seed)))
    return add_id(edit | {"storyline": draft.storyline, "sentences": draft.sentences, "story": draft.story})


def format_edit(record: Record) -> str:
    return f"{record['id']} {record['change']}\n{_format_lines(record['storyline'], record['sentences'])}"


def write_edits(sheets: Path) -> None:
    """Write the rest of each edited story."""
    records = map_in_threads(partial(finish_edited_draft, load_writer()), read_records(DATA / "edited_drafts.jsonl"))
    save_records(records, "edits")
    save_sheet(map(format_edit, records), sheets / "edits.txt")


if __name__ == "__main__":
    parts = {"titles": write_stories, "mistakes": write_mistakes, "edits": write_edits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--sheets", type=Path, required=True, help="the output directory for the sheets")
    arguments = parser.parse_args()
    arguments.sheets.mkdir(parents=True, exist_ok=True)
    parts[arguments.part](arguments.sheets)
