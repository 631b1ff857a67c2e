"""Inputs for measuring speed, none of which was tuned on."""

import random
from pathlib import Path

from PIL import Image

from bnf.explain.data import read_inputs
from bnf.files.images import list_image_files, read_image
from bnf.files.titles import read_titles
from bnf.text.corruptions import corrupt_titles


def sample_titles(data: Path, count: int) -> list[str]:
    """Real titles, one in three with a typo. None comes twice."""
    shuffled = []
    for file in ("clean_titles.csv", "book_titles.csv"):
        listed = list(read_titles(data / "titles" / file).rows["title"])
        shuffled += random.Random(0).sample(listed, len(listed))
    clean = list(dict.fromkeys(shuffled))
    typos = {one.original: one.corrupted for one in corrupt_titles(clean[:count:3], "spelling", tagger=False)}
    return [typos.get(title, title) for title in clean[:count]]


def sample_nli_rows(data: Path, count: int) -> list[tuple[str, str]]:
    """Random (premise, hypothesis) pairs of e-SNLI. No premise comes twice."""
    rows = read_inputs(data / "esnli/dev.csv.gz").rows.sample(frac=1, random_state=1).drop_duplicates("premise")
    return list(zip(rows["premise"], rows["hypothesis"], strict=True))[:count]


def read_photos(data: Path, count: int) -> list[Image.Image]:
    """Photos that training did not see."""
    return [read_image(file) for file in list_image_files([data / "images/caltech_other"])[:count]]
