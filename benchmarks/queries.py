"""Queries a second on our explainer, beside CTranslate2 and batched transformers, with how faithful each is."""

import operator
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import ctranslate2
import torch
from transformers import AutoModelForSeq2SeqLM

from benchmarks import inputs
from benchmarks.common import create_parser, format_proportion, print_table
from benchmarks.peers import PlainGenerator
from bnf.explain.models.shipped import EXPLANATION_TOKENS, build_explain_prompt, load_explainer
from bnf.runtime.engines.generation import Request
from bnf.runtime.loading.adapters import load_merged
from bnf.runtime.loading.weights import Weights, find_weights_file
from bnf.runtime.tokens import Vocabulary

BATCH_SIZES = (24, 96)
"""Each peer is timed with both sizes, and its better time counts."""
WARMUP_COUNT = 4
Generate = Callable[[list[Request]], list[list[int]]]


def _build_ctranslate2(directory: Path, compute_type: str, vocabulary: Vocabulary) -> list[Generate]:
    cores, tokenizer = torch.get_num_threads(), vocabulary.tokenizer
    translator = ctranslate2.Translator(str(directory), compute_type=compute_type, intra_threads=cores)
    torch.set_num_threads(cores)  # It shares OpenMP with PyTorch.

    def generate(batch: int, requests: list[Request]) -> list[list[int]]:
        prompts = [tokenizer.convert_ids_to_tokens(request.prompt) for request in requests]
        results = translator.translate_batch(
            prompts, beam_size=1, max_batch_size=batch, max_decoding_length=EXPLANATION_TOKENS
        )
        return [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]

    return [partial(generate, batch) for batch in BATCH_SIZES]


def _build_peers(weights: Path | None, vocabulary: Vocabulary, directory: Path) -> Iterator[tuple[str, list[Generate]]]:
    """Yield each peer's name and configurations. The first is the reference for fidelity, with one batch size."""
    network = load_merged(AutoModelForSeq2SeqLM, Weights.load(find_weights_file("explainer", weights)))
    yield "transformers, float32", [PlainGenerator(network).generate]
    converter = ctranslate2.converters.TransformersConverter(str(directory))
    network.config.dense_act_fn = "gelu_new"  # The name that the converter knows for the same function.
    network.config.save_pretrained(directory)
    with (
        patch.object(converter, "load_model", return_value=network),
        patch.object(converter, "load_tokenizer", return_value=vocabulary.tokenizer),
    ):
        converter.convert(str(directory / "ct2"))
    for compute_type in ("float32", "int8"):
        yield f"CTranslate2, {compute_type}", _build_ctranslate2(directory / "ct2", compute_type, vocabulary)
    yield "transformers, bfloat16", [PlainGenerator(network.bfloat16(), batch).generate for batch in BATCH_SIZES]


def main(data: Path, weights: Path | None, rows: int) -> None:
    ours = load_explainer(weights)
    requests = [
        ours.build_request(build_explain_prompt(*texts), EXPLANATION_TOKENS)
        for texts in inputs.sample_nli_rows(data, rows)
    ]

    def measure_rate(generate: Generate) -> tuple[float, list[list[int]]]:
        generate(requests[:WARMUP_COUNT])
        started = time.perf_counter()
        answers = generate(requests)
        return len(requests) / (time.perf_counter() - started), answers

    def build_rows(directory: Path) -> Iterator[list[object]]:
        reference = None
        our_rate, our_answers = measure_rate(ours.generator.generate)
        for name, configurations in _build_peers(weights, ours.vocabulary, directory):
            rate, answers = max(map(measure_rate, configurations))
            reference = reference or answers
            yield [
                name,
                f"{rate:.1f}",
                format_proportion(map(operator.eq, answers, reference)),
                f"{our_rate / rate:.2f}x",
            ]
        yield ["Ours", f"{our_rate:.1f}", format_proportion(map(operator.eq, our_answers, reference)), ""]

    with tempfile.TemporaryDirectory() as directory:
        header = [f"{len(requests)} explanations", "A second", "The same as float32", "Ours is"]
        print_table(header, build_rows(Path(directory)))


if __name__ == "__main__":
    parser = create_parser(__doc__, validation=False)
    parser.add_argument("--rows", type=int, default=192)
    main(**vars(parser.parse_args()))
