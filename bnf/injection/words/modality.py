"""The `Modality` for lists of English texts."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any

import torch
from torch import Tensor

from bnf.core import Diagnosis, Reduction
from bnf.errors import InputError, ModelError
from bnf.injection.modality import Ascent, FitOptions, Judge, RepairOptions, RoundTrip
from bnf.injection.words.diagnosis import WordDiagnosis
from bnf.injection.words.evidence import get_evidence_names
from bnf.injection.words.features import TextAnalysis, analyze_texts
from bnf.injection.words.inverse import TEXT_BATCH_SIZE, WordLevel
from bnf.injection.words.migrations import register_evidence_migration
from bnf.injection.words.spelling import SpellingModel
from bnf.injection.words.text_model import TextModel, create_text_model
from bnf.injection.words.training import WordTrainingSet, create_training_set, fit_level
from bnf.text.words import normalize_text

REPAIR_STEPS = 4
"""Correcting one word can reveal an error in its neighbour."""


class Words:
    """English texts, whose parts are their words. The methods are documented in `Modality`."""

    name = "words"
    reduction: Reduction = "inf"

    def __init__(self, models: Mapping[str, TextModel], get_embeddings: Callable[[], Tensor]) -> None:
        """`models` are by layer. `get_embeddings` returns the token embeddings, and is called only in training."""
        self._models, self._get_embeddings = models, get_embeddings

    @classmethod
    def for_model(cls, model: Any, tokenizer: Any, layers: Sequence[str]) -> "Words":
        """Create the modality for a Hugging Face encoder or causal model."""
        models = {layer: create_text_model(model, tokenizer, layer) for layer in layers}
        return cls(models, lambda: model.get_input_embeddings().weight)

    def examples(self, data: Any) -> list[str]:
        """Return `data` as a list of texts. One string is one text."""
        if isinstance(data, Mapping) or hasattr(data, "columns") or not isinstance(data, Iterable):
            raise InputError(f"Expected a list or a column of texts, but got a {type(data).__name__}.")
        texts = [data] if isinstance(data, str) else list(data)
        if not texts:
            raise InputError("There are no texts.")
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(f"Item {index} is no text, but a {type(text).__name__}.")
            if not normalize_text(text).strip():
                raise InputError(f"Text {index} is empty.")
        return texts

    def batches(self, examples: list[str]) -> Iterator[list[str]]:
        """Yield lists of up to `TEXT_BATCH_SIZE` texts."""
        return map(list, batched(examples, TEXT_BATCH_SIZE))

    def fit(
        self, examples: list[str] | WordTrainingSet, layers: Sequence[str], options: FitOptions[WordLevel]
    ) -> dict[str, WordLevel]:
        """Train on errors inserted into the texts, by `options.corrupt`, from text to text, if it is given."""
        if not isinstance(examples, WordTrainingSet):
            examples = create_training_set(examples, options, causal=self._models[layers[0]].causal)
        initial = options.previous_levels if examples.fine_tune else {}
        return {
            layer: fit_level(self._models[layer], self._get_embeddings, examples, options, initial.get(layer))
            for layer in layers
        }

    def forth(self, batch: list[str], levels: Mapping[str, WordLevel]) -> dict[str, list[TextAnalysis]]:
        """Return each level's analyses of the texts."""
        return {layer: analyze_texts(level.model, level.spelling, batch) for layer, level in levels.items()}

    def back(self, batch: list[str], level: WordLevel, features: list[TextAnalysis]) -> RoundTrip[WordDiagnosis]:
        """Return each text's diagnosis and its most probable reconstruction."""
        diagnoses = level.diagnose(features)
        return RoundTrip(diagnoses, [diagnosis.read_as for diagnosis in diagnoses])

    def repair[Judged: Diagnosis](
        self, examples: list[str], layer: str, level: WordLevel, judge: Judge[Judged], options: RepairOptions
    ) -> Ascent[Judged]:
        """Replace each rejected text by its reconstruction at each step, since words have no gradient."""
        if options.budget is not None or options.objective != "inverse":
            raise InputError("Texts are repaired by replacing words, so `budget` and `objective` do not apply.")
        results: dict[str, tuple[Judged, str]] = {}

        def judge_new_texts(texts: list[str]) -> None:
            for batch in self.batches([text for text in dict.fromkeys(texts) if text not in results]):
                trip = judge(batch)
                results.update(zip(batch, zip(trip.diagnoses, trip.rebuilt, strict=True), strict=True))

        judge_new_texts(examples)
        needs_repair = [options.force or not results[text][0].ok for text in examples]
        iterates = [examples]
        for _ in range(REPAIR_STEPS if options.step_sizes is None else len(options.step_sizes)):
            proposed = [results[text][1] for text in iterates[-1]]
            if options.project is not None:
                proposed = options.project(proposed)
            iterates.append(
                [new if flag else old for old, new, flag in zip(examples, proposed, needs_repair, strict=True)]
            )
            judge_new_texts(iterates[-1])
        return Ascent(iterates, torch.tensor([[results[text][0].itr for text in texts] for texts in iterates]))

    def settings(self, levels: Mapping[str, WordLevel]) -> dict[str, Any]:
        """Return the levels' sizes and the names of their input features."""
        return {"evidence": get_evidence_names(), "sizes": {layer: level.sizes for layer, level in levels.items()}}

    def build(self, layers: Sequence[str], settings: dict[str, Any]) -> dict[str, WordLevel]:
        """Return untrained levels of the saved sizes."""
        levels = {
            layer: WordLevel(self._models[layer], SpellingModel(), **settings["sizes"][layer]) for layer in layers
        }
        for layer, level in levels.items():
            register_evidence_migration(level, settings["evidence"])
            [probe] = analyze_texts(level.model, level.spelling, ["0"])
            if probe.features.states.shape[1] != level.sizes["state_features"]:
                raise ModelError(f"These weights are for another model, whose layer {layer!r} has another width.")
        return levels
