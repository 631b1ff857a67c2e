"""Thread-safe tokenization, and padding of token rows."""

import re
from collections.abc import Sequence
from functools import cached_property

import torch
from jinja2 import TemplateError
from tokenizers import Encoding, Tokenizer

from bnf.errors import ModelError
from bnf.runtime.loading.hub import load_tokenizer

IGNORE_INDEX = -100
"""The label that cross-entropy ignores."""


def configure_for_plain_text(tokenizer: Tokenizer) -> Tokenizer:
    """Disable padding and truncation, and encode the text of a special token as ordinary text."""
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer


class Vocabulary:
    """A model's tokenizer that is never reconfigured after loading, so threads can share it."""

    def __init__(self, name: str) -> None:
        self.tokenizer = load_tokenizer(name)
        self._backend = configure_for_plain_text(self.tokenizer.backend_tokenizer)
        # SentencePiece also holds its special tokens as ordinary pieces. A space after the first character breaks them.
        starts = {f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in self.tokenizer.all_special_tokens}
        self._special_starts = re.compile("|".join(starts) or "(?!)")

    def encode(self, text: str, *, add_special_tokens: bool = False) -> Encoding:
        """Tokenize `text`. `add_special_tokens` adds those that the model expects around a whole input."""
        return self._backend.encode(text, add_special_tokens=add_special_tokens)

    def encode_ids(self, text: str, *, add_special_tokens: bool = False) -> list[int]:
        """Return the token ids of `encode`."""
        text = self._special_starts.sub(r"\g<0> ", text) if add_special_tokens else text
        return self.encode(text, add_special_tokens=add_special_tokens).ids

    @cached_property
    def _template_tokenizer(self) -> Tokenizer:
        """A copy that reads special-token text as special tokens. It sees only the chat template's own text."""
        return Tokenizer.from_str(self._backend.to_str())

    def encode_chat(
        self, messages: Sequence[dict[str, str]], *, add_special_tokens: bool, **template_options: bool
    ) -> list[int]:
        """Encode a conversation up to the model's reply. With no chat template, the messages are concatenated."""
        contents = [message["content"] for message in messages]
        if not self.tokenizer.chat_template:
            return self.encode_ids("\n\n".join(contents), add_special_tokens=add_special_tokens)
        placeholders = [message | {"content": f"\0{index}\0"} for index, message in enumerate(messages)]
        try:
            rendered = self.tokenizer.apply_chat_template(
                placeholders, add_generation_prompt=True, tokenize=False, **template_options
            )
        except TemplateError as error:
            raise ModelError(f"The model's chat template rejects the conversation: {error}") from error
        ids = []
        for position, part in enumerate(rendered.split("\0")):
            if position % 2:
                ids += self.encode_ids(contents[int(part)])
            else:
                ids += self._template_tokenizer.encode(part, add_special_tokens=False).ids
        return ids

    def decode(self, ids: Sequence[int], *, keep_special: bool = False) -> str:
        """Return the text of `ids`, without special tokens unless `keep_special`."""
        return self._backend.decode(ids, skip_special_tokens=not keep_special)

    @cached_property
    def _special_token_pattern(self) -> re.Pattern[str]:
        added = self._backend.get_added_tokens_decoder().values()
        return re.compile("|".join(re.escape(token.content) for token in added if token.special))

    def remove_special_tokens(self, text: str) -> str:
        """Remove the special tokens from `text` that was decoded with `keep_special`."""
        return self._special_token_pattern.sub("", text)

    def list_pieces(self) -> list[str]:
        """Return the text of every token, indexed by id."""
        anchor = self.encode_ids("a")  # SentencePiece drops the space that opens a text.
        texts = self._backend.decode_batch([[*anchor, index] for index in range(self._backend.get_vocab_size())])
        return [text.removeprefix(self.decode(anchor)) for text in texts]


def pad_rows(rows: Sequence[Sequence[float]], device: torch.device, fill: int = 0) -> torch.Tensor:
    """Return a tensor of shape (rows, longest), padded on the right with `fill`."""
    width = max(map(len, rows))
    return torch.tensor([[*row, *[fill] * (width - len(row))] for row in rows], device=device)


def create_padding_mask(rows: Sequence[Sequence[int]], device: torch.device) -> torch.Tensor:
    """Return the attention mask for `pad_rows`: 1 for a token, and 0 for padding."""
    return pad_rows([[1] * len(row) for row in rows], device)
