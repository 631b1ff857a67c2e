"""The image reader: decodes any common format to the upright 8-bit sRGB image that a viewer would show."""

import io
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from bnf import limits
from bnf.errors import InputError, describe_error

if TYPE_CHECKING:
    from torch import Tensor

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM"]
with suppress(ModuleNotFoundError):  # pi-heif has no build for Python 3.15.
    from pi_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")

HEIF_SIGNATURE = re.compile(rb".{4}ftyp(hei[cmsx]|hev[cmsx]|m[is]f1)", re.DOTALL)
"""The start of a HEIF file: a box size, the box type and the major brand."""
SUFFIXES = {".heic", ".heif", ".hif"} | {
    suffix for suffix, format_name in Image.registered_extensions().items() if format_name in FORMATS
}
"""HEIF is included without its decoder too, so that such a file in a directory is reported and not skipped."""

CHANNEL_COUNTS = (1, 3, 4)
MAX_UINT8, MAX_UINT16 = 255, 65535
RANGE_TOLERANCE = 0.01
"""Floats may lie this far outside 0 to 1, as arithmetic in half precision leaves them."""

type ImageSource = str | Path | Image.Image | np.ndarray | Tensor


def _convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Apply the ICC `profile`, such as a printer's CMYK or a phone's Display P3, and drop all metadata."""
    if profile:
        with suppress(ImageCms.PyCMSError):  # A viewer, too, ignores an invalid profile.
            source = image if image.mode == "CMYK" else image.convert("RGB")
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(source, io.BytesIO(profile), srgb, outputMode="RGB") or image
    converted = image.convert("RGB")
    converted.info = {}
    return converted


def _convert_to_8_bits(grey: Image.Image) -> Image.Image:
    """An image of 32-bit integers or of floats does not specify its white level, so it is inferred from the maximum."""
    values = np.asarray(grey, dtype=np.float32)
    if grey.mode.startswith("I;16") or values.max() > MAX_UINT8:
        white = MAX_UINT16
    elif values.max() > 1:
        white = MAX_UINT8
    else:
        white = 1
    scaled = values * (MAX_UINT8 / white)
    return Image.fromarray(scaled.round().clip(0, MAX_UINT8).astype(np.uint8))


def _composite_on_white(image: Image.Image) -> Image.Image:
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    background = Image.new("RGB", layer.size, "white")
    background.paste(layer, mask=layer)
    return background


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        image = _convert_to_8_bits(image)
    if image.has_transparency_data:
        image = _composite_on_white(image)
    return _convert_to_srgb(image, profile)


def _convert_to_array(source: "np.ndarray | Tensor") -> np.ndarray:
    if isinstance(source, np.ndarray):
        return source
    if not hasattr(source, "detach"):  # An `isinstance` check would import PyTorch.
        raise InputError(f"An image is a path, a PIL image, an array or a tensor, not a {type(source).__name__}.")
    tensor = source.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()  # NumPy has no bfloat16.


def _move_channels_last(array: np.ndarray) -> np.ndarray:
    """Return shape (height, width, channels), or (height, width) if grey. The array may also be a batch of one."""
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim == 3 and array.shape[0] in CHANNEL_COUNTS and array.shape[2] not in CHANNEL_COUNTS:
        array = np.moveaxis(array, 0, 2)
    return array[..., 0] if array.shape[2:] == (1,) else array


def _decode_array(source: "np.ndarray | Tensor") -> Image.Image:
    array = _move_channels_last(_convert_to_array(source))
    is_float = np.issubdtype(array.dtype, np.floating)
    if is_float and array.size and -RANGE_TOLERANCE <= array.min() <= array.max() <= 1 + RANGE_TOLERANCE:
        array = (array.astype(np.float32).clip(0, 1) * MAX_UINT8).round().astype(np.uint8)
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNEL_COUNTS)
    if array.dtype != np.uint8 or not array.size or not has_image_shape:
        raise InputError(
            "An image array or tensor is height x width, with 1, 3 or 4 channels first or last, "
            "of uint8 or of floats from 0 to 1. Undo any normalisation first."
        )
    return Image.fromarray(array)


def _describe_unknown_format(path: Path) -> str:
    with path.open("rb") as file:
        is_heif = HEIF_SIGNATURE.match(file.read(12))
    if is_heif and "HEIF" not in FORMATS:
        return (
            f"{path.name} is a HEIC photo. Reading it needs the package pi-heif, which has no build for Python 3.15. "
            "Save the photo as JPEG or PNG, or install Back-N-Forth on Python 3.14."
        )
    return f"{path.name} is not a picture in a known format ({', '.join(FORMATS)})."


def _decode_file(path: Path) -> Image.Image:
    if path.is_dir():
        raise InputError(f"The directory {path} contains no images.")
    size_error = InputError(f"{path.name} has more than the limit of {limits.MAX_IMAGE_PIXELS // 10**6} megapixels.")
    try:
        if path.stat().st_size > limits.MAX_IMAGE_BYTES:
            raise InputError(f"{path.name} is larger than the limit of {limits.MAX_IMAGE_BYTES // 2**20} MB.")
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=FORMATS) as image,
        ):
            if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                raise size_error
            ImageOps.exif_transpose(image, in_place=True)
            return _convert_to_rgb(image)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise size_error from error
    except UnidentifiedImageError as error:
        raise InputError(_describe_unknown_format(path)) from error
    except Exception as error:  # Each decoder has errors of its own.
        raise InputError(f"Cannot read {path.name}: {describe_error(error)}.") from error


def read_image(source: ImageSource) -> Image.Image:
    """Convert a path, PIL image, array or tensor to an RGB image, or raise an `InputError`.

    Transparency is composited on white, and an animation gives its first frame.
    """
    if isinstance(source, Image.Image):
        return _convert_to_rgb(ImageOps.exif_transpose(source))
    if isinstance(source, str | PathLike):
        return _decode_file(Path(source))
    return _convert_to_rgb(_decode_array(source))


def list_image_files(paths: Iterable[Path]) -> list[Path]:
    """Return `paths`, with each directory replaced by the non-hidden image files in its tree.

    A directory without images stays in the list, so that `read_image` reports it.
    """
    files = []
    for path in paths:
        names = [file.relative_to(path) for file in path.rglob("*") if file.suffix.lower() in SUFFIXES]
        images = sorted(path / name for name in names if not any(part.startswith(".") for part in name.parts))
        files += images or [path]
    return files
