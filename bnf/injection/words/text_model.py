"""The forward half of the round trip: a text's tokens, the model's hidden states F(x), and the prior P0."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from bnf.errors import InputError
from bnf.injection.hooks import MODEL_OUTPUT, read_layers
from bnf.runtime.engines.generation import Logits
from bnf.runtime.engines.scoring import ForwardOutput, ScoringEngine, gather_log_probabilities, iter_forward_outputs
from bnf.runtime.tokens import configure_for_plain_text, create_padding_mask, pad_rows
from bnf.text import lexicon
from bnf.text.words import Span

MAX_TOKENS = 1024
"""Per text. It bounds the memory for a causal model's predictions."""
RESERVED_TOKENS = 8
"""For a candidate that has more tokens than the word that it replaces."""
UNKNOWN_WORD_PROBABILITY = 0.01
ALPHABET_SIZE = 28
"""The letters, the apostrophe and the end of a word."""


class PromptAffixes(NamedTuple):
    """The token ids before and after a text, and the string `lead` that is prepended to it, such as a space."""

    before: list[int]
    after: list[int]
    lead: str = ""


class TokenizedText(NamedTuple):
    """Token ids and their character spans. Affix tokens have empty spans at the start or end of the text."""

    ids: list[int]
    spans: list[Span]

    def find_token_range(self, word: Span) -> range:
        """Return the indices of a word's tokens. A word that the tokenizer drops gets the nearest token."""
        start = min(bisect_right(self.spans, word.start, key=lambda span: span.end), len(self.ids) - 1)
        stop = bisect_left(self.spans, word.end, key=lambda span: span.start)
        return range(start, max(stop, start + 1))


class TextOutput(NamedTuple):
    """The model's output for one text."""

    states: NDArray[np.float32]
    """Shape (tokens, features), with the layers concatenated."""
    predictions: dict[int, Logits]
    """By position, the log-distribution of the token there. An encoder has none."""
    log_prior: NDArray[np.float64]
    """Shape (tokens,), and zero where there is no prediction."""


def compute_unigram_log_prior(word: str) -> float:
    """Return log P0 under an encoder: a mixture of English word frequency and uniformly random letters."""
    unknown = math.log(UNKNOWN_WORD_PROBABILITY) - (len(word) + 1) * math.log(ALPHABET_SIZE)
    if not (zipf := lexicon.get_zipf(word)):
        return unknown
    known = math.log(1 - UNKNOWN_WORD_PROBABILITY) + (zipf - lexicon.ZIPF_OFFSET) * math.log(10)
    return float(np.logaddexp(known, unknown))


class TextModel:
    """A frozen model with its tokenizer. Thread-safe."""

    def __init__(
        self,
        engine: ScoringEngine,
        encode: Callable[[str], Encoding],
        affixes: PromptAffixes,
        layers: Sequence[int],
        *,
        causal: bool,
        max_tokens: int = MAX_TOKENS,
    ) -> None:
        """`encode` must add no special tokens. A `causal` model predicts each token, and so is its own prior."""
        self.engine, self._encode, self.affixes, self.layers, self.causal = engine, encode, affixes, layers, causal
        self.max_tokens = min(max_tokens, MAX_TOKENS) - RESERVED_TOKENS
        self.encode_word: Callable[[str], list[int]] = lru_cache(maxsize=200_000)(lambda word: encode(word).ids)

    def tokenize(self, text: str) -> TokenizedText:
        """Return the tokens of `text` between the affixes."""
        before, after, lead = self.affixes
        encoding = self._encode(lead + text)
        spans = [Span(max(0, start - len(lead)), max(0, end - len(lead))) for start, end in encoding.offsets]
        spans = [Span(0, 0)] * len(before) + spans + [Span(len(text), len(text))] * len(after)
        return TokenizedText(before + encoding.ids + after, spans)

    def run_forward(self, texts: Sequence[TokenizedText]) -> Iterator[tuple[int, TextOutput]]:
        """Yield each text's index and output, in any order."""
        start, rows = len(self.affixes.before), [text.ids for text in texts]
        if (token_count := max(map(len, rows), default=0)) > self.max_tokens:
            raise InputError(f"A text has {token_count:,} tokens; the limit is {self.max_tokens:,}. Split it up.")
        prediction_counts = [len(row) - start + 1 if self.causal else 0 for row in rows]
        for index, output in iter_forward_outputs(self.engine, rows, prediction_counts, self.layers):
            predictions = output.predictions[:-1]  # The last is for the position after the row.
            log_prior = np.zeros(len(rows[index]))
            if self.causal:
                log_prior[start:] = gather_log_probabilities(predictions, rows[index][start:])
            states = np.concatenate(list(output.states), axis=-1)
            yield index, TextOutput(states, dict(enumerate(predictions, start)), log_prior)


