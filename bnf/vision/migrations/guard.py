"""The guard for weights of versions 1 and 2, whose verdict rests on threshold detectors and not on ITR alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from bnf.core import Diagnosis
from bnf.errors import ModelError
from bnf.files.images import ImageSource
from bnf.injection import Injected, Objective, inject
from bnf.runtime.loading.weights import Weights
from bnf.vision.classifier import Classifier, Preprocessing, quantize, to_image
from bnf.vision.guard import MIN_CONFIDENCE, RAW_STEP_SIZES, BaseGuard, select_rising_steps
from bnf.vision.migrations.inverse import Version2Photos
from bnf.vision.restoration.correctors import EMBEDDED_KINDS
from bnf.vision.results import LEVEL, DamageKind, Denoised, ImageCheck, Verdict, get_damage_verdict

VERSION_1_LAYERS = {
    LEVEL: "network.resnet.embedder.embedder.convolution",
    "middle": "network.resnet.encoder.stages.1",
    "last": "network.resnet.encoder.stages.3",
}
VERSION_1_STEP_SIZES = (1.4, 0.2, 0.2, 0.2)
VERSION_1_BUDGET = 64 / 255
LINE_SEARCH_STEP_SIZES = (0.25, 0.5, 1.0)
MAX_LINE_SEARCHES = 2
LOGIT_SHIFT_WEIGHT = 2.0
GRAIN_ALLOWANCE = 7.0
"""Grain can look like an attack, but removing it hardly shifts the logits. This is about the worst grain's score."""
FEATURE_DEPTH = 0.75
MIN_ENERGY = 1e-3


@dataclass(frozen=True)
class Evidence:
    """The outputs of one image's round trip."""

    diagnoses: dict[str, Diagnosis]
    scores: dict[Verdict, list[float]]
    """The inputs of each threshold detector."""
    kind_log_probabilities: dict[DamageKind, float]
    mean: Tensor
    """Shape (1, 3, size, size): the inverse's mean."""


class Version1:
    """Inverses of three layers of a ResNet, and a second inverse of its stem for repair."""

    def __init__(self, classifier: Classifier, weights: Weights) -> None:
        self.injected = inject(classifier, list(VERSION_1_LAYERS.values())).load_weights(weights.get_part("levels"))
        self.repairer = inject(classifier, VERSION_1_LAYERS[LEVEL]).load_weights(weights.get_part("repairer"))

    def collect_evidence(self, pixels: Tensor, logits: Tensor) -> Evidence:
        """Make a round trip through each layer, for a batch of one image."""
        features = self.injected.forth(pixels)
        trips = {name: self.injected.back(pixels, layer, features[layer]) for name, layer in VERSION_1_LAYERS.items()}
        diagnoses = {name: replace(trip.diagnoses[0], level=name) for name, trip in trips.items()}
        logit_shift = (logits - self.injected(trips[LEVEL].rebuilt)).std().item()
        return Evidence(diagnoses, {"tampered": [-diagnoses[LEVEL].itr, logit_shift]}, {}, trips[LEVEL].rebuilt)

    def compute_path(self, pixels: Tensor, _evidence: Evidence, objective: Objective) -> Sequence[Tensor]:
        """Return the iterates of repair, each a batch of one image."""
        options: dict[str, Any] = {"step_sizes": VERSION_1_STEP_SIZES, "budget": VERSION_1_BUDGET, "project": quantize}
        return self.repairer.repair(pixels, objective=objective, force=True, **options).inputs[1:]


class Version2:
    """One inverse of the classifier's first convolution, which both diagnoses and repairs."""

    def __init__(self, classifier: Classifier, weights: Weights) -> None:
        levels = weights.get_part("levels")
        self.injected = Injected(classifier, levels.settings["layers"], Version2Photos(classifier)).load_weights(levels)

    def collect_evidence(self, pixels: Tensor, logits: Tensor) -> Evidence:
        """Make the round trip, for a batch of one image."""
        trip: Any = self.injected.run_round_trip(pixels)
        log_clean, *log_kinds = trip.posterior.kind_logits[0].log_softmax(0).tolist()
        log_odds = {kind: value - log_clean for kind, value in zip(EMBEDDED_KINDS, log_kinds, strict=True)}
        attack_score = log_odds["attack"] - GRAIN_ALLOWANCE
        if log_odds["attack"] >= max(0, *log_odds.values()):
            attack_score += LOGIT_SHIFT_WEIGHT * (logits - self.injected(trip.rebuilt)).std().item()
        noise_score = np.logaddexp(log_odds["noise"], log_odds["salt_and_pepper"])
        loss_score = np.logaddexp.reduce([log_odds[kind] for kind in log_odds if get_damage_verdict(kind) == "damaged"])
        scores: dict[Verdict, list[float]] = {"tampered": [max(noise_score, attack_score)], "damaged": [loss_score]}
        return Evidence({LEVEL: replace(trip.diagnoses[0], level=LEVEL)}, scores, log_odds, trip.rebuilt)

    def compute_path(self, pixels: Tensor, evidence: Evidence, objective: Objective) -> Sequence[Tensor]:
        """Return points on the line to the inverse's mean, or the iterates of the paper's ascent."""
        if objective == "raw":
            ascent = self.injected.repair(
                pixels, step_sizes=RAW_STEP_SIZES, objective="raw", force=True, project=quantize
            )
            return ascent.inputs[1:]
        return [quantize(torch.lerp(pixels, evidence.mean, step_size)) for step_size in LINE_SEARCH_STEP_SIZES]


