"""Adapters from a Hub id, a directory, an OpenAI-compatible endpoint or a Python callable to an `Explainer`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from bnf.errors import InputError
from bnf.explain.models.options import CHAT_PROMPT, OTHER_TASK_PROMPT, SEQ2SEQ_PROMPT, ModelOptions
from bnf.explain.models.replies import parse_reply, parse_reply_by_pattern
from bnf.explain.results import Answer, Task
from bnf.runtime.backends import CUT_OFF, Backend, Prompt, Reply, Usage, load_backend
from bnf.runtime.concurrency import raise_if_cancelled

HARDENED = "hardened"
"""The name of the shipped adversarially trained explainer. A directory of that name is `./hardened`."""


@runtime_checkable
class Explainer(Protocol):
    """A model that can be audited."""

    name: str

    def explain(self, inputs: Sequence[tuple[str, str]]) -> Iterator[tuple[int, Answer]]:
        """Yield the index and the greedy answer for each (premise, hypothesis), in order of completion."""
        ...


@runtime_checkable
class BatchingExplainer(Protocol):
    """An explainer whose answer can depend on the other inputs in its batch, through rounding."""

    def explain_unbatched(self, premise: str, hypothesis: str) -> Answer:
        """Return the answer for a batch of this one input."""
        ...


Model = str | Path | Backend | Explainer | Callable[[str, str], Any] | None


def _parse_answer(hypothesis: str, reply: str, options: ModelOptions, task: Task, *, needs_verdict: bool) -> Answer:
    if options.answer_pattern:
        return parse_reply_by_pattern(hypothesis, reply, options.answer_pattern, is_nli=task == "nli")
    return parse_reply(hypothesis, reply, is_nli=task == "nli", needs_verdict=needs_verdict)


class ChatExplainer:
    """A chat or seq2seq model, with the prompt that asks it to explain. It counts its requests and tokens."""

    def __init__(self, chat: Backend, options: ModelOptions, task: Task) -> None:
        self.chat, self.name, self.usage = chat, chat.name, Usage()
        self._options, self._task = options, task
        nli_prompt = SEQ2SEQ_PROMPT if chat.is_seq2seq else CHAT_PROMPT
        self._default_prompt = nli_prompt if task == "nli" else OTHER_TASK_PROMPT

    def _build_prompt(self, premise: str, hypothesis: str) -> Prompt:
        return self._options.build_prompt(self._default_prompt, premise, hypothesis)

    def _build_answer(self, hypothesis: str, reply: Reply) -> Answer:
        self.usage += reply.usage
        if reply.fault.startswith(CUT_OFF) and (pattern := self._options.answer_pattern):
            answer = parse_reply_by_pattern(hypothesis, reply.text, pattern, is_nli=self._task == "nli", is_whole=False)
            if answer.parsed:
                return answer
        if reply.fault:
            return Answer(hypothesis, "", f"[{reply.fault}] {reply.text}".strip(), parsed=False)
        asked_for_verdict = self._task == "nli" and not self._options.prompt
        return _parse_answer(hypothesis, reply.text, self._options, self._task, needs_verdict=asked_for_verdict)

    def explain(self, inputs: Sequence[tuple[str, str]]) -> Iterator[tuple[int, Answer]]:
        """See `Explainer`."""
        for index, reply in self.chat.complete([self._build_prompt(*texts) for texts in inputs]):
            yield index, self._build_answer(inputs[index][1], reply)

    def explain_unbatched(self, premise: str, hypothesis: str) -> Answer:
        """See `BatchingExplainer`."""
        return self._build_answer(hypothesis, self.chat.complete_unbatched(self._build_prompt(premise, hypothesis)))


class CallableExplainer:
    """`function(premise, hypothesis)` returns (label, explanation), a mapping with those keys, or a reply as text."""

    def __init__(self, function: Callable[[str, str], Any], options: ModelOptions, task: Task = "nli") -> None:
        self.name: str = getattr(function, "__qualname__", type(function).__name__)
        self._function, self._options, self._task = function, options, task

    def _build_answer(self, hypothesis: str, reply: Any) -> Answer:
        if isinstance(reply, Mapping) and "explanation" in reply:
            reply = reply.get("label", ""), reply["explanation"]
        if isinstance(reply, tuple | list) and len(reply) == 2 and isinstance(reply[1], str):
            return Answer(hypothesis, str(reply[0]), reply[1], parsed=bool(reply[1].strip()))
        if not isinstance(reply, str):
            return Answer(hypothesis, "", repr(reply), parsed=False)
        return _parse_answer(hypothesis, reply, self._options, self._task, needs_verdict=False)

    def explain(self, inputs: Sequence[tuple[str, str]]) -> Iterator[tuple[int, Answer]]:
        """See `Explainer`."""
        for index, (premise, hypothesis) in enumerate(inputs):
            raise_if_cancelled()
            yield index, self._build_answer(hypothesis, self._function(premise, hypothesis))


def resolve_model(model: Model, options: ModelOptions, weights: str | Path | None = None) -> Model:
    """Load the model that `model` names, in a form that audits can share. None names the shipped explainer."""
    if model is None or model == HARDENED:
        from bnf.explain.models.shipped import load_explainer, load_hardened

        return load_explainer(weights) if model is None else load_hardened(weights)
    return load_backend(str(model), options.to_backend_options()) if isinstance(model, str | Path) else model


def create_explainer(
    model: Model, options: ModelOptions, weights: str | Path | None = None, task: Task = "nli"
) -> Explainer:
    """Return any kind of `model` as an `Explainer` for one audit."""
    model = resolve_model(model, options, weights)
    if isinstance(model, Explainer):
        return model
    if isinstance(model, Backend):
        return ChatExplainer(model, options, task)
    if not callable(model):
        raise InputError("A model is a Hub id, a directory, an endpoint's URL or a function.")
    return CallableExplainer(model, options, task)
