"""The image guard: reject, locate and repair, the paper's three uses of ITR."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn

from bnf.core import Diagnosis
from bnf.errors import InputError, ModelError
from bnf.files.images import ImageSource, list_image_files, read_image
from bnf.injection import Objective
from bnf.injection.modality import check_objective
from bnf.runtime.concurrency import cache_with_lock
from bnf.runtime.loading.weights import Weights, find_weights_file
from bnf.vision import corruptions, whole_frame
from bnf.vision.calibration import Calibration
from bnf.vision.classifier import (
    IMAGE_SIZE,
    IMAGENET_MEAN,
    IMAGENET_STD,
    INPUT_LAYER,
    Classifier,
    Preprocessing,
    center_crop_and_resize,
    compute_crop_box,
    quantize,
    to_batch,
    to_image,
)
from bnf.vision.inverse import PhotoDiagnosis, inject_classifier
from bnf.vision.restoration.restorer import STEP_SIZES
from bnf.vision.results import LEVEL, Denoised, ImageCheck, Prediction, Step, Verdict, get_damage_verdict

FORMAT_VERSION = 3
TOP_CLASS_COUNT = 5
MIN_CONFIDENCE = 0.25
"""A label with less confidence than this is much more often wrong than right."""
MIN_CONFIDENCE_AFTER_REPAIR = 0.75
"""The restorer can invent detail, so the label of a repaired image needs more confidence to pass."""
RAW_STEP_SIZES = (1.0, 1.0, 1.0)
"""The step sizes of the paper's gradient ascent."""


def select_rising_steps(initial_itr: float, trial_itrs: Sequence[float]) -> list[int]:
    """Return the indices of an increasing subsequence of `trial_itrs` that ends at the last one above `initial_itr`."""
    indices: list[int] = []
    for index in reversed(range(len(trial_itrs))):
        is_below_next = not indices or trial_itrs[index] < trial_itrs[indices[0]]
        if trial_itrs[index] > initial_itr and is_below_next:
            indices.insert(0, index)
    return indices


