"""LoRA adapters: add one for training, store it, and merge it into its base model for serving."""

import warnings
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

from bnf.runtime.loading.hub import load_model
from bnf.runtime.loading.weights import Weights


def add_adapter(model: Any, rank: int) -> Any:
    """Return `model` with a new LoRA adapter on each of its linear layers."""
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft notes that it adapts to GPT-2's layout.
        adapted = get_peft_model(model, config)
    for module in adapted.modules():
        if hasattr(module, "cast_input_dtype_enabled"):
            module.cast_input_dtype_enabled = False  # Autocast would only cast each input back again.
    return adapted


def extract_adapter(adapted: Any, base: str, **settings: Any) -> Weights:
    """Return the adapter's tensors in float16, with the `base` model's name and `settings`."""
    tensors = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    rank = adapted.peft_config["default"].r
    return Weights({name: value.half() for name, value in tensors.items()}, {"base": base, "rank": rank, **settings})


def restore_adapter(adapted: Any, weights: Weights) -> None:
    """Load what `extract_adapter` returned into a model that has an adapter of the same rank."""
    set_peft_model_state_dict(adapted, {name: value.float() for name, value in weights.tensors.items()})


def load_merged(auto_class: Any, weights: Weights) -> Any:
    """Load the float32 base model and merge the adapter into it, so that inference needs no adapter state."""
    adapted = add_adapter(load_model(auto_class, weights.settings["base"], torch.float32), weights.settings["rank"])
    restore_adapter(adapted, weights)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Input and output embeddings")  # flan-T5's never were tied.
        return adapted.merge_and_unload().requires_grad_(False)
