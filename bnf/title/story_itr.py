"""The paper's round trip from a finished story back to its title. It needs only text, so it serves any writer.

    eta(title) = log P(title | story) - log P0(title)

Both probabilities come from the title check's language model, which reads the story and is then asked for its title.
The story's ITR is eta as a `rate`. docs/results/stories.md says how the constants were fitted.
"""

from bnf.core.itr import compute_rate
from bnf.runtime.concurrency import raise_if_cancelled
from bnf.runtime.engines.scoring import gather_log_probabilities
from bnf.text.words import NormalizedText, apply_edits, find_word_spans, is_stop_word, normalize_text
from bnf.title.model import StoryModel
from bnf.title.results import StoryItr, StoryVerdict

MAX_STORY_TOKENS = 600
"""With a title, they fit GPT-2's 1,024 positions."""
TYPED_TITLE_WEIGHT = 0.45
"""A high ITR of the typed title is evidence against the corrected title, but weaker evidence."""
MISFIT_THRESHOLD, FIT_THRESHOLD = 0.16, 0.40


def compute_score(typed_itr: float, corrected_itr: float) -> float:
    """Return the evidence that a story is about the corrected title."""
    return corrected_itr - TYPED_TITLE_WEIGHT * typed_itr


def classify_story(typed_itr: float, corrected_itr: float) -> StoryVerdict:
    """Return whether a story with these ITRs is about the corrected title."""
    score = compute_score(typed_itr, corrected_itr)
    if score >= FIT_THRESHOLD:
        return "fits"
    return "does not fit" if score <= MISFIT_THRESHOLD else "cannot tell"


def convert_to_title_case(title: str) -> str:
    """Capitalize the first word and each content word, since the model expects that whatever the story is about."""
    text = NormalizedText.from_text(title).text
    spans = [
        span for index, span in enumerate(find_word_spans(text)) if not index or not is_stop_word(span.extract(text))
    ]
    return apply_edits(
        text, [(span, span.extract(text).capitalize()) for span in spans if span.extract(text).islower()]
    )


def measure_story(model: StoryModel, story: str, typed_title: str, corrected_title: str) -> StoryItr:
    """Return the ITR of both titles given `story`, and the verdict."""
    vocabulary, titles = model.vocabulary, [convert_to_title_case(title) for title in (typed_title, corrected_title)]
    story_ids = vocabulary.encode_ids(f"Story:\n{normalize_text(story)}")[:MAX_STORY_TOKENS]
    context = [*model.prompts.encode_title_prefix()[:1], *story_ids, *vocabulary.encode_ids("\nTitle:")]
    lines = [model.prompts.encode_line(title) for title in titles]
    raise_if_cancelled()
    # In one batch, the engine reads the shared context once.
    passes = model.engine.run([context + line[:-1] for line in lines], [len(line) for line in lines])
    log_inverses = [
        sum(gather_log_probabilities(output.predictions, line)) for output, line in zip(passes, lines, strict=True)
    ]
    typed_itr, corrected_itr = compute_rate(log_inverses, list(map(sum, model.score_priors(titles)))).tolist()
    return StoryItr(typed_itr, corrected_itr, classify_story(typed_itr, corrected_itr))
