"""The chat-completions wire format, and the ways in which servers differ in it."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from bnf.runtime.backends.cleaning import REASONING_START, strip_reasoning
from bnf.runtime.backends.interface import CUT_OFF, REFUSED, Prompt, Reply, Usage

REPLY_TOKENS = 512
REASONING_TOKENS = 16_384
"""The token limit for a model that has used up a smaller one while reasoning."""
OPTIONAL_PARAMETERS = ("chat_template_kwargs", "reasoning_effort", "stream_options", "seed", "top_p", "temperature")
"""Each is omitted once a server has rejected it by name. The least standard come first."""
INTERRUPTED_FINISH_REASONS = ("error", "abort")
_LIMIT_TOO_HIGH = re.compile(r"context (length|window|size)|too (large|long)|at most|(less|greater) than", re.I)
_LIMIT_REACHED = re.compile(r"output limit was reached", re.IGNORECASE)
_FILTERED = re.compile(r"content.?(filter|policy|management)|usage polic|moderation|invalid_prompt", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """The request parameters that an endpoint accepts. They are learnt from its errors, not from a model's name."""

    limit_parameter: str = "max_tokens"
    omitted_parameters: frozenset[str] = frozenset()
    reasoning_tokens: int = 0
    """The token limit in use since the model was seen to reason; 0 before that."""

    def get_token_limit(self, prompt: Prompt) -> int:
        """Return the token limit to request for `prompt`."""
        return self.reasoning_tokens or prompt.max_tokens or REPLY_TOKENS

    def build_body(self, model: str, prompt: Prompt, *, stream: bool) -> dict[str, Any]:
        """Return the JSON body of the request for `prompt`."""
        body = {"model": model, "messages": prompt.to_messages(), "stream": stream, "temperature": prompt.temperature}
        body[self.limit_parameter] = self.get_token_limit(prompt)
        if prompt.temperature:
            body |= {"top_p": prompt.top_p, "seed": prompt.seed}
        if stream:
            body["stream_options"] = {"include_usage": True}
        if not prompt.allow_reasoning:  # vLLM and llama.cpp read the first; Ollama and OpenAI read the second.
            body |= {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}
        return {name: value for name, value in body.items() if name not in self.omitted_parameters}

    def adapt_to_error(self, message: str) -> "Dialect":
        """Return a dialect that avoids the error `message`, or this one if no change would."""
        for name in OPTIONAL_PARAMETERS:
            if name in message and name not in self.omitted_parameters:
                return replace(self, omitted_parameters=self.omitted_parameters | {name})
        if _LIMIT_TOO_HIGH.search(message):
            can_shrink = self.reasoning_tokens > REPLY_TOKENS
            return replace(self, reasoning_tokens=self.reasoning_tokens // 2) if can_shrink else self
        return replace(self, limit_parameter="max_completion_tokens") if "max_tokens" in message else self


def _extract_text(content: Any) -> str:
    """`content` is a string, null, or a list of parts, of which some may be reasoning."""
    if isinstance(content, list):
        parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in content]
        return "".join(part["text"] for part in parts if part.get("type", "text") in ("text", "output_text"))
    return str(content or "")


def find_error(payload: dict[str, Any]) -> Any:
    """Return the error that a response with status 200 carries at its top level or in its choice, if any."""
    [choice, *_] = payload.get("choices") or [{}]
    return payload.get("error") or choice.get("error")


@dataclass
class Completion:
    """One response, accumulated from a whole body or from the chunks of a stream."""

    content: str = ""
    refusal: str = ""
    finish_reason: str | None = None
    has_choice: bool = False
    has_reasoning: bool = False
    usage: Usage = field(default_factory=Usage)

    @classmethod
    def from_rejection(cls, message: str) -> "Completion | None":
        """Return the completion that an error `message` stands for, if it concerns one prompt only."""
        if _FILTERED.search(message):
            return cls(refusal=message)
        return cls(finish_reason="length") if _LIMIT_REACHED.search(message) else None

    def add_payload(self, payload: dict[str, Any]) -> None:
        """Add a response body or a stream chunk."""
        if usage := payload.get("usage"):
            self.usage = Usage(0, usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0)
            self.has_reasoning |= bool((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
        for choice in (payload.get("choices") or [])[:1]:
            message = choice.get("delta") or choice.get("message") or {}
            self.content += _extract_text(message.get("content"))
            self.refusal += message.get("refusal") or ""
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            self.has_reasoning |= bool(message.get("reasoning_content") or message.get("reasoning"))
            self.has_choice = True

    def is_cut_off_by_reasoning(self) -> bool:
        """Return whether reasoning used up the token limit."""
        has_reasoned = self.has_reasoning or not self.content.strip() or REASONING_START.search(self.content)
        return self.finish_reason == "length" and bool(has_reasoned)

    def to_reply(self, token_limit: int, usage: Usage) -> Reply:
        """Return the final reply, with `usage` as the total over all requests for it."""
        fault = ""
        if self.refusal or self.finish_reason == "content_filter":
            fault = REFUSED
        elif self.finish_reason == "length":
            fault = f"{CUT_OFF} at {token_limit} tokens"
        elif self.finish_reason in (*INTERRUPTED_FINISH_REASONS, "repetition"):
            fault = f"{CUT_OFF} by the endpoint, with finish_reason '{self.finish_reason}'"
        return Reply(self.refusal or strip_reasoning(self.content), usage, fault)