class _HookedEngine:
    """A `ScoringEngine` that reads the hidden states of `layer` of a Hugging Face model through a forward hook."""

    def __init__(self, model: Any, layer: str) -> None:
        self.model, self.layer = model, layer

    @torch.no_grad()
    def run(
        self, rows: Sequence[Sequence[int]], prediction_counts: Sequence[int], layers: Sequence[int] = ()
    ) -> list[ForwardOutput]:
        """See `ScoringEngine`. `layers` is ignored."""
        cpu = torch.device("cpu")
        ids, mask = pad_rows(rows, cpu), create_padding_mask(rows, cpu)
        layer_names = [self.layer, MODEL_OUTPUT] if any(prediction_counts) else [self.layer]
        outputs = read_layers(self.model, layer_names, input_ids=ids, attention_mask=mask)
        states = outputs[self.layer].cpu()  # (rows, tokens, features)
        if states.ndim != 3 or states.shape[:2] != ids.shape:
            raise InputError(
                f"The layer {self.layer!r} gives an output of shape {list(states.shape)}, which is not one vector for "
                "each token. Choose the embeddings or a transformer block."
            )
        results = []
        for index, (row, count) in enumerate(zip(rows, prediction_counts, strict=True)):
            predictions = []
            if count:
                logits = outputs[MODEL_OUTPUT][index, len(row) - count : len(row)]
                predictions = list(logits.log_softmax(-1).cpu().numpy())
            results.append(ForwardOutput(predictions, states[None, index, : len(row)].numpy()))
        return results


def _copy_tokenizer(tokenizer: Any) -> Tokenizer:
    """Return a copy, so that neither the caller's settings nor ours affect the other."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError("The tokenizer must be a fast Hugging Face tokenizer, such as AutoTokenizer gives.")
    return configure_for_plain_text(Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()))


def _find_affixes(tokenizer: Any, backend: Tokenizer, *, causal: bool) -> PromptAffixes:
    """Return the tokenizer's special tokens. A causal model needs a prefix from which to predict the first word."""
    probe = backend.encode("a")
    indices = [index for index, special in enumerate(probe.special_tokens_mask) if not special]
    before, after = probe.ids[: indices[0]], probe.ids[indices[-1] + 1 :]
    if causal and not before:
        starts = [tokenizer.bos_token_id, tokenizer.eos_token_id, *backend.encode("\n").ids]
        before = [next(token for token in starts if token is not None)]
    return PromptAffixes(before, after)


def create_text_model(model: Any, tokenizer: Any, layer: str) -> TextModel:
    """Treat `model` as causal if it can generate text, and otherwise as an encoder."""
    if not hasattr(model, "get_input_embeddings"):
        raise InputError("With a tokenizer, the model must be a Hugging Face text model.")
    if model.config.is_encoder_decoder and hasattr(model.base_model, "decoder"):
        raise InputError("This model has an encoder and a decoder. Inject `model.get_encoder()` instead.")
    backend = _copy_tokenizer(tokenizer)
    if backend.get_vocab_size() > len(model.get_input_embeddings().weight):
        raise InputError("The tokenizer has more tokens than the model. Are they from the same checkpoint?")
    causal = model.can_generate()
    positions = getattr(model.config, "max_position_embeddings", None) or tokenizer.model_max_length
    return TextModel(
        _HookedEngine(model, layer),
        lambda text: backend.encode(text, add_special_tokens=False),
        _find_affixes(tokenizer, backend, causal=causal),
        layers=[0],
        causal=causal,
        max_tokens=min(positions, tokenizer.model_max_length),
    )
