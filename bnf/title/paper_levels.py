"""The Back-N-Forth paper's round trips on its GPT-2 writer: from a storyline, or from a story, back to the title.

eta(title) = log P(title | F(title)) - log P0(title), where F samples a storyline or a story.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bnf.core import Diagnosis, Reduction
from bnf.core.itr import FloatArray
from bnf.runtime.engines.generation import Request
from bnf.runtime.loading.weights import Weights
from bnf.text.words import NormalizedText, Span
from bnf.title.migrations import list_threshold_files
from bnf.title.model import StoryModel, load_story_model
from bnf.title.paper_writer import KeywordPlanner, KeywordPrompts
from bnf.title.results import Level, Token, build_tokens

PAPER_LEVELS: tuple[Level, ...] = ("storyline", "story")
STORYLINE_SAMPLE_COUNT, KEYWORD_COUNT = 10, 8
MAX_STORY_TOKENS = 64
TOP_P = 0.85
THRESHOLDS_FILE = "story_levels"


@dataclass(frozen=True)
class PaperRoundTrip:
    """The log-probabilities of a title's tokens, which lie at `spans` of `title.text`."""

    level: Level
    title: NormalizedText
    spans: list[Span]
    log_prior: FloatArray
    log_inverse: FloatArray

    def diagnose_words(self, reduction: Reduction = "inf", threshold: float | None = None) -> Diagnosis:
        """Return each word's eta, as the sum over its tokens. A title without words is one part."""
        words = self.title.words or [Span(0, len(self.title.text))]
        membership = np.array([list(map(word.overlaps, self.spans)) for word in words])  # (words, tokens)
        names = [word.extract(self.title.text) for word in words]
        log_inverse, log_prior = membership @ self.log_inverse, membership @ self.log_prior
        return Diagnosis(log_inverse, log_prior, self.level, "eta", reduction, threshold, names)


def _run_forward(model: StoryModel, titles: Sequence[str], level: Level) -> list[list[int]]:
    """Sample the storylines or the story of each title, and return them as prompts for the inverse."""
    prompts, stop = KeywordPrompts(model.vocabulary), frozenset([model.prompts.newline])
    encode_inverse: Callable[[str], list[int]]
    if level == "storyline":
        planner, encode_inverse = KeywordPlanner(model), prompts.encode_storyline_inverse_prompt
        [(_, max_tokens)] = planner.list_lines(KEYWORD_COUNT)
        processor = partial(planner.process_logits, KEYWORD_COUNT, [])
        requests = [
            Request(prompts.encode_storyline_prompt(title), max_tokens, stop, 1, TOP_P, f"0 plan {sample}", processor)
            for title in titles
            for sample in range(STORYLINE_SAMPLE_COUNT)
        ]
    else:
        encode_inverse = prompts.encode_story_inverse_prompt
        contexts = map(prompts.encode_seq2seq_prompt, titles)
        requests = [Request(context, MAX_STORY_TOKENS, stop, 1, TOP_P, "0 plain") for context in contexts]
    return [encode_inverse(model.vocabulary.decode(tokens)) for tokens in model.generator.generate(requests)]


def run_round_trips(model: StoryModel, titles: Sequence[str], level: Level) -> list[PaperRoundTrip]:
    """Return each title's round trip through `level`."""
    normalized = [NormalizedText.from_text(title) for title in titles]
    sample_count = STORYLINE_SAMPLE_COUNT if level == "storyline" else 1
    repeated = [title.text for title in normalized for _ in range(sample_count)]
    inverses = model.score_continuations(_run_forward(model, titles, level), repeated)
    priors = model.score_priors([title.text for title in normalized])
    round_trips = []
    for index, (title, prior) in enumerate(zip(normalized, priors, strict=True)):
        # As in the authors' code, each token gets its minimum over the samples.
        inverse = np.min(inverses[index * sample_count : (index + 1) * sample_count], axis=0)
        offsets = model.vocabulary.encode(" " + title.text).offsets
        spans = [Span(max(0, start - 1), end - 1) for start, end in offsets]  # Without the leading space.
        round_trips.append(PaperRoundTrip(level, title, spans, np.array(prior[:-1]), inverse[:-1]))  # Or line break.
    return round_trips


def diagnose_paper_level(
    writer: Path, titles: Sequence[str], level: Level, reduction: Reduction
) -> list[tuple[Diagnosis, list[Token]]]:
    """Return each title's eta by word and by token. It has no threshold if the training of `writer` did not finish."""
    model = load_story_model(writer)
    stored = [Weights.load(path).settings for path in list_threshold_files(writer.with_stem(THRESHOLDS_FILE))]
    thresholds: dict = next((one["itr_thresholds"] for one in stored if one.get("story") == model.version), {})
    results = []
    for trip in run_round_trips(model, titles, level):
        tokens = build_tokens(trip.title.text, trip.spans, trip.log_prior, trip.log_inverse, "eta")
        results.append((trip.diagnose_words(reduction, thresholds.get(level, {}).get(reduction)), tokens))
    return results
