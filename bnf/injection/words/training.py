"""Train or fine-tune the two stages of a level in turn, with a denoising objective.

Fine-tuning regularizes towards the initial weights instead of zero (L2-SP; Li et al. 2018).
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor, nn
from torch.nn.functional import nll_loss
from tqdm import tqdm

from bnf.errors import InputError
from bnf.injection.modality import FitOptions, TrainingSet
from bnf.injection.words.features import Features, TextAnalysis, analyze_texts
from bnf.injection.words.inverse import AS_TYPED, FIRST_CANDIDATE, OTHER_INDEX, TEXT_BATCH_SIZE, WordLevel
from bnf.injection.words.spelling import SpellingModel, load_spelling_model
from bnf.injection.words.text_model import TextModel
from bnf.runtime.training import fit
from bnf.text.noise import ErrorGenerator
from bnf.text.words import Span, split_normalized_words

FIRST_STAGE_WORDS, SECOND_STAGE_WORDS = 80_000, 15_000
FIRST_STAGE_WORDS_PER_ERROR, SECOND_STAGE_WORDS_PER_ERROR = 4, 12
"""A text gets up to one error, plus one per this many words. The second stage needs mostly clean context."""
SECOND_STAGE_DIVISOR = 5
"""Under a causal model, one text in this many is reserved for the second stage."""
MAX_EPOCHS, MAX_CHUNK_WORDS = 4, 40
DEFAULT_STEPS, DEFAULT_BATCH_SIZE, LEARNING_RATE = 1500, 256, 3e-3
"""The batch size counts words. The second stage takes half as many steps as the first."""
STATISTICS_SAMPLE_SIZE = 10_000
STATE_PENALTY, FIRST_STAGE_PENALTY, SECOND_STAGE_PENALTY = 1e-3, 2e-5, 6e-5
"""L2 coefficients. The projection of the hidden states has the most parameters, and overfits most."""
FEEDBACK_WEIGHT = 30.0
"""The sampling weight of a word that a user has judged, relative to a word of a synthetic example."""


class Example(NamedTuple):
    """A text as typed and as intended. If a user judged only the word at `judged_span`, the rest is unlabelled."""

    typed: str
    intended: str
    judged_span: Span | None = None


@dataclass(frozen=True)
class WordTrainingSet(TrainingSet):
    """Disjoint examples for the two stages, so that the second sees the first stage's errors on unseen text."""

    first: Sequence[Example]
    second: Sequence[Example]
    spelling: SpellingModel
    fine_tune: bool = False
    """Start from the loaded level. Its first stage stays frozen if `first` is empty."""


