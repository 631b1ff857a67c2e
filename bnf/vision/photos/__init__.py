"""The example photos. README.md in this directory has their sources and licences."""

from pathlib import Path

from PIL import Image

from bnf.errors import InputError
from bnf.files.images import read_image

PHOTOS = ("Cat", "Coffee", "Tripod", "Gravel", "Handwriting")


def example_photo(name: str) -> Image.Image:
    """Read the photo `name`, which is one of `PHOTOS`."""
    if name not in PHOTOS:
        raise InputError("Upload a picture, or choose an example photo.")
    return read_image(Path(__file__).with_name(f"{name.lower()}.png"))
