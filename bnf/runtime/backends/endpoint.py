"""The backend for an OpenAI-compatible endpoint.

Requests run as tasks on one background event loop, so that cancelling one closes its socket at once, even if the
server has stalled. Callers stay synchronous.
"""

import asyncio
import json
import os
import random
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx2
import openai

from bnf.errors import ModelError
from bnf.runtime.backends.cleaning import strip_reasoning
from bnf.runtime.backends.interface import BackendOptions, Prompt, Reply, Usage, parse_host
from bnf.runtime.backends.protocol import INTERRUPTED_FINISH_REASONS, REASONING_TOKENS, Completion, Dialect, find_error
from bnf.runtime.concurrency import cache_with_lock, get_last, raise_if_cancelled

POLL_INTERVAL_SECONDS = 0.2
MIN_UPDATE_INTERVAL_SECONDS = 0.05
"""Between two partial replies of a stream. A consumer's work on one costs more CPU time than receiving a token."""
DEADLINE_RESOLUTION = 0.01
"""The fraction of the timeout that must elapse before output reschedules the timer, which is costly per token."""
INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS, MAX_RETRY_AFTER_SECONDS = 0.5, 8, 60
MAX_QUOTED_CHARACTERS = 300
MAX_NAMED_MODELS = 10


@cache_with_lock
def _start_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="bnf-endpoints", daemon=True).start()
    return loop


