"""The models and inputs of the released `inject` files for text and for a table.

`python -m tests.released.injections DIRECTORY` fits both, and writes each file with its expected results.
"""

import itertools
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
import transformers
from torch import nn

import bnf


def make_wave(count, step):
    """Values in [-1, 1] that do not depend on the random number generator of any library version."""
    return torch.sin(step * torch.arange(1, count + 1, dtype=torch.float64) ** 2)


@torch.no_grad()
def fill_parameters(model):
    for index, parameter in enumerate(model.parameters()):
        parameter.copy_(0.5 * make_wave(parameter.numel(), 0.7 + index / 100).view_as(parameter))
    return model.eval()


def inject_text_model():
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1))
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    return bnf.inject(fill_parameters(model), layer="transformer.h.0", tokenizer=tokenizer)


def make_texts():
    """The training, calibration and test inputs."""
    nouns = ["film", "story", "ending", "music", "dialogue", "picture", "performance", "script"]
    adjectives = ["wonderful", "terrible", "beautiful", "boring", "different", "strange", "disappointing", "perfect"]
    templates = ["The {} was {}.", "I think this {} is really {}", "What a {1} {0}!"]
    texts = [template.format(*words) for *words, template in itertools.product(nouns, adjectives, templates)]
    return (
        texts[::2],
        texts[1::2],
        ["The performence was beautifull.", "The story was wonderful.", "What a strnge film!"],
    )


def inject_table_model():
    return bnf.inject(fill_parameters(nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Linear(32, 2))), layer="0")


def make_tables():
    """The training, calibration and test inputs, with float, string, Boolean, integer and nullable columns."""
    row_count = 504
    material = pd.Series(["oak", "steel", "stone"] * (row_count // 3))
    radius = 3 + make_wave(row_count, 1.1).numpy()
    noise = 1 + 0.03 * make_wave(row_count, 2.3).numpy()
    table = pd.DataFrame(
        {
            "radius": radius,
            "mass": radius**3 * material.map({"oak": 0.7, "steel": 7.9, "stone": 2.6}) * noise,
            "material": material,
            "magnetic": material == "steel",
            "girth": (60 * radius / noise).astype(int),
        }
    )
    table.loc[::10, "radius"] = float("nan")
    table.loc[502, "girth"] *= 2
    table.loc[503, "material"] = "stonee"
    return table[:400], table[400:500], table[500:]


@dataclass(frozen=True)
class Case:
    inject_model: Callable
    make_inputs: Callable

    def compute_results(self, weights_path):
        """The diagnosis and the repaired value of each test input, as JSON values."""
        guard, (*_, inputs) = self.inject_model().load(weights_path), self.make_inputs()
        repaired = guard.repair(inputs).repaired
        if isinstance(repaired, pd.DataFrame):
            repaired = json.loads(repaired.to_json(orient="values", double_precision=4))
        return [
            {"ok": item.ok, "itr": round(item.itr, 4), "weakest_name": item.weakest_name, "repaired": value}
            for item, value in zip(guard.diagnose(inputs), repaired, strict=True)
        ]


CASES = {"text": Case(inject_text_model, make_texts), "table": Case(inject_table_model, make_tables)}


def write_files(output_directory):
    for name, case in CASES.items():
        torch.manual_seed(0)
        training_inputs, calibration_inputs, _ = case.make_inputs()
        weights_path = output_directory / f"{name}.safetensors"
        case.inject_model().fit(training_inputs, steps=150).calibrate(calibration_inputs).save(weights_path)
        lines = [json.dumps(result) + "\n" for result in case.compute_results(weights_path)]
        weights_path.with_suffix(".expected.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
