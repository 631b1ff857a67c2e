"""`inject` on tables against Mahalanobis distance: detecting one wrong cell in a row, locating it, and false alarms."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from plotnine import data as plotnine_data
from sklearn import datasets
from sklearn.metrics import roc_auc_score
from torch import nn

import bnf
from benchmarks.common import print_table
from benchmarks.mahalanobis import RIDGES, Mahalanobis, Scores
from bnf.core import calibrate_threshold

MAX_ROWS = 6000
"""A larger table is sampled."""
SPLIT_FRACTIONS = (0.65, 0.175, 0.175)
"""For fitting, calibration and testing."""
MIN_CORRUPTED_ROWS = 600
"""The rows of a small split are corrupted repeatedly, up to this many."""
SHIFT_STDS = 3
"""Standard deviations."""
FALSE_ALARM_RATE = 0.05
MAX_CLASSES = 12
"""A target with more values is binned into tertiles."""
MIN_MLP_WIDTH, MLP_STEPS, MLP_LEARNING_RATE = 64, 50, 0.01
"""The model only has to be trained, not accurate."""
LAYERS = {"first layer": "0", "after its ReLU": "1"}


def _load_sklearn(load: Callable, **options: object) -> pd.DataFrame:
    return load(as_frame=True, **options).frame


def _load_plotnine(name: str, target: str, *dropped: str) -> pd.DataFrame:
    return getattr(plotnine_data, name).drop(columns=list(dropped)).rename(columns={target: "target"})


TEST_TABLES = {
    "Breast cancer": lambda: _load_sklearn(datasets.load_breast_cancer),
    "Diamonds": lambda: _load_plotnine("diamonds", "cut"),
    "Penguins": lambda: _load_plotnine("penguins", "year"),
}
VALIDATION_TABLES = {
    "Wine": lambda: _load_sklearn(datasets.load_wine),
    "Diabetes": lambda: _load_sklearn(datasets.load_diabetes, scaled=False),
    "Midwest": lambda: _load_plotnine("midwest", "inmetro", "PID", "county", "category"),
    "Texas housing": lambda: _load_plotnine("txhousing", "month", "date"),
    "Cars": lambda: _load_plotnine("mpg", "year", "model"),
}
"""The inverse was designed on these."""


@dataclass(frozen=True)
class CorruptedRows:
    """Rows that each have one wrong cell, and the column in which it lies."""

    rows: pd.DataFrame
    columns: np.ndarray


Detector = Callable[[pd.DataFrame], Scores]


def corrupt_rows(clean: pd.DataFrame, train: pd.DataFrame, kind: str, rng: np.random.Generator) -> CorruptedRows:
    """`shifted` moves a number up or down. `swapped` gives any cell a different value, that of a training row."""
    rows = pd.concat([clean] * (MIN_CORRUPTED_ROWS // len(clean) + 1), ignore_index=True)
    numbers = list(rows.select_dtypes("number"))
    rows[numbers] = rows[numbers].astype(float)
    eligible = rows.notna().to_numpy()  # (rows, columns)
    if kind == "shifted":
        eligible = eligible & rows.columns.isin(numbers)
    is_corruptible = eligible.any(1)
    rows, eligible = rows[is_corruptible].reset_index(drop=True), eligible[is_corruptible]
    columns = np.array([rng.choice(np.flatnonzero(row)) for row in eligible])
    for row, column in enumerate(columns):
        value, training_values = rows.iat[row, column], train.iloc[:, column].dropna()
        if kind == "shifted":
            rows.iat[row, column] = value + rng.choice([-SHIFT_STDS, SHIFT_STDS]) * training_values.std()
        else:
            rows.iat[row, column] = rng.choice(training_values[training_values != value].to_numpy())
    return CorruptedRows(rows, columns)


def train_mlp(x: torch.Tensor, target: pd.Series, seed: int) -> nn.Module:
    """Train a classifier of the table's own target, from rows of shape (rows, inputs)."""
    if target.nunique() > MAX_CLASSES:
        target = pd.qcut(target, 3)
    codes, _ = pd.factorize(target)
    y = torch.tensor(codes)
    torch.manual_seed(seed)
    width = max(MIN_MLP_WIDTH, 2 * x.shape[1])
    model = nn.Sequential(nn.Linear(x.shape[1], width), nn.ReLU(), nn.Linear(width, int(y.max()) + 1))
    optimizer = torch.optim.Adam(model.parameters(), MLP_LEARNING_RATE)
    for _ in range(MLP_STEPS):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model


def build_itr_detectors(train: pd.DataFrame, target: pd.Series, seed: int) -> dict[str, Detector]:
    """Train an MLP on the table's own task, and inject into it with the defaults."""
    numbers = list(train.select_dtypes("number"))
    mean, std = train[numbers].mean(), train[numbers].std()

    def encode(rows: pd.DataFrame) -> torch.Tensor:
        standard = ((rows[numbers] - mean) / std).fillna(0)
        return torch.tensor(pd.get_dummies(rows.assign(**standard)).to_numpy(np.float32))

    model = train_mlp(encode(train), target, seed)
    guard = bnf.inject(model, list(LAYERS.values()), encode=encode).fit(train, seed=seed)

    def build_detector(layer: str) -> Detector:
        def detect(rows: pd.DataFrame) -> Scores:
            diagnoses = guard.diagnose(rows, layer)
            row_scores = np.array([diagnosis.itr for diagnosis in diagnoses])
            cell_scores = np.stack([diagnosis.parts for diagnosis in diagnoses])
            return Scores(-row_scores, -cell_scores)

        return detect

    return {f"ITR, {name}": build_detector(layer) for name, layer in LAYERS.items()}


