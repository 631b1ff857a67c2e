"""Training of the explainer, and of the ReverseJustifier (step 1), which shares its adapter with the labeller."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm
from transformers import AutoModelForSeq2SeqLM

from bnf.errors import InputError
from bnf.explain.cache import CachedExplainer, QueryCache
from bnf.explain.data import read_training_rows
from bnf.explain.models.explainers import create_explainer
from bnf.explain.models.options import ModelOptions
from bnf.explain.models.shipped import LABEL_WORDS, build_explain_prompt, build_label_prompt, build_reverse_prompt
from bnf.explain.probing.search import MAX_ACTIVE_CASES
from bnf.runtime.loading.adapters import add_adapter, extract_adapter, restore_adapter
from bnf.runtime.loading.device import get_compute_dtype, get_default_device
from bnf.runtime.loading.hub import load_model
from bnf.runtime.loading.weights import Weights
from bnf.runtime.tokens import IGNORE_INDEX, Vocabulary, create_padding_mask, pad_rows
from bnf.runtime.training import TrainingConfig, batch_by_length, fit, sample_evenly

EXPLAINER_BASE = "google/flan-t5-base"
REVERSER_BASE = "google/flan-t5-small"
EXPLAINER_RANK = 8
REVERSER_RANK = 16
"""Of their LoRA adapters. The reverser's has two tasks to learn."""
MIN_EXPLANATION_WORDS = 3
MAX_EXPLANATION_WORDS = 22
"""A longer explanation seldom matches a template."""
EXPLANATION_COUNT = 15_000
LABEL_COUNT = 9_000
REVERSAL_COUNT = 18_000
"""Training examples of each kind, at a `--scale` of 1."""
BATCH_TOKENS = 900
LEARNING_RATE = 1e-3
CONTINUED_LEARNING_RATE = 4e-4

_TASK_WORDS = re.compile(r"\b(sentences?|statements?|premise|hypothesis)\b", re.IGNORECASE)
_HEDGE = re.compile(
    r"necess|not (all|every|always)\b|just because|n[o']?t (impl|mean|have to|infer|know|assume|indicat)|"
    r"\b(may|might|no way|no evidence|no indication)\b",
    re.IGNORECASE,
)
_DENIAL = re.compile(r"\b(not|cannot|cant|either|different|differs?|opposites?)\b|n't", re.IGNORECASE)


def _infer_label(explanation: str) -> str:
    """Return the label that the wording of `explanation` suggests."""
    if _HEDGE.search(explanation):
        return "neutral"
    return "contradiction" if _DENIAL.search(explanation) else "entailment"


