"""Plan-and-Write by a fine-tuned `StoryModel`, with constrained decoding of one line at a time."""

import re
from collections.abc import Generator, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from bnf.runtime.concurrency import cache_with_lock
from bnf.runtime.engines.generation import Logits, LogitsProcessor, Request
from bnf.story.content import is_about_posting
from bnf.story.decoding import OutlinePlanner, RepetitionPenalty, list_forced_prefixes
from bnf.story.prompts import create_prompts
from bnf.story.results import Draft, Sampling
from bnf.story.revisions import apply_revisions
from bnf.story.writer import Writer
from bnf.text.words import split_normalized_words
from bnf.title.model import StoryModel, load_story_model
from bnf.title.paper_writer import KeywordPlanner

MAX_SENTENCE_TOKENS, MAX_PREFIX_TOKENS = 56, 60
MAX_CONTEXT_TOKENS = 450
"""For the title and storyline, and again for the story so far. With a sentence, they fit GPT-2's 1,024 positions."""


def _is_complete(sentence: str) -> bool:
    return bool(re.search(r"[.!?]\"?$", sentence)) and sentence.count('"') % 2 == 0


class TunedWriter(Writer):
    """A `Writer` on either kind of `StoryModel`."""

    max_attempts = 6

    def __init__(self, model: StoryModel) -> None:
        self.model, self.vocabulary = model, model.vocabulary
        self.name, self.version = model.kind, model.version
        self.prompts = create_prompts(model.kind, model.vocabulary)
        self.can_replan = model.kind != "paper"
        self._planner = OutlinePlanner(model) if self.can_replan else KeywordPlanner(model)
        self._repetition_penalty = RepetitionPenalty(model)
        # Without colons, the model cannot echo its prompt.
        self._prose_mask = model.build_logit_mask(r"""[\p{Latin}0-9 ,;'"\-.!?]+""")

    def _stream_line(
        self, prompt: list[int], max_tokens: int, sampling: Sampling, salt: str, processor: LogitsProcessor
    ) -> Iterator[str]:
        """Yield one line after each whole word, and at its end. `salt` gives each line its own random numbers."""
        stop, seed = frozenset([self.prompts.newline]), f"{int(sampling.seed)} {salt}"
        request = Request(prompt, max_tokens, stop, sampling.diversity, sampling.top_p, seed, processor)
        tokens: list[int] = []
        for _, token in self.model.generator.stream([request]):
            if tokens and self.model.token_texts[token].startswith(" "):
                yield self.vocabulary.decode(tokens).strip()
            tokens.append(token)
        yield self.vocabulary.decode(tokens).strip()

    def _is_blocked(self, text: str, draft: Draft) -> bool:
        """The paper's model was trained on Reddit, and may mention posting only if the title or storyline does."""
        requested = set(split_normalized_words(" ".join([draft.title, *draft.storyline])))
        unrequested = (word for word in text.split() if requested.isdisjoint(split_normalized_words(word)))
        return super()._is_blocked(text, draft) or (self.name == "paper" and is_about_posting(" ".join(unrequested)))

    def validate_title(self, title: object) -> str:
        """Also reject a title with too many tokens."""
        return self.model.validate_title(title)

    def _stream_storyline(
        self, title: str, genre: str | None, item_count: int, sampling: Sampling, attempt: int, kept: Mapping[int, str]
    ) -> Iterator[list[str]]:
        head = self.prompts.encode_storyline_prompt(title, genre, item_count)[:MAX_CONTEXT_TOKENS]
        history: list[int] = []
        lines: list[str] = []
        for index, (cue, max_tokens) in enumerate(self._planner.list_lines(item_count)):
            prompt = head + (history + cue)[-MAX_CONTEXT_TOKENS:]
            processor = partial(self._planner.process_logits, item_count, history)
            generated = self._stream_line(prompt, max_tokens, sampling, f"plan {attempt} {index}", processor)
            for text in [kept[index]] if index in kept else generated:
                yield self._planner.parse_items([*lines, text])
            lines.append(text)
            history = history + cue + self.prompts.encode_line(text)

    def _process_logits(self, history: list[int], prefixes: list[list[int]], tokens: list[int], logits: Logits) -> None:
        """Force one of `prefixes`. Then allow only prose, penalize repeats, and end only a complete sentence."""
        length = len(tokens)
        allowed = [prefix[length] for prefix in prefixes if len(prefix) > length and prefix[:length] == tokens]
        if allowed and tokens not in prefixes:
            logits[np.isin(np.arange(len(logits)), allowed, invert=True)] = -np.inf
            return
        newline_logit = logits[self.prompts.newline].item()
        logits += self._prose_mask
        self._repetition_penalty.apply(history + tokens, logits)
        logits[self.prompts.newline] = newline_logit if _is_complete(self.vocabulary.decode(tokens)) else -np.inf

    def _encode_draft(self, draft: Draft) -> tuple[list[int], list[int]]:
        """Return the prompt for the next sentence of `draft`, and the tokens of its sentences so far."""
        prompts = self.prompts
        head = prompts.encode_storyline_prompt(draft.title, draft.genre, len(draft.storyline))
        head += prompts.encode_storyline(draft.storyline)
        body, history = prompts.encode_story_prefix(), []
        for index, sentence in enumerate(draft.sentences):
            if sentence:
                line = prompts.encode_line(sentence)
                body += prompts.encode_cue(draft.storyline, index) + line
                history += line
        body += prompts.encode_cue(draft.storyline, len(draft.sentences))
        return head[:MAX_CONTEXT_TOKENS] + body[-MAX_CONTEXT_TOKENS:], history

    def _stream_sentences(self, draft: Draft, sampling: Sampling, attempt: int) -> Generator[tuple[str, bool]]:
        index = len(draft.sentences)
        prompt, history = self._encode_draft(apply_revisions(draft) if self.can_replan else draft)
        forced = list_forced_prefixes(draft.storyline[index]) if index in draft.typed_items else []
        prefixes = [self.prompts.encode_line(text)[:-1][:MAX_PREFIX_TOKENS] for text in forced]
        max_tokens = MAX_SENTENCE_TOKENS + max(map(len, prefixes), default=0)
        processor = partial(self._process_logits, history, prefixes)
        for text in self._stream_line(prompt, max_tokens, sampling, f"sentence {index} {attempt}", processor):
            yield text, False
        if _is_complete(text):
            yield text, True


@cache_with_lock
def load_tuned_writer(path: Path) -> TunedWriter:
    """Load the writer in the weights file `path` once."""
    return TunedWriter(load_story_model(path))
