"""The story model: a causal language model with a LoRA adapter. It defines the title prior P0, and writes stories."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import regex

from bnf import limits
from bnf.errors import InputError
from bnf.runtime.concurrency import cache_with_lock
from bnf.runtime.engines.causal import load_causal
from bnf.runtime.engines.generation import BatchGenerator, Logits
from bnf.runtime.engines.scoring import compute_log_probabilities
from bnf.runtime.loading.weights import Weights, compute_fingerprint, find_weights_file
from bnf.runtime.tokens import Vocabulary
from bnf.text.words import NormalizedText, normalize_text
from bnf.title.migrations import get_writer_kind

MAX_TITLE_TOKENS = 200
WEIGHT_FILES = {"default": "writer", "paper": "story"}
"""The stem of the adapter's file, by kind of writer."""


class TitlePrompts:
    """The opening of both writers' prompts, as token ids. Line breaks in text are removed, so it cannot add a field."""

    def __init__(self, vocabulary: Vocabulary, kind: str = "default") -> None:
        self.vocabulary, self._kind = vocabulary, kind
        self.newline = vocabulary.encode_ids("\n")[-1]

    def encode_line(self, text: str, label: str = "") -> list[int]:
        """Encode `label`, a space, `text` and a line break."""
        return [
            *self.vocabulary.encode_ids(label),
            *self.vocabulary.encode_ids(" " + normalize_text(text).strip()),
            self.newline,
        ]

    def encode_title_prefix(self) -> list[int]:
        """Encode the context in which a title's likelihood is the prior P0."""
        if self._kind == "paper":
            return self.vocabulary.encode_ids("$")
        start = self.vocabulary.tokenizer.bos_token_id
        return ([] if start is None else [start]) + self.vocabulary.encode_ids("Title:")

    def encode_title(self, title: str) -> list[int]:
        """Encode the first line of a prompt."""
        return self.encode_title_prefix() + self.encode_line(NormalizedText.from_text(title).text)


class StoryModel:
    """A base model with the adapter at `path` merged into it."""

    def __init__(self, path: Path) -> None:
        weights = Weights.load(path)
        self.version = compute_fingerprint(path)
        self.base: str = weights.settings["base"]
        self.kind = get_writer_kind(weights)
        self.vocabulary = Vocabulary(self.base)
        self.prompts = TitlePrompts(self.vocabulary, self.kind)
        self.engine = load_causal(path, weights)
        self.generator = BatchGenerator(self.engine)

    @cached_property
    def token_texts(self) -> list[str]:
        """The text of every token, by id."""
        return self.vocabulary.list_pieces()

    def build_logit_mask(self, pattern: str) -> Logits:
        """Return an additive mask that is 0 for the tokens whose text matches `pattern`, and otherwise -inf."""
        allowed = regex.compile(pattern)
        mask = np.full(self.engine.vocabulary_size, -np.inf, np.float32)
        mask[[index for index, text in enumerate(self.token_texts) if allowed.fullmatch(text)]] = 0
        return mask

    def validate_title(self, title: object) -> str:
        """Return `title`, or raise `InputError` if it is blank or exceeds a limit on characters or tokens."""
        text = limits.validate_text(title, "title", limits.MAX_TITLE_LENGTH)
        if not normalize_text(text).strip():
            raise InputError("The title is empty, but for invisible characters.")
        if (count := len(self.prompts.encode_line(text))) > MAX_TITLE_TOKENS:
            raise InputError(f"The title has {count} tokens; the limit is {MAX_TITLE_TOKENS}.")
        return text

    def score_continuations(self, contexts: Sequence[list[int]], texts: Sequence[str]) -> list[list[float]]:
        """Return the log-probability of each token of each text, and of its line break, given its context."""
        rows = [context + self.prompts.encode_line(text) for context, text in zip(contexts, texts, strict=True)]
        return compute_log_probabilities(self.engine, rows, [len(context) for context in contexts])

    def score_priors(self, titles: Sequence[str]) -> list[list[float]]:
        """Return log P0 of each token of each title, and of its line break."""
        return self.score_continuations([self.prompts.encode_title_prefix()] * len(titles), titles)


def get_writer_path(weights: str | Path | None = None, writer: str | None = None) -> Path:
    """Return the adapter of the kind `writer`. None selects the one in the directory `weights`, or else the default."""
    trained = [kind for kind, stem in WEIGHT_FILES.items() if weights and Path(weights, f"{stem}.safetensors").exists()]
    return find_weights_file(WEIGHT_FILES[writer or next(iter(trained), "default")], weights)


@cache_with_lock
def load_story_model(path: Path) -> StoryModel:
    """Load the adapter at `path` once."""
    return StoryModel(path)