def _filter_informative_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with a short explanation whose wording determines the label, which is all the labeller sees."""
    explanations = rows["explanation"]
    is_short = explanations.str.split().str.len().between(MIN_EXPLANATION_WORDS, MAX_EXPLANATION_WORDS)
    is_plain = explanations.map(lambda text: not _TASK_WORDS.search(text))
    return rows[is_short & is_plain & (explanations.map(_infer_label) == rows["label"])]


def _sample_balanced(rows: pd.DataFrame, count: int, rng: random.Random, other_labels: Sequence[str] = ()) -> list[Any]:
    """Sample about `count` rows, equally by label. More are added to balance the `other_labels`."""
    groups = {label: list(rows[rows["label"] == label].itertuples()) for label in LABEL_WORDS}
    if missing := [label for label, group in groups.items() if not group]:
        raise InputError(f"The data has no usable explanation for the label(s) {', '.join(missing)}.")
    selected, others = [], Counter(other_labels)
    for label, group in groups.items():
        shortfall = max(others.values(), default=0) - others[label]
        selected += sample_evenly(group, max(1, count // len(groups)) + shortfall, rng)
    return selected


def train_adapter(
    name: str,
    base: str,
    rank: int,
    pairs: Sequence[tuple[str, str]],
    purpose: str,
    config: TrainingConfig,
    start: Weights | None = None,
) -> None:
    """Train a LoRA adapter on (source, target) `pairs`, from scratch or from `start`, and write it with its card."""
    torch.manual_seed(config.seed)
    vocabulary = Vocabulary(base)
    model = (
        add_adapter(load_model(AutoModelForSeq2SeqLM, base, get_compute_dtype()), rank).to(get_default_device()).eval()
    )
    if start:
        restore_adapter(model, start)
    examples = [
        (vocabulary.encode_ids(source, add_special_tokens=True), vocabulary.encode_ids(target, add_special_tokens=True))
        for source, target in pairs
    ]

    def compute_loss(batch: list[tuple[list[int], list[int]]]) -> torch.Tensor:
        sources, targets = zip(*batch, strict=True)
        mask, labels = create_padding_mask(sources, model.device), pad_rows(targets, model.device, IGNORE_INDEX)
        return model(
            input_ids=pad_rows(sources, model.device), attention_mask=mask, labels=labels, use_cache=False
        ).loss

    batches = batch_by_length(
        examples, lambda pair: (len(pair[0]), len(pair[1])), BATCH_TOKENS, random.Random(config.seed)
    )
    rate = CONTINUED_LEARNING_RATE if start else LEARNING_RATE
    result = fit(
        model, batches, compute_loss, learning_rate=rate, name=name, checkpoint=config.get_checkpoint_path(name)
    )
    config.publish(name, extract_adapter(model, base), purpose, result, {"Examples": len(examples), "LoRA rank": rank})


def sample_informative_rows(
    rows: pd.DataFrame, count: int, rng: random.Random, other_explanations: Sequence[str] = ()
) -> list[Any]:
    """Return about `count` rows as named tuples, and more to balance the labels of `other_explanations`."""
    return _sample_balanced(_filter_informative_rows(rows), count, rng, list(map(_infer_label, other_explanations)))


def train_explainer(rows: pd.DataFrame, config: TrainingConfig, base: str) -> None:
    """Train the explainer on the explanations of `rows`."""
    selected = sample_informative_rows(rows, config.scale_count(EXPLANATION_COUNT), random.Random(config.seed))
    pairs = [(build_explain_prompt(row.premise, row.hypothesis), row.explanation) for row in selected]
    train_adapter(
        "explainer", base, EXPLAINER_RANK, pairs, "Writes an explanation for a premise and a hypothesis.", config
    )


def train_reverser(rows: pd.DataFrame, explained: pd.DataFrame, config: TrainingConfig, base: str) -> None:
    """Step 1: train the ReverseJustifier on the explanations in `explained`, and the labeller on `rows`."""
    rng = random.Random(config.seed)
    labelled = _sample_balanced(rows, config.scale_count(LABEL_COUNT), rng)
    pairs = [(build_label_prompt(row.explanation), LABEL_WORDS[row.label]) for row in labelled]
    reversals = sample_evenly(list(explained.itertuples()), config.scale_count(REVERSAL_COUNT), rng)
    pairs += [(build_reverse_prompt(row.premise, row.explanation), row.hypothesis) for row in reversals]
    purpose = "The ReverseJustifier (premise and explanation to hypothesis) and the labeller (explanation to label)."
    train_adapter("reverser", base, REVERSER_RANK, pairs, purpose, config)


def train_explain(data: str, config: TrainingConfig, base: str | None = None) -> None:
    """Train both models from one table."""
    rows = read_training_rows(data)
    with config.manage_outputs("explainer", "reverser"):
        train_explainer(rows, config, base or EXPLAINER_BASE)
        train_reverser(rows, rows, config, base or REVERSER_BASE)


def train_reverser_for(
    model: str, options: ModelOptions, data: str, config: TrainingConfig, base: str | None = None
) -> None:
    """Train a ReverseJustifier on the explanations that `model` gives for the inputs in `data`."""
    rows = read_training_rows(data)
    inputs = rows.sample(min(len(rows), config.scale_count(REVERSAL_COUNT)), random_state=config.seed)
    pairs = list(zip(inputs["premise"], inputs["hypothesis"], strict=True))
    with config.manage_outputs("reverser"):
        explainer, cache_path = (
            create_explainer(model, options),
            config.get_checkpoint_path("reverser").with_suffix(".jsonl"),
        )
        cached_explainer = CachedExplainer(explainer, QueryCache(cache_path, f"{explainer.name} {options.identity}"))
        answers = []
        for start in tqdm(range(0, len(pairs), MAX_ACTIVE_CASES), desc="explanations"):
            answers += cached_explainer.get_answers(pairs[start : start + MAX_ACTIVE_CASES])
        explained = inputs.assign(explanation=[answer.explanation for answer in answers])
        if not any(answer.parsed for answer in answers):
            raise InputError("None of the model's answers could be parsed. Set --prompt or --answer-pattern.")
        train_reverser(rows, explained[[answer.parsed for answer in answers]], config, base or REVERSER_BASE)