class BaseGuard(ABC):
    """The interface and the logic that guards of every weight format have in common."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier

    @abstractmethod
    def check_batch(self, pixels: Tensor) -> list[ImageCheck]:
        """Check images of shape (batch, 3, size, size)."""

    @abstractmethod
    def denoise_batch(self, pixels: Tensor, objective: Objective = "inverse", force: bool = False) -> list[Denoised]:
        """Check and repair images of shape (batch, 3, size, size)."""

    @abstractmethod
    def with_false_alarm_rate(self, false_alarm_rate: float) -> "BaseGuard":
        """Return a guard whose threshold flags at most that fraction of each group of clean images."""

    @abstractmethod
    def restore_frame(self, image: ImageSource, repair: Denoised, *, full_size: bool = False) -> Image.Image:
        """Apply to the whole of `image` the `repair` that `denoise` made of its centre crop."""

    def compute_crop_box(self, image: Image.Image) -> tuple[float, float, float, float]:
        """Return the left, top, right and bottom of the region that the classifier sees."""
        return compute_crop_box(image.size, self.classifier.image_size)

    def _read_crop(self, image: ImageSource) -> Image.Image:
        return center_crop_and_resize(read_image(image), self.classifier.image_size)

    def _read_pixels(self, image: ImageSource) -> Tensor:
        return to_batch([self._read_crop(image)], self.classifier.device)

    def check(self, image: ImageSource) -> ImageCheck:
        """Return the verdict on one image."""
        return self.check_batch(self._read_pixels(image))[0]

    def denoise(self, image: ImageSource, *, objective: Objective = "inverse", force: bool = False) -> Denoised:
        """Repair an image that needs it, or any image with `force`."""
        check_objective(objective)
        return self.denoise_batch(self._read_pixels(image), objective, force)[0]

    def corrupt(self, image: ImageSource, kind: str, strength: float | None = None, seed: int = 0) -> Image.Image:
        """Return the region that the classifier sees, with a corruption or an attack applied."""
        return corruptions.apply_corruption(self.classifier, self._read_crop(image), kind, strength, seed)

    def _get_predictions(self, logits: Tensor) -> list[Prediction]:
        best = logits.softmax(0).topk(min(TOP_CLASS_COUNT, len(logits)))
        pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        return [Prediction(index, self.classifier.get_label(index), confidence) for index, confidence in pairs]

    @staticmethod
    def _build_steps(checks: Sequence[ImageCheck], logits: Iterable[Tensor]) -> list[Step]:
        """Combine the check and the logits of each iterate, following the first and the last label."""
        class_indices = {check.label: check.class_index for check in (checks[0], checks[-1])}
        steps = []
        for check, step_logits in zip(checks, logits, strict=True):
            probabilities = step_logits.softmax(0)
            steps.append(Step(check, {label: probabilities[index].item() for label, index in class_indices.items()}))
        return steps


class Guard(BaseGuard):
    """A classifier, the round trip through its input layer, and the calibrated threshold on that round trip's ITR."""

    def __init__(self, classifier: Classifier, level_weights: Weights, calibration: Calibration) -> None:
        super().__init__(classifier)
        self.level_weights = level_weights
        self.calibration = calibration
        thresholds = {INPUT_LAYER: calibration.compute_itr_threshold()}
        calibrated = Weights(level_weights.tensors, level_weights.settings | {"thresholds": thresholds})
        self.injected = inject_classifier(classifier, calibrated)

    def to_weights(self) -> Weights:
        """Return what `load_guard` reads. The classifier is stored by its name only."""
        return Weights.bundle(
            {"levels": self.level_weights, "calibration": self.calibration.to_weights()},
            version=FORMAT_VERSION,
            base=self.classifier.name,
            preprocessing=asdict(self.classifier.preprocessing),
        )

    def with_false_alarm_rate(self, false_alarm_rate: float) -> "Guard":
        """Return a guard whose threshold flags at most that fraction of each group of clean images."""
        return Guard(self.classifier, self.level_weights, self.calibration.with_false_alarm_rate(false_alarm_rate))

    @classmethod
    def calibrate(
        cls, classifier: Classifier, level_weights: Weights, itrs: dict[str, Tensor], photos: Iterable[Image.Image]
    ) -> "Guard":
        """Build a guard for `classifier`, with clean `photos` as a further group beside those scored in `itrs`."""
        crops = (center_crop_and_resize(photo, classifier.image_size) for photo in photos)
        calibration = Calibration.fit(inject_classifier(classifier, level_weights), itrs, crops)
        return cls(classifier, level_weights, calibration)

    def _build_check(
        self, pixels: Tensor, logits: Tensor, diagnosis: PhotoDiagnosis, min_confidence: float
    ) -> ImageCheck:
        """Decide the verdict. Damage takes precedence, since it also lowers the energy score and the confidence."""
        threshold = self.injected.thresholds[INPUT_LAYER]
        damage_verdict = get_damage_verdict(diagnosis.kinds[0])
        suspicion: dict[Verdict, float] = {"tampered": 0.0, "damaged": 0.0}
        suspicion[damage_verdict] = (1 - diagnosis.itr) / (1 - threshold)
        suspicion["unfamiliar"] = self.calibration.ood_detector.score(logits, diagnosis.moments)
        predictions = self._get_predictions(logits)
        damages = [] if diagnosis.ok else diagnosis.kinds
        verdict: Verdict
        if not diagnosis.ok:
            verdict = damage_verdict
        elif suspicion["unfamiliar"] > 1:
            verdict = "unfamiliar"
        else:
            verdict = "unsure" if predictions[0].confidence < min_confidence else "understood"
        diagnoses: dict[str, Diagnosis] = {LEVEL: replace(diagnosis, level=LEVEL)}
        return ImageCheck(to_image(pixels), predictions, verdict, diagnoses, suspicion, damages)

    @torch.no_grad()
    def check_batch(self, pixels: Tensor) -> list[ImageCheck]:
        """Check images of shape (batch, 3, size, size)."""
        rows = zip(pixels, self.classifier(pixels).cpu(), self.injected.diagnose(pixels), strict=True)
        return [self._build_check(*row, MIN_CONFIDENCE) for row in rows]

    @torch.no_grad()
    def denoise_batch(self, pixels: Tensor, objective: Objective = "inverse", force: bool = False) -> list[Denoised]:
        """Run `Injected.repair`. Unless `force` is set or the objective is `raw`, keep only steps that raise ITR."""
        step_sizes = RAW_STEP_SIZES if objective == "raw" else STEP_SIZES
        ascent = self.injected.repair(pixels, step_sizes=step_sizes, objective=objective, force=force, project=quantize)
        repairs = []
        for index, diagnoses in enumerate(ascent.diagnoses):
            initial_itr, *trial_itrs = (diagnosis.itr for diagnosis in diagnoses)
            if diagnoses[0].ok and not force:
                trial_indices: Sequence[int] = []
            elif force or objective == "raw":
                trial_indices = range(len(trial_itrs))
            else:
                trial_indices = select_rising_steps(initial_itr, trial_itrs)
            steps = [0, *(1 + trial_index for trial_index in trial_indices)]
            iterates = ascent.inputs[steps, index]
            logits = self.classifier(iterates).cpu()
            checks = []
            for step, iterate, step_logits in zip(steps, iterates, logits, strict=True):
                min_confidence = MIN_CONFIDENCE_AFTER_REPAIR if step else MIN_CONFIDENCE
                checks.append(self._build_check(iterate, step_logits, diagnoses[step], min_confidence))
            is_modified = checks[-1].picture != checks[0].picture
            repairs.append(Denoised(self._build_steps(checks, logits), diagnoses[0].kinds if is_modified else []))
        return repairs

    def restore_frame(self, image: ImageSource, repair: Denoised, *, full_size: bool = False) -> Image.Image:
        """Repair the whole of `image`, at the classifier's scale or, with `full_size`, at its own resolution."""
        restorer = self.injected.levels[INPUT_LAYER].inverse.restorer
        return whole_frame.restore_frame(
            restorer, read_image(image), repair.undone_kinds, self.classifier.image_size, full_size=full_size
        )