def _sample_examples(
    texts: list[str], word_count: int, words_per_error: int, corrupt: Callable[[str], str] | None, rng: random.Random
) -> list[Example]:
    """Corrupt random `texts` until they total `word_count` words or each has been used `MAX_EPOCHS` times."""
    generator = ErrorGenerator()
    examples = []
    for text in (text for _ in range(MAX_EPOCHS) for text in rng.sample(texts, len(texts))):
        if word_count <= 0:
            break
        word_count -= len(text.split())
        error_count = rng.randint(0, 1 + len(text.split()) // words_per_error)
        examples.append(Example(corrupt(text) if corrupt else generator.add_errors(text, error_count, rng), text))
    return examples


def create_training_set(texts: list[str], options: FitOptions[WordLevel], *, causal: bool) -> WordTrainingSet:
    """Insert errors into clean `texts`, which are split between the stages if the model is `causal`."""
    rng = random.Random(options.seed)
    chunks = [" ".join(words) for text in texts for words in batched(text.split(), MAX_CHUNK_WORDS)]
    rng.shuffle(chunks)
    boundary = len(chunks) // SECOND_STAGE_DIVISOR + 1 if causal else 0
    first_texts, second_texts = chunks[boundary:] or chunks, chunks[:boundary]
    first = _sample_examples(first_texts, FIRST_STAGE_WORDS, FIRST_STAGE_WORDS_PER_ERROR, options.corrupt, rng)
    second = _sample_examples(second_texts, SECOND_STAGE_WORDS, SECOND_STAGE_WORDS_PER_ERROR, options.corrupt, rng)
    return WordTrainingSet(first, second, load_spelling_model())


def assign_labels(analysis: TextAnalysis, intended: str) -> list[int]:
    """Return, for each typed word, the outcome that brings the text closest to `intended`."""
    typed, expected = analysis.text.words, split_normalized_words(intended)
    labels, initial_distance = [AS_TYPED] * len(typed), Levenshtein.distance(typed, expected)
    for change in (opcode for opcode in Levenshtein.opcodes(typed, expected) if opcode.tag != "equal"):
        # An adjacent word can be the other half of a repeated or split word.
        for index in range(max(0, change.src_start - 1), min(len(typed), change.src_end + 1)):
            distances = [
                Levenshtein.distance(typed[: one.first] + one.option.text.split() + typed[one.last + 1 :], expected)
                for one in analysis.candidates[index]
            ]
            if distances and min(distances) < initial_distance:
                labels[index] = FIRST_CANDIDATE + distances.index(min(distances))
            elif change.src_start <= index < change.src_end:
                labels[index] = OTHER_INDEX
    return labels


class _StageTrainer:
    """Trains one stage on the words that `analyze` has labelled and weighted."""

    def __init__(self, options: FitOptions[WordLevel], *, fine_tune: bool) -> None:
        self.options, self.fine_tune = options, fine_tune
        self.labels: list[int] = []
        self.weights: list[float] = []

    def analyze(
        self, model: TextModel, spelling: SpellingModel, examples: Sequence[Example]
    ) -> Iterator[list[TextAnalysis]]:
        """Yield the analyses of `examples` in batches."""
        for batch in tqdm(list(batched(examples, TEXT_BATCH_SIZE)), desc="features"):
            analyses = analyze_texts(model, spelling, [example.typed for example in batch])
            for analysis, (_, intended, judged_span) in zip(analyses, batch, strict=True):
                self.labels += assign_labels(analysis, intended)
                for span, candidates in zip(analysis.text.spans, analysis.candidates, strict=True):
                    weight = FEEDBACK_WEIGHT * span.overlaps(judged_span) if judged_span else 1.0
                    self.weights.append(weight if candidates else 0.0)
            yield analyses
        if not any(self.weights):
            raise InputError("The texts have no English words to learn from.")

    def sample_rows(self, count: int) -> Tensor:
        """Draw `count` word indices by weight, with replacement."""
        return torch.multinomial(torch.tensor(self.weights), count, replacement=True)

    def train(
        self, stage: nn.Module, predict: Callable[[Tensor], Tensor], steps: int, penalties: Mapping[nn.Module, float]
    ) -> None:
        """Minimize the negative log-likelihood of `predict(rows)`, plus the L2 `penalties` on weight matrices."""
        labels, batch_size = torch.tensor(self.labels), self.options.batch_size or DEFAULT_BATCH_SIZE
        terms = [
            (penalty, weight, weight.detach() * self.fine_tune)
            for module, penalty in penalties.items()
            for weight in module.parameters()
            if weight.ndim > 1
        ]

        def compute_loss(rows: Tensor) -> Tensor:
            penalty = sum(penalty * (weight - anchor).square().sum() for penalty, weight, anchor in terms)
            return nll_loss(predict(rows), labels[rows]) + penalty

        batches = self.sample_rows(steps * batch_size).split(batch_size)
        result = fit(stage.train(), batches, compute_loss, learning_rate=LEARNING_RATE, name="inverse")
        self.options.results.append(result)
        stage.eval()


def fit_level(
    model: TextModel,
    get_embeddings: Callable[[], Tensor],
    data: WordTrainingSet,
    options: FitOptions[WordLevel],
    initial: WordLevel | None,
) -> WordLevel:
    """Return a new level, or a fine-tuned copy of `initial`. Only a causal `model` has a second stage."""
    steps, fine_tune = options.steps or DEFAULT_STEPS, initial is not None
    if initial is not None:
        level = WordLevel(model, data.spelling, **initial.sizes)
        level.load_state_dict(initial.state_dict())
    if data.first or not fine_tune:
        trainer = _StageTrainer(options, fine_tune=fine_tune)
        batches = trainer.analyze(model, data.spelling, data.first)
        features = Features.concatenate([analysis.features for batch in batches for analysis in batch])
        if not fine_tune:
            embeddings = get_embeddings()
            level = WordLevel(model, data.spelling, features.states.shape[1], len(embeddings))
            level.first.fit_buffers(features.select_rows(trainer.sample_rows(STATISTICS_SAMPLE_SIZE)), embeddings)
        penalties = {level.first.read: STATE_PENALTY, level.first.weigh: FIRST_STAGE_PENALTY}
        trainer.train(level.first, lambda rows: level.first(features.select_rows(rows)), steps, penalties)
    if model.causal:
        _fit_second_stage(level, data.second, _StageTrainer(options, fine_tune=fine_tune), steps // 2 + 1)
    return level


def _fit_second_stage(level: WordLevel, examples: Sequence[Example], trainer: _StageTrainer, steps: int) -> None:
    parts, firsts, contexts = [], [], []
    for analyses in trainer.analyze(level.model, level.spelling, examples):
        features, first = level.run_first_stage(analyses)
        parts.append(features._replace(states=torch.empty(len(first), 0)))  # Only the first stage uses the states.
        firsts.append(first)
        contexts.append(level.compute_context(analyses, first))
    features, first, context = Features.concatenate(parts), torch.cat(firsts), torch.cat(contexts)

    def select_inputs(rows: Tensor) -> tuple[Features, Tensor, Tensor]:
        return features.select_rows(rows), first[rows], context[rows]

    if not trainer.fine_tune:
        level.second.fit_buffers(*select_inputs(features.candidate_mask.any(1)))
    penalties: dict[nn.Module, float] = {level.second.weigh: SECOND_STAGE_PENALTY}
    trainer.train(level.second, lambda rows: level.second(*select_inputs(rows)), steps, penalties)
