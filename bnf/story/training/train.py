"""Train a writer, and then the title check that reads its hidden states."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from tqdm import tqdm
from transformers import AutoModelForCausalLM

from bnf.errors import InputError
from bnf.runtime.engines.causal import center_output_embedding
from bnf.runtime.loading.adapters import add_adapter, extract_adapter
from bnf.runtime.loading.device import autocast, get_compute_dtype, get_default_device
from bnf.runtime.loading.hub import load_model
from bnf.runtime.tokens import IGNORE_INDEX, Vocabulary, pad_rows
from bnf.runtime.training import HELD_OUT, TrainingConfig, batch_by_length, fit
from bnf.story.options import WriterName
from bnf.story.prompts import create_prompts
from bnf.story.results import Draft
from bnf.story.training import storylines
from bnf.story.training.examples import Example, build_default_examples, build_paper_examples, build_story_example
from bnf.title.model import WEIGHT_FILES
from bnf.title.training.corpus import TrainingData, assign_split
from bnf.title.training.train import CHECK_FILES, train_check

MAX_BATCH_TOKENS = 700
MAX_HELD_OUT_STORIES = 20


class Recipe(NamedTuple):
    """The hyperparameters of one kind of writer."""

    purpose: str
    base: str
    rank: int
    learning_rate: float
    build_examples: Callable[..., list[Example]]


RECIPES: dict[WriterName, Recipe] = {
    "default": Recipe(
        purpose="The story writer: Plan-and-Write with a storyline of phrases, and the prior of titles.",
        base="HuggingFaceTB/SmolLM2-360M-Instruct",
        rank=16,
        learning_rate=7e-4,
        build_examples=build_default_examples,
    ),
    "paper": Recipe(
        purpose="The paper's writer: Plan-and-Write with keywords, and its storyline and story inverses.",
        base="openai-community/gpt2",
        rank=32,
        learning_rate=6e-4,
        build_examples=build_paper_examples,
    ),
}


def _build_draft(row: Any, writer: WriterName) -> Draft | None:
    if writer == "paper":
        return storylines.extract_keywords(row.title, row.story)
    if row.storyline:
        return storylines.parse_given_storyline(row.title, row.story, row.storyline, row.genre)
    return storylines.extract_key_phrases(row.title, row.story, row.genre)


def _split_drafts(data: TrainingData, writer: WriterName) -> tuple[list[Draft], list[Draft]]:
    """Return the training drafts, and the held-out ones that have sentences."""
    rows = tqdm(data.stories.itertuples(), desc="storylines", total=len(data.stories))
    drafts = [draft for row in rows if (draft := _build_draft(row, writer))]
    training = [draft for draft in drafts if assign_split(draft.title) != "held-out"]
    held_out = [draft for draft in drafts if assign_split(draft.title) == "held-out" and draft.sentences]
    if not (held_out and any(draft.sentences for draft in training)):
        raise InputError("Too few stories are usable. Each needs several plain sentences, and nothing explicit.")
    return training, held_out[:MAX_HELD_OUT_STORIES]


def _compute_token_losses(model: Any, batch: list[Example]) -> Tensor:
    """Return each target token's loss in nats. It calls the whole model, which may scale or cap its logits."""
    labels = pad_rows([example.labels[1:] for example in batch], model.device, IGNORE_INDEX)
    logits = model(pad_rows([example.ids[:-1] for example in batch], model.device), use_cache=False).logits
    is_target = labels != IGNORE_INDEX
    return cross_entropy(logits[is_target], labels[is_target], reduction="none")


@torch.no_grad()
def _compute_mean_loss(model: Any, examples: list[Example]) -> float:
    with autocast():
        return torch.cat([_compute_token_losses(model, [example]) for example in examples]).mean().item()


def train_writer(data: TrainingData, config: TrainingConfig, writer: WriterName, base: str | None = None) -> None:
    """Fit a LoRA adapter, and report the loss on held-out stories before and after."""
    recipe, name = RECIPES[writer], WEIGHT_FILES[writer]
    base = base or recipe.base
    prompts = create_prompts(writer, Vocabulary(base))
    training, held_out = _split_drafts(data, writer)
    examples = recipe.build_examples(prompts, training, data.select_title_groups("train"), config)
    held_out_examples = [build_story_example(prompts, draft) for draft in held_out]

    torch.manual_seed(config.seed)
    network = center_output_embedding(load_model(AutoModelForCausalLM, base)).to(get_compute_dtype())
    model = add_adapter(network, recipe.rank).to(get_default_device()).eval()
    before = _compute_mean_loss(model, held_out_examples)
    result = fit(
        model,
        batch_by_length(examples, lambda example: (len(example.ids),), MAX_BATCH_TOKENS, random.Random(config.seed)),
        lambda batch: _compute_token_losses(model, batch).mean(),
        learning_rate=recipe.learning_rate,
        name=name,
        checkpoint=config.get_checkpoint_path(name),
    )
    after = _compute_mean_loss(model, held_out_examples)
    facts: dict[str, object] = {
        "Examples": len(examples),
        "LoRA rank": recipe.rank,
        HELD_OUT: f"{before:.2f} nats a token before and {after:.2f} after, on {len(held_out_examples)} stories",
    }
    config.publish(name, extract_adapter(model, base, writer=writer), recipe.purpose, result, facts)


def train_story(data: TrainingData, config: TrainingConfig, writer: WriterName, base: str | None = None) -> None:
    """Train the writer and its title check, as `bnf train story` does."""
    for other, file in WEIGHT_FILES.items():
        if other != writer and config.get_weights_path(file).exists():
            raise InputError(
                f"{config.output_directory} holds the {other} writer, and has room for only one. Choose another --out."
            )
    with config.manage_outputs(WEIGHT_FILES[writer], *CHECK_FILES):
        train_writer(data, config, writer, base)
        train_check(data, config, config.get_weights_path(WEIGHT_FILES[writer]))
