"""Continuous batching and prefix caching for any causal or encoder-decoder model of transformers, on any device."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.cache_utils import DynamicCache, DynamicLayer

from bnf.runtime.engines.generation import Logits, SequenceState
from bnf.runtime.engines.scoring import ForwardOutput, TokenRows
from bnf.runtime.loading.device import autocast, get_compute_dtype, prepare_for_inference
from bnf.runtime.tokens import create_padding_mask, pad_rows

MAX_PREFILL_TOKENS = {torch.float32: 256, torch.bfloat16: 1024}
"""Padded prompt tokens in one step. This bounds the latency of cancellation."""
MAX_CACHE_TOKENS = 5120
"""Padded prompt tokens in the whole KV cache."""
ADMISSION_INTERVAL_STEPS = 4
"""Admitting sequences copies the whole KV cache, so it does not happen at every step."""
MIN_ACTIVE_FRACTION = 0.75
"""Finished rows are removed from the KV cache once the active ones fall to this fraction."""


def pad_left(rows: TokenRows, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the tokens and their attention mask, each of shape (rows, longest)."""
    return pad_rows([row[::-1] for row in rows], device).flip(1), create_padding_mask(rows, device).flip(1)


def _concatenate_rows(tensors: Sequence[Tensor], indices: Sequence[Tensor], axis: int, length: int) -> Tensor:
    """Concatenate the rows `indices[i]` of `tensors[i]`, with `axis` truncated or padded on the left to `length`."""
    shape = [sum(map(len, indices)), *tensors[0].shape[1:]]
    shape[axis] = length
    result = tensors[0].new_zeros(shape)
    for tensor, rows, target in zip(tensors, indices, result.split(list(map(len, indices))), strict=True):
        count = min(length, tensor.shape[axis])
        torch.index_select(tensor.narrow(axis, -count, count), 0, rows, out=target.narrow(axis, -count, count))
    return result


@dataclass
class _Batch:
    """Rows are padded on the left, so that all of them grow at the same end."""

    sequences: list[SequenceState]
    cached_counts: list[int]
    """The number of each sequence's generated tokens that are in `cache`."""
    mask: Tensor
    encoder_inputs: dict[str, Any] | None = None
    """For an encoder-decoder model, the encoder's output and attention mask."""
    cache: Any = None

    def list_active_rows(self, active: set[SequenceState]) -> list[int]:
        rows = enumerate(zip(self.sequences, self.cached_counts, strict=True))
        return [row for row, (state, count) in rows if state in active and len(state.generated) == count + 1]

    @property
    def is_mergeable(self) -> bool:
        """Whether rows of different ages can share `cache`. Sliding-window and encoder-decoder caches cannot."""
        layers = getattr(self.cache, "layers", [None])
        return not self.encoder_inputs and all(type(layer) is DynamicLayer for layer in layers)


def _merge_batches(parts: Sequence[tuple[_Batch, list[int]]]) -> _Batch:
    """Return one batch of the listed rows, without the columns that only other rows used."""
    batches = [batch for batch, _ in parts]
    indices = [torch.tensor(rows, device=batch.mask.device) for batch, rows in parts]
    length = max(int(batch.mask[rows].sum(1).max()) for batch, rows in parts)
    for layers in zip(*(batch.cache.layers for batch in batches), strict=True):
        layers[0].keys = _concatenate_rows([layer.keys for layer in layers], indices, 2, length)
        layers[0].values = _concatenate_rows([layer.values for layer in layers], indices, 2, length)
    mask = _concatenate_rows([batch.mask for batch in batches], indices, 1, length)
    sequences = [batch.sequences[row] for batch, rows in parts for row in rows]
    cached_counts = [batch.cached_counts[row] for batch, rows in parts for row in rows]
    return _Batch(sequences, cached_counts, mask, cache=batches[0].cache)


class _PrefixCache:
    """The keys and values of a batch's first prompt, for later prompts that share a prefix with it."""

    def __init__(self, batch: _Batch) -> None:
        self._tokens = batch.sequences[0].tokens
        unpadded = (0, slice(None), slice(-len(self._tokens), None))  # (heads, tokens, head size)
        self._layers = [(layer.keys[unpadded].clone(), layer.values[unpadded].clone()) for layer in batch.cache.layers]

    def count_uncached(self, row: list[int]) -> int:
        """Return the number of final tokens of `row` that need a prefill, which is at least 1."""
        return len(row) - len(os.path.commonprefix([row[:-1], self._tokens]))  # noqa: RUF071 (not paths)

    def create_cache(self, lengths: list[int]) -> DynamicCache:
        """Return a KV cache whose row i holds the first `lengths[i]` tokens, padded on the left."""

        def stack_prefixes(tensor: Tensor) -> Tensor:
            return torch.stack([functional.pad(tensor[:, :n], (0, 0, max(lengths) - n, 0)) for n in lengths])

        cache = DynamicCache()
        for layer, (keys, values) in enumerate(self._layers):
            cache.update(stack_prefixes(keys), stack_prefixes(values), layer)
        return cache


