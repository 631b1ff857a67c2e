"""Whole texts: extract the prose of plain text or Markdown, check it by sentence, and map the findings to the source.

Markdown is parsed by pulldown-cmark. A finding is kept only if it is one unbroken range of prose in the source, so
that applying it changes no markup, code, address or line break.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import pyromark
import regex
from pyromark import Options

from bnf import limits
from bnf.runtime.concurrency import raise_if_cancelled
from bnf.title.results import TextCheck, Word

SENTENCE_BATCH_SIZE = 16
CODE_PLACEHOLDER = "code"
"""What the model reads in place of inline code, a formula or an autolink."""
_OPTIONS = (
    Options.ENABLE_TABLES | Options.ENABLE_FOOTNOTES | Options.ENABLE_STRIKETHROUGH | Options.ENABLE_TASKLISTS
    | Options.ENABLE_HEADING_ATTRIBUTES | Options.ENABLE_MATH | Options.ENABLE_GFM | Options.ENABLE_WIKILINKS
    | Options.ENABLE_YAML_STYLE_METADATA_BLOCKS | Options.ENABLE_PLUSES_DELIMITED_METADATA_BLOCKS
)  # fmt: skip
_INLINE_TAGS = ("Emphasis", "Strong", "Strikethrough", "Link")
_CODE_ELEMENT = regex.compile(r"<(/?)(?:code|kbd|pre|samp|script|style|tt|var)\b", regex.IGNORECASE)
_INDENTED_LINE = regex.compile(
    r"""(?m)^(?: {4}|\t)[ \t]*+(?=\S)(?P<sentence>["“‘']?\p{Lu}[\p{Ll}'’]*[,.!?]?[ "”]+\p{L})?"""
)
_SENTENCE_BREAK = regex.compile(
    r"""
      (?<= [.!?…] ["”’')]? ) (?<! \b (?: Mrs? | Ms | Dr | St | Prof | vs | e\.g | i\.e | \p{Lu} ) \. )
      (?! (?<=["”’]) \s+ \p{Ll} ) \s+  # Not before the tag of a quotation, such as "he said".
    | \n\n+
    | \n (?=\p{Lu}) (?<= ^ .{1,40} \n )  # After a short line, such as a heading or a verse.
    """,
    regex.VERBOSE | regex.MULTILINE,
)
_WINDOW = regex.compile(rf"(?<!\S)\S(?:.{{0,{limits.MAX_SENTENCE_LENGTH - 2}}}\S)?(?!\S)", regex.DOTALL)
"""Whole words, up to the length that the check takes."""
_CODE_TOKEN = regex.compile(
    r"\{[{%].*?[}%]\}|(?<!\S)(?=[(\"]?[-.:]+\w|\S*?(?:[/\\_=<>{}$%^|~@#]|\w[.:(\[][\w)]|\p{Ll}\p{Lu}))\S+"
)
"""Code without backticks: a template tag, an option, a path, an address, a call or a camelCase name."""


def _get_event_name(event: Any) -> tuple[str, Any]:
    """Return the variant and the payload of a Rust enum, which pyromark gives as a string or a one-item dict."""
    return (event, None) if isinstance(event, str) else next(iter(event.items()))


def _prepare_source(text: str, markdown: bool | None) -> bytes:
    """Return what the parser reads. It has the length of `text` in characters."""
    source = regex.sub(r"\r(?!\n)", "\n", text)
    if markdown is None:
        is_sentence = [bool(match["sentence"]) for match in _INDENTED_LINE.finditer(source)]
        markdown = sum(is_sentence) <= len(is_sentence) / 2
    if not markdown:  # With any character in its first column, an indented line is a paragraph.
        source = _INDENTED_LINE.sub(lambda match: "," + match[0][1:], source)
    return source.encode()


def extract_prose(text: str, markdown: bool | None = None) -> tuple[str, list[int]]:
    """Return the prose of `text`, and each character's offset in `text`, which is -1 if it may not be edited."""
    position = len(text) - len(text.removeprefix("\ufeff"))
    source, byte_position = _prepare_source(text[position:], markdown), 0
    parts: list[str] = []
    offsets: list[int] = []
    in_code_block = in_code_element = in_link_label = False
    for event, byte_range in pyromark.events_with_range(source.decode(), options=_OPTIONS):
        (name, payload), part = _get_event_name(event), ""
        if name in ("Start", "End"):
            tag, attributes = _get_event_name(payload)
            if tag == "Link":  # The text of any other kind of link is also its target.
                in_link_label = name == "Start" and attributes["link_type"] not in ("Inline", "Reference")
            elif tag not in _INLINE_TAGS:
                is_code = tag == "CodeBlock" or (tag == "MetadataBlock" and byte_range["start"] == 0)
                part, in_code_block, in_code_element = "\n\n", is_code and name == "Start", False
        elif name == "InlineHtml":
            element = _CODE_ELEMENT.match(payload)
            in_code_element = not element[1] if element else in_code_element
            part = "" if element else " "
        elif name in ("SoftBreak", "HardBreak"):
            part = "\n"
        elif name in ("Code", "InlineMath", "DisplayMath") or (name == "Text" and in_code_element):
            part = CODE_PLACEHOLDER
        elif name == "Text" and not in_code_block:
            part = payload
            # An entity such as &amp; differs from its source.
            if not in_link_label and source[byte_range["start"] : byte_range["end"]] == payload.encode():
                position += len(source[byte_position : byte_range["start"]].decode())
                byte_position = byte_range["start"]
                parts.append(text[position : position + len(payload)])
                offsets += range(position, position + len(payload))
                continue
        parts.append(part)
        offsets += [-1] * len(part)
    return "".join(parts), offsets


def split_sentences(prose: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and the text of each sentence that has a letter. An overlong one is split between words."""
    start = 0
    for separator in _SENTENCE_BREAK.finditer(prose + "\n\n"):
        for window in _WINDOW.finditer(prose[start : separator.start()]):
            if regex.search(r"\p{L}", window[0]):
                yield start + window.start(), window[0]
        start = separator.end()


def _map_findings(check: TextCheck, offsets: list[int]) -> Iterator[Word]:
    """Yield the editable flagged words of a sentence, moved to the source by its characters' `offsets`."""
    code = [match.span() for match in _CODE_TOKEN.finditer(check.text)] if check.flagged else []
    for word in check.flagged:
        start, end = offsets[word.start], offsets[word.start] + len(word.text)
        is_unbroken = start >= 0 and offsets[word.start : word.end] == list(range(start, end))
        if is_unbroken and "\n" not in word.text and not any(word.start < b and a < word.end for a, b in code):
            yield replace(word, start=start, end=end)


def check_document(
    check_batch: Callable[[Sequence[str], Sequence[str]], Sequence[TextCheck]],
    text: str,
    words: Iterable[str] = (),
    markdown: bool | None = None,
) -> Iterator[tuple[TextCheck, float]]:
    """Yield the result so far and the fraction of sentences done, before each batch and at the end.

    `check_batch` takes sentences and the kept `words`. Each yielded result shares one growing list of findings.
    """
    if not isinstance(text, str) or text.strip():  # A blank document is valid.
        limits.validate_text(text, "text", limits.MAX_TEXT_LENGTH)
    words, result = limits.validate_words(words), TextCheck(text, [])
    prose, offsets = extract_prose(text, markdown)
    sentences = list(split_sentences(prose))
    for index, batch in enumerate(batched(sentences, SENTENCE_BATCH_SIZE)):
        yield result, index * SENTENCE_BATCH_SIZE / len(sentences)
        raise_if_cancelled()
        checks = check_batch([sentence for _, sentence in batch], words)
        for (start, sentence), check in zip(batch, checks, strict=True):
            result.words.extend(_map_findings(check, offsets[start : start + len(sentence)]))
    yield result, 1.0
