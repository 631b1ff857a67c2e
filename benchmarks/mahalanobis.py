"""Mahalanobis distance in its strongest form, as the baseline for tables.

Categories enter one-hot, and missing values are marginalised out. The most anomalous column is the one whose removal
lowers the distance most (for a number, the largest standardised residual of a regression on the other columns). Columns
of different widths are compared by their chi-squared tail.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.preprocessing import PowerTransformer, StandardScaler

RIDGES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 0.3)
"""The candidate values to add to the covariance's diagonal."""


class Scores(NamedTuple):
    """Anomaly scores. Higher is more anomalous."""

    row_scores: np.ndarray
    """Shape (rows,)."""
    cell_scores: np.ndarray
    """Shape (rows, columns)."""


def convert_chi_squared_to_z(statistic: np.ndarray, degrees_of_freedom: int) -> np.ndarray:
    """Apply the Wilson-Hilferty transform, which keeps the order of tails that are too thin for floating point."""
    variance = 2 / (9 * degrees_of_freedom)
    return (np.cbrt(statistic / degrees_of_freedom) - 1 + variance) / np.sqrt(variance)


class Mahalanobis:
    """With `power`, each number first gets the Yeo-Johnson transform that makes it most nearly Gaussian."""

    def __init__(self, train: pd.DataFrame, ridge: float, power: bool) -> None:
        self.numeric_columns = list(train.select_dtypes("number"))
        self.scaler = StandardScaler().fit(train[self.numeric_columns])
        standard = self.scaler.transform(train[self.numeric_columns])
        self.power = PowerTransformer().fit(standard) if power else None
        blocks = self._encode_columns(train)
        self.column_indices = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        inputs = np.hstack(blocks)
        complete = inputs[~np.isnan(inputs).any(1)]
        self.mean = complete.mean(0)
        self.covariance = np.cov(complete.T) + ridge * np.eye(inputs.shape[1])

    def _encode_columns(self, rows: pd.DataFrame) -> list[np.ndarray]:
        """Encode each column, with shape (rows, 1) for a number and (rows, categories - 1) for a category."""
        numbers = self.scaler.transform(rows[self.numeric_columns])
        if self.power is not None:
            numbers = self.power.transform(numbers)
        blocks = []
        for name, cells in rows.items():
            if name in self.numeric_columns:
                blocks.append(numbers[:, [self.numeric_columns.index(name)]])
            else:
                one_hot = pd.get_dummies(cells, drop_first=True).to_numpy(float)
                blocks.append(np.where(cells.isna().to_numpy()[:, None], np.nan, one_hot))
        return blocks

    def compute_scores(self, rows: pd.DataFrame) -> Scores:
        """Score each row and each cell. Rows with the same missing columns share one matrix inverse."""
        centered = np.hstack(self._encode_columns(rows)) - self.mean
        row_scores, cell_scores = np.zeros(len(rows)), np.full(rows.shape, -np.inf)
        patterns, pattern_indices = np.unique(~np.isnan(centered), axis=0, return_inverse=True)
        for index, is_observed in enumerate(patterns):
            has_pattern = pattern_indices == index
            precision = np.linalg.inv(self.covariance[np.ix_(is_observed, is_observed)])
            observed = centered[has_pattern][:, is_observed]  # (rows, inputs)
            weighted = observed @ precision
            squared_distance = (weighted * observed).sum(1)
            row_scores[has_pattern] = convert_chi_squared_to_z(squared_distance, is_observed.sum())
            for column in np.unique(self.column_indices[is_observed]):
                block = self.column_indices[is_observed] == column
                conditional_covariance = np.linalg.inv(precision[np.ix_(block, block)])
                reduction = (weighted[:, block] @ conditional_covariance * weighted[:, block]).sum(1)
                cell_scores[has_pattern, column] = convert_chi_squared_to_z(reduction, block.sum())
        return Scores(row_scores, cell_scores)
