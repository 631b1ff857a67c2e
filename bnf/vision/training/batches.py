"""Training batches for the restorer. Each is a function of the seed and its index, so a resumed run repeats it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from bnf.injection import TrainingSet
from bnf.runtime.loading.device import autocast, get_default_device
from bnf.vision.classifier import Classifier, quantize, to_batch
from bnf.vision.corruptions import compress_jpeg, run_attack, sample_box, sample_item, to_levels
from bnf.vision.results import DAMAGE_KINDS, DamageKind
from bnf.vision.training.graphics import draw_overlay
from bnf.vision.training.pipeline import PATCH_PROBABILITY, corrupt_randomly
from bnf.vision.training.views import GROUPS, augment_photo, crop_randomly, sample_group

MARGIN = 8
"""Views are this much larger than the classifier's input, so that a crop can shift the block grid of a corruption."""
ATTACK_FRACTION = 1 / 8
CLEAN_FRACTION = 0.45
BLURRED_FRACTION = 0.08
"""The first is a fraction of each batch, and the others of the examples that are not attacked."""
OVERLAY_PROBABILITY = 0.1
RESAVE_PROBABILITY = 0.25
"""Real files are encoded after they are damaged."""
MIN_VISIBLE_RMSE = 1.5
"""In 8-bit levels. A corruption that changes less found no detail to remove, and its result counts as clean."""
BATCHES_PER_ATTACK = 8
"""The attacks for this many batches are computed together, since small batches leave a GPU idle."""
ATTACK_PROBABILITIES = {"pgd": 0.64, "l2": 0.14, "momentum": 0.1, "fgsm": 0.12}


class Examples(NamedTuple):
    """One example, or a batch of them along the first axis."""

    corrupted: Tensor
    clean: Tensor
    damage_targets: Tensor
    """1 or 0 for any damage, and then for each of `DAMAGE_KINDS`."""
    is_paired: Tensor
    """False for a really blurred photo, whose clean version is unknown."""


def _encode_kinds(kinds: Sequence[DamageKind]) -> Tensor:
    return torch.tensor([bool(kinds), *(kind in kinds for kind in DAMAGE_KINDS)], dtype=torch.float32)


@dataclass
class ExampleDataset(Dataset[Examples], TrainingSet):
    """An unbounded sequence of examples as 8-bit values. The first `attack_count` of each batch are to be attacked."""

    photos: Sequence[Image.Image]
    blurred_photos: Sequence[Image.Image]
    image_size: int
    batch_size: int
    seed: int

    @property
    def attack_count(self) -> int:
        """The number of attacked examples in a batch."""
        return max(1, round(ATTACK_FRACTION * self.batch_size))

    def _sample_pair(self, rng: Generator, *, corrupt: bool) -> tuple[Image.Image, Image.Image, list[DamageKind]]:
        """Sample a corrupted view, its clean version and the kinds of damage. Without `corrupt` the two are equal."""
        group = sample_group(rng, for_corruption=corrupt)
        photo = augment_photo(sample_item(self.photos, rng), rng)
        clean = group.create_view(photo, self.image_size + MARGIN, rng)
        if not corrupt:
            return clean, clean, []
        corrupted, kinds = corrupt_randomly(clean, rng, allow_tonal=group.has_natural_tones)
        is_visible = np.square(to_levels(corrupted) - to_levels(clean)).mean() > MIN_VISIBLE_RMSE**2
        return corrupted, clean, kinds if is_visible else []

    def _sample_view(self, photos: Sequence[Image.Image], group_names: Sequence[str], rng: Generator) -> Image.Image:
        photo = augment_photo(sample_item(photos, rng), rng)
        return GROUPS[sample_item(group_names, rng)].create_view(photo, self.image_size + MARGIN, rng)

    def __getitem__(self, index: int) -> Examples:
        rng = np.random.default_rng([abs(self.seed), index])
        is_attacked = index % self.batch_size < self.attack_count
        is_paired = is_attacked or not self.blurred_photos or rng.random() > BLURRED_FRACTION
        kinds: list[DamageKind]
        if is_attacked:
            corrupted = clean = self._sample_view(self.photos, ["plain"] * 3 + ["resized"] * 2 + ["sharp"], rng)
            kinds = ["attack"]
        elif is_paired:
            corrupted, clean, kinds = self._sample_pair(rng, corrupt=rng.random() > CLEAN_FRACTION)
        else:
            corrupted = clean = self._sample_view(self.blurred_photos, ["plain", "plain", "resized"], rng)
            kinds = ["blur"]
        if kinds and not is_attacked and rng.random() < OVERLAY_PROBABILITY:
            overlay = draw_overlay(clean.width, rng)
            corrupted, clean = (Image.composite(overlay.convert("RGB"), image, overlay) for image in (corrupted, clean))
        if not is_attacked and rng.random() < RESAVE_PROBABILITY:
            corrupted = compress_jpeg(corrupted, rng.uniform(70, 96), rng)
        crop_seed, is_aligned = rng.integers(2**32), rng.random() < 0.5

        def crop(image: Image.Image) -> Tensor:
            if is_aligned:
                return torch.from_numpy(np.array(image.crop((0, 0, self.image_size, self.image_size))))
            return torch.from_numpy(np.array(crop_randomly(image, self.image_size, np.random.default_rng(crop_seed))))

        return Examples(crop(corrupted), crop(clean), _encode_kinds(kinds), torch.tensor(is_paired))


