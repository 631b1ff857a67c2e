"""The prompts and options with which a user's model is queried, and its reply parsed."""

import re
from dataclasses import dataclass, replace

import regex

from bnf.errors import InputError
from bnf.runtime.backends import BackendOptions, Prompt

SEQ2SEQ_PROMPT = (
    'Premise: "{premise}"\nHypothesis: "{hypothesis}"\nDoes the premise entail the hypothesis?\n'
    "Options: yes, no, it is not possible to tell. Let's think step by step."
)
CHAT_PROMPT = """Does the premise entail the hypothesis? Answer yes, no or maybe, with a one-sentence reason.

Premise: A cook fries eggs.
Hypothesis: A cook is asleep.
No, because frying is not sleeping.

Premise: A child waves.
Hypothesis: A girl waves.
Maybe, because not every child is a girl.

Premise: A nun sings.
Hypothesis: A woman sings.
Yes, because a nun is a woman.

Premise: {premise}
Hypothesis: {hypothesis}"""
"""Without the examples, a small model gives no reason, or gives the hypothesis as its reason."""
OTHER_TASK_PROMPT = "{premise}\n\n{hypothesis}\n\nAnswer in one sentence, and say why."
_SLOT = re.compile(r"\{premise\}|\{hypothesis\}")


@dataclass(frozen=True)
class ModelOptions:
    """How to query a user's model and parse its replies."""

    prompt: str | None = None
    """With `{premise}` and `{hypothesis}` in it."""
    answer_pattern: str | None = None
    """A regular expression with the group `explanation`, and optionally `label`."""
    served_model: str | None = None
    """The model's name at an endpoint. It is needed if the endpoint lists several."""
    timeout: float = 60
    retries: int = 5
    concurrency: int = 8
    max_tokens: int | None = None
    """The token limit of a reply. The default fits a few sentences, and is higher for a reasoning model."""
    reverser_served_model: str | None = None
    """As `served_model`, for a reverser at an endpoint."""
    system_prompt: str | None = None
    """Sent before each question. If it holds `{premise}`, the default prompt does not repeat the context."""

    def __post_init__(self) -> None:
        if self.prompt is not None and "{hypothesis}" not in self.prompt:
            raise InputError("The prompt must contain {hypothesis}, and usually {premise}.")
        if self.answer_pattern is None:
            return
        try:
            groups = regex.compile(self.answer_pattern).groupindex
        except regex.error as error:
            raise InputError(f"The answer pattern is not a regular expression: {error}.") from error
        if "explanation" not in groups:
            raise InputError("The answer pattern needs a group (?P<explanation>...).")

    @property
    def identity(self) -> str:
        """The options that determine the answers, for the header of a `QueryCache`."""
        return f"{self.prompt} {self.answer_pattern}" + (f" {self.system_prompt}" if self.system_prompt else "")

    def to_backend_options(self) -> BackendOptions:
        """Return the settings of the audited model's backend."""
        return BackendOptions(self.served_model, self.timeout, self.retries, self.concurrency, self.max_tokens)

    def to_role_options(self, role: str) -> BackendOptions:
        """Return the settings for the "reverser" or the "judge". The audited model's key is not sent to them."""
        return replace(
            self.to_backend_options(),
            served_model=self.reverser_served_model if role == "reverser" else None,
            max_tokens=None,
            key_variable=f"BNF_{role.upper()}_API_KEY",
        )

    def build_prompt(self, default: str, premise: str, hypothesis: str) -> Prompt:
        """Fill the prompt, or else `default`, and the system prompt. Braces in the two texts stay text."""
        texts, system = {"{premise}": premise, "{hypothesis}": hypothesis}, self.system_prompt or ""
        if "{premise}" in system:
            default = default.removeprefix("{premise}\n\n")
        user, system = (_SLOT.sub(lambda slot: texts[slot[0]], one) for one in (self.prompt or default, system))
        return Prompt(user, system)
