"""The image benchmark's inputs: labelled photos, the corruptions applied to them, and an adaptive attacker."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor, nn

from bnf.files.images import list_image_files, read_image
from bnf.vision.classifier import Classifier, center_crop_and_resize, to_batch, to_image
from bnf.vision.corruptions import CORRUPTIONS, from_levels, run_attack, to_levels
from bnf.vision.guard import BaseGuard, Guard
from bnf.vision.results import Denoised

BATCH_SIZE = 8
Recipe = Sequence[tuple[str, float]]
"""Corruptions in the order of application, each with its strength."""


def add_zoom_blur(image: Image.Image, zoom: float, _rng: Generator) -> Image.Image:
    """Average ten copies that are magnified by up to `zoom`."""
    margins = image.width * (1 - 1 / np.linspace(1, zoom, 10)) / 2
    boxes = [(margin, margin, image.width - margin, image.height - margin) for margin in margins]
    return from_levels(np.mean([to_levels(image.resize(image.size, box=box)) for box in boxes], 0))


def add_glass_blur(image: Image.Image, radius: float, rng: Generator) -> Image.Image:
    """Replace each pixel by a random neighbour within `radius`, and blur slightly."""
    grid = np.mgrid[: image.height, : image.width]
    rows, columns = (grid + rng.integers(-radius, radius + 1, grid.shape)).clip(0, min(image.size) - 1)
    return Image.fromarray(np.asarray(image)[rows, columns]).filter(ImageFilter.GaussianBlur(0.6))


def posterize_image(image: Image.Image, bit_count: float, _rng: Generator) -> Image.Image:
    """Keep the highest `bit_count` bits of each value."""
    return ImageOps.posterize(image, int(bit_count))


ALL_CORRUPTIONS = CORRUPTIONS | {"zoom": add_zoom_blur, "glass": add_glass_blur, "posterize": posterize_image}


@dataclass
class ImageSet:
    """Images of the classifier's size, with their true classes or -1."""

    guard: BaseGuard
    images: list[Image.Image]
    labels: np.ndarray

    @classmethod
    def read(cls, guard: BaseGuard, files: Sequence[Path]) -> "ImageSet":
        """Read `files`, which are in one directory, with the classes in its `labels.csv` if it has one."""
        table = files[0].with_name("labels.csv")
        classes = pd.read_csv(table, index_col="file")["class_index"].to_dict() if table.exists() else {}
        images = [center_crop_and_resize(read_image(file), guard.classifier.image_size) for file in files]
        return cls(guard, images, np.array([classes.get(file.name, -1) for file in files]))

    def take_first(self, count: int) -> "ImageSet":
        return ImageSet(self.guard, self.images[:count], self.labels[:count])

    def transform(self, function: Callable[[Image.Image, Generator], Image.Image]) -> "ImageSet":
        """Apply `function` to each image, with a generator that is seeded by the image's index."""
        generators = map(np.random.default_rng, range(len(self.images)))
        with ThreadPoolExecutor(4) as pool:
            return ImageSet(self.guard, list(pool.map(function, self.images, generators)), self.labels)

    def corrupt(self, recipe: Recipe) -> "ImageSet":
        def apply_recipe(image: Image.Image, rng: Generator) -> Image.Image:
            for kind, strength in recipe:
                image = ALL_CORRUPTIONS[kind](image, strength, rng)
            return image

        return self.transform(apply_recipe)

    def attack(self, kind: str, strength: float, model: nn.Module | None = None) -> "ImageSet":
        """Attack each image, with its true class as the label."""
        images: list[Image.Image] = []
        for batch in batched(zip(self.images, self.labels.tolist(), strict=True), BATCH_SIZE):
            pixels = to_batch([image for image, _ in batch])
            labels = torch.tensor([label for _, label in batch], device=pixels.device)
            images += map(to_image, run_attack(model or self.guard.classifier, pixels, kind, strength, labels=labels))
        return ImageSet(self.guard, images, self.labels)

    def repair(self, **options: object) -> list[Denoised]:
        """Run the guard as `bnf image --denoise` does."""
        batches = batched(self.images, BATCH_SIZE)
        return [repair for batch in batches for repair in self.guard.denoise_batch(to_batch(batch), **options)]

    @cached_property
    def repairs(self) -> list[Denoised]:
        return self.repair()

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row for each image, with the checks before and after repair."""
        rows = []
        for repair, label in zip(self.repairs, self.labels, strict=True):
            row = {"flagged": repair.before.needs_repair, "changed": repair.changed, "trust": repair.before.trust}
            row["unfamiliarity"] = repair.before.suspicion["unfamiliar"]
            for suffix, check in (("", repair.before), ("_after", repair.after)):
                fields = {"class": check.class_index, "correct": check.class_index == label, "verdict": check.verdict}
                fields |= {"passed": check.ok, "itr": check.itr, "confidence": check.confidence}
                row |= {name + suffix: value for name, value in fields.items()}
            rows.append(row)
        return pd.DataFrame(rows)

    @torch.no_grad()
    def compute_accuracies(self, classifier: Classifier) -> tuple[float, float]:
        """Compute the accuracy of another `classifier` on the images, and on this guard's repairs of them."""
        accuracies = []
        for images in (self.images, [repair.picture for repair in self.repairs]):
            classes = torch.cat([classifier(to_batch(batch)).argmax(1) for batch in batched(images, BATCH_SIZE)])
            accuracies.append(float(np.mean(classes.cpu().numpy() == self.labels)))
        return accuracies[0], accuracies[1]


def list_shuffled(directory: Path) -> list[Path]:
    files = list_image_files([directory])
    return [files[index] for index in np.random.default_rng(0).permutation(len(files))]


class DefendedClassifier(nn.Module):
    """Detection, repair and classification as one differentiable function, for an attacker who knows all three."""

    def __init__(self, guard: Guard) -> None:
        super().__init__()
        self.injected = guard.injected
        [self.level] = guard.injected.levels.values()
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        restoration = self.level.inverse.restorer(pixels)
        probability = restoration.damage_logits[:, :1].sigmoid()
        return torch.lerp(self.injected(pixels), self.injected(restoration.mean), probability)