def _submit_task[T](coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(coroutine, _start_event_loop())


@dataclass(eq=False)
class _RequestError(Exception):
    """A failed request. `status` is None if no usable response arrived."""

    message: str
    status: int | None = None
    retry_after: float | None = None
    completion: Completion | None = None
    """The partial result to return if every retry ends alike."""

    @classmethod
    def from_payload(cls, error: Any) -> "_RequestError":
        """Convert an error object inside a response with status 200."""
        code = str(error.get("code") or error.get("status")) if isinstance(error, dict) else ""
        return cls(json.dumps(error, ensure_ascii=False), int(code) if code.isdecimal() and len(code) == 3 else None)

    @classmethod
    def from_response(cls, response: httpx2.Response) -> "_RequestError":
        """Convert a response with an error status."""
        error = cls(response.text, response.status_code)
        for header, seconds in (("retry-after", 1), ("retry-after-ms", 0.001)):
            with suppress(KeyError, ValueError):
                error.retry_after = min(MAX_RETRY_AFTER_SECONDS, float(response.headers[header]) * seconds)
        return error

    @property
    def is_transient(self) -> bool:
        """Whether a retry may succeed."""
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500


class EndpointBackend:
    """A `Backend` that sends chat completions through the official client."""

    is_seq2seq = False

    def __init__(self, url: str, options: BackendOptions) -> None:
        self._options, self._dialect = options, Dialect()
        self._key = os.environ.get(options.key_variable, "").strip()
        self._queued: dict[asyncio.Timeout, int] = {}
        """The deadline of each request that has had no output yet, and how often it may still be extended."""
        # The client would also send the environment's credentials for OpenAI, and this may be another's server.
        self._headers: dict[str, Any] = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        self._headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.omit
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        self._client = openai.AsyncOpenAI(
            api_key=self._key or "none",
            base_url=parts._replace(path=path, query="", fragment="").geturl(),
            default_query=dict(parse_qsl(parts.query, keep_blank_values=True)),
            timeout=None,
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )
        self.host = parse_host(url)
        self.name: str = options.served_model or unquote(parts.fragment) or self._fetch_model_name()

    def _quote_text(self, text: str) -> str:
        """Redact the key, which some servers repeat in an error that a visitor may see, and truncate."""
        return (text.replace(self._key, "***") if self._key else text)[:MAX_QUOTED_CHARACTERS]

    def _convert_error(self, error: _RequestError) -> ModelError:
        reason = self._quote_text(error.message)
        if error.status is None:
            return ModelError(f"The endpoint gave no answer in {self._options.retries + 1} tries: {reason}")
        advice = {401: f" The key is read from {self._options.key_variable}.", 404: " Does its URL end in /v1?"}
        return ModelError(f"The endpoint answered with status {error.status}: {reason}{advice.get(error.status, '')}")

    @asynccontextmanager
    async def _guard_request(self) -> AsyncIterator[Callable[[], None]]:
        """Apply the timeout and convert the client's errors. The body calls the yielded function on each output.

        A server such as Ollama handles one request at a time, so each finished request restarts the timeout of those
        that have had no output yet. The number of restarts is bounded, so that a lost request still times out.
        """
        clock, timeout = asyncio.get_running_loop().time, self._options.timeout

        def record_output() -> None:
            self._queued.pop(deadline, None)
            if clock() + timeout - (deadline.when() or 0) > DEADLINE_RESOLUTION * timeout:
                deadline.reschedule(clock() + timeout)

        try:
            async with asyncio.timeout(timeout) as deadline:
                self._queued[deadline] = len(self._queued) + self._options.concurrency
                try:
                    yield record_output
                finally:
                    self._queued.pop(deadline, None)
        except TimeoutError as error:
            raise _RequestError(f"it timed out after {timeout:g} seconds.") from error
        except openai.APIStatusError as error:
            raise _RequestError.from_response(error.response) from error
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            raise _RequestError(str(error.__cause__ or "") or str(error)) from error
        except openai.APIError as error:
            raise _RequestError.from_payload(error.body) from error
        for other, extension_count in self._queued.items():
            if extension_count and not other.expired():
                self._queued[other] -= 1
                other.reschedule(clock() + timeout)

    async def _retry_request[T](self, send: Callable[[], Awaitable[T]]) -> T:
        """Call `send` until it succeeds, with exponential backoff after each transient error."""
        for attempt in range(self._options.retries):
            try:
                return await send()
            except _RequestError as error:
                if not error.is_transient:
                    raise
                backoff = min(INITIAL_BACKOFF_SECONDS * 2**attempt, MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1)
                await asyncio.sleep(error.retry_after or backoff)
        return await send()

    def _fetch_model_name(self) -> str:
        async def fetch_listing() -> httpx2.Response:
            async with self._guard_request():
                return await self._client.get("/models", cast_to=httpx2.Response, options={"headers": self._headers})

        advice = "Add the model's name to the URL, as in /v1#NAME."
        try:
            [(_, response)] = self._run_tasks([self._retry_request(fetch_listing)])
        except _RequestError as error:
            raise ModelError(f"{self._convert_error(error)} {advice * (error.status == 404)}".strip()) from error
        try:
            [name, *others] = [str(model["id"]) for model in response.json()["data"]]
        except (ValueError, LookupError, TypeError) as error:
            raise ModelError(f"The endpoint lists no model: {self._quote_text(response.text)} {advice}") from error
        if others:
            names = ", ".join([name, *others][:MAX_NAMED_MODELS])
            raise ModelError(f"The endpoint lists {len(others) + 1} models, among them {names}. {advice}")
        return name

    async def _send_request(self, body: dict[str, Any], on_text: Callable[[str], None] | None) -> Completion:
        """Send one request. A server may answer a streaming request with a whole body."""
        completion, payload = Completion(), ""
        async with self._guard_request() as record_output:
            chunks = await self._client.post(
                "/chat/completions",
                body=body,
                cast_to=object,
                options={"headers": self._headers},
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            try:
                async with chunks:
                    if "event-stream" not in chunks.response.headers.get("content-type", ""):
                        payload = (await chunks.response.aread()).decode(errors="replace")
                        _add_payload(completion, json.loads(payload))
                    else:
                        async for chunk in chunks:
                            record_output()
                            _add_payload(completion, chunk)
                            if on_text:
                                on_text(completion.content)
                        if not completion.finish_reason:
                            raise _RequestError("its stream ended before the reply did.")
                if not completion.has_choice:
                    raise ValueError("The response has no choices.")
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                quoted = self._quote_text(payload or str(error))
                raise ModelError(f"The endpoint's answer is no chat completion: {quoted}") from error
        return completion

    async def _request_reply(self, prompt: Prompt, on_text: Callable[[str], None] | None = None) -> Reply:
        """Request a reply, adapting the dialect until the endpoint accepts it and the model has room to reason."""
        prompt = replace(prompt, max_tokens=self._options.max_tokens or prompt.max_tokens)
        dialect, usage = self._dialect, Usage()

        async def send() -> Completion:
            nonlocal usage
            usage += Usage(requests=1)
            completion = await self._send_request(dialect.build_body(self.name, prompt, stream=bool(on_text)), on_text)
            usage += completion.usage
            if completion.finish_reason in INTERRUPTED_FINISH_REASONS:
                raise _RequestError(completion.finish_reason, completion=completion)
            return completion

        while True:
            try:
                completion = await self._retry_request(send)
            except _RequestError as error:
                is_rejected = error.status in (400, 403, 422)
                if partial := error.completion or (is_rejected and Completion.from_rejection(error.message)):
                    completion = replace(partial, refusal=self._quote_text(partial.refusal))
                elif is_rejected and (adapted := dialect.adapt_to_error(error.message)) != dialect:
                    dialect = adapted
                    continue
                else:
                    raise self._convert_error(error) from error
            if self._options.max_tokens or dialect.reasoning_tokens or not completion.is_cut_off_by_reasoning():
                break
            dialect = replace(dialect, reasoning_tokens=REASONING_TOKENS)
        # A concurrent request may have found that the model reasons.
        self._dialect = replace(dialect, reasoning_tokens=dialect.reasoning_tokens or self._dialect.reasoning_tokens)
        return completion.to_reply(dialect.get_token_limit(prompt), usage)

    def _run_tasks[T](self, coroutines: Iterable[Coroutine[Any, Any, T]]) -> Iterator[tuple[int, T]]:
        """Run up to `concurrency` at once. After a failure none is started, but those under way are still yielded."""
        unstarted, failure = enumerate(coroutines), None
        running: dict[Future[T], int] = {}
        try:
            while True:
                raise_if_cancelled()
                free_slots = 0 if failure else self._options.concurrency - len(running)
                running |= {_submit_task(coroutine): index for index, coroutine in islice(unstarted, free_slots)}
                if not running:
                    break
                for future in wait(running, POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done:
                    index = running.pop(future)
                    if future.exception():
                        failure = failure or future.exception()
                    else:
                        yield index, future.result()
        finally:
            for future in running:
                future.cancel()
        if failure:
            raise failure

    def complete(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, Reply]]:
        """See `Backend`."""
        return self._run_tasks(map(self._request_reply, prompts))

    def complete_unbatched(self, prompt: Prompt) -> Reply:
        """See `Backend`."""
        return get_last(self.complete([prompt]))[1]

    def stream(self, prompt: Prompt) -> Generator[Reply]:
        """See `Backend`. A slow consumer skips to the latest text."""
        latest, has_changed = "", threading.Event()

        def store_text(text: str) -> None:
            nonlocal latest
            latest = text
            if text and not has_changed.is_set():
                has_changed.set()

        future = _submit_task(self._request_reply(prompt, store_text))
        future.add_done_callback(lambda _: has_changed.set())
        try:
            while not future.done():
                raise_if_cancelled()
                if has_changed.wait(POLL_INTERVAL_SECONDS):
                    has_changed.clear()
                    yield Reply(strip_reasoning(latest), is_partial=True)
                    wait([future], MIN_UPDATE_INTERVAL_SECONDS)
            yield future.result()
        finally:
            future.cancel()


def _add_payload(completion: Completion, payload: Any) -> None:
    if error := find_error(payload):
        raise _RequestError.from_payload(error)
    completion.add_payload(payload)
