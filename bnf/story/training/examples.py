"""Training sequences for the tuned writers and the paper's inverses. The counts are those at `--scale 1`."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

from bnf.runtime.tokens import IGNORE_INDEX
from bnf.runtime.training import TrainingConfig, sample_evenly
from bnf.story.prompts import Prompts
from bnf.story.results import Draft
from bnf.text.words import (
    NormalizedText,
    apply_edits,
    find_word_spans,
    is_stop_word,
    split_normalized_words,
    split_words,
)
from bnf.title.paper_writer import KeywordPrompts

STORY_COUNT, EDIT_COUNT, PLAN_COUNT, TITLES_PER_SOURCE = 340, 70, 600, 500
EMPTY_ITEM_FRACTION = 0.15
"""The fraction of stories in which one storyline item is blanked, as a person may leave it."""
MIN_MAIN_WORD_SENTENCES = 3
SEQ2SEQ_SENTENCE_COUNT = 3
MAX_TITLE_OVERLAP = 2
"""A storyline with this many words of its title ranks as fully on topic."""


@dataclass
class Example:
    """Token `ids` and their `labels`, which are `IGNORE_INDEX` where there is no loss."""

    ids: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)

    def append(self, ids: list[int], *, is_target: bool = False) -> Self:
        """Append `ids`, which count in the loss if `is_target`."""
        self.ids += ids
        self.labels += ids if is_target else [IGNORE_INDEX] * len(ids)
        return self


def _build_title_example(prompts: Prompts, context: list[int], title: str) -> Example:
    return Example().append(context).append(prompts.encode_line(NormalizedText.from_text(title).text), is_target=True)


def build_story_example(
    prompts: Prompts, draft: Draft, *, train_storyline: bool = True, first_target: int = 0
) -> Example:
    """Build a Plan-and-Write sequence. The sentences from index `first_target` on count in the loss."""
    example = Example().append(prompts.encode_storyline_prompt(draft.title, draft.genre, len(draft.storyline)))
    example.append(prompts.encode_storyline(draft.storyline), is_target=train_storyline)
    if draft.sentences:
        example.append(prompts.encode_story_prefix())
    for index, sentence in enumerate(draft.sentences):
        example.append(prompts.encode_cue(draft.storyline, index))
        example.append(prompts.encode_line(sentence), is_target=index >= first_target)
    return example


def find_main_words(draft: Draft) -> list[str]:
    """Return the storyline's content words that occur in at least `MIN_MAIN_WORD_SENTENCES` sentences."""
    counts = Counter(word for sentence in draft.sentences for word in set(split_words(sentence)))
    planned = sorted(set(split_words(" ".join(draft.storyline))))
    return [word for word in planned if counts[word] >= MIN_MAIN_WORD_SENTENCES and not is_stop_word(word.lower())]


def build_edit_example(prompts: Prompts, draft: Draft, word: str, planned_word: str) -> Example:
    """Simulate an edit: the plan has `planned_word`, one sentence has `word`, and the later ones are the target."""

    def substitute_word(text: str) -> str:
        spans = [span for span in find_word_spans(text) if span.extract(text).lower() == word.lower()]
        return apply_edits(text, [(span, planned_word) for span in spans])

    edit_index = next(index for index, sentence in enumerate(draft.sentences) if word in split_words(sentence))
    stale = replace(draft, title=substitute_word(draft.title), storyline=tuple(map(substitute_word, draft.storyline)))
    return build_story_example(prompts, stale, train_storyline=False, first_target=edit_index + 1)


def build_default_examples(
    prompts: Prompts, drafts: list[Draft], titles: tuple[list[str], list[str]], config: TrainingConfig
) -> list[Example]:
    """Build the default writer's stories, simulated edits, storylines and title priors."""
    rng, examples = random.Random(config.seed), []
    stories = [draft for draft in drafts if draft.sentences]
    for story in sample_evenly(stories, config.scale_count(STORY_COUNT), rng):
        storyline, is_blanked = list(story.storyline), rng.random() < EMPTY_ITEM_FRACTION
        if is_blanked:
            storyline[rng.randrange(len(storyline))] = ""
        story = replace(story, storyline=tuple(storyline))
        examples.append(build_story_example(prompts, story, train_storyline=not is_blanked))
    editable = [(story, words) for story in stories if (words := find_main_words(story))]
    main_words = [word for _, words in editable for word in words]
    for story, words in sample_evenly(editable, config.scale_count(EDIT_COUNT), rng) if editable else []:
        word = rng.choice(words)
        planned_word = rng.choice([other for other in main_words if other.istitle() == word.istitle()])
        examples.append(build_edit_example(prompts, story, word, planned_word))
    plans = [draft for draft in drafts if not draft.sentences]
    examples += [build_story_example(prompts, plan) for plan in plans[: config.scale_count(PLAN_COUNT)]]
    for source in filter(None, titles):
        # No title is repeated, because memorized titles would have a far higher prior than a visitor's.
        sampled = sample_evenly(source, min(len(source), config.scale_count(TITLES_PER_SOURCE)), rng)
        examples += [_build_title_example(prompts, prompts.encode_title_prefix(), title) for title in sampled]
    return examples


def _count_title_overlap(draft: Draft) -> int:
    shared = set(split_normalized_words(" ".join(draft.storyline))) & set(split_normalized_words(draft.title))
    return min(len(shared), MAX_TITLE_OVERLAP)


def build_paper_examples(
    prompts: KeywordPrompts, drafts: list[Draft], titles: tuple[list[str], list[str]], config: TrainingConfig
) -> list[Example]:
    """Build the paper's title priors, stories, storylines, seq2seq baseline and two inverses."""
    rng, (own_titles, extra_titles) = random.Random(config.seed), titles

    def sample[T](items: list[T], count: int) -> list[T]:
        return sample_evenly(items, config.scale_count(count), rng)

    sampled_titles = sample(own_titles, 3000) + sample(extra_titles or own_titles, 2500)
    examples = [_build_title_example(prompts, prompts.encode_title_prefix(), title) for title in sampled_titles]
    stories = sorted(drafts, key=_count_title_overlap, reverse=True)[: config.scale_count(1500)]
    plans = sample([Draft(draft.title, draft.storyline) for draft in drafts], 1500)
    examples += [build_story_example(prompts, draft) for draft in stories + plans]
    for draft in sample(drafts, 4000):
        context = prompts.encode_storyline_inverse_prompt(" ".join(draft.storyline))
        examples.append(_build_title_example(prompts, context, draft.title))
    openings = [(draft.title, " ".join(draft.sentences[:SEQ2SEQ_SENTENCE_COUNT])) for draft in drafts]
    for title, opening in sample(openings, 500):
        example = Example().append(prompts.encode_seq2seq_prompt(title))
        examples.append(example.append(prompts.encode_line(opening), is_target=True))
    for title, opening in sample(openings, 1200):
        examples.append(_build_title_example(prompts, prompts.encode_story_inverse_prompt(opening), title))
    return examples