def _attack_images(classifier: Classifier, clean: Tensor, rng: Generator) -> Tensor:
    """Attack all of `clean` by one random method, then rescale each perturbation and confine some to a rectangle."""
    kind = sample_item(list(ATTACK_PROBABILITIES), rng, list(ATTACK_PROBABILITIES.values()))
    step_count = int(rng.choice([3, 5, 7, 10, 10]))
    strength = rng.uniform(2, 3.5) if kind == "l2" else rng.choice([3, 4, 4, 4, 4, 5, 6, 8])
    relative_step_size, seed = rng.uniform(1.5, 3) / step_count, int(rng.integers(2**31))
    with autocast():
        attacked = run_attack(
            classifier, clean, kind, float(strength), steps=step_count, relative_step_size=relative_step_size, seed=seed
        )
    height, width = clean.shape[2:]
    weights = torch.ones(len(clean), 1, height, width)
    for weight in weights:
        if rng.random() < PATCH_PROBABILITY:
            left, top, right, bottom = sample_box((width, height), rng)
            weight.zero_()[:, top:bottom, left:right] = 1
    gains = torch.tensor(rng.choice([1, 1, 0.5, 0.75, 1.25], (len(clean), 1, 1, 1)), dtype=torch.float32)
    return quantize(torch.lerp(clean, attacked, weights.to(clean.device) * gains.to(clean.device)))


class BatchStream:
    """Returns batches by index, as floats on the device. Reading them in order lets worker processes prefetch."""

    def __init__(self, dataset: ExampleDataset, classifier: Classifier) -> None:
        self.dataset, self.classifier = dataset, classifier
        self._loader: Iterator[Examples] = iter(())
        self._chunk: list[Examples] = []
        self._chunk_index = -2

    def _start_loader(self, batch_index: int) -> Iterator[Examples]:
        on_gpu = get_default_device().type == "cuda"  # On a CPU, workers would only compete with the training step.
        worker_count = min(16, (os.cpu_count() or 1) - 1) if on_gpu else 0
        indices = range(batch_index * self.dataset.batch_size, 2**62)
        return iter(
            DataLoader(
                self.dataset, self.dataset.batch_size, sampler=indices, num_workers=worker_count, pin_memory=on_gpu
            )
        )

    def _load_chunk(self, chunk_index: int) -> list[Examples]:
        if chunk_index != self._chunk_index + 1:
            self._loader = self._start_loader(chunk_index * BATCHES_PER_ATTACK)
        chunk = []
        for _ in range(BATCHES_PER_ATTACK):
            corrupted, clean, *labels = (
                part.to(get_default_device(), non_blocking=True) for part in next(self._loader)
            )
            chunk.append(Examples(to_batch(corrupted), to_batch(clean), *labels))
        count, rng = self.dataset.attack_count, np.random.default_rng([abs(self.dataset.seed), chunk_index, 1])
        attacked = _attack_images(self.classifier, torch.cat([batch.clean[:count] for batch in chunk]), rng)
        for batch, images in zip(chunk, attacked.split(count), strict=True):
            batch.corrupted[:count] = images
        return chunk

    def get_batch(self, batch_index: int) -> Examples:
        """Return the batch at `batch_index`."""
        chunk_index, offset = divmod(batch_index, BATCHES_PER_ATTACK)
        if chunk_index != self._chunk_index:
            self._chunk, self._chunk_index = self._load_chunk(chunk_index), chunk_index
        return self._chunk[offset]
