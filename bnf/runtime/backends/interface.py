"""The interface that every backend implements: prompts in, text out."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, runtime_checkable
from urllib.parse import urlsplit

from bnf.errors import InputError

CUT_OFF, REFUSED = "cut off", "refused"


def parse_host(model: str) -> str | None:
    """Return the host of `model` if it is a URL, and None if it is a Hub id or a directory."""
    if not model.lower().startswith(("http://", "https://")):
        return None
    with suppress(ValueError):
        parts = urlsplit(model)
        if parts.hostname and parts.port != 0:  # Reading `port` validates it.
            return parts.hostname
    raise InputError("The endpoint's URL has no valid host and port. An example is http://127.0.0.1:8000/v1.")


@dataclass(frozen=True)
class BackendOptions:
    """Connection settings and limits. A local model uses only `max_tokens` and `allow_int8`."""

    served_model: str | None = None
    """The model's name at an endpoint. It defaults to the URL's fragment, or else to the only model listed."""
    timeout: float = 60
    """Seconds without any output from the endpoint."""
    retries: int = 5
    concurrency: int = 8
    """The number of simultaneous requests in one call of `Backend.complete`."""
    max_tokens: int | None = None
    """A fixed limit on each reply, reasoning included. It overrides `Prompt.max_tokens`."""
    key_variable: str = "BNF_API_KEY"
    """The environment variable that holds the bearer token."""
    allow_int8: bool = False
    """Whether a local model may run on the 8-bit engine, which is faster on a CPU and has a shorter context."""


@dataclass(frozen=True)
class Prompt:
    """A conversation that ends with a user message, and the sampling settings for its reply."""

    user: str
    system: str = ""
    examples: tuple[tuple[str, str], ...] = ()
    """Earlier turns, as (user, assistant) pairs."""
    max_tokens: int | None = None
    """The expected maximum length of the reply. The backend raises it for a model that reasons first."""
    temperature: float = 0
    """0 is greedy decoding."""
    top_p: float = 1
    seed: int = 0
    allow_reasoning: bool = True
    """False asks the model to reply without reasoning first, where it has such a switch."""

    def to_messages(self) -> list[dict[str, str]]:
        """Return the conversation in the chat-completions format."""
        turns = [("system", self.system)] if self.system else []
        for user, assistant in self.examples:
            turns += [("user", user), ("assistant", assistant)]
        return [{"role": role, "content": content} for role, content in [*turns, ("user", self.user)]]


@dataclass(frozen=True)
class Usage:
    """Request and token counts. At an endpoint, `requests` includes retries."""

    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.requests + other.requests,
            self.prompt_tokens + other.prompt_tokens,
            self.completion_tokens + other.completion_tokens,
        )


@dataclass(frozen=True)
class Reply:
    """A model's text for one prompt, without its reasoning."""

    text: str
    usage: Usage = Usage()
    fault: str = ""
    """Why `text` is not a complete reply. It starts with `CUT_OFF` or `REFUSED`."""
    is_partial: bool = False
    """True for each reply of a stream but the last. A partial reply has no `usage` or `fault`."""


@runtime_checkable
class Backend(Protocol):
    """A thread-safe chat or seq2seq model.

    A failure that concerns one prompt gives a `Reply` with a `fault`. Any other raises `ModelError`.
    """

    name: str
    is_seq2seq: bool
    host: str | None
    """The host that receives the prompts, or None if they stay in this process."""

    def stream(self, prompt: Prompt) -> Generator[Reply]:
        """Yield the whole text so far as it grows; a retry restarts it. Closing the generator cancels the request."""
        ...

    def complete(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, Reply]]:
        """Yield each prompt's index and final reply, in order of completion."""
        ...

    def complete_unbatched(self, prompt: Prompt) -> Reply:
        """Return the greedy reply that the model's owner would get: outside any batch, in the saved precision."""
        ...
