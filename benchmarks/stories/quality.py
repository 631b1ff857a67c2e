"""The stories' figures, from the stories that `write` stored and the model-labelled judgements beside them."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.stats import bootstrap

from benchmarks.common import format_proportion, print_table
from benchmarks.stories.write import DATA, read_records
from bnf.text.words import split_normalized_words

OPENING_WORDS = 2


def join_labels(stories: str, labels: str) -> pd.DataFrame:
    """Return the records `stories` joined with their `labels`. An unlabelled story raises `KeyError`."""
    label_table = pd.read_csv(DATA / f"{labels}_labels.csv", dtype={"id": str}, keep_default_na=False).set_index("id")
    rows = pd.DataFrame(read_records(DATA / f"{stories}.jsonl"))
    return pd.concat([rows, label_table.loc[rows["id"]].reset_index(drop=True)], axis=1)


def format_most_common(per_story: Iterable[set[str]]) -> str:
    texts = list(per_story)
    counts = Counter(text for story_texts in texts for text in story_texts)
    [(text, count)] = counts.most_common(1)
    return f"“{text}”, in {count} of {len(texts)}"


def build_story_rows() -> list[tuple[str, str]]:
    stories, preferences = join_labels("stories", "story"), join_labels("stories", "preference")
    edits = join_labels("edits", "edit")
    followed = [mark == "1" for mark in "".join(stories["items_followed"].str.split().sum())]
    names = (set(re.findall(r"[^;\s][^;]*", name_list)) for name_list in stories["names"])
    openings = ({" ".join(split_normalized_words(story)[:OPENING_WORDS])} for story in stories["story"])
    return [
        ("Preferred to the story of 0.2.0", format_proportion(preferences["preferred"] == preferences["shown_as"])),
        ("About the title's subject to the end", format_proportion(stories["on_subject"])),
        ("With a consistent main character", format_proportion(stories["consistent"])),
        ("With an ending", format_proportion(stories["ending"])),
        ("All three", format_proportion(stories["on_subject"] & stories["consistent"] & stories["ending"])),
        ("Free of slips in logic too", format_proportion(stories["logical"])),
        ("Storyline items followed", format_proportion(followed)),
        ("Edits respected by what follows", format_proportion(edits["respected"])),
        *((f"... of a {kind}", format_proportion(group["respected"])) for kind, group in edits.groupby("kind")),
        (
            "With a loop, an echo, assistant talk, a cut-off end or explicit content",
            format_proportion(stories["fault"]),
        ),
        ("With horror that the title did not ask for", format_proportion(stories["unasked_horror"])),
        ("The commonest name or town", format_most_common(names)),
        ("The commonest first two words", format_most_common(openings)),
    ]


def build_mistake_rows() -> list[list[str]]:
    rows = []
    for kind, cases in join_labels("mistakes", "mistake").groupby("kind"):
        off_topic = 1 - cases.pivot(index="typed", columns="side", values="about_intended")
        gain = 100 * (off_topic["without"] - off_topic["with"])
        low, high = bootstrap([gain], np.mean, rng=np.random.default_rng(0)).confidence_interval
        checked = cases[cases["side"] == "with"]
        restored = checked["title"].map(split_normalized_words) == checked["intended"].map(split_normalized_words)
        difference = f"{gain.mean():.0f} ({low:.0f} to {high:.0f})"
        rows.append(
            [
                kind,
                format_proportion(off_topic["without"]),
                format_proportion(off_topic["with"]),
                difference,
                format_proportion(restored),
            ]
        )
    return rows


if __name__ == "__main__":
    print_table(["Measure", "Stories"], build_story_rows())
    header = ["Mistakes", "Off topic without BNF", "Off topic with BNF", "Difference in points", "Title restored"]
    print_table(header, build_mistake_rows())
