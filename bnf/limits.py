"""Input size limits, with lengths in characters. The server enforces each before any model runs."""

import re
from collections.abc import Iterable
from numbers import Integral

from bnf.errors import InputError

_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")

MAX_TITLE_LENGTH = 300
MAX_SENTENCE_LENGTH = 600
"""One sentence of a story or of an explanation."""
MAX_INPUT_LENGTH = 2_000
"""The variable input of an audit, and its context if a shipped model is audited."""
MAX_CONTEXT_LENGTH = 100_000
"""The context of an audit of any other model, such as a policy."""
MAX_TEXT_LENGTH = 2_000_000
"""A whole text for `check_text`."""
MAX_KEPT_WORDS, MAX_KEPT_WORD_LENGTH = 10_000, 100
MAX_COMMENT_LENGTH = 5_000
MAX_TABLE_ROWS = 1_000_000
MAX_TABLE_BYTES = 500 * 2**20
"""After decompression."""
MAX_IMAGE_BYTES = 100 * 2**20
MAX_IMAGE_PIXELS = 120_000_000
MAX_SEED = 2**63 - 1
"""PyTorch and JSON encoders hold a seed in 64 bits."""

MAX_REQUEST_BYTES = 4 * 2**20
MAX_PAGE_TABLE_BYTES = 20 * 2**20
MAX_RESULT_LENGTH = 2_000_000
"""A result, as the JSON that is stored with its rating."""
MAX_PAGE_TITLES = 2_000
MAX_PAGE_TEXT_LENGTH = 20_000
MAX_PAGE_AUDIT_ROWS = 200
"""The `MAX_PAGE_` limits apply to one request from the web page."""


def reject_lone_surrogates(values: Iterable[object]) -> None:
    """Raise `InputError` for an unpaired surrogate, which JSON can carry but UTF-8 cannot encode."""
    if any(isinstance(text, str) and _LONE_SURROGATE.search(text) for text in values):
        raise InputError("The text holds half of a character, such as an emoji that was cut in two. Remove it.")


def validate_text(text: object, name: str, max_length: int) -> str:
    """Return `text` if it is a non-blank string of at most `max_length` characters. Errors call it `name`."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"The {name} is empty.")
    if len(text) > max_length:
        raise InputError(f"The {name} has {len(text):,} characters; the limit is {max_length:,}.")
    reject_lone_surrogates([text])
    return text


def validate_words(words: object) -> tuple[str, ...]:
    """Return the non-blank entries of `words`, a list of words to keep. A string is one entry."""
    if not isinstance(words, Iterable):
        raise InputError("The kept words must be a list of strings.")
    entries = [words] if isinstance(words, str) else list(words)
    if len(entries) > MAX_KEPT_WORDS:
        raise InputError(f"There are {len(entries):,} kept words; the limit is {MAX_KEPT_WORDS:,}.")
    if not all(isinstance(entry, str) for entry in entries):
        raise InputError("The kept words must be a list of strings.")
    return tuple(validate_text(entry, "kept word", MAX_KEPT_WORD_LENGTH) for entry in entries if entry.strip())


def validate_seed(seed: object) -> int:
    """Return `seed` as an `int`. A browser's number field sends an integer as a float."""
    if isinstance(seed, float) and seed.is_integer():
        seed = int(seed)
    if not isinstance(seed, Integral) or abs(int(seed)) > MAX_SEED:
        raise InputError(f"The seed must be a whole number from -{MAX_SEED} to {MAX_SEED}.")
    return int(seed)


def validate_comment(comment: object) -> str:
    """Return `comment` as a string of at most `MAX_COMMENT_LENGTH` characters, which may be blank."""
    text = "" if comment is None else str(comment)
    if not text.strip():
        return text[:MAX_COMMENT_LENGTH]
    return validate_text(text, "comment", MAX_COMMENT_LENGTH)
