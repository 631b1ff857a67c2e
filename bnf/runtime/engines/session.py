"""One forward pass of a decoder over a ragged batch: the interface of the ONNX Runtime and PyTorch sessions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bnf.runtime.engines.decoder import Architecture

SLOT_COUNT = 32
"""The maximum number of sequences in a session's KV cache."""
MAX_ROW_TOKENS = 64
"""The maximum width of a cached pass."""

Indices = NDArray[np.int64]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Row:
    """The new tokens of one sequence."""

    tokens: Sequence[int] = ()
    prediction_count: int = 0
    """The number of final tokens after which a prediction is needed."""
    cached_count: int = 0
    """The number of earlier tokens in the sequence's cache slot."""


class Batch:
    """Rows packed for one pass.

    Matrix products run on a flat list of tokens, in which rows with no cached tokens share their common prefixes.
    Attention runs on a right-padded grid of shape (rows, width), whose cells are indices into that list.
    """

    def __init__(self, rows: Sequence[Row]) -> None:
        self.token_counts = np.array([len(row.tokens) for row in rows])
        self.cached_counts = np.array([row.cached_count for row in rows])
        self.grid: Indices = np.zeros((len(rows), self.token_counts.max()), np.int64)
        self.row_predictions: list[list[int]] = []
        """For each row, the indices of the tokens after which it needs a prediction."""
        entries: list[tuple[int, int, int]] = []
        shared_trie: dict[tuple[int, int], int] = {}
        for row_index, row in enumerate(rows):
            trie, path = {} if row.cached_count else shared_trie, [-1]
            for column, token in enumerate(row.tokens):
                path.append(trie.setdefault((path[-1], token), len(entries)))
                if path[-1] == len(entries):
                    entries.append((token, row_index, column))
            self.grid[row_index, : len(row.tokens)] = path[1:]
            self.row_predictions.append(path[len(path) - row.prediction_count :])
        self.tokens, self.token_rows, self.token_columns = np.array(entries, np.int64).T.copy()
        """Each token's id, and the coordinates of one of its cells."""
        self.positions: Indices = self.cached_counts[self.token_rows] + self.token_columns
        self.predicted: Indices = np.array(sorted(set().union(*self.row_predictions)) or [0], np.int64)
        """The union of `row_predictions`. It is never empty, because the runtimes reject empty inputs."""


class Session(Protocol):
    """A decoder and its KV cache on one runtime."""

    architecture: Architecture
    slot_count: int
    prefill_tokens: int
    """The maximum number of prompt tokens in one cached pass, so that a new request delays the others only briefly."""
    benefits_from_drafts: bool

    def run(self, batch: Batch, layers: Sequence[int], *, use_cache: bool) -> tuple[Floats, list[Floats]]:
        """Return the log-probabilities after `batch.predicted`, and each token's hidden state entering `layers`.

        With `use_cache`, row i continues cache slot i, and calls must not overlap. Without it, the call is thread-safe.
        """
        ...
