"""Generation on a GPU beside `generate` in transformers, on the same weights in one run."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.common import measure_seconds, print_table
from bnf.runtime.engines.causal import create_engine
from bnf.runtime.engines.generation import BatchGenerator, Request
from bnf.runtime.loading.device import get_decoder_device, get_decoder_dtype
from bnf.runtime.loading.hub import load_model

PROMPT_TOKENS, NEW_TOKENS = 20, 220
TEMPERATURE, TOP_P = 0.4, 0.9


def compare_rates(network: Any, new_tokens: int = NEW_TOKENS) -> Iterator[list[str]]:
    """Yield a table row for 1 and for 16 streams. Each rate is that of the second of two runs, on new prompts."""
    generator, rng = BatchGenerator(create_engine(network)), np.random.default_rng(0)

    def run_ours(prompts: list[list[int]]) -> None:
        requests = [Request(row, new_tokens, frozenset(), TEMPERATURE, TOP_P, seed) for seed, row in enumerate(prompts)]
        generator.generate(requests)

    def run_transformers(prompts: list[list[int]]) -> None:
        tokens = torch.tensor(prompts, device=network.device)
        options = {"do_sample": True, "temperature": TEMPERATURE, "top_p": TOP_P, "eos_token_id": None}
        network.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=new_tokens, **options).tolist()

    def measure_rate(run: Any, stream_count: int) -> float:
        warm_up, prompts = rng.integers(100, 5000, (2, stream_count, PROMPT_TOKENS)).tolist()
        run(warm_up)
        return stream_count * new_tokens / measure_seconds(lambda: run(prompts))

    for stream_count in (1, 16):
        ours, theirs = measure_rate(run_ours, stream_count), measure_rate(run_transformers, stream_count)
        yield [str(stream_count), f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a Hub id or a directory")
    loaded = load_model(AutoModelForCausalLM, parser.parse_args().model, get_decoder_dtype()).to(get_decoder_device())
    print_table(["Streams", "Ours, tokens a second", "`generate`", "Ratio"], compare_rates(loaded))
