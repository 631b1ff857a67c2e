"""KV cache management for GPT-2 and Llama-type models, on any `Session`.

Each sequence has a slot in the KV cache, which outlives its request (prefix caching). A step mixes chunked prefill
(Agrawal et al. 2023) with decoding, and appends draft tokens for speculative decoding.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from bnf.runtime.engines.generation import Logits, SequenceState
from bnf.runtime.engines.scoring import ForwardOutput, TokenRows
from bnf.runtime.engines.session import MAX_ROW_TOKENS, Batch, Row, Session
from bnf.runtime.engines.speculation import NgramDrafter, get_min_probability

MAX_DRAFT_TOKENS = 7
SLOT_RESERVE_SECONDS = 2.0
"""A released slot is reused last for this long, because a request that extends its tokens may follow."""


def _count_common_prefix(first: list[int], second: list[int]) -> int:
    length = min(len(first), len(second))
    if first[:length] == second[:length]:
        return length
    return next(index for index in range(length) if first[index] != second[index])


@dataclass
class _Slot:
    """One sequence in the KV cache."""

    tokens: list[int] = field(default_factory=list)
    sequence: SequenceState | None = None
    last_used: float = -math.inf
    pending: dict[int, Logits] = field(default_factory=dict)
    """By prefix length of `tokens`, the predictions that `sequence` has not yet taken."""

    def count_reusable(self, prompt: list[int]) -> int:
        """Return the length of the prefix shared with `prompt`, or 0 if that is under half of the slot's tokens."""
        shared = _count_common_prefix(self.tokens, prompt)
        return shared if 2 * shared > len(self.tokens) else 0

    def rewind(self) -> list[int]:
        """Drop rejected draft tokens. Return the uncached tokens of `sequence`, which always include the last."""
        if self.sequence is None:
            return []
        context = self.sequence.tokens
        del self.tokens[_count_common_prefix(self.tokens, context[:-1]) :]
        return context[len(self.tokens) :]


class DecoderEngine:
    """A `CausalEngine`. A slot keeps its cache after a request ends, so that a longer prompt can continue from it."""

    def __init__(self, session: Session) -> None:
        self.session, self._drafter = session, NgramDrafter()
        self.max_batch_size = session.slot_count
        self.vocabulary_size = session.architecture.vocabulary_size
        self.layer_count = session.architecture.layer_count
        self._max_positions = session.architecture.max_positions
        self._slots = [_Slot() for _ in range(self.max_batch_size)]

    def _run_rows(self, rows: Sequence[Row], layers: Sequence[int], *, use_cache: bool) -> list[ForwardOutput]:
        batch = Batch(rows)
        # On CUDA an out-of-range index would corrupt the context for the whole process.
        if batch.tokens.min() < 0 or batch.tokens.max() >= self.vocabulary_size:
            raise IndexError(f"A token id is out of range for a vocabulary of size {self.vocabulary_size}.")
        if batch.positions.max() >= self._max_positions:
            raise IndexError(f"A sequence exceeds the model's {self._max_positions} positions.")
        predictions, layer_states = self.session.run(batch, layers, use_cache=use_cache)
        prediction_after = dict(zip(batch.predicted.tolist(), predictions, strict=True))
        states = np.stack(layer_states) if layers else np.empty((0, len(batch.tokens), 0), np.float32)
        return [
            ForwardOutput([prediction_after[index] for index in predicted], states[:, cells[: len(row.tokens)]])
            for row, predicted, cells in zip(rows, batch.row_predictions, batch.grid, strict=True)
        ]

    def run(self, rows: TokenRows, prediction_counts: Sequence[int], layers: Sequence[int] = ()) -> list[ForwardOutput]:
        """See `ScoringEngine`."""
        return self._run_rows(list(map(Row, rows, prediction_counts)), layers, use_cache=False)

    def step(self, sequences: Sequence[SequenceState]) -> list[tuple[SequenceState, Logits]]:
        """See `Engine`. A step that follows an accepted draft token needs no forward pass."""
        self._assign_slots(sequences)
        if ready := self._take_predictions():
            return ready
        rows = self._schedule_rows()
        outputs = self._run_rows(rows, (), use_cache=True)
        for slot, row, output in zip(self._slots, rows, outputs, strict=False):
            slot.tokens += row.tokens
            slot.pending = dict(enumerate(output.predictions, len(slot.tokens) - row.prediction_count + 1))
        return self._take_predictions()

    def _assign_slots(self, sequences: Sequence[SequenceState]) -> None:
        """Give each new sequence the free slot with the longest reusable prefix, or else one that is not reserved."""
        now, active = time.monotonic(), set(sequences)
        for slot in self._slots:
            if slot.sequence in active:
                slot.last_used = now
            else:
                slot.sequence, slot.pending = None, {}
        assigned, expiry = {slot.sequence for slot in self._slots}, now - SLOT_RESERVE_SECONDS
        for sequence in sequences:
            if sequence not in assigned:
                prompt = sequence.request.prompt
                free = [slot for slot in self._slots if slot.sequence is None]
                best = min(free, key=lambda slot: (-slot.count_reusable(prompt), max(slot.last_used, expiry)))
                best.sequence, best.last_used = sequence, now

    def _take_predictions(self) -> list[tuple[SequenceState, Logits]]:
        """Return the sequences whose next prediction is already computed."""
        ready = []
        for slot in self._slots:
            if slot.sequence and slot.pending:
                context = slot.sequence.tokens
                if len(context) in slot.pending and slot.tokens[: len(context)] == context:
                    prediction = slot.pending.pop(len(context))
                    self._drafter.observe(context)
                    ready.append((slot.sequence, prediction.copy()))  # Logits processors mutate it.
        return ready

    def _propose_drafts(self, context: list[int], max_count: int, row_count: int) -> list[int]:
        """Extend `context` while the probability that all draft tokens are accepted is worth their cost."""
        proposals = self._drafter.iter_drafts(context)
        drafts, joint_probability = [], 1.0
        for token, probability in islice(proposals, max(0, min(max_count, self._max_positions - len(context)))):
            joint_probability *= probability
            if joint_probability < get_min_probability(row_count):
                break
            drafts.append(token)
        return drafts

    def _schedule_rows(self) -> list[Row]:
        """Return a row for each slot up to the last active one. Each active row gets at least one token."""
        uncached = [slot.rewind() for slot in self._slots]
        while not uncached[-1]:
            uncached.pop()
        rows, prefill_budget, row_count = [], self.session.prefill_tokens, sum(map(bool, uncached))
        for slot, tokens in zip(self._slots, uncached, strict=False):
            chunk = tokens[: min(1 + prefill_budget, MAX_ROW_TOKENS)]
            prefill_budget -= len(chunk[1:])
            if slot.sequence is None or len(chunk) < len(tokens):
                rows.append(Row(chunk, 0, len(slot.tokens) if chunk else 0))
            else:
                max_count = min(MAX_DRAFT_TOKENS, MAX_ROW_TOKENS - len(chunk)) * self.session.benefits_from_drafts
                drafts = self._propose_drafts(slot.sequence.tokens, max_count, row_count)
                rows.append(Row(chunk + drafts, 1 + len(drafts), len(slot.tokens)))
        return rows
