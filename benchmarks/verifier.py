"""The audit's judge on labelled pairs, through a scan, and the scaling of a scan's time."""

import itertools
from functools import partial
from pathlib import Path

import pandas as pd

import bnf
from benchmarks.common import create_parser, format_proportion, measure_seconds, print_table
from benchmarks.verifier_data import LABELS_DIRECTORY, read_chat_pairs, sample_pairs

RESAMPLE_COUNT = 2000


def flag_pairs(pairs: pd.DataFrame, weights: Path | None, judge: str | None) -> pd.Series:
    """Return for each pair whether a scan reports it. Each gets a premise of its own."""
    premises = [f"Pair {number}" for number in range(len(pairs))]
    sides = [
        {"premise": premises, "hypothesis": pairs.get(f"question_{side}", ""), "explanation": pairs[f"sentence_{side}"]}
        for side in "ab"
    ]
    audit = bnf.audit(pd.concat(map(pd.DataFrame, sides)), scan=True, weights=weights, judge=judge)
    reported = {pair.premise for pair in audit.pairs}
    return pd.Series([premise in reported for premise in premises], pairs.index)


def _compute_f1(outcomes: pd.DataFrame) -> float:
    return 2 * (outcomes["true"] & outcomes["found"]).sum() / (outcomes["true"].sum() + outcomes["found"].sum())


def compute_scores(name: str, pairs: pd.DataFrame, found: pd.Series) -> list[object]:
    """Return recall and precision with their Wilson intervals, and F1 with a bootstrap interval."""
    outcomes = pd.DataFrame({"true": pairs["contradict"] == 1, "found": found})
    resampled = pd.Series(
        _compute_f1(outcomes.sample(frac=1, replace=True, random_state=seed)) for seed in range(RESAMPLE_COUNT)
    )
    f1 = f"{_compute_f1(outcomes):.3f} ({resampled.quantile(0.025):.3f}–{resampled.quantile(0.975):.3f})"
    return [
        name,
        len(pairs),
        format_proportion(found[outcomes["true"]]),
        format_proportion(outcomes["true"][found]),
        f1,
    ]


def time_scan(explanations: list[str], weights: Path | None) -> float:
    """Return the seconds to scan `explanations` as the rows of one premise."""
    rows = pd.DataFrame({"premise": "A scene.", "explanation": explanations})
    return measure_seconds(partial(bnf.audit, rows, scan=True, weights=weights))


def measure_scaling(weights: Path | None) -> None:
    """Every row is a distinct sentence that shares most of its words with many others, which is the worst case."""
    people = itertools.product(range(110), ["tall", "old", "kind", "shy", "young"], ["cook", "monk", "poet"])
    rows = [f"The {kind} {person} of house {house} {did}." for house, kind, person in people for did in ("ran", "sang")]
    time_scan(["The cat ran.", "The cat sang."], weights)
    few, many = time_scan(rows[:300], weights), time_scan(rows[300:], weights)
    print_table(["300 rows", "3,000 rows", "Ratio"], [[f"{few:.1f} s", f"{many:.1f} s", f"{many / few:.1f}x"]])


def main(data: Path, weights: Path | None, validation: bool, timing: bool, judge: str | None, rows: int | None) -> None:
    if timing:
        return measure_scaling(weights)
    if validation:
        sets = {name: pd.read_csv(LABELS_DIRECTORY / f"{name}_pairs_validation.csv") for name in ("chat", "assistant")}
        sets["chat_explanations"] = sample_pairs(read_chat_pairs(data, "train"), 30, 120, held_out=True)
    else:
        sets = {
            "chat_explanations": read_chat_pairs(data, "test"),
            "Chat-style explanations": pd.read_csv(LABELS_DIRECTORY / "chat_pairs.csv"),
            "ChatProtect": pd.read_csv(data / "contradictions/test.csv.gz").sample(frac=1, random_state=0)[:rows],
        }
    lines = (compute_scores(name, pairs, flag_pairs(pairs, weights, judge)) for name, pairs in sets.items())
    return print_table(["Pairs", "Count", "Recall", "Precision", "F1"], lines)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--timing", action="store_true", help="time scans of 300 and 3,000 rows instead")
    parser.add_argument("--judge", help="a chat model to measure in place of the verifier")
    parser.add_argument("--rows", type=int, help="use only this many of ChatProtect's pairs")
    main(**vars(parser.parse_args()))
