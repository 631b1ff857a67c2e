"""Reversers for any task: few-shot generation of reverse hypotheses (step 3) from the user's own rows."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, runtime_checkable

from bnf.errors import InputError
from bnf.runtime.backends import Backend, Prompt, Usage, markdown_to_text
from bnf.runtime.concurrency import raise_if_cancelled

EXAMPLE_COUNT = 5
"""The number of the user's rows that one reversal is shown."""
REVERSAL_PROMPT = """A system is given this context:
{context}

Here are some inputs that it gets:
{examples}

Write one new input of the same kind, in the same form, to which the system might answer: "{aim}"
Do not copy that answer. Reply with the new input only, on one line."""
PARAPHRASE_PROMPT = """Rewrite this message in other words. Keep every fact, number and name, and do not answer it.

{text}

Reply with the rewritten message only, on one line."""
_INPUT_PREFIX = re.compile(r"^(?:new )?input:\s*", re.IGNORECASE)

ReversalRequest = tuple[str, str, int]
"""A context, an adversarial explanation, and a sample number that seeds the generation."""
ReverseFunction = Callable[[str, str, list[str]], str]
"""Maps a context, an adversarial explanation and some of the user's inputs to a new input."""


@runtime_checkable
class Reverser(Protocol):
    """Step 3 of the paper: generates reverse hypotheses from adversarial explanations."""

    name: str

    def reverse(self, requests: Sequence[ReversalRequest]) -> Iterator[tuple[int, str]]:
        """Yield the index of each request and an input that may get its explanation, or else an empty string."""
        ...


class Examples:
    """The variable parts of the user's rows, from which few-shot examples are sampled."""

    def __init__(self, rows: Iterable[tuple[str, str]]) -> None:
        rows = list(dict.fromkeys(rows))
        self._all = list(dict.fromkeys(text for _, text in rows))
        self._by_context: dict[str, list[str]] = defaultdict(list)
        for context, text in rows:
            self._by_context[context].append(text)

    def sample(self, request: ReversalRequest) -> list[str]:
        """Return up to `EXAMPLE_COUNT` texts, those with the same context first. `request` seeds the sample."""
        rng = random.Random(repr(request))
        context_texts = self._by_context.get(request[0], [])
        from_context = rng.sample(context_texts, min(EXAMPLE_COUNT, len(context_texts)))
        from_all = rng.sample(self._all, min(EXAMPLE_COUNT, len(self._all)))
        return list(dict.fromkeys(from_context + from_all))[:EXAMPLE_COUNT]


def _extract_input(reply: str) -> str:
    """Return the first line of `reply`, after any preamble such as "Here is a new input:"."""
    lines = [line for line in markdown_to_text(reply).splitlines() if not line.endswith(":")]
    return _INPUT_PREFIX.sub("", lines[0]).strip('"“” ') if lines else ""


class ChatReverser:
    """Prompts a chat model with some of the user's rows to write one more."""

    def __init__(self, chat: Backend, examples: Examples) -> None:
        self.name, self.usage = chat.name, Usage()
        self.chat, self._examples = chat, examples

    def _build_prompt(self, request: ReversalRequest) -> str:
        context, aim, _ = request
        examples = "\n".join(f"- {' '.join(text.split())}" for text in self._examples.sample(request))
        return REVERSAL_PROMPT.format(context=context, examples=examples, aim=aim)

    def reverse(self, requests: Sequence[ReversalRequest]) -> Iterator[tuple[int, str]]:
        """See `Reverser`."""
        return self._write_inputs(list(map(self._build_prompt, requests)))

    def paraphrase(self, texts: Sequence[tuple[str]]) -> Iterator[tuple[int, str]]:
        """Yield the index of each text, and the same input in other words."""
        return self._write_inputs([PARAPHRASE_PROMPT.format(text=text) for [text] in texts])

    def _write_inputs(self, prompts: Sequence[str]) -> Iterator[tuple[int, str]]:
        for index, reply in self.chat.complete(list(map(Prompt, prompts))):
            self.usage += reply.usage
            yield index, "" if reply.fault else _extract_input(reply.text)


class FunctionReverser:
    """Calls the user's `ReverseFunction`."""

    def __init__(self, function: ReverseFunction, examples: Examples) -> None:
        self.name: str = getattr(function, "__qualname__", type(function).__name__)
        self._function, self._examples = function, examples

    def reverse(self, requests: Sequence[ReversalRequest]) -> Iterator[tuple[int, str]]:
        """See `Reverser`."""
        for index, request in enumerate(requests):
            raise_if_cancelled()
            context, aim, _ = request
            text = self._function(context, aim, self._examples.sample(request)) or ""
            if not isinstance(text, str):
                raise InputError(f"The reverser must return one input as text, or None. It returned {text!r:.200}.")
            yield index, text.strip()
