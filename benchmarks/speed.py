"""The title check, the image guard and the audit beside their peers, in one run. It needs an otherwise idle machine."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForImageClassification

import bnf
from benchmarks import inputs
from benchmarks.common import create_parser, measure_milliseconds, print_table
from benchmarks.peers import PlainPaperCheck, plain_paper_search
from bnf.title.check import load_checker
from bnf.vision.classifier import to_batch
from bnf.vision.guard import load_guard

Row = tuple[str, str, str, str]


def measure_title_check(data: Path, weights: Path | None, count: int) -> Iterator[Row]:
    titles = inputs.sample_titles(data, count + 1)
    ours = measure_milliseconds(load_checker(weights).check, titles).mean()
    theirs = measure_milliseconds(PlainPaperCheck(weights).itr, titles).mean()
    yield "One title check", f"{ours:.0f} ms", f"the paper's recipe: {theirs:,.0f}", f"{theirs / ours:.1f}x"


def measure_audits(rows: list[tuple[str, str]], weights: Path | None) -> Iterator[Row]:
    theirs, ours = plain_paper_search(weights)(rows), bnf.audit(rows, weights=weights)
    pair_count, plain = len(ours.unechoed_pairs), len(theirs.unechoed_pairs)
    rate, peer = 60 * pair_count / ours.seconds, 60 * max(plain, 1) / theirs.seconds
    name = f"Pairs that are no echo ({pair_count} and {plain})"
    yield name, f"{rate:.1f} a minute", f"`paper`: {peer:.1f}", f"{rate / peer:.1f}x"


def measure_images(data: Path, weights: Path | None, count: int) -> Iterator[Row]:
    guard = load_guard(weights)
    plain = AutoModelForImageClassification.from_pretrained(guard.classifier.name)
    images = [guard.corrupt(photo, "noise") for photo in inputs.read_photos(data, count + 1)]
    with torch.inference_mode():
        classifier_milliseconds = np.median(
            measure_milliseconds(plain, [to_batch([image]).contiguous() for image in images])
        )
    for name, function in (("Image diagnosis", guard.check), ("... with repair", partial(guard.denoise, force=True))):
        ours = np.median(measure_milliseconds(function, images))
        yield (
            name,
            f"{ours:.0f} ms",
            f"one pass: {classifier_milliseconds:.0f}",
            f"{ours / classifier_milliseconds:.1f}x its time",
        )


def measure_features(data: Path, weights: Path | None, count: int, rows: int) -> Iterator[Row]:
    yield from measure_title_check(data, weights, count)
    yield from measure_images(data, weights, count)
    yield from measure_audits(inputs.sample_nli_rows(data, rows), weights) if rows else ()


if __name__ == "__main__":
    parser = create_parser(__doc__, validation=False)
    parser.add_argument("--count", type=int, default=40, help="of titles, and of photos")
    parser.add_argument("--rows", type=int, default=200, help="to audit; 0 leaves the audit out")
    print_table(["Work", "Ours", "Peer", "Ratio"], measure_features(**vars(parser.parse_args())))
