"""Corrections for hardening an explainer, and the verifier's heads."""

import pytest
import torch

from bnf.explain.judging.claims import parse_claims
from bnf.explain.judging.judge import TextPair
from bnf.explain.judging.rulebook import load_rules
from bnf.explain.judging.verifier import load_verifier
from bnf.explain.results import Answer
from bnf.explain.training.corrections import MajorityVote, correct_explanations, extract_sourced_claims
from bnf.explain.training.verifier import fit_role_head
from bnf.runtime.loading.weights import Weights, find_weights_file

RULES = load_rules()
PREMISE = "A dog runs in a park."


def correct_answers(explanations, human_explanations=(), plain=None):
    """By hypothesis, the correction of each explanation that needs one. `plain` answers any further question."""
    claims = []
    for hypothesis, explanation in explanations.items():
        claims += extract_sourced_claims(PREMISE, Answer(hypothesis, "", explanation), RULES)
    vote = MajorityVote(claims, [parse_claims(text, RULES)[0] for text in human_explanations])
    incorrect = list(filter(vote.contradicts, claims))
    corrected = correct_explanations(incorrect, vote, lambda inputs: [plain[text] for _, text in inputs], RULES)
    return {one.answer.hypothesis: text for one, text in zip(incorrect, corrected, strict=True)}


def test_echoes_have_no_vote_and_are_refuted():
    explanations = {"A dog is not a pet.": "A dog is not a pet.", "A pet runs.": "A dog is a pet."}
    assert correct_answers(explanations) == {"A dog is not a pet.": "A dog is a pet, so it cannot be otherwise."}


def test_a_human_explanation_outweighs_the_models():
    corrected = correct_answers({"A pet runs.": "A dog is a pet."}, human_explanations=["Not all dogs are pets."])
    assert corrected == {"A pet runs.": "A dog is not necessarily a pet."}


def test_a_right_label_with_a_wrong_reason_keeps_its_label_and_gets_the_true_reason():
    explanations = {"An animal is sleeping.": "A dog is not an animal.", "An animal runs.": "A dog is an animal."}
    plain = {"The dog is sleeping.": Answer("The dog is sleeping.", "contradiction", "Running is not sleeping.")}
    assert correct_answers(explanations, plain=plain) == {"An animal is sleeping.": "Running is not sleeping."}


def test_an_added_detail_is_what_does_not_follow():
    explanations = {"The dog is moving.": "Running is moving.", "The dog is moving at home.": "Running is not moving."}
    assert correct_answers(explanations) == {"The dog is moving at home.": "The dog is not necessarily moving at home."}


def test_a_reworded_hypothesis_gets_the_plain_ones_answer():
    doubt = "Running does not imply playing."
    explanations = {"The dog is playing.": doubt, "At least one dog is playing.": "Running is playing."}
    assert correct_answers(explanations) == {"At least one dog is playing.": doubt}


def test_the_role_head_separates_three_clusters():
    roles = torch.arange(90) % 3
    features = 50 + torch.randn(90, 6, generator=torch.Generator().manual_seed(0)) + 8 * torch.eye(6)[roles]
    head = fit_role_head(features, roles)
    assert (features @ head["role_weight"] + head["role_bias"]).argmax(1).equal(roles)


@pytest.mark.slow
def test_weights_of_release_0_3_0_have_no_role_head_and_still_judge(tmp_path):
    shipped = Weights.load(find_weights_file("verifier"))
    tensors = {name: shipped.tensors[name] for name in ("weight", "bias")}
    Weights(tensors, {"base": shipped.settings["base"], "hopeless": -1.0}).save(tmp_path / "verifier.safetensors")
    verifier = load_verifier(tmp_path)
    assert verifier.classify_roles(["Hello!"]) == ["case"]
    assert verifier.detect_contradictions([TextPair("The coat is red.", "The coat is green.")]) == [True]
