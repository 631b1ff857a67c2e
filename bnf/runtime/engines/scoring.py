"""Teacher-forced scoring: log-probabilities and hidden states of given tokens under a causal language model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bnf.runtime.concurrency import raise_if_cancelled
from bnf.runtime.engines.generation import Engine, Logits

MAX_BATCH_TOKENS = 384
LENGTH_BUCKET_WIDTH = 8

TokenRows = Sequence[Sequence[int]]


@dataclass(frozen=True)
class ForwardOutput:
    """The model's output for one row of tokens."""

    predictions: Sequence[Logits]
    """The next token's log-probabilities after each of the row's last `prediction_count` tokens."""
    states: NDArray[np.float32]
    """Shape (requested layers, tokens, features)."""


class ScoringEngine(Protocol):
    """A thread-safe forward pass without a KV cache."""

    def run(self, rows: TokenRows, prediction_counts: Sequence[int], layers: Sequence[int] = ()) -> list[ForwardOutput]:
        """Run one batch. Return each row's final predictions, and the hidden states that enter `layers`."""
        ...


class CausalEngine(Engine, ScoringEngine, Protocol):
    """An engine that both generates and scores."""

    vocabulary_size: int
    layer_count: int


def _iter_batches(rows: TokenRows) -> Iterator[list[int]]:
    """Yield row indices, grouped by length and then by common prefix."""
    batch: list[int] = []
    for index in sorted(range(len(rows)), key=lambda index: (len(rows[index]) // LENGTH_BUCKET_WIDTH, rows[index])):
        if batch and (len(batch) + 1) * len(rows[index]) > MAX_BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def iter_forward_outputs(
    engine: ScoringEngine, rows: TokenRows, prediction_counts: Sequence[int], layers: Sequence[int] = ()
) -> Iterator[tuple[int, ForwardOutput]]:
    """Call `engine.run` on any number of rows, and yield each row's index and output in arbitrary order."""
    for batch in _iter_batches(rows):
        raise_if_cancelled()
        outputs = engine.run([rows[index] for index in batch], [prediction_counts[index] for index in batch], layers)
        yield from zip(batch, outputs, strict=True)


def gather_log_probabilities(predictions: Sequence[Logits], tokens: Sequence[int]) -> list[float]:
    """Return `predictions[i][tokens[i]]` for each i."""
    return [float(prediction[token]) for prediction, token in zip(predictions, tokens, strict=True)]


def compute_log_probabilities(engine: ScoringEngine, rows: TokenRows, starts: Sequence[int]) -> list[list[float]]:
    """Return the log-probability of each token of `rows[i][starts[i]:]`. Each start must be at least 1."""
    targets, scores = [row[start:] for row, start in zip(rows, starts, strict=True)], {}
    for index, output in iter_forward_outputs(engine, [row[:-1] for row in rows], list(map(len, targets))):
        scores[index] = gather_log_probabilities(output.predictions, targets[index])
    return [scores[index] for index in range(len(rows))]
