"""The shipped models: an explain-then-predict explainer, and the ReverseJustifier."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from transformers import AutoModelForSeq2SeqLM

from bnf.explain.results import Answer
from bnf.runtime.backends.local import create_generator
from bnf.runtime.concurrency import cache_with_lock
from bnf.runtime.engines.generation import Logits, LogitsProcessor, Request
from bnf.runtime.loading.adapters import load_merged
from bnf.runtime.loading.weights import Weights, compute_fingerprint, find_weights_file
from bnf.runtime.tokens import Vocabulary

LABEL_WORDS = {"entailment": "yes", "neutral": "maybe", "contradiction": "no"}
EXPLANATION_TOKENS = 48
HYPOTHESIS_TOKENS = 32
"""Both exceed the lengths in the training data, and terminate an output that loops."""
TEMPERATURE = 0.9
TOP_P = 0.9
"""Both are for sampled reversals."""
LOGIT_BIAS = 1e4
"""Added to the logits of the allowed tokens, which constrains greedy decoding to them."""


def build_explain_prompt(premise: str, hypothesis: str) -> str:
    """Return the explainer's input."""
    return f"Premise: {premise} Hypothesis: {hypothesis} Explain:"


def build_label_prompt(explanation: str) -> str:
    """Return the labeller's input."""
    return f"Label: {explanation}"


def build_reverse_prompt(premise: str, explanation: str) -> str:
    """Return the ReverseJustifier's input."""
    return f"Premise: {premise} Explanation: {explanation}"


class _AdaptedModel:
    """A seq2seq base model merged with one of our LoRA adapters."""

    def __init__(self, path: Path) -> None:
        weights = Weights.load(path)
        self.name = f"{weights.settings['base']} + {path.stem} {compute_fingerprint(path)}"
        self.vocabulary = Vocabulary(weights.settings["base"])
        network = load_merged(AutoModelForSeq2SeqLM, weights)
        self.generator = create_generator(network)
        self._stop = frozenset([network.config.eos_token_id])

    def build_request(
        self, prompt: str, max_tokens: int, sample: int = 0, steer: LogitsProcessor | None = None
    ) -> Request:
        """Sample 0 is greedy. Any other number seeds a sample, so that the same call gives the same text."""
        ids = self.vocabulary.encode_ids(prompt, add_special_tokens=True)
        temperature = TEMPERATURE if sample else 0.0
        return Request(
            ids, max_tokens, self._stop, temperature, TOP_P, seed=f"{sample} {prompt}", logits_processor=steer
        )

    def generate_texts(self, requests: Sequence[Request]) -> list[str]:
        """Return the decoded output of each request."""
        return [self.vocabulary.decode(tokens).strip() for tokens in self.generator.generate(requests)]


class ReverseJustifier(_AdaptedModel):
    """Step 1 of the paper: the inverse of the explainer, from a premise and an explanation to a hypothesis."""

    def reverse(self, requests: Sequence[tuple[str, str, int]]) -> Iterator[tuple[int, str]]:
        """See `Reverser`."""
        generations = [
            self.build_request(build_reverse_prompt(premise, aim), HYPOTHESIS_TOKENS, sample)
            for premise, aim, sample in requests
        ]
        return enumerate(self.generate_texts(generations))

    def predict_labels(self, explanations: Sequence[str]) -> list[str]:
        """Predict the label of each explanation. The labeller shares this model's adapter."""
        by_token = {self.vocabulary.encode_ids(word)[0]: label for label, word in LABEL_WORDS.items()}

        def bias_label_tokens(_tokens: list[int], logits: Logits) -> None:
            logits[list(by_token)] += LOGIT_BIAS

        requests = [
            self.build_request(build_label_prompt(explanation), 1, steer=bias_label_tokens)
            for explanation in explanations
        ]
        return [by_token[token] for [token] in self.generator.generate(requests)]


class ShippedExplainer(_AdaptedModel):
    """An explain-then-predict model: the label is predicted from the generated explanation alone."""

    def __init__(self, path: Path, labeller: ReverseJustifier) -> None:
        super().__init__(path)
        self.labeller = labeller

    def explain(self, inputs: Sequence[tuple[str, str]]) -> Iterator[tuple[int, Answer]]:
        """See `Explainer`."""
        explanations = self.generate_texts(
            [self.build_request(build_explain_prompt(*pair), EXPLANATION_TOKENS) for pair in inputs]
        )
        hypotheses = [hypothesis for _, hypothesis in inputs]
        return enumerate(map(Answer, hypotheses, self.labeller.predict_labels(explanations), explanations))

    def explain_unbatched(self, premise: str, hypothesis: str) -> Answer:
        """See `BatchingExplainer`. The precision is the one in which this model is always served."""
        [(_, answer)] = self.explain([(premise, hypothesis)])
        return answer


_load_reverser = cache_with_lock(ReverseJustifier)
_load_explainer = cache_with_lock(ShippedExplainer)


def load_reverser(weights: str | Path | None = None) -> ReverseJustifier:
    """Load the ReverseJustifier in the directory `weights`, or the shipped one."""
    return _load_reverser(find_weights_file("reverser", weights))


def load_explainer(weights: str | Path | None = None) -> ShippedExplainer:
    """Load the explainer in the directory `weights`, or the shipped one."""
    return _load_explainer(find_weights_file("explainer", weights), load_reverser(weights))


def load_hardened(weights: str | Path | None = None) -> ShippedExplainer:
    """Load the shipped hardened explainer. The directory `weights` may supply its labeller."""
    return _load_explainer(find_weights_file("explainer_hardened"), load_reverser(weights))
