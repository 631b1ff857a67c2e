"""The Back-N-Forth paper's GPT-2 writer: its prompt format, and constrained decoding of its keyword storylines."""

import numpy as np

from bnf.runtime.engines.generation import Logits
from bnf.runtime.tokens import Vocabulary
from bnf.text.words import normalize_text
from bnf.title.model import StoryModel, TitlePrompts


class KeywordPrompts(TitlePrompts):
    """The paper's prompt format, which has no genre.

    $ title ⏎ # storyline ⏎ keyword: sentence ⏎ ...   Plan-and-Write
    $ title ⏎ & story ⏎                               the seq2seq baseline
    % storyline ⏎ # title ⏎                           inverse at the storyline level
    & story ⏎ # title ⏎                               inverse at the story level
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary, "paper")

    def encode_storyline_prompt(self, title: str, genre: str | None = None, item_count: int = 0) -> list[int]:
        """Encode the request for a storyline."""
        return self.encode_title(title) + self.vocabulary.encode_ids("#")

    def encode_storyline(self, items: tuple[str, ...]) -> list[int]:
        """Encode a storyline as the model writes it."""
        return self.encode_line(" ".join(items))

    def encode_story_prefix(self) -> list[int]:
        """Encode the separator between the storyline and the story, which is empty."""
        return []

    def encode_cue(self, storyline: tuple[str, ...], index: int) -> list[int]:
        """Encode the label of sentence `index`, which is its keyword."""
        return self.vocabulary.encode_ids(f" {normalize_text(storyline[index]).strip()}:")

    def encode_seq2seq_prompt(self, title: str) -> list[int]:
        """Encode the request for a story without a storyline."""
        return self.encode_title(title) + self.vocabulary.encode_ids("&")

    def encode_storyline_inverse_prompt(self, storyline: str) -> list[int]:
        """Encode the request for the title of a storyline."""
        return self.encode_line(storyline, "%") + self.vocabulary.encode_ids("#")

    def encode_story_inverse_prompt(self, story: str) -> list[int]:
        """Encode the request for the title of a story."""
        return self.encode_line(story, "&") + self.vocabulary.encode_ids("#")


class KeywordPlanner:
    """Constrains a storyline to one line of distinct keywords."""

    MAX_TOKENS_PER_KEYWORD = 4
    STOP_BONUS = 3.0
    """Nats. Without it, the model appends letters to the last keyword instead of ending the line."""

    def __init__(self, model: StoryModel) -> None:
        self._model = model
        self._word_start_mask = model.build_logit_mask(r" [A-Za-z]+")
        self._letter_mask = model.build_logit_mask(r" ?[A-Za-z]+")

    def list_lines(self, item_count: int) -> list[tuple[list[int], int]]:
        """Return the cue and the token limit of each line of a storyline."""
        return [([], self.MAX_TOKENS_PER_KEYWORD * item_count)]

    def process_logits(self, item_count: int, history: list[int], tokens: list[int], logits: Logits) -> None:
        """Mask the `logits` that follow `tokens`, so that the line ends after `item_count` distinct words."""
        word_starts = [token for token in tokens if self._word_start_mask[token] == 0]
        logits += self._letter_mask if tokens else self._word_start_mask
        if len(word_starts) < item_count:
            for token in word_starts:
                logits[self._find_inflections(self._model.token_texts[token])] = -np.inf
        else:
            # The last keyword may continue, but the probability of a further one is moved to the line break.
            is_word_start = self._word_start_mask == 0
            stop_logit = np.log(np.exp(logits[is_word_start], dtype=float).sum()) + self.STOP_BONUS
            logits[self._model.prompts.newline], logits[is_word_start] = stop_logit, -np.inf

    def _find_inflections(self, word: str) -> list[int]:
        """Return the single tokens that are the singular or plural of `word`."""
        forms = [self._model.vocabulary.encode_ids(form) for form in (word, f"{word}s", word.removesuffix("s"))]
        return [form[0] for form in forms if len(form) == 1]

    def parse_items(self, lines: list[str]) -> list[str]:
        """Return the storyline items in `lines`."""
        return " ".join(lines).split()
