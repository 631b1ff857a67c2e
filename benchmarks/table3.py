"""Table 3 of the Back-N-Forth paper: how many titles outscore their own corruption by more than delta."""

import random
from pathlib import Path

from tqdm import trange

from benchmarks.common import create_parser, print_table
from benchmarks.title_sets import TitlePair, collect_texts, load_paper_pairs
from bnf.core import REDUCTIONS, Diagnosis, apply_reduction
from bnf.title.check import load_checker
from bnf.title.model import get_writer_path, load_story_model
from bnf.title.paper_levels import run_round_trips
from bnf.title.results import Level

PUBLISHED = {
    ("storyline", "inf"): "706 / 260",
    ("storyline", "sup"): "541 / 201",
    ("storyline", "mean"): "647 / 240",
    ("storyline", "sum"): "641 / 241",
    ("story", "inf"): "495 / 200",
}
"""The paper's counts of separated pairs, for spelling / confusion."""
LEVELS: list[Level] = ["storyline", "story", "hidden"]
BATCH_SIZE = 48


def diagnose_titles(titles: list[str], level: Level, weights: Path | None) -> list[Diagnosis]:
    """The paper's levels are on its GPT-2 writer, which saw clean text only. The hidden level is the title check's."""
    if level == "hidden":
        return load_checker(weights).injected.diagnose(titles)
    model = load_story_model(get_writer_path(weights, "paper"))
    results = []
    for start in trange(0, len(titles), BATCH_SIZE, desc=level):
        results += [trip.diagnose_words() for trip in run_round_trips(model, titles[start : start + BATCH_SIZE], level)]
    return results


def count_separated(pairs: list[TitlePair], itr: dict[str, float], margin: float) -> int:
    """Count the originals that outscore their corruption by more than `margin`."""
    return sum(itr[pair.original] - itr[pair.corrupted] > margin for pair in pairs)


def main(
    data: Path, weights: Path | None, validation: bool, delta: list[float], levels: list[Level], limit: int | None
) -> None:
    """Print a row for each level and reduction, beside the published counts."""
    sets = load_paper_pairs(data, validation)
    spelling, confusion = (random.Random(0).sample(pairs, limit or len(pairs)) for pairs in sets.values())
    titles = sorted(collect_texts([spelling, confusion]), key=len)  # Titles of similar length share a batch.
    table = []
    for level in levels:
        by_title = dict(zip(titles, diagnose_titles(titles, level, weights), strict=True))
        reductions = list(REDUCTIONS) if level == "storyline" else ["inf"]
        for reduction in reductions:
            itr = {title: apply_reduction(diagnosis.parts, reduction) for title, diagnosis in by_title.items()}
            counts = [
                f"{count_separated(spelling, itr, margin)} / {count_separated(confusion, itr, margin)}"
                for margin in delta
            ]
            table.append([f"{level}, {reduction}", *counts, PUBLISHED.get((level, reduction), "")])
    print(f"Separated pairs, of {len(spelling)} spelling / {len(confusion)} confusion.\n")
    print_table(["Level, reduction", *(f"delta = {margin:g}" for margin in delta), "Published"], table)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--delta", type=float, nargs="+", default=[0.0])
    parser.add_argument("--levels", nargs="+", choices=LEVELS, default=LEVELS)
    parser.add_argument("--limit", type=int, help="a random sample of this many pairs of each kind")
    main(**vars(parser.parse_args()))