def _read_guard(path: Path) -> BaseGuard:
    """Read what `bnf train image` wrote, in this or any earlier release."""
    weights = Weights.load(path)
    version = weights.settings.get("version", 1)
    if version > FORMAT_VERSION:
        raise ModelError(f"The image weights {path} were written by a newer Back-N-Forth. Upgrade to use them.")
    if version < FORMAT_VERSION:
        from bnf.vision.migrations import LegacyGuard

        return LegacyGuard(weights)
    classifier = Classifier.load(weights.settings["base"], Preprocessing(**weights.settings["preprocessing"]))
    return Guard(classifier, weights.get_part("levels"), Calibration.from_weights(weights.get_part("calibration")))


_read_guard_once = cache_with_lock(_read_guard)


def load_guard(weights: str | Path | None = None) -> BaseGuard:
    """Load the guard in a directory from `bnf train image`, or the shipped one. Each is loaded once."""
    return _read_guard_once(find_weights_file("image", weights))


def read_inverse(path: Path) -> tuple[Weights, dict[str, Tensor]]:
    """Read the level and the calibration ITRs, which are independent of the classifier, from the file `path`."""
    weights = Weights.load(path)
    if (version := weights.settings.get("version", 1)) != FORMAT_VERSION:
        raise ModelError(
            f"{path} has image weights of version {version}. Only version {FORMAT_VERSION} can be trained or "
            "calibrated further, so start from the shipped weights."
        )
    return weights.get_part("levels"), Calibration.from_weights(weights.get_part("calibration")).itrs


def guard_classifier(
    classifier: str | nn.Module,
    photos: str | Path | Iterable[ImageSource],
    *,
    labels: Sequence[str] = (),
    image_size: int = IMAGE_SIZE,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> Guard:
    """Put the shipped inverse in front of your own classifier, and calibrate it on your photos. Nothing is trained.

    Args:
        classifier: A Hugging Face or timm id, a model directory, or a module in evaluation mode that maps a batch of
            normalized images to logits.
        photos: At least 50 clean photos of the kind that the classifier knows: a directory, or paths, PIL images,
            arrays or tensors.
        labels: The class names of a module. The default is each class's index.
        image_size: The width and height of a module's input. A named model states its own, and its normalization.
        mean: What a module expects to be subtracted from each channel, whose values are from 0 to 1.
        std: What it expects each channel to be divided by.

    Returns:
        A guard, whose `check` and `denoise` work like `check_image` and `denoise`.

    Raises:
        InputError: There are too few photos, or one cannot be read.
        ModelError: The classifier cannot be loaded, or does not return logits.
    """
    if isinstance(classifier, nn.Module):
        wrapped = Classifier(classifier, Preprocessing(image_size, mean, std), labels)
    elif isinstance(classifier, str | Path):
        wrapped = Classifier.load(str(classifier))
    else:
        raise InputError(f"classifier must be a model's id or a torch.nn.Module, not a {type(classifier).__name__}.")
    wrapped.validate()
    sources = list_image_files([Path(photos)]) if isinstance(photos, str | Path) else photos
    return Guard.calibrate(wrapped, *read_inverse(find_weights_file("image")), map(read_image, sources))


def check_image(image: ImageSource, *, weights: str | Path | None = None) -> ImageCheck:
    """Say whether the classifier has understood an image.

    Args:
        image: A path, a PIL image, or an array or tensor of 8-bit values or of floats from 0 to 1.
        weights: A directory from `bnf train image`. The default is the shipped guard of ResNet-18.

    Returns:
        The label, the verdict, and ITR with its map.

    Raises:
        InputError: The image cannot be read.
        ModelError: The weights or the classifier cannot be loaded.
    """
    return load_guard(weights).check(image)


def denoise(
    image: ImageSource, *, objective: Objective = "inverse", force: bool = False, weights: str | Path | None = None
) -> Denoised:
    """Repair an image whose ITR is below the threshold, by gradient ascent on ITR. Any other image is unchanged.

    Args:
        image: As for `check_image`.
        objective: `inverse` for our ascent, or `raw` for the paper's.
        force: Take every step, even on an accepted image and where ITR does not rise.
        weights: As for `check_image`.

    Returns:
        The checks before and after, and each step between them.

    Raises:
        InputError: The image cannot be read, or the objective is unknown.
        ModelError: The weights or the classifier cannot be loaded.
    """
    return load_guard(weights).denoise(image, objective=objective, force=force)
