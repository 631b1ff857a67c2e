"""What the fast path changes against float32: title verdicts, explanations and image verdicts."""

import os
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from benchmarks.common import create_parser, format_proportion, print_table
from benchmarks.inputs import read_photos, sample_nli_rows
from benchmarks.title_sets import load_paper_pairs
from bnf.explain.models.shipped import ReverseJustifier, ShippedExplainer
from bnf.runtime.loading.weights import find_weights_file
from bnf.title.check import CHECK_FILE, TitleChecker
from bnf.title.model import StoryModel, get_writer_path
from bnf.title.results import TitleCheck
from bnf.vision.guard import load_guard


def run_in_both_precisions[T](run_model: Callable[[], T]) -> tuple[T, T]:
    fast = run_model()
    with patch.dict(os.environ, BNF_PRECISION="fp32"):
        return fast, run_model()


def compare_titles(data: Path, weights: Path | None, validation: bool, count: int) -> list[tuple[str, str]]:
    texts = []
    for pairs in load_paper_pairs(data, validation).values():
        for pair in pairs[: count // 4]:
            texts += [pair.original, pair.corrupted]

    def run_model() -> list[TitleCheck]:
        model = StoryModel(get_writer_path(weights))
        checker = TitleChecker(model, find_weights_file(CHECK_FILE, weights), get_writer_path(weights, "paper"))
        return [check for check in checker.check_many(texts) if isinstance(check, TitleCheck)]

    checks = list(zip(*run_in_both_precisions(run_model), strict=True))
    verdicts = format_proportion(fast.ok != exact.ok for fast, exact in checks)
    corrections = format_proportion(fast.corrected != exact.corrected for fast, exact in checks)
    return [
        (f"Titles with another verdict ({len(checks):,})", verdicts),
        (f"Titles with another correction ({len(checks):,})", corrections),
    ]


def compare_explanations(data: Path, weights: Path | None, count: int) -> list[tuple[str, str]]:
    def run_model() -> list:
        explainer = ShippedExplainer(
            find_weights_file("explainer", weights), ReverseJustifier(find_weights_file("reverser", weights))
        )
        return [answer for _, answer in explainer.explain(sample_nli_rows(data, count))]

    answers = list(zip(*run_in_both_precisions(run_model), strict=True))
    labels = format_proportion(fast.label != exact.label for fast, exact in answers)
    explanations = format_proportion(fast.explanation != exact.explanation for fast, exact in answers)
    return [
        (f"Inputs with another label ({count})", labels),
        (f"Inputs with another explanation ({count})", explanations),
    ]


def compare_images(data: Path, weights: Path | None, count: int) -> list[tuple[str, str]]:
    guard = load_guard(weights)
    images = [guard.corrupt(photo, "noise", 4 * (n % 4)) for n, photo in enumerate(read_photos(data, count))]
    verdicts = run_in_both_precisions(lambda: [guard.check(image).verdict for image in images])
    return [
        (f"Photos with another verdict ({count})", format_proportion(a != b for a, b in zip(*verdicts, strict=True)))
    ]


def main(data: Path, weights: Path | None, validation: bool, count: int) -> None:
    rows = compare_titles(data, weights, validation, count) + compare_explanations(data, weights, count)
    rows += compare_images(data, weights, count)
    print_table(["Against float32", "Fraction"], rows)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--count", type=int, default=200, help="of each kind of input")
    main(**vars(parser.parse_args()))
