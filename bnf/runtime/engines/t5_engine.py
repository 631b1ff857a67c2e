"""Continuous batching for T5, tuned for many short requests such as an audit's.

Sequences that are encoded together form a cohort with its own KV cache. The matrix products of a step run on the rows
of all cohorts at once, so a step neither computes finished rows nor copies one large cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bnf.runtime.engines.generation import Logits, SequenceState
from bnf.runtime.engines.transformers_engine import (
    ADMISSION_INTERVAL_STEPS,
    MAX_CACHE_TOKENS,
    MAX_PREFILL_TOKENS,
    TransformersEngine,
)
from bnf.runtime.loading.device import get_compute_dtype
from bnf.runtime.tokens import create_padding_mask, pad_rows


@dataclass
class _Cohort:
    """Sequences that were encoded in one pass. Keys and values are float32, in which small products are fastest."""

    sequences: list[SequenceState]
    cross_cache: Tensor
    """The keys and values for cross-attention. Shape (layers, 2, rows, heads, longest prompt, head size)."""
    padding: Tensor
    """The additive attention mask of the prompts. Shape (rows, 1, 1, longest prompt)."""
    self_cache: dict[int, Tensor] = field(default_factory=dict)
    """By layer, the keys and values for self-attention. Shape (2, rows, heads, age, head size)."""
    age: int = 0
    """The number of tokens in `self_cache`, including the start token."""

    def retain_rows(self, active: set[SequenceState]) -> None:
        """Drop the rows that are not `active`. The last rows fill the gaps, which minimizes copying."""
        active_rows = [row for row, sequence in enumerate(self.sequences) if sequence in active]
        count = len(active_rows)
        if count == len(self.sequences):
            return
        gaps = [row for row in range(count) if row not in active_rows]
        order = list(range(count))
        for gap, row in zip(gaps, reversed(active_rows), strict=False):
            self.cross_cache[:, :, gap] = self.cross_cache[:, :, row]
            order[gap] = row
        self.sequences = [self.sequences[row] for row in order]
        self.cross_cache, self.padding = self.cross_cache[:, :, :count], self.padding[order]
        self.self_cache = {layer: cached[:, order] for layer, cached in self.self_cache.items()}

    def update_cache(self, layer: int, newest: Tensor) -> Tensor:
        """Add one token's keys and values to a layer's cache, and return all of that cache."""
        self.self_cache[layer] = torch.cat([self.self_cache[layer], newest], 3) if self.age else newest
        return self.self_cache[layer]


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
    """From shapes (rows, heads, tokens, head size) to (rows, tokens, features). T5 does not scale its scores."""
    weights = (queries @ keys.mT).add_(bias).softmax(-1)
    return (weights.to(values.dtype) @ values).transpose(1, 2).flatten(2)


class T5Engine(TransformersEngine):
    """An `Engine` on the layers of a transformers T5 model, whose results it reproduces up to rounding."""

    max_batch_size = 128

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._dtype = get_compute_dtype()
        self._cohorts: list[_Cohort] = []

    def _normalize(self, x: Tensor, norm: Any) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], norm.weight, norm.variance_epsilon).to(self._dtype)

    def _split_heads(self, x: Tensor) -> Tensor:
        """From shape (rows, tokens, features) to (rows, heads, tokens, head size)."""
        return x.unflatten(2, (self.model.config.num_heads, -1)).transpose(1, 2)

    def _feed_forward(self, x: Tensor, sublayer: Any) -> Tensor:
        dense, normed = sublayer.DenseReluDense, self._normalize(x, sublayer.layer_norm)
        if self.model.config.feed_forward_proj != "gated-gelu" or not dense.wi_0.weight.is_mkldnn:
            return dense(normed)
        # Fusing flan-T5's GELU into the product makes it six times as fast.
        gate = torch.ops.mkldnn._linear_pointwise(normed, dense.wi_0.weight, None, "gelu", [], "tanh")
        return dense.wo(gate.mul_(dense.wi_1(normed)))

    def _encode(self, sequences: list[SequenceState]) -> _Cohort:
        """Run the encoder on the prompts of `sequences`."""
        encoder, device = self.model.encoder, self.model.device
        prompts = [sequence.request.prompt for sequence in sequences]
        padding = create_padding_mask(prompts, device).log()[:, None, None]
        x = encoder.embed_tokens(pad_rows(prompts, device))  # (rows, longest prompt, features)
        longest = x.shape[1]
        bias = encoder.block[0].layer[0].SelfAttention.compute_bias(longest, longest) + padding
        for block in encoder.block:
            attention_sublayer, mlp_sublayer = block.layer
            attention, normed = attention_sublayer.SelfAttention, self._normalize(x, attention_sublayer.layer_norm)
            queries, keys, values = (
                self._split_heads(linear(normed)) for linear in (attention.q, attention.k, attention.v)
            )
            x += attention.o(_attend(queries.float(), keys.float(), values, bias))
            x += self._feed_forward(x, mlp_sublayer)
        encoded = self._normalize(x, encoder.final_layer_norm)

        blocks = self.model.decoder.block
        cross_cache = torch.empty(len(blocks), 2, *keys.shape, device=device)
        for layer, block in enumerate(blocks):
            attention = block.layer[1].EncDecAttention
            cross_cache[layer, 0] = self._split_heads(attention.k(encoded))
            cross_cache[layer, 1] = self._split_heads(attention.v(encoded))
        return _Cohort(sequences, cross_cache, padding)

    def _apply_self_attention(self, x: Tensor, sublayer: Any, layer: int, bias: Tensor) -> Tensor:
        """`bias` is the position bias of the oldest cohort; a younger cohort uses a suffix of it."""
        attention, normed = sublayer.SelfAttention, self._normalize(x, sublayer.layer_norm)
        projected = torch.stack(
            [self._split_heads(linear(normed)) for linear in (attention.q, attention.k, attention.v)]
        )
        attended = []
        for cohort, part in zip(self._cohorts, projected.float().split(self._cohort_sizes, 1), strict=True):
            keys, values = cohort.update_cache(layer, part[1:])
            attended.append(_attend(part[0], keys, values, bias[..., -cohort.age - 1 :]))
        return attention.o(torch.cat(attended).to(self._dtype))

    def _apply_cross_attention(self, x: Tensor, sublayer: Any, layer: int) -> Tensor:
        attention = sublayer.EncDecAttention
        queries = self._split_heads(attention.q(self._normalize(x, sublayer.layer_norm))).float()
        attended = []
        for cohort, part in zip(self._cohorts, queries.split(self._cohort_sizes), strict=True):
            keys, values = cohort.cross_cache[layer]
            attended.append(_attend(part, keys, values, cohort.padding))
        return attention.o(torch.cat(attended).to(self._dtype))

    @property
    def _cohort_sizes(self) -> list[int]:
        return [len(cohort.sequences) for cohort in self._cohorts]

    def _run_decoder(self, tokens: list[int]) -> Logits:
        """Run the decoder on one more token for each row. The result has the shape (rows, vocabulary)."""
        decoder, config = self.model.decoder, self.model.config
        x = decoder.embed_tokens(torch.tensor(tokens, device=self.model.device))[:, None]  # (rows, 1, features)
        oldest = self._cohorts[0].age
        bias = decoder.block[0].layer[0].SelfAttention.compute_bias(1, oldest + 1, past_seen_tokens=oldest)
        for layer, block in enumerate(decoder.block):
            x += self._apply_self_attention(x, block.layer[0], layer, bias)
            x += self._apply_cross_attention(x, block.layer[1], layer)
            x += self._feed_forward(x, block.layer[2])
        last = self._normalize(x[:, 0], decoder.final_layer_norm)
        if config.scale_decoder_outputs:
            last = last * config.d_model**-0.5
        head = self.model.lm_head
        return head(last.to(head.weight.dtype)).float().cpu().numpy()

    def _select_cohort(self, pending: list[SequenceState]) -> list[SequenceState]:
        """Return the oldest of `pending`, within `MAX_PREFILL_TOKENS` and `MAX_CACHE_TOKENS`."""
        cached_tokens = sum(cohort.padding.numel() for cohort in self._cohorts)
        token_budget = min(MAX_PREFILL_TOKENS[self._dtype], MAX_CACHE_TOKENS - cached_tokens)
        longest = 0
        for count, sequence in enumerate(pending):
            longest = max(longest, len(sequence.request.prompt))
            if longest * (count + 1) > token_budget:
                return pending[: count if self._cohorts else max(count, 1)]
        # Each cohort adds overhead to every step, so a small one waits for more sequences.
        return pending if not self._cohorts or self._steps_since_admission >= ADMISSION_INTERVAL_STEPS else []

    @torch.inference_mode()
    def _run_step(self, sequences: Sequence[SequenceState]) -> list[tuple[SequenceState, Logits]]:
        running: set[SequenceState] = set()
        for cohort in self._cohorts:
            cohort.retain_rows(set(sequences))
            running.update(cohort.sequences)
        self._cohorts = [cohort for cohort in self._cohorts if cohort.sequences]
        self._steps_since_admission += 1
        if admitted := self._select_cohort([sequence for sequence in sequences if sequence not in running]):
            self._cohorts.append(self._encode(admitted))
            self._steps_since_admission = 0

        rows = [(sequence, cohort.age) for cohort in self._cohorts for sequence in cohort.sequences]
        start = self.model.config.decoder_start_token_id
        try:
            logits = self._run_decoder([sequence.generated[age - 1] if age else start for sequence, age in rows])
        except Exception:
            self._cohorts = []  # The caches are inconsistent, so each sequence is encoded and decoded again.
            raise
        for cohort in self._cohorts:
            cohort.age += 1
        return [(state, row) for (state, age), row in zip(rows, logits, strict=True) if age == len(state.generated)]
