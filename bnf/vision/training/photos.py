"""The user's training photos: decoded once into a file on disk, and split for calibration."""

import os
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

from bnf.errors import InputError
from bnf.files.images import list_image_files, read_image

CALIBRATION_FRACTION = 1 / 8
PREFERRED_CALIBRATION_COUNT = 100
"""A small set gives up to half of its photos to calibration, until that has this many."""


def _hash_stem(stem: str) -> float:
    """Map a file's stem to a number from 0 to 1."""
    return zlib.crc32(os.fsencode(stem)) / 2**32


def list_photo_files(directories: Sequence[Path]) -> list[Path]:
    """List the images in `directories`, ordered by a hash of each file's stem.

    The order is therefore independent of any class directories, and copies of a photo are adjacent.
    """
    for directory in directories:
        if not directory.is_dir():
            raise InputError(f"{directory} is not a directory of photos.")
    return sorted(list_image_files(directories), key=lambda file: (_hash_stem(file.stem), file))


def split_files(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Split the result of `list_photo_files` into training and calibration files. Equal stems stay together."""
    stems = list(dict.fromkeys(file.stem for file in files))
    count = sum(_hash_stem(stem) < CALIBRATION_FRACTION for stem in stems)
    count = min(max(count, PREFERRED_CALIBRATION_COUNT), len(stems) // 2)
    calibration_stems = set(stems[:count])
    training_files = [file for file in files if file.stem not in calibration_stems]
    return training_files, [file for file in files if file.stem in calibration_stems]


class PhotoStore(Sequence[Image.Image]):
    """Square photos of one size, read from the file at `path` on demand. Unreadable files are reported and skipped."""

    def __init__(self, files: Sequence[Path], size: int, path: Path) -> None:
        self.path, self.size, self.photo_count = path, size, 0
        with path.open("wb") as store:
            for file in tqdm(files, desc="reading", unit="photo", delay=2):
                try:
                    store.write(ImageOps.fit(read_image(file), (size, size)).tobytes())
                    self.photo_count += 1
                except InputError as error:
                    print(f"Skipped: {error}", file=sys.stderr)

    def __len__(self) -> int:
        return self.photo_count

    def __getitem__(self, index: int) -> Image.Image:  # type: ignore[override]
        byte_count = 3 * self.size**2
        levels = np.fromfile(self.path, np.uint8, byte_count, offset=byte_count * range(self.photo_count)[index])
        return Image.fromarray(levels.reshape(self.size, self.size, 3))
