"""The writer's throughput beside llama.cpp's, on the same weights in one run. It needs an otherwise idle machine."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

import bnf
from benchmarks.common import print_table
from bnf.runtime.engines.causal import load_network
from bnf.runtime.loading.weights import Weights
from bnf.title.model import StoryModel, get_writer_path, load_story_model

TITLES = list(pd.read_csv(Path(__file__).parent / "data/titles.csv")["title"])
STREAM_COUNTS = (1, 16)
PROMPT_TOKENS, STORY_TOKENS = 16, 220
"""For llama.cpp: about the lengths of our first prompt, and of a storyline and story together."""


def measure_our_rate(model: StoryModel, titles: list[str], stream_count: int) -> float:
    """Return tokens a second. Only the final text counts: not cues, line ends or retried lines."""

    def write_text(title: str) -> str:
        story = bnf.write_story(title, bnf=False, seed=TITLES.index(title), writer="default").to_dict()
        return " ".join(["", *story["storyline"], story["story"]])

    started = time.perf_counter()
    with ThreadPoolExecutor(stream_count) as pool:
        texts = list(pool.map(write_text, titles))
    seconds = time.perf_counter() - started
    return sum(len(model.vocabulary.encode_ids(text)) for text in texts) / seconds


def convert_to_gguf(model: StoryModel, checkout: Path, gguf: Path) -> None:
    """Merge the writer's adapter into its base model, and write the result to `gguf` in Q8_0."""
    with TemporaryDirectory() as directory:
        load_network(Weights.load(get_writer_path())).save_pretrained(directory)
        model.vocabulary.tokenizer.save_pretrained(directory)
        script = checkout / "convert_hf_to_gguf.py"
        subprocess.run([sys.executable, script, directory, "--outtype", "q8_0", "--outfile", gguf], check=True)


def measure_llama_cpp_rate(checkout: Path, gguf: Path, stream_count: int) -> float:
    """Return tokens a second by `llama-batched-bench`, which does not sample."""
    options = {
        "--model": gguf,
        "--threads": torch.get_num_threads(),
        "--ctx-size": 256 * stream_count,
        "-npp": PROMPT_TOKENS,
        "-ntg": STORY_TOKENS,
        "-npl": stream_count,
        "--output-format": "jsonl",
    }
    command = [checkout / "build/bin/llama-batched-bench", *(str(part) for pair in options.items() for part in pair)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    [seconds] = [json.loads(line)["t"] for line in output.splitlines() if line.startswith("{")]
    return stream_count * STORY_TOKENS / seconds


def compare_rates(llama_cpp: Path, gguf: Path, stories: list[int]) -> Iterator[list[object]]:
    """Yield a table row for each of `STREAM_COUNTS`. No title is used twice, so no story is in the KV cache."""
    model, titles = load_story_model(get_writer_path()), iter(TITLES)
    if not gguf.exists():
        convert_to_gguf(model, llama_cpp, gguf)
    bnf.write_story("A warm-up", bnf=False, seed=0, length="short", writer="default")
    for stream_count, story_count in zip(STREAM_COUNTS, stories, strict=True):
        ours = measure_our_rate(model, [next(titles) for _ in range(story_count)], stream_count)
        theirs = measure_llama_cpp_rate(llama_cpp, gguf, stream_count)
        yield [stream_count, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}x"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="a checkout with a native build in `build`")
    parser.add_argument("--gguf", type=Path, required=True, help="the converted writer, which is created if missing")
    parser.add_argument("--stories", nargs=2, type=int, default=[2, 16], help="story counts for 1 and for 16 streams")
    header = ["Streams", "Ours, tokens a second", "llama.cpp, Q8_0", "Ratio"]
    print_table(header, compare_rates(**vars(parser.parse_args())))
