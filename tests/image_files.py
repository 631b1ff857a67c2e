"""One image in each of the formats that cameras and editors write."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from bnf.vision.photos import example_photo

ORIENTATION = 274
HEIC = Path(__file__).parent / "files" / "coffee.heic"
"""scikit-image's CC0 photo of coffee. It is stored, because pi-heif only decodes."""


def save_format_variants(directory):
    """Write the files, and return the expected RGB image of each."""
    photo = example_photo("Coffee")
    grey, palette = photo.convert("L"), photo.quantize(255)
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    transparent = photo.convert("RGBA")
    transparent.paste((9, 9, 9, 0), (0, 0, 150, 150))
    on_white = photo.copy()
    on_white.paste("white", (0, 0, 150, 150))
    variants = {
        "rotated.jpg": (photo.rotate(90, expand=True), {"exif": exif, "quality": 98}, photo),
        "transparent.png": (transparent, {}, on_white),
        "palette.png": (palette, {}, palette),
        "grey.png": (grey, {}, grey),
        "deep.png": (Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), {}, grey),
        "cmyk.jpg": (photo.convert("CMYK"), {"quality": 98}, photo),
        "lossless.webp": (photo, {"lossless": True}, photo),
        "animated.gif": (palette, {"save_all": True, "append_images": [grey]}, palette),
        "tiny.bmp": (photo.resize((2, 1)), {}, photo.resize((2, 1))),
        "wide.tiff": (photo.resize((9000, 20)), {}, photo.resize((9000, 20))),
    }
    for name, (image, options, _) in variants.items():
        image.save(directory / name, **options)
    expected_images = {directory / name: image.convert("RGB") for name, (_, _, image) in variants.items()}
    return expected_images | {shutil.copyfile(HEIC, directory / "phone.heic"): photo}
