"""Continuous batching (Yu et al. 2022, Orca): a scheduler that admits and retires sequences at every decoding step.

Requests of all threads share one batch. An `Engine` owns the model and its KV cache; sampling happens here.
"""

import random
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bnf.runtime.concurrency import raise_if_cancelled

MAX_CANDIDATES = 512
MAX_LOGIT_GAP = 12.0
"""Sampling considers only tokens within this many nats of the most probable one, to avoid sorting the vocabulary."""

Logits = NDArray[np.float32]
LogitsProcessor = Callable[[list[int], Logits], None]
"""Receives the tokens generated so far, and modifies the next token's logits in place."""


@dataclass(frozen=True)
class Request:
    """A prompt and its decoding parameters."""

    prompt: list[int]
    max_tokens: int
    stop_ids: frozenset[int]
    """Tokens that end the sequence. They are not part of the output."""
    temperature: float = 0.0
    """0 is greedy decoding."""
    top_p: float = 1.0
    seed: int | str = 0
    logits_processor: LogitsProcessor | None = None


class SequenceState:
    """A request being decoded. It has its own random generator, so its samples do not depend on the batch."""

    def __init__(self, index: int, request: Request) -> None:
        self.index, self.request = index, request
        self.generated: list[int] = []
        self.is_finished = False
        self._rng = random.Random(request.seed)

    @property
    def tokens(self) -> list[int]:
        """The prompt, followed by the generated tokens."""
        return self.request.prompt + self.generated

    def append_token(self, logits: Logits) -> int | None:
        """Select the next token from `logits`. Return it, or None if it is a stop token."""
        request = self.request
        if request.logits_processor:
            request.logits_processor(self.generated, logits)
        token = self._sample_token(logits) if request.temperature else int(logits.argmax())
        if token in request.stop_ids:
            self.is_finished = True
            return None
        self.generated.append(token)
        self.is_finished = len(self.generated) >= request.max_tokens
        return token

    def _sample_token(self, logits: Logits) -> int:
        """Nucleus sampling (Holtzman et al. 2020)."""
        max_logit, temperature = logits.max(), self.request.temperature
        tokens = np.flatnonzero(logits >= max_logit - MAX_LOGIT_GAP * temperature)
        weights = np.exp((logits[tokens] - max_logit) / temperature)
        order = np.argsort(-weights)[:MAX_CANDIDATES]
        cumulative = weights[order].cumsum()
        nucleus = cumulative[: cumulative.searchsorted(self.request.top_p * weights.sum()) + 1]
        return int(tokens[order[nucleus.searchsorted(self._rng.random() * nucleus[-1])]])


class Engine(Protocol):
    """A model that decodes a batch of sequences, one step at a time."""

    max_batch_size: int

    def step(self, sequences: Sequence[SequenceState]) -> list[tuple[SequenceState, Logits]]:
        """Run one forward pass, and return the next token's logits for each sequence whose prefill is complete.

        `sequences` is ordered oldest first, and may gain or lose members between steps.
        """
        ...


@dataclass(eq=False)
class _Call:
    """The state of one call of `BatchGenerator.stream`. `output_queue` holds (request index, token) pairs."""

    pending: deque[SequenceState]
    unfinished_count: int
    output_queue: deque[tuple[int, int] | Exception] = field(default_factory=deque)
    is_open: bool = True


class BatchGenerator:
    """A scheduler with no worker thread: one of the callers that are waiting for a token runs the step for all."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._calls: list[_Call] = []
        self._batch: dict[SequenceState, _Call] = {}
        self._is_stepping = False
        self._step_finished = threading.Condition()

    def _fill_batch(self) -> None:
        """Give each free row to the call with the fewest rows, so that a large call cannot starve a small one."""
        self._calls = [call for call in self._calls if call.is_open]
        self._batch = {state: call for state, call in self._batch.items() if call.is_open and not state.is_finished}
        row_counts = Counter(self._batch.values())
        while len(self._batch) < self.engine.max_batch_size:
            candidates = [call for call in self._calls if call.pending]
            if not candidates:
                return
            call = min(candidates, key=row_counts.__getitem__)
            self._batch[call.pending.popleft()] = call
            row_counts[call] += 1

    def _run_step(self, batch: list[SequenceState]) -> list[tuple[SequenceState, Logits | Exception]]:
        """If the step raises, run each sequence separately to isolate the one that caused it."""
        try:
            return list(self.engine.step(batch))
        except Exception as error:
            if len(batch) == 1:
                return [(batch[0], error)]
        return [outcome for sequence in batch for outcome in self._run_step([sequence])]

    def _deliver_outcome(self, sequence: SequenceState, outcome: Logits | Exception) -> None:
        """Queue the next token, or the exception, for the call that owns `sequence`."""
        call = self._batch[sequence]
        try:
            if isinstance(outcome, Exception):
                raise outcome
            if (token := sequence.append_token(outcome)) is not None:
                call.output_queue.append((sequence.index, token))
            call.unfinished_count -= sequence.is_finished
        except Exception as error:
            call.is_open = False
            call.output_queue.append(error)

    def _advance_call(self, call: _Call) -> bool:
        """Run one step, or wait for another thread's. Return False once `call` is finished and drained."""
        raise_if_cancelled()
        with self._step_finished:
            if call.output_queue:
                return True
            if not call.unfinished_count:
                return False
            if self._is_stepping:
                return self._step_finished.wait()
            self._fill_batch()
            self._is_stepping = True
        outcomes = []
        try:
            outcomes = self._run_step(list(self._batch))
        finally:
            with self._step_finished:
                self._is_stepping = False
                self._step_finished.notify_all()
                for sequence, outcome in outcomes:
                    self._deliver_outcome(sequence, outcome)
        return True

    def stream(self, requests: Sequence[Request]) -> Iterator[tuple[int, int]]:
        """Yield (request index, token) pairs. Closing the iterator frees its rows at the next step."""
        sequences = [SequenceState(index, request) for index, request in enumerate(requests)]
        sequences.sort(key=lambda sequence: len(sequence.request.prompt))  # Similar lengths need less padding.
        call = _Call(deque(sequences), len(sequences))
        try:
            with self._step_finished:
                self._calls.append(call)
            while self._advance_call(call):
                while call.output_queue:
                    if isinstance(output := call.output_queue.popleft(), Exception):
                        raise output
                    yield output
        finally:
            call.is_open = False

    def generate(self, requests: Sequence[Request]) -> list[list[int]]:
        """Return the generated tokens of each request."""
        outputs: list[list[int]] = [[] for _ in requests]
        for index, token in self.stream(requests):
            outputs[index].append(token)
        return outputs