def compute_auroc(clean: np.ndarray, corrupted: np.ndarray) -> float:
    """Compute the probability that a corrupted row scores higher than a clean one."""
    is_corrupted = [False] * len(clean) + [True] * len(corrupted)
    return roc_auc_score(is_corrupted, np.concatenate([clean, corrupted]))


def compute_location_accuracy(cell_scores: np.ndarray, corrupted: CorruptedRows) -> float:
    """Compute the fraction of rows whose highest-scoring cell is the corrupted one."""
    return float(np.mean(cell_scores.argmax(1) == corrupted.columns))


def _score_by_distance(baseline: Mahalanobis, rows: pd.DataFrame) -> np.ndarray:
    return baseline.compute_scores(rows).row_scores


def _score_by_worst_cell(baseline: Mahalanobis, rows: pd.DataFrame) -> np.ndarray:
    return baseline.compute_scores(rows).cell_scores.max(1)


def tune_mahalanobis(candidates: list[Mahalanobis], clean: pd.DataFrame, corrupted: CorruptedRows) -> Detector:
    """Select the best ridge for localization, and separately the best ridge and score for detection.

    The score is the distance or the largest of the cells' scores. ITR is not tuned on the corruption.
    """

    row_scorers = [partial(_score_by_distance, baseline) for baseline in candidates]
    row_scorers += [partial(_score_by_worst_cell, baseline) for baseline in candidates]
    row_scorer = max(row_scorers, key=lambda scorer: compute_auroc(scorer(clean), scorer(corrupted.rows)))
    locator = max(
        candidates,
        key=lambda baseline: compute_location_accuracy(baseline.compute_scores(corrupted.rows).cell_scores, corrupted),
    )
    return lambda rows: Scores(row_scorer(rows), locator.compute_scores(rows).cell_scores)


def measure_split(table: pd.DataFrame, seed: int) -> dict[str, dict[str, float]]:
    """Compute each method's metrics on one random split."""
    rng = np.random.default_rng(seed)
    table = table.sample(min(MAX_ROWS, len(table)), random_state=seed)
    target = table.pop("target")
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    train_end, calibration_end, _ = np.cumsum(np.multiply(SPLIT_FRACTIONS, len(table))).astype(int)
    train, calibration, test = table[:train_end], table[train_end:calibration_end], table[calibration_end:]

    injected = build_itr_detectors(train, target[:train_end], seed)
    baselines = {
        "Mahalanobis": [Mahalanobis(train, ridge, power=False) for ridge in RIDGES],
        "Mahalanobis, power transform": [Mahalanobis(train, ridge, power=True) for ridge in RIDGES],
    }
    metrics: dict[str, dict[str, float]] = defaultdict(dict)
    for kind in ("shifted", "swapped"):
        tuning_rows, corrupted = corrupt_rows(calibration, train, kind, rng), corrupt_rows(test, train, kind, rng)
        tuned = {name: tune_mahalanobis(candidates, calibration, tuning_rows) for name, candidates in baselines.items()}
        for name, detect in (injected | tuned).items():
            clean_scores, corrupted_scores = detect(test), detect(corrupted.rows)
            metrics[name][f"AUROC, {kind}"] = compute_auroc(clean_scores.row_scores, corrupted_scores.row_scores)
            metrics[name][f"Located, {kind}"] = compute_location_accuracy(corrupted_scores.cell_scores, corrupted)
            if kind == "swapped":
                threshold = calibrate_threshold(-detect(calibration).row_scores, FALSE_ALARM_RATE)
                metrics[name]["False alarms"] = float(np.mean(-clean_scores.row_scores < threshold))
    return metrics


def format_metric(metric: str, values: pd.Series) -> str:
    """Format the mean over the splits, and its standard error."""
    if metric.startswith("AUROC"):
        return f"{values.mean():.3f} ± {values.sem():.3f}"
    return f"{values.mean():.1%} ± {100 * values.sem():.1f}"


def main(validation: bool, splits: int) -> None:
    """Print a table of metrics for each dataset."""
    for name, load in (VALIDATION_TABLES if validation else TEST_TABLES).items():
        results = [measure_split(load(), seed) for seed in range(splits)]
        rows = []
        for method in results[0]:
            by_split = pd.DataFrame([result[method] for result in results])
            rows.append([method, *(format_metric(str(metric), values) for metric, values in by_split.items())])
        print_table([name, *by_split.columns], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--validation", action="store_true", help="use the tables that the inverse was designed on")
    parser.add_argument("--splits", type=int, default=4, help="random splits of each table")
    main(**vars(parser.parse_args()))
