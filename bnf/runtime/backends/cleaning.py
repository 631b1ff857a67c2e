"""Removal of a model's reasoning and Markdown from its reply."""

import re

from markdown_it import MarkdownIt

_TAG = r"(?:think|thinking|thought|reasoning)"
_REASONING_STARTS = (
    rf"<{_TAG}>",
    r"\[THINK\]",  # Mistral
    r"<\|channel>",  # Gemma
    r"<\|channel\|>(?!final)",  # Harmony
    r"^(?-i:analysis(?=[A-Z]))",  # Harmony, decoded without special tokens
)
_REASONING_ENDS = (
    rf"</{_TAG}>",
    r"\[/THINK\]",
    r"<channel\|>",
    r"<\|channel\|>final.*?<\|message\|>",
    "assistantfinal",
)
REASONING_START = re.compile("|".join(_REASONING_STARTS), re.IGNORECASE)
_REASONING_END = re.compile("|".join(_REASONING_ENDS), re.IGNORECASE)
_END_OF_TURN = re.compile(r"<\|(?:return|end)\|>|<turn\|>")
_BOXED = re.compile(r"(?:\$+|\\[\[(])?\s*\\boxed\{(?:\\\w+\{)?([^{}]*)\}+\s*(?:\$+|\\[\])])?")
_MARKDOWN = MarkdownIt("commonmark", {"html": False})


def strip_reasoning(reply: str) -> str:
    """Return the text after the model's reasoning, whose opening or closing marker may be missing."""
    answer = REASONING_START.split(_REASONING_END.split(reply)[-1])[0]
    return _END_OF_TURN.split(answer)[0].strip()


def markdown_to_text(markdown: str) -> str:
    """Return the rendered text, with one line for each paragraph, heading or list item."""
    lines = []
    for block in _MARKDOWN.parse(_BOXED.sub(r" (\1)", markdown)):
        pieces = block.children or [block]
        texts = ["\n" if piece.type.endswith("break") else piece.content for piece in pieces]
        lines.append("".join(texts).strip())
    return "\n".join(filter(None, lines))
