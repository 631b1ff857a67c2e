"""Compare's verdicts against model-labelled stories: `calibrate` on mistakes.jsonl; `write`, label, then `report`."""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.common import format_proportion, print_table
from benchmarks.stories.quality import join_labels
from benchmarks.stories.write import DATA, add_id, map_in_threads, save_records, save_sheet
from bnf.runtime.concurrency import get_last
from bnf.story.results import Sampling
from bnf.story.write import compare
from bnf.story.writer import load_writer
from bnf.title.check import load_checker
from bnf.title.model import get_writer_path, load_story_model
from bnf.title.story_itr import classify_story, compute_score, measure_story

TARGET_ACCURACY = 0.95


def find_threshold(scores: pd.Series, is_correct: pd.Series) -> float:
    """Return the lowest threshold at or above which `TARGET_ACCURACY` of the cases are correct."""
    return min(score for score in scores if is_correct[scores >= score].mean() >= TARGET_ACCURACY)


def calibrate_thresholds() -> None:
    model, stories = load_story_model(get_writer_path()), join_labels("mistakes", "mistake").drop_duplicates("story")
    itrs = [measure_story(model, one.story, one.typed, one.intended) for one in stories.itertuples()]
    scores = pd.Series([compute_score(itr.typed, itr.corrected) for itr in itrs], stories.index)
    fits = stories["about_intended"].astype(bool)
    print(f"MISFIT_THRESHOLD = {-find_threshold(-scores, ~fits):.2f}")
    print(f"FIT_THRESHOLD = {find_threshold(scores, fits):.2f}")


def write_stories(sheet: Path) -> None:
    """Run Compare on each title that the check flags. The sheet has only the corrected title and the story."""

    def write_both(seed: int, title: str) -> list[dict]:
        check = load_checker().check(title)
        if not check.confident:
            return []
        sides = get_last(compare(load_writer(), check, Sampling(seed))).add_itr(load_checker().measure_story).to_dict()
        titles = {"typed": check.text, "corrected": check.autocorrected}
        return [
            add_id(titles | {"side": side, "story": one["story"]})
            | {"typed_itr": one["story_itr"]["typed"], "corrected_itr": one["story_itr"]["corrected"]}
            for side, one in sides.items()
        ]

    typed_titles = list(pd.read_csv(DATA / "verdict_titles.csv")["typed"])
    records = [record for both in map_in_threads(write_both, typed_titles) for record in both]
    save_records(records, "verdicts")
    save_sheet((f"{one['id']} {one['corrected']}\n{one['story']}" for one in records), sheet)


def print_report() -> None:
    stories, rows = join_labels("verdicts", "verdict"), []
    stories["verdict"] = list(map(classify_story, stories["typed_itr"], stories["corrected_itr"]))
    for side, group in [*stories.groupby("side"), ("both", stories)]:
        is_stated = group["verdict"] != "cannot tell"
        is_correct = (group["verdict"] == "fits") == group["about_corrected"].astype(bool)
        rows.append([side, len(group), format_proportion(is_stated), format_proportion(is_correct[is_stated])])
    print_table(["Side", "Stories", "With a verdict", "Stated verdicts that are right"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("calibrate").set_defaults(run=calibrate_thresholds)
    write = commands.add_parser("write")
    write.add_argument("sheet", type=Path)
    write.set_defaults(run=write_stories)
    commands.add_parser("report").set_defaults(run=print_report)
    arguments = vars(parser.parse_args())
    arguments.pop("run")(**arguments)
