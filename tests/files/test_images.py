import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from bnf import limits
from bnf.errors import InputError
from bnf.files.images import list_image_files, read_image
from tests.image_files import save_format_variants


def test_every_format_decodes_to_the_displayed_image(tmp_path):
    for path, expected in save_format_variants(tmp_path).items():
        error = np.abs(np.asarray(read_image(path), dtype=int) - np.asarray(expected)).mean()
        assert error <= (3 if path.suffix in (".jpg", ".heic") else 0), path.name


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_for_blue = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    for profile, expected in ((red_for_blue, (0, 0, 200)), (b"damaged", (200, 0, 0))):
        Image.new("RGB", (4, 4), (200, 0, 0)).save(tmp_path / "a.png", icc_profile=profile)
        assert read_image(read_image(tmp_path / "a.png")).getpixel((0, 0)) == pytest.approx(expected, abs=2)


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "note.png").write_text("hello")
    Image.effect_noise((200, 200), 50).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:2000])
    for name in ("note.png", "cut.png", "absent.png"):
        with pytest.raises(InputError, match=name):
            read_image(tmp_path / name)


def test_too_many_pixels_are_refused_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXELS", 10**6)
    Image.new("1", (1001, 1000)).save(tmp_path / "large.png")
    with pytest.raises(InputError, match="limit of 1 megapixels"):
        read_image(tmp_path / "large.png")


def test_a_directory_expands_to_its_image_files(tmp_path):
    for name in ("inner", ".thumbnails"):
        (tmp_path / name).mkdir()
    for name in ("b.JPG", "inner/a.png", "labels.csv", "._b.JPG", ".thumbnails/b.png"):
        (tmp_path / name).touch()
    assert list_image_files([tmp_path]) == [tmp_path / "b.JPG", tmp_path / "inner/a.png"]


def test_arrays_and_tensors_in_the_usual_layouts_give_the_same_image():
    levels = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)
    levels[0, :2] = [[0], [255]]
    tensor = torch.from_numpy(levels).permute(2, 0, 1)
    floats = tensor / 255
    off_by_rounding = (levels / 255 - 0.5) * (1 + 1e-6) + 0.5
    for source in (tensor, floats, floats[None].requires_grad_(), floats.half(), floats.numpy(), off_by_rounding):
        assert np.array_equal(read_image(source), levels)
    assert np.array_equal(read_image(floats[:1]).getchannel(2), levels[..., 0])
    for invalid in (4 * floats - 2, floats.expand(2, -1, -1, -1), floats * torch.nan, [1, 2], None):
        with pytest.raises(InputError, match="array or"):
            read_image(invalid)
