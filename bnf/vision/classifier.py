"""The guarded classifier and its input format: shape (3, size, size), 8-bit values scaled to the range 0 to 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForImageClassification, PreTrainedConfig
from transformers.image_processing_base import ImageProcessingMixin

from bnf.errors import ModelError, describe_error
from bnf.runtime.concurrency import raise_if_cancelled
from bnf.runtime.loading.device import get_default_device
from bnf.runtime.loading.hub import load_model, load_pretrained

IMAGE_SIZE = 224
"""The input size of most classifiers, including the default one."""
CROP_FRACTION = 224 / 256
"""The fraction of the shorter side in the centre crop on which ImageNet classifiers are evaluated."""
ONE_LEVEL = 1 / 255
"""The difference between two adjacent 8-bit values."""
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
INPUT_LAYER = "normalization"
"""The name of the first layer of every `Classifier`."""


@dataclass(frozen=True)
class Preprocessing:
    """The input size and the per-channel normalization that a classifier expects."""

    image_size: int = IMAGE_SIZE
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD


def _read_preprocessing(name: str, config: Any) -> Preprocessing:
    """Read a timm configuration or an image processor. A model with neither gets ImageNet's conventions."""
    if timm_config := getattr(config, "pretrained_cfg", None):
        return Preprocessing(timm_config["input_size"][-1], timm_config["mean"], timm_config["std"])
    try:
        processor, _ = ImageProcessingMixin.get_image_processor_dict(name)
    except OSError:
        processor = {}
    crop_size = processor.get("crop_size") if processor.get("do_center_crop", True) else None
    size = crop_size or processor.get("size") or getattr(config, "image_size", IMAGE_SIZE)
    if isinstance(size, dict):  # Such as {"shortest_edge": 224, "longest_edge": None}.
        size = [length for length in size.values() if length]
    image_size = int(np.min(size))
    if not processor.get("do_normalize", True):
        return Preprocessing(image_size, (0.0,) * 3, (1.0,) * 3)
    mean, std = processor.get("image_mean", IMAGENET_MEAN), processor.get("image_std", IMAGENET_STD)
    return Preprocessing(image_size, mean, std)


