"""Train the verifier: its LoRA adapter and contradiction head on labelled pairs, and its role head on clauses."""

import random
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from bnf.errors import InputError
from bnf.explain.judging.judge import TextPair
from bnf.explain.judging.verifier import ADAPTER_RANK, ROLES, Verifier
from bnf.files.tables import read_table
from bnf.runtime.loading.adapters import extract_adapter
from bnf.runtime.loading.weights import Weights, find_weights_file
from bnf.runtime.training import TrainingConfig, batch_by_length, fit, sample_evenly

BUILT_IN_PAIRS = Path(__file__).with_name("verifier_pairs.csv")
"""Model-written pairs of clauses, of short explanations, and of assistants' answers to one question."""
CLAUSE_ROLES = Path(__file__).with_name("clause_roles.csv")
"""Model-written clauses of requests and of assistants' replies, each with one of `ROLES`."""
BATCH_TOKENS = 400
LEARNING_RATE = 6e-4
ROLE_WEIGHT_DECAY = 0.01


def read_labelled_pairs(source: str | Path) -> list[tuple[TextPair, bool]]:
    """Read the columns `sentence_a`, `sentence_b` and `contradict`, and `question` if there is one."""
    required = dict.fromkeys(("sentence_a", "sentence_b", "contradict"), ())
    rows = read_table(source, required, {"question": ()}).warn_and_get_rows()
    labels = rows["contradict"].str.lower().map({"1": True, "true": True, "0": False, "false": False})
    if labels.isna().any() or labels.nunique() < 2:
        raise InputError("The column “contradict” must hold only 0 and 1, and some of each.")
    pairs = map(TextPair, rows["sentence_a"], rows["sentence_b"], rows.get("question", [""] * len(rows)))
    return list(zip(pairs, labels, strict=True))


def fit_role_head(features: Tensor, roles: Tensor) -> dict[str, Tensor]:
    """Fit a multinomial logistic regression from standardized `features` to indices into `ROLES`."""
    mean, std = features.mean(0), features.std(0) + 1e-3
    weight, bias = torch.zeros(len(mean), len(ROLES), requires_grad=True), torch.zeros(len(ROLES), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=25, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = (features - mean) / std @ weight + bias
        loss = functional.cross_entropy(logits, roles) + ROLE_WEIGHT_DECAY * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    unscaled = weight.detach() / std[:, None]
    return {"role_weight": unscaled, "role_bias": bias.detach() - mean @ unscaled}


def _train_role_head(verifier: Verifier) -> dict[str, Tensor]:
    rows = read_table(CLAUSE_ROLES, {"clause": (), "role": ()}).rows
    return fit_role_head(verifier.embed_clauses(list(rows["clause"])), torch.tensor([*map(ROLES.index, rows["role"])]))


def train_verifier(data: str, config: TrainingConfig, base: str | None = None) -> None:
    """Train for one epoch on the table `data` and `BUILT_IN_PAIRS`, from the shipped verifier or from `base`."""
    rng = random.Random(config.seed)
    pool = read_labelled_pairs(data) + read_labelled_pairs(BUILT_IN_PAIRS)
    with config.manage_outputs("verifier"):
        torch.manual_seed(config.seed)
        start = Weights({}, {"base": base}) if base else Weights.load(find_weights_file("verifier"))
        verifier = Verifier(start)
        for key in ("role_weight", "role_bias"):
            verifier.heads[key].requires_grad_(False)
        examples = [
            (verifier.encode_segments(rng.choice([pair, pair.swap_texts()]).to_segments()), float(label))
            for pair, label in sample_evenly(pool, config.scale_count(len(pool)), rng)
        ]

        def compute_loss(batch: list[tuple[list[int], float]]) -> Tensor:
            rows, labels = zip(*batch, strict=True)
            log_odds = verifier.compute_log_odds(rows)
            return functional.binary_cross_entropy_with_logits(log_odds, log_odds.new_tensor(labels))

        batches = batch_by_length(examples, lambda example: (len(example[0]),), BATCH_TOKENS, rng)
        checkpoint = config.get_checkpoint_path("verifier")
        result = fit(
            verifier, batches, compute_loss, learning_rate=LEARNING_RATE, name="verifier", checkpoint=checkpoint
        )
        weights = extract_adapter(verifier.network, start.settings["base"])
        weights.tensors.update(dict(verifier.heads) | (_train_role_head(verifier) if base else {}))
        purpose = "A LoRA adapter and two heads on an NLI model: whether two answers contradict, and a clause's role."
        config.publish("verifier", weights, purpose, result, {"Examples": len(examples), "LoRA rank": ADAPTER_RANK})