class TransformersEngine:
    """A `CausalEngine` that calls the model's own `forward`. `share_prefix` enables the prefix cache."""

    max_batch_size = 96

    def __init__(self, model: Any, *, share_prefix: bool = False) -> None:
        self._share_prefix = share_prefix
        self._prefix_cache: _PrefixCache | None = None
        self.model = prepare_for_inference(model)
        self.vocabulary_size: int = model.get_output_embeddings().weight.shape[0]
        self.layer_count: int = model.config.num_hidden_layers
        self._batch: _Batch | None = None
        self._steps_since_admission = 0
        self._executor = ThreadPoolExecutor(1, "bnf-model")

    @torch.inference_mode()
    def run(self, rows: TokenRows, prediction_counts: Sequence[int], layers: Sequence[int] = ()) -> list[ForwardOutput]:
        """See `ScoringEngine`. The logits are those of the model's own forward pass, which may scale or cap them."""
        with autocast():
            output = self.model(pad_rows(rows, self.model.device), use_cache=False, output_hidden_states=True)
        # (rows, layers, longest, features)
        states = torch.stack(output.hidden_states, 1)[:, list(layers)].float().cpu().numpy()
        results = []
        for index, (row, count) in enumerate(zip(rows, prediction_counts, strict=True)):
            logits = output.logits[index, len(row) - count : len(row)]
            predictions = logits.log_softmax(-1, dtype=torch.float32).cpu().numpy()
            results.append(ForwardOutput(list(predictions), states[index, :, : len(row)]))
        return results

    def _forward(self, batch: _Batch, tokens: Tensor) -> Logits:
        if batch.encoder_inputs:
            inputs = {"decoder_input_ids": tokens, "decoder_attention_mask": batch.mask, **batch.encoder_inputs}
        else:
            positions = (batch.mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            inputs = {"input_ids": tokens, "attention_mask": batch.mask, "position_ids": positions, "logits_to_keep": 1}
        output = self.model(**inputs, cache=batch.cache, use_cache=True)
        batch.cache = output.cache
        return output.logits[:, -1].float().cpu().numpy()

    def _prefill(self, sequences: list[SequenceState]) -> tuple[_Batch, Logits]:
        model, prompts = self.model, [sequence.request.prompt for sequence in sequences]
        encoder_inputs = None
        if model.config.is_encoder_decoder:
            mask = create_padding_mask(prompts, model.device)
            encoded = model.get_encoder()(pad_rows(prompts, model.device), attention_mask=mask)
            encoder_inputs = {"encoder_outputs": encoded, "attention_mask": mask}
            prompts = [[model.config.decoder_start_token_id]] * len(sequences)
        rows = [prompt + sequence.generated for prompt, sequence in zip(prompts, sequences, strict=True)]
        tokens, mask = pad_left(rows, model.device)
        batch = _Batch(sequences, [len(sequence.generated) for sequence in sequences], mask, encoder_inputs)
        if prefix := self._prefix_cache:
            count = max(map(prefix.count_uncached, rows))  # Equal for all rows, so that padding stays on the left.
            if count < min(map(len, rows)):
                batch.cache, tokens = prefix.create_cache([len(row) - count for row in rows]), tokens[:, -count:]
        logits = self._forward(batch, tokens)
        if self._share_prefix and not self._prefix_cache and batch.is_mergeable:
            self._prefix_cache = _PrefixCache(batch)
        return batch, logits

    def _decode(self, batch: _Batch) -> Logits:
        batch.mask = functional.pad(batch.mask, (0, 1), value=1)
        batch.cached_counts = [count + 1 for count in batch.cached_counts]
        tokens = [sequence.generated[-1:] or [0] for sequence in batch.sequences]
        return self._forward(batch, torch.tensor(tokens, device=self.model.device))

    def _select_admitted(self, pending: list[SequenceState], running: list[SequenceState]) -> list[SequenceState]:
        """Return the oldest of `pending`, within `MAX_PREFILL_TOKENS` and `MAX_CACHE_TOKENS`."""
        admitted: list[SequenceState] = []
        running_width, width = max((len(state.request.prompt) for state in running), default=0), 0
        for count, sequence in enumerate(pending, 1):
            width = max(width, len(sequence.request.prompt))
            is_too_long = width * count > MAX_PREFILL_TOKENS[get_compute_dtype()]
            if admitted and (is_too_long or len(sequence.generated) != len(admitted[0].generated)):
                return admitted  # The interval is not reset, so the next step admits more.
            if (admitted or running) and max(width, running_width) * (len(running) + count) > MAX_CACHE_TOKENS:
                break
            admitted.append(sequence)
        if admitted:
            self._steps_since_admission = 0
        return admitted

    def step(self, sequences: Sequence[SequenceState]) -> list[tuple[SequenceState, Logits]]:
        """See `Engine`. PyTorch keeps a thread pool and kernels per calling thread, so other threads share one."""
        if threading.current_thread() is threading.main_thread():
            return self._run_step(sequences)
        return self._executor.submit(self._run_step, sequences).result()

    @torch.no_grad()
    def _run_step(self, sequences: Sequence[SequenceState]) -> list[tuple[SequenceState, Logits]]:
        batch, self._batch = self._batch, None  # After an exception, every sequence is prefilled again.
        self._steps_since_admission += 1
        parts, ready, can_admit = [], [], True
        with autocast():
            if batch and (rows := batch.list_active_rows(set(sequences))):
                logits = self._decode(batch)
                parts, ready = [(batch, rows)], [(batch.sequences[row], logits[row]) for row in rows]
                can_admit = batch.is_mergeable and self._steps_since_admission >= ADMISSION_INTERVAL_STEPS
            running = [sequence for sequence, _ in ready]
            pending = [sequence for sequence in sequences if sequence not in running]
            if can_admit and (admitted := self._select_admitted(pending, running)):
                batch, logits = self._prefill(admitted)
                parts.append((batch, list(range(len(admitted)))))
                ready += zip(admitted, logits, strict=True)
        batch, rows = parts[0]
        is_sparse = batch.is_mergeable and len(rows) <= MIN_ACTIVE_FRACTION * len(batch.sequences)
        self._batch = _merge_batches(parts) if len(parts) > 1 or is_sparse else batch
        return ready