class Normalization(nn.Module):
    """Subtracts each channel's mean and divides by its standard deviation."""

    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(preprocessing.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(preprocessing.std).view(-1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Normalize `pixels` of shape (batch, 3, height, width)."""
        return (pixels - self.mean) / self.std

    def invert(self, features: Tensor) -> Tensor:
        """Return the pixels for which `forward` gives `features`."""
        return features * self.std + self.mean


class Classifier(nn.Module):
    """Maps pixels to logits through `network`, which takes normalized images and is not modified."""

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, labels: Sequence[str] = (), name: str | None = None
    ) -> None:
        super().__init__()
        self.name = name
        self.preprocessing = preprocessing
        self.image_size = preprocessing.image_size
        self.labels = labels
        self.network = network
        parameter = next(network.parameters(), torch.empty(0))
        self.device, self.dtype = parameter.device, parameter.dtype
        self.normalization = Normalization(preprocessing).to(self.device)
        self.training = False  # `eval()` would also change the mode of the caller's module.

    @classmethod
    def load(cls, name: str, preprocessing: Preprocessing | None = None) -> "Classifier":
        """Load a Hugging Face or timm classifier by its Hub id or from a directory."""
        if hasattr(load_pretrained(PreTrainedConfig, name), "pretrained_cfg") and find_spec("timm") is None:
            raise ModelError(f"'{name}' is a timm model. Run `pip install timm`.")
        config = load_pretrained(AutoConfig, name)
        # transformers would silently give a model without a classification head a random one.
        architectures = config.architectures or []
        if architectures and not any("ForImageClassification" in item for item in architectures):
            raise ModelError(f"'{name}' is a {architectures[0]}, and the guard needs a trained image classifier.")
        network = load_model(AutoModelForImageClassification, name)
        torch.backends.cudnn.allow_tf32 = False  # TF32 rounding is visible in ITR.
        labels = [label.split(",")[0] for _, label in sorted(network.config.id2label.items())]
        network = network.to(get_default_device(), memory_format=torch.channels_last)
        return cls(network, preprocessing or _read_preprocessing(name, config), labels, name)

    def _run_network(self, pixels: Tensor, **options: Any) -> Any:
        raise_if_cancelled()
        features = self.normalization(pixels.to(self.device))
        # A module of the caller's may use `view`, which fails on channels-last tensors.
        memory_format = torch.contiguous_format if self.name is None else torch.channels_last
        return self.network(features.to(self.dtype).contiguous(memory_format=memory_format), **options)

    def forward(self, pixels: Tensor) -> Tensor:
        """Return logits of shape (batch, classes)."""
        output = self._run_network(pixels)
        return getattr(output, "logits", output).float()

    def compute_hidden_states(self, pixels: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        """Return the logits and each stage's output. Only a classifier from `load` supports this."""
        output = self._run_network(pixels, output_hidden_states=True)
        return output.logits.float(), output.hidden_states

    @torch.no_grad()
    def validate(self) -> None:
        """Raise a `ModelError` unless the network maps one colour image to a row of logits."""
        subject = f"'{self.name}'" if self.name else f"The {type(self.network).__name__}"
        if self.network.training:
            raise ModelError(f"{subject} is in training mode. Call its eval() first.")
        try:
            shape = self(torch.zeros(1, 3, self.image_size, self.image_size)).shape
        except Exception as error:
            message = f"{subject} cannot classify a colour image of size {self.image_size}: {describe_error(error)}."
            raise ModelError(message) from error
        if len(shape) != 2 or shape[1] < 2:
            raise ModelError(f"{subject} returns shape {list(shape)}, not logits of shape (batch, classes).")
        if self.labels and len(self.labels) != shape[1]:
            raise ModelError(f"{subject} has {shape[1]} classes, but {len(self.labels)} labels.")

    def get_label(self, class_index: int) -> str:
        """Return the class's name, or its index as text if the classifier has no labels."""
        return self.labels[class_index] if self.labels else str(class_index)


def compute_crop_box(size: tuple[int, int], image_size: int = IMAGE_SIZE) -> tuple[float, float, float, float]:
    """Return the region that the classifier sees. An image of exactly `image_size`, such as a download, is whole."""
    if size == (image_size, image_size):
        return 0, 0, image_size, image_size
    extent = min(size) * CROP_FRACTION
    left, top = ((length - extent) / 2 for length in size)
    if extent >= image_size:  # A crop on whole pixels that needs no scaling is not resampled.
        left, top = round(left), round(top)
    return left, top, left + extent, top + extent


def center_crop_and_resize(image: Image.Image, image_size: int = IMAGE_SIZE) -> Image.Image:
    """Return the region from `compute_crop_box`, resized to `image_size`."""
    box = compute_crop_box(image.size, image_size)
    return image.resize((image_size, image_size), Image.Resampling.BICUBIC, box, reducing_gap=3.0)


def to_batch(images: Sequence[Image.Image] | Tensor, target_device: torch.device | None = None) -> Tensor:
    """Convert images of one size, or 8-bit values (batch, height, width, 3), to shape (batch, 3, height, width)."""
    levels = images if isinstance(images, Tensor) else torch.from_numpy(np.stack([np.asarray(item) for item in images]))
    return levels.to(target_device or get_default_device()).permute(0, 3, 1, 2) / 255


def to_image(pixels: Tensor) -> Image.Image:
    """Convert a tensor of shape (3, height, width)."""
    return Image.fromarray((pixels * 255).round().byte().permute(1, 2, 0).cpu().numpy())


def quantize(pixels: Tensor) -> Tensor:
    """Clamp and round to the values that an 8-bit file can hold."""
    return (pixels.clamp(0, 1) * 255).round() / 255
