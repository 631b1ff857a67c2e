"""`bnf train image`: calibrate the guard for a classifier, and optionally train its inverse."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import ResNetModel

from bnf.errors import InputError
from bnf.injection import Injected
from bnf.injection.modality import FitOptions
from bnf.injection.tensors.batch import Batch
from bnf.runtime.loading.hub import load_model
from bnf.runtime.loading.weights import compute_fingerprint
from bnf.runtime.training import TrainingConfig, TrainingResult, fit
from bnf.vision.calibration import FALSE_ALARM_RATE, check_photo_count, iterate_batches
from bnf.vision.classifier import CROP_FRACTION, INPUT_LAYER, Classifier
from bnf.vision.guard import Guard, read_inverse
from bnf.vision.inverse import InjectedClassifier, PhotoLevel, Photos
from bnf.vision.restoration.detector import BACKBONE_SOURCE, CELL_SIZE
from bnf.vision.training.batches import BATCHES_PER_ATTACK, MARGIN, BatchStream, ExampleDataset
from bnf.vision.training.objective import compute_loss
from bnf.vision.training.photos import PhotoStore, list_photo_files, split_files
from bnf.vision.training.views import GROUPS

EXAMPLE_COUNT = 20_000
"""At scale 1."""
BATCH_SIZE = 8
LEARNING_RATE = 1e-3
FINE_TUNING_LEARNING_RATE = 5e-5
MAX_CALIBRATION_COUNT = 150
"""Photos for each group of views. With them, a threshold for 2% rests on a group's third lowest score."""


class TrainablePhotos(Photos):
    """The guard's modality, with training on an `ExampleDataset`."""

    def __init__(self, classifier: Classifier, checkpoint: Path) -> None:
        super().__init__(classifier)
        self.checkpoint = checkpoint

    @torch.no_grad()
    def _initialize_level(self, stream: BatchStream) -> PhotoLevel:
        """Build a random level with the detector's pretrained backbone, standardized on the first batches."""
        level = self.build_level()
        assessor, detector = level.inverse.restorer.assessor, level.inverse.restorer.detector
        pretrained = load_model(ResNetModel, BACKBONE_SOURCE).state_dict()
        detector.backbone.load_state_dict({name: pretrained[name] for name in detector.backbone.state_dict()})
        batches = [stream.get_batch(index) for index in range(BATCHES_PER_ATTACK)]
        level.prior.prepare(torch.cat([batch.clean for batch in batches]), None)
        features = [detector.extract_features(batch.corrupted, assessor(batch.corrupted)) for batch in batches]
        detector.prepare(torch.cat(features))
        return level.eval()

    def fit(
        self, examples: Batch | ExampleDataset, layers: Sequence[str], options: FitOptions[PhotoLevel]
    ) -> dict[str, PhotoLevel]:
        """Train the inverse and the prior for `options.steps`, continuing from a loaded level if there is one."""
        if not isinstance(examples, ExampleDataset) or options.steps is None:
            raise InputError("The image guard trains on an ExampleDataset, for a given number of steps.")
        stream = BatchStream(examples, self.model)
        level = options.previous_levels.get(INPUT_LAYER) or self._initialize_level(stream)
        result = fit(
            level,
            range(options.steps),
            lambda step: compute_loss(level, self.model, stream.get_batch(step)),
            learning_rate=FINE_TUNING_LEARNING_RATE if options.previous_levels else LEARNING_RATE,
            name="image",
            checkpoint=self.checkpoint,
        )
        options.results.append(result)
        return {INPUT_LAYER: level}


def score_clean_groups(injected: InjectedClassifier, photos: Sequence[Image.Image], seed: int) -> dict[str, Tensor]:
    """Compute the ITR of each group's views of `photos`, which training has not seen."""
    rng, indices = np.random.default_rng(abs(seed)), range(min(len(photos), MAX_CALIBRATION_COUNT))
    itrs = {}
    for name, group in GROUPS.items():
        views = [group.create_view(photos[index], injected.model.image_size, rng) for index in indices]
        batches = iterate_batches(injected, views, name)
        itrs[name] = torch.tensor([diagnosis.itr for pixels in batches for diagnosis in injected.diagnose(pixels)])
    return itrs


def train_guard(
    directories: Sequence[Path],
    config: TrainingConfig,
    base: str,
    start: Path | None,
    blurred_directories: Sequence[Path] = (),
) -> None:
    """Write `image.safetensors` and its model card.

    Args:
        directories: Clean photos.
        config: With a `scale` of 0, the weights in `start` are only calibrated.
        base: The classifier's id or directory.
        start: The weight file to continue from, which may be for another classifier. None trains from scratch.
        blurred_directories: Photos with real defocus or camera shake, from which detection learns.
    """
    files, blurred_files = list_photo_files(directories), list_photo_files(blurred_directories)
    classifier = Classifier.load(base)
    classifier.validate()
    facts: dict[str, object] = {}
    injected: InjectedClassifier = Injected(
        classifier, [INPUT_LAYER], TrainablePhotos(classifier, config.get_checkpoint_path("image"))
    )
    if start is not None:
        start_weights, itrs = read_inverse(start)
        injected.load_weights(start_weights)
        facts["Started from"] = f"The image weights {compute_fingerprint(start)}, whose terms also apply"
    photo_size = max(round(classifier.image_size / CROP_FRACTION), classifier.image_size + CELL_SIZE + MARGIN)
    is_calibration_only = start is not None and config.scale == 0
    training_files, calibration_files = ([], files) if is_calibration_only else split_files(files)
    with TemporaryDirectory() as directory:
        calibration_photos = PhotoStore(calibration_files, photo_size, Path(directory, "calibration"))
        check_photo_count(len(calibration_photos))
        with config.manage_outputs("image"):
            start_time = time.monotonic()
            if not is_calibration_only:
                photos = PhotoStore(training_files, photo_size, Path(directory, "training"))
                blurred_photos = PhotoStore(blurred_files, photo_size, Path(directory, "blurred"))
                size = math.ceil(classifier.image_size / CELL_SIZE) * CELL_SIZE
                dataset = ExampleDataset(photos, blurred_photos, size, BATCH_SIZE, config.seed)
                injected.fit(dataset, steps=math.ceil(config.scale_count(EXAMPLE_COUNT) / BATCH_SIZE), seed=config.seed)
                itrs = score_clean_groups(injected, calibration_photos, config.seed)
                facts["Photos"] = f"{len(photos)} clean and {len(blurred_photos)} really blurred"
            guard = Guard.calibrate(classifier, injected.to_weights(), itrs, calibration_photos)
            [result] = injected.training_results or [TrainingResult((time.monotonic() - start_time) / 60, math.nan)]
            facts["Calibration"] = (
                f"{len(calibration_photos)} photos that training did not read; at most {FALSE_ALARM_RATE:.0%} false "
                "alarms in each group of clean images"
            )
            purpose = "The inverse and the prior of the classifier's input layer, with the image guard's calibration."
            config.publish("image", guard.to_weights(), purpose, result, facts)
