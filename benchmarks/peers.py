"""The papers' methods on our weights, in plain transformers."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM

from bnf.explain.audit import Auditor
from bnf.explain.data import build_table
from bnf.explain.models.shipped import ReverseJustifier, ShippedExplainer
from bnf.explain.results import Audit
from bnf.runtime.engines.generation import Request
from bnf.runtime.engines.transformers_engine import pad_left
from bnf.runtime.loading.adapters import load_merged
from bnf.runtime.loading.weights import Weights, find_weights_file
from bnf.runtime.tokens import Vocabulary, create_padding_mask, pad_rows
from bnf.title.model import get_writer_path
from bnf.title.paper_levels import STORYLINE_SAMPLE_COUNT, TOP_P
from bnf.title.paper_writer import KeywordPrompts

CPU = torch.device("cpu")


def _pad_left(rows: Sequence[Sequence[int]]) -> dict[str, torch.Tensor]:
    tokens, mask = pad_left(rows, CPU)
    return {"input_ids": tokens, "attention_mask": mask}


class PlainPaperCheck:
    """The paper's title check on its GPT-2 system, in float32, with transformers' own defaults."""

    def __init__(self, weights: Path | None) -> None:
        adapter = Weights.load(get_writer_path(weights, "paper"))
        self.prompts = KeywordPrompts(Vocabulary(adapter.settings["base"]))
        self.network = load_merged(AutoModelForCausalLM, adapter)
        self.network.set_attn_implementation("sdpa")

    def _compute_log_probabilities(self, contexts: list[list[int]], line: list[int]) -> torch.Tensor:
        inputs = _pad_left([context + line[:-1] for context in contexts])
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        logits = self.network(**inputs, position_ids=positions, logits_to_keep=len(line)).logits
        return logits.log_softmax(-1)[:, range(len(line)), line]

    @torch.inference_mode()
    def itr(self, title: str) -> float:
        """Ten storylines in one batch, the inverse on each, and the prior. It suggests nothing."""
        prompts, text = self.prompts, self.prompts.vocabulary.decode
        prompt, line = prompts.encode_storyline_prompt(title), prompts.encode_line(title)
        samples = self.network.generate(
            **_pad_left([prompt] * STORYLINE_SAMPLE_COUNT),
            do_sample=True,
            top_p=TOP_P,
            max_new_tokens=32,
            eos_token_id=prompts.newline,
            pad_token_id=prompts.newline,
        )
        contexts = [prompts.encode_storyline_inverse_prompt(text(row[len(prompt) :])) for row in samples.tolist()]
        prior = self._compute_log_probabilities([prompts.encode_title_prefix()], line)
        return (self._compute_log_probabilities(contexts, line) - prior).min().item()


class PlainGenerator:
    """transformers' own `generate`, on batches of similar length."""

    def __init__(self, network: Any, batch: int = 32) -> None:
        self.network, self.batch = network, batch

    def _generate_batch(self, requests: list[Request]) -> list[list[int]]:
        def steer(_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            for request, row in zip(requests, logits.numpy(), strict=True):
                if request.logits_processor:
                    request.logits_processor([], row)
            return logits

        prompts, first = [request.prompt for request in requests], requests[0]
        inputs = {"input_ids": pad_rows(prompts, CPU), "attention_mask": create_padding_mask(prompts, CPU)}
        rows = self.network.generate(**inputs, max_new_tokens=first.max_tokens, logits_processor=[steer])
        return [[token for token in row if token and token not in first.stop_ids] for row in rows.tolist()]

    def generate(self, requests: Sequence[Request]) -> list[list[int]]:
        order, answers = sorted(range(len(requests)), key=lambda index: len(requests[index].prompt)), {}
        for batch in (order[start : start + self.batch] for start in range(0, len(order), self.batch)):
            answers |= zip(batch, self._generate_batch([requests[index] for index in batch]), strict=True)
        return [answers[index] for index in range(len(requests))]


def plain_paper_search(weights: Path | None) -> Callable[[list[tuple[str, str]]], Audit]:
    """The paper's method, with `generate` in float32 on batches of like length."""
    with patch.dict(os.environ, BNF_PRECISION="fp32"):
        reverser = ReverseJustifier(find_weights_file("reverser", weights))
        explainer = ShippedExplainer(find_weights_file("explainer", weights), reverser)
    for model in (reverser, explainer):
        model.generator = PlainGenerator(model.generator.engine.model)
    auditor = Auditor(explainer, reverser=reverser, weights=weights)
    return lambda rows: auditor.run(build_table(rows), "paper")
