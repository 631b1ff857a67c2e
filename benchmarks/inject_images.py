"""AUROC with which a briefly fitted `inject` tells Gaussian noise from clean photos, at a layer of a vision model.

python -m benchmarks.inject_images DATA MODEL:LAYER...

`DATA/images/train` is used for fitting and `DATA/images/test` for scoring. Pixels range from -1 to 1.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModel

from bnf.injection import inject
from bnf.runtime.loading.hub import load_model

IMAGE_SIZE = (224, 224)
TRAIN_COUNT, TEST_COUNT = 64, 36
NOISE_STDS = (0.1, 0.2)


def load_images(directory: Path, count: int) -> torch.Tensor:
    paths = sorted(directory.glob("*.jpg"))[:count]
    arrays = [np.array(ImageOps.fit(Image.open(path).convert("RGB"), IMAGE_SIZE)) for path in paths]
    return torch.from_numpy(np.stack(arrays)).movedim(3, 1) / 127.5 - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("targets", nargs="+", metavar="MODEL:LAYER")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    train = load_images(arguments.data / "images/train", TRAIN_COUNT)
    clean = load_images(arguments.data / "images/test", TEST_COUNT)
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    for target in arguments.targets:
        name, layer = target.split(":")
        guard = inject(load_model(AutoModel, name), layer).fit(train, steps=arguments.steps, batch_size=4)
        clean_scores = np.array([diagnosis.itr for diagnosis in guard.diagnose(clean)])
        for std in NOISE_STDS:
            noisy_scores = np.array([diagnosis.itr for diagnosis in guard.diagnose(clean + std * noise)])
            print(f"{target}, noise {std}: AUROC {np.mean(clean_scores[:, None] > noisy_scores):.3f}", flush=True)


if __name__ == "__main__":
    main()