@dataclass(frozen=True)
class Iterate:
    """One checked image on the path of a repair."""

    pixels: Tensor
    logits: Tensor
    evidence: Evidence
    check: ImageCheck


class LegacyGuard(BaseGuard):
    """Reads weights of version 1 or 2."""

    def __init__(self, weights: Weights) -> None:
        self.detectors = weights.settings["alarms"]
        stored = weights.settings.get("preprocessing")
        preprocessing = (
            Preprocessing(stored["side"], stored["mean"], stored["deviation"]) if stored else Preprocessing()
        )
        super().__init__(Classifier.load(weights.settings["base"], preprocessing))
        self.round_trip = (Version2 if weights.settings.get("version") == 2 else Version1)(self.classifier, weights)
        gaussian = weights.get_part("gaussian").tensors
        self.gaussian = {name: value.to(self.classifier.device) for name, value in gaussian.items()}

    def _compute_ood_scores(self, logits: Tensor, states: Sequence[Tensor]) -> list[float]:
        """Return minus the log energy score, and the log Mahalanobis distance of the features' moments."""
        state = states[int(FEATURE_DEPTH * (len(states) - 1))].float()
        features = state.flatten(2) if state.ndim == 4 else state.transpose(1, 2)
        moments = torch.cat([features.mean(2), features.std(2)], 1)
        whitened = (moments.abs().sqrt().copysign(moments) - self.gaussian["centre"]) @ self.gaussian["whitening"]
        return [-logits.logsumexp(1).clamp(min=MIN_ENERGY).log().item(), whitened.square().sum().log().item()]

    @torch.no_grad()
    def _evaluate(self, pixels: Tensor) -> Iterate:
        logits, states = self.classifier.compute_hidden_states(pixels)
        evidence = self.round_trip.collect_evidence(pixels, logits)
        scores = evidence.scores | {"unfamiliar": self._compute_ood_scores(logits, states)}
        suspicion: dict[Verdict, float] = {}
        for name, detector in self.detectors.items():
            z_scores = np.subtract(scores[name], detector["centre"]) / detector["spread"]
            suspicion[name] = float(z_scores.sum() / detector["threshold"])
        triggered = [name for name, score in suspicion.items() if score > 1]
        kinds = [kind for kind in evidence.kind_log_probabilities if get_damage_verdict(kind) in triggered]
        damages = sorted(kinds, key=evidence.kind_log_probabilities.__getitem__)[-1:]
        predictions = self._get_predictions(logits[0])
        fallback: Verdict = "unsure" if predictions[0].confidence < MIN_CONFIDENCE else "understood"
        verdict = get_damage_verdict(damages[0]) if damages else next(iter(triggered), fallback)
        check = ImageCheck(to_image(pixels[0]), predictions, verdict, evidence.diagnoses, suspicion, damages)
        return Iterate(pixels, logits[0], evidence, check)

    def _evaluate_path(self, start: Iterate, objective: Objective) -> list[Iterate]:
        return list(map(self._evaluate, self.round_trip.compute_path(start.pixels, start.evidence, objective)))

    def _search_lines(self, start: Iterate) -> list[Iterate]:
        """Take steps that each raise ITR, until no detector fires or no step helps."""
        path = [start]
        for _ in range(MAX_LINE_SEARCHES):
            trials = self._evaluate_path(path[-1], "inverse")
            indices = select_rising_steps(path[-1].check.itr, [trial.check.itr for trial in trials])
            path += [trials[index] for index in indices]
            if not indices or not path[-1].check.needs_repair:
                break
        return path

    def check_batch(self, pixels: Tensor) -> list[ImageCheck]:
        """Check images of shape (batch, 3, size, size)."""
        return [self._evaluate(image).check for image in pixels.split(1)]

    @torch.no_grad()
    def denoise_batch(self, pixels: Tensor, objective: Objective = "inverse", force: bool = False) -> list[Denoised]:
        """Check and repair images of shape (batch, 3, size, size)."""
        repairs = []
        for start in map(self._evaluate, pixels.split(1)):
            if not force and not start.check.needs_repair:
                path = [start]
            elif not force and objective == "inverse" and isinstance(self.round_trip, Version2):
                path = self._search_lines(start)
            else:
                path = [start, *self._evaluate_path(start, objective)]
            steps = self._build_steps([iterate.check for iterate in path], [iterate.logits for iterate in path])
            repairs.append(Denoised(steps))
        return repairs

    def with_false_alarm_rate(self, false_alarm_rate: float) -> BaseGuard:
        """Raise a `ModelError`: these weights store their thresholds, but not the scores behind them."""
        raise ModelError("Image weights of version 1 or 2 have a fixed false-alarm rate. Run `bnf train image` again.")

    def restore_frame(self, image: ImageSource, repair: Denoised, *, full_size: bool = False) -> Image.Image:
        """Return the repaired crop, since these inverses take no other size."""
        if full_size:
            raise ModelError("Image weights of version 1 or 2 repair only the crop. Run `bnf train image` again.")
        return repair.picture
