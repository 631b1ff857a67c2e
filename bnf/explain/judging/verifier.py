"""The verifier: a natural language inference (NLI) cross-encoder, fine-tuned to detect contradictory answers.

The base model calls any two different scenes a contradiction ("The coat is red", "The door is green"), because its
training data did. A LoRA adapter (Hu et al. 2021) and a linear head score instead whether both texts can be true. With
the adapter disabled, the same network gives entailment, and the features from which a second head classifies clauses.
"""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn
from transformers import AutoModelForSequenceClassification

from bnf.explain.judging.judge import TextPair
from bnf.runtime.concurrency import cache_with_lock, raise_if_cancelled
from bnf.runtime.loading.adapters import restore_adapter
from bnf.runtime.loading.device import autocast, get_default_device
from bnf.runtime.loading.hub import load_model
from bnf.runtime.loading.weights import Weights, find_weights_file
from bnf.runtime.tokens import Vocabulary, create_padding_mask, pad_rows

ADAPTER_RANK = 8
MAX_BATCH_TOKENS = 1400
"""Including padding. Cancellation waits for one batch."""
ENTAILMENT_THRESHOLD = 0.8
CONTRADICTION_THRESHOLD = 1.0
"""On the log-odds. It is above 0 since contradictions are rarer in an audit than in the training data."""
SECOND_ORDER_MARGIN = 1.0
"""A pair whose log-odds in one order are further than this from the threshold is not scored in the other."""
ROLES = ("case", "rule", "aside")
"""A clause is about the case at hand, states what holds for every case, or is tone and small talk."""
type TokenRows = Sequence[Sequence[int]]


def _batch_indices(rows: TokenRows) -> Iterator[list[int]]:
    """Yield the indices of rows of similar length, with at most `MAX_BATCH_TOKENS` tokens a batch."""
    batch: list[int] = []
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index])):
        if batch and (len(batch) + 1) * len(rows[index]) > MAX_BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def _add_upper_adapter(model: Any) -> Any:
    """Add LoRA to the upper half of the layers, so that backpropagation skips the lower half."""
    first_layer = model.config.num_hidden_layers // 2
    layers = {
        name: re.search(r"\.(\d+)\.", name) for name, module in model.named_modules() if type(module) is nn.Linear
    }
    targets = [name for name, layer in layers.items() if layer and int(layer[1]) >= first_layer]
    return get_peft_model(model, LoraConfig(r=ADAPTER_RANK, lora_alpha=2 * ADAPTER_RANK, target_modules=targets))


class Verifier(nn.Module):
    """Detects contradiction and entailment between two texts, and classifies clauses.

    Attributes:
        heads: `weight` and `bias` for contradiction, and `role_weight` and `role_bias`. All zeros classify every clause
            as "case", and a new adapter is the identity, so a file that holds only the first head is complete.
    """

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        base = weights.settings["base"]
        self._tokenizer = Vocabulary(base).tokenizer.backend_tokenizer
        self.network = _add_upper_adapter(load_model(AutoModelForSequenceClassification, base))
        config = self.network.config
        self._entailment_index = {label.lower(): index for index, label in config.id2label.items()}["entailment"]
        size, role_count = config.hidden_size, len(ROLES)
        shapes = {"weight": (size,), "bias": (), "role_weight": (size, role_count), "role_bias": (role_count,)}
        self.heads = nn.ParameterDict({key: weights.tensors.get(key, torch.zeros(shapes[key])) for key in shapes})
        if "rank" in weights.settings:
            restore_adapter(self.network, weights)
        self._lock = threading.Lock()
        self.to(get_default_device()).eval()

    def encode_segments(self, segments: Sequence[str]) -> list[int]:
        """Return the token ids of one or two segments."""
        return self._tokenizer.encode(*segments).ids

    def _run_network(self, rows: TokenRows) -> Any:
        return self.network(
            pad_rows(rows, get_default_device()),
            create_padding_mask(rows, get_default_device()),
            output_hidden_states=True,
        )

    def compute_log_odds(self, rows: TokenRows) -> Tensor:
        """Shape (rows,): the log-odds of a contradiction, from the last hidden state of the first token."""
        features = self._run_network(rows).hidden_states[-1][:, 0]
        return (features.float() * self.heads["weight"]).sum(1) + self.heads["bias"]

    def _compute_entailment(self, rows: TokenRows) -> Tensor:
        return self._run_network(rows).logits.float().softmax(-1)[:, self._entailment_index]

    def _pool_states(self, rows: TokenRows) -> Tensor:
        layers, mask = self._run_network(rows).hidden_states, create_padding_mask(rows, get_default_device())
        return (layers[len(layers) * 2 // 3].float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    @torch.no_grad()
    def _map_batches(
        self, function: Callable[[TokenRows], Tensor], inputs: Sequence[Sequence[str]], *, use_adapter: bool
    ) -> Tensor:
        rows = list(map(self.encode_segments, inputs))
        outputs: dict[int, Tensor] = {}
        for batch in _batch_indices(rows):
            raise_if_cancelled()
            with self._lock, autocast(), nullcontext() if use_adapter else self.network.disable_adapter():
                outputs |= zip(batch, function([rows[index] for index in batch]).cpu(), strict=True)
        return torch.stack([outputs[index] for index in range(len(rows))]) if rows else torch.zeros(0)

    def score_pairs(self, pairs: Sequence[TextPair]) -> Tensor:
        """Shape (pairs,): the log-odds of a contradiction. They do not depend on the order within a pair."""

        def score_in_order(ordered: Sequence[TextPair]) -> Tensor:
            return self._map_batches(self.compute_log_odds, [pair.to_segments() for pair in ordered], use_adapter=True)

        pairs = [min(pair, pair.swap_texts()) for pair in pairs]
        scores = score_in_order(pairs)
        indices = ((scores - CONTRADICTION_THRESHOLD).abs() < SECOND_ORDER_MARGIN).nonzero().flatten().tolist()
        scores[indices] = (scores[indices] + score_in_order([pairs[index].swap_texts() for index in indices])) / 2
        return scores

    def detect_contradictions(self, pairs: Sequence[TextPair]) -> list[bool]:
        """Return for each pair whether its texts cannot both be true."""
        return (self.score_pairs(pairs) > CONTRADICTION_THRESHOLD).tolist()

    def detect_entailments(self, pairs: Sequence[tuple[str, str]]) -> list[bool]:
        """Return for each pair whether the second text follows from the first."""
        return (self._map_batches(self._compute_entailment, pairs, use_adapter=False) > ENTAILMENT_THRESHOLD).tolist()

    def embed_clauses(self, clauses: Sequence[str]) -> Tensor:
        """Shape (clauses, hidden size): the mean of the hidden states at two thirds of the network's depth."""
        return self._map_batches(self._pool_states, [(clause,) for clause in clauses], use_adapter=False)

    @torch.no_grad()
    def classify_roles(self, clauses: Sequence[str]) -> list[str]:
        """Return one of `ROLES` for each clause."""
        if not clauses:
            return []
        logits = self.embed_clauses(clauses) @ self.heads["role_weight"].cpu() + self.heads["role_bias"].cpu()
        return [ROLES[index] for index in logits.argmax(1).tolist()]


@cache_with_lock
def _load_from_path(path: Path) -> Verifier:
    return Verifier(Weights.load(path))


def load_verifier(weights: str | Path | None = None) -> Verifier:
    """Load the verifier in the directory `weights`, or the shipped one. The base model is downloaded on first use."""
    return _load_from_path(find_weights_file("verifier", weights))
