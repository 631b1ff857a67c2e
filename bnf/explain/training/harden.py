"""Hardening: adversarial training of an explainer on the contradictions that an audit of training rows found.

The paper proposes this as future work. Training continues on corrected answers, on the audit's consistent answers,
which show where a correction stops applying, and on its own correct answers for ordinary training rows. That is
sequence-level self-distillation (Kim and Rush 2016), which preserves the label accuracy.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from bnf.errors import InputError
from bnf.explain.cache import CachedExplainer, QueryCache
from bnf.explain.data import read_training_rows
from bnf.explain.judging.claims import Claim, parse_claims
from bnf.explain.judging.rulebook import Rules, load_rules
from bnf.explain.judging.tokens import extract_content_words
from bnf.explain.models.shipped import build_explain_prompt, load_explainer
from bnf.explain.replay import StoredAudit
from bnf.explain.training.corrections import (
    MajorityVote,
    QueryFunction,
    SourcedClaim,
    correct_explanations,
    extract_sourced_claims,
    get_vote_key,
)
from bnf.explain.training.train import sample_informative_rows, train_adapter
from bnf.runtime.loading.weights import Weights, find_weights_file
from bnf.runtime.training import TrainingConfig, sample_evenly

REPEATS = 2
"""Of each correction. As many consistent answers are used, and at least as many ordinary rows."""
Example = tuple[str, str]
"""A prompt, and the explanation to learn for it."""


@dataclass(frozen=True)
class _AuditExamples:
    """The training examples from one audit."""

    corrected: list[Example]
    consistent: list[Example]
    """Answers that needed no correction, to questions that were asked in several wordings."""


def _build_prompt(claims: SourcedClaim) -> str:
    return build_explain_prompt(claims.premise, claims.answer.hypothesis)


def _extract_human_claims(rows: pd.DataFrame, claims: Sequence[SourcedClaim], rules: Rules) -> Iterator[Claim]:
    """Yield the human claims that use only words of the model's claims. Others cannot affect a vote."""
    known: set[str] = set().union(*(extract_content_words(one.claim.text) for one in claims))
    for explanation in rows["explanation"]:
        if known.issuperset(extract_content_words(explanation)):
            yield from parse_claims(explanation, rules)


def _extract_model_claims(stored_audit: StoredAudit, rules: Rules) -> list[SourcedClaim]:
    claims: list[SourcedClaim] = []
    for premise, hypotheses in stored_audit.probes.items():
        for hypothesis in hypotheses:
            claims += extract_sourced_claims(premise, stored_audit.explain_unbatched(premise, hypothesis), rules)
    return claims


def _build_examples(
    claims: list[SourcedClaim], vote: MajorityVote, query: QueryFunction, rules: Rules
) -> _AuditExamples:
    incorrect = {_build_prompt(one): one for one in claims if vote.contradicts(one) or one.ignores_detail(rules)}
    explanations = correct_explanations(list(incorrect.values()), vote, query, rules)
    corrected = [
        (prompt, explanation) for prompt, explanation in zip(incorrect, explanations, strict=True) if explanation
    ]
    query_counts = Counter((one.premise, get_vote_key(one.claim, one.premise)) for one in claims)
    consistent = {}
    for one in claims:
        is_reworded = query_counts[one.premise, get_vote_key(one.claim, one.premise)] > 1
        if is_reworded and _build_prompt(one) not in incorrect and not one.is_echo:
            consistent[_build_prompt(one)] = one.answer.explanation
    return _AuditExamples(corrected, list(consistent.items()))


def _distill_rows(rows: Sequence[Any], vote: MajorityVote, query: QueryFunction, rules: Rules) -> list[Example]:
    """Pair each row with the model's own explanation, unless its label or a claim is wrong, and then with the row's."""
    examples = []
    for row, answer in zip(rows, query([(row.premise, row.hypothesis) for row in rows]), strict=True):
        claims = extract_sourced_claims(row.premise, answer, rules)
        is_correct = answer.label == row.label and not any(map(vote.contradicts, claims))
        target = answer.explanation if is_correct else row.explanation
        examples.append((build_explain_prompt(row.premise, row.hypothesis), target))
    return examples


def _sample_examples(
    stored_audits: Sequence[StoredAudit], rows: pd.DataFrame, weights: Path | None, config: TrainingConfig
) -> tuple[list[Example], int]:
    """Return the training examples and the number of corrections. One vote covers all audits, so that they agree."""
    rules, rng = load_rules(), random.Random(config.seed)
    claims = [_extract_model_claims(stored_audit, rules) for stored_audit in stored_audits]
    all_claims = list(chain.from_iterable(claims))
    vote = MajorityVote(all_claims, _extract_human_claims(rows, all_claims, rules))
    query = CachedExplainer(load_explainer(weights), QueryCache()).get_answers
    example_sets = [_build_examples(audit_claims, vote, query, rules) for audit_claims in claims]
    example_sets = [example_set for example_set in example_sets if example_set.corrected]
    if not example_sets:
        raise InputError("The audit found nothing to correct.")
    correction_count = sum(len(example_set.corrected) for example_set in example_sets)
    count = config.scale_count(REPEATS * correction_count)
    examples: list[Example] = []
    for example_set in example_sets:
        for pool in filter(None, (example_set.corrected, example_set.consistent)):
            examples += sample_evenly(pool, math.ceil(count / len(example_sets)), rng)
    # Most corrections are doubts. Unless other labels make up for that, the model learns to doubt everything.
    ordinary_rows = sample_informative_rows(rows, count, rng, [explanation for _, explanation in examples])
    return examples + _distill_rows(ordinary_rows, vote, query, rules), correction_count


def harden_explainer(audits: Sequence[Path], data: str, config: TrainingConfig, weights: Path | None = None) -> None:
    """Continue training the explainer in `weights`, or the shipped one, on the output directories `audits`.

    Each audit contributes as many examples: one of a hardened explainer finds fewer contradictions, but harder ones.
    """
    stored_audits, rows = list(map(StoredAudit, audits)), read_training_rows(data)
    for stored_audit in stored_audits:
        if unseen := stored_audit.probes.keys() - set(rows["premise"]):
            raise InputError(
                f"{len(unseen):,} premise(s) of the audit are not in --data, such as “{min(unseen)}”. "
                "Audit training rows only, so that test rows stay unseen."
            )
    with config.manage_outputs("explainer"):
        examples, correction_count = _sample_examples(stored_audits, rows, weights, config)
        start = Weights.load(find_weights_file("explainer", weights))
        purpose = f"The explainer, hardened on {correction_count:,} corrected answers from audits of training rows."
        train_adapter("explainer", start.settings["base"], start.settings["rank"], examples, purpose, config, start)
