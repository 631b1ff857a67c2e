"""Load weights that were trained before some features existed. Those features get zero weight."""

from typing import Any

import torch
from torch import Tensor

from bnf.errors import ModelError
from bnf.injection.words.evidence import get_evidence_names
from bnf.injection.words.inverse import FIRST_CANDIDATE, SUMMARY_SIZE, WordLevel


def _insert_columns(tensor: Tensor, insertions: list[tuple[int, int]], value: float) -> Tensor:
    """Insert `count` columns of `value` at each (index, count). Indices ascend, and refer to `tensor`."""
    for index, count in reversed(insertions):
        columns = tensor.new_full((*tensor.shape[:-1], count), value)
        tensor = torch.cat([tensor[..., :index], columns, tensor[..., index:]], -1)
    return tensor


def register_evidence_migration(level: WordLevel, stored: dict[str, list[str]]) -> None:
    """Make `level.load_state_dict` accept weights for the `stored` evidence, with unchanged outputs."""
    current = get_evidence_names()
    if stored == current:
        return
    if stored["context"] != current["context"] or any(
        current[key][: len(stored[key])] != stored[key] for key in stored
    ):
        raise ModelError("These weights weigh other evidence than this version of Back-N-Forth. Fit them again.")
    word, candidate = ((len(stored[key]), len(current[key]) - len(stored[key])) for key in ("word", "candidate"))

    def pad_weights(_level: WordLevel, tensors: dict[str, Tensor], prefix: str, *_: Any) -> None:
        for stage, extra_word_inputs in (("first", SUMMARY_SIZE), ("second", FIRST_CANDIDATE)):
            both = [word, (word[0] + extra_word_inputs + candidate[0], candidate[1])]
            for name, insertions, value in [
                ("word.mean", [word], 0),
                ("word.spread", [word], 1),
                ("candidate.mean", [candidate], 0),
                ("candidate.spread", [candidate], 1),
                ("weigh.something_else.0.weight", [word], 0),
                ("weigh.linear.weight", both, 0),
                ("weigh.candidate.0.weight", both, 0),
            ]:
                key = f"{prefix}{stage}.{name}"
                tensors[key] = _insert_columns(tensors[key], insertions, value)

    level.register_load_state_dict_pre_hook(pad_weights)
