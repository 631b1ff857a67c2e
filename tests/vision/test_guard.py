"""The image guard, on the shipped weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from skimage import data

import bnf as package
from bnf.errors import InputError, ModelError
from bnf.runtime.loading.weights import SHIPPED_DIRECTORY, Weights
from bnf.vision import corruptions
from bnf.vision.classifier import center_crop_and_resize
from bnf.vision.guard import FORMAT_VERSION, MIN_CONFIDENCE_AFTER_REPAIR, Guard, load_guard
from bnf.vision.photos import example_photo
from bnf.viz.image.sentences import describe_added_damage

pytestmark = pytest.mark.slow
COFFEE = example_photo("Coffee")
CROP = center_crop_and_resize(COFFEE)
RNG = np.random.default_rng
HARMLESS_EDITS = {
    "as it is": lambda photo: photo,
    "its own pixels": lambda photo: photo.crop((150, 50, 374, 274)),
    "grey": lambda photo: photo.convert("L"),
    "recompressed": lambda photo: corruptions.compress_jpeg(photo, 40, RNG(0)),
    "aliased": lambda photo: photo.resize((256, 256), Image.Resampling.NEAREST),
    "sharpened": lambda photo: photo.resize((256, 256)).filter(ImageFilter.SHARPEN),
    "grainy": lambda photo: corruptions.add_noise(photo.resize((256, 256)), 3, RNG(0)),
    "dithered": lambda photo: photo.resize((256, 256)).convert("P"),
    "dark": lambda photo: ImageEnhance.Brightness(photo).enhance(0.3),
    "from a phone": lambda photo: corruptions.compress_jpeg(photo.resize((2016, 1512)), 90, RNG(0)),
}


def draw_circle(color):
    drawing = Image.new("RGB", (400, 400), "white")
    ImageDraw.Draw(drawing).ellipse((80, 60, 300, 330), outline=color, width=3)
    return drawing


def draw_sprite():
    rows = ["..#.....#..", "...#...#...", "..#######..", ".##.###.##.", "###########", "#.#######.#", "#.#.....#.#"]
    cells = np.array([[(60, 200, 90) if cell == "#" else (20, 20, 60) for cell in row] for row in rows], np.uint8)
    return ImageOps.pad(Image.fromarray(cells), (330, 330), Image.Resampling.NEAREST, (20, 20, 60))


GRAPHICS = {
    "a colour card": Image.new("RGB", (300, 200), "teal"),
    "a black card": Image.new("RGB", (300, 200)),
    "a gradient": Image.linear_gradient("L"),
    "a pale drawing": draw_circle("#e0e0e8"),
    "pixel art": draw_sprite(),
}


def measure_error(image, expected):
    return np.sqrt(np.mean(np.square(corruptions.to_levels(image) - corruptions.to_levels(expected))))


@pytest.fixture(scope="module")
def attacked():
    return load_guard().corrupt(COFFEE, "pgd")


@pytest.mark.parametrize("name", ["Cat", "Coffee", "Tripod"])
@pytest.mark.parametrize("edit", HARMLESS_EDITS)
def test_clean_photos_are_accepted_and_unchanged(edit, name):
    result = package.denoise(HARMLESS_EDITS[edit](example_photo(name)))
    assert (result.before.needs_repair, result.before.diagnosis.ok, result.changed) == (False, True, False)


@pytest.mark.parametrize("name", ["page", "text", "hubble_deep_field", "logo", "rocket", "coins"])
def test_scans_star_fields_and_library_photos_are_unchanged(name):
    assert not package.denoise(getattr(data, name)()).changed


@pytest.mark.parametrize("name", GRAPHICS)
def test_graphics_with_no_detail_to_lose_are_accepted(name):
    assert not package.check_image(GRAPHICS[name]).needs_repair


@pytest.mark.parametrize(
    ("corruption", "verdict", "kind"),
    [
        ("blur", "damaged", "blur"),
        ("jpeg", "damaged", "jpeg"),
        ("pixelate", "damaged", "pixelate"),
        ("contrast", "damaged", "contrast"),
        ("darkness", "damaged", "exposure"),
        ("fog", "damaged", "haze"),
        ("salt_and_pepper", "tampered", "salt_and_pepper"),
        ("noise", "tampered", "noise"),
    ],
)
def test_damage_fails_itr_is_named_and_is_reduced_by_steps_that_raise_itr(corruption, verdict, kind):
    result = package.denoise(load_guard().corrupt(COFFEE, corruption))
    assert (result.before.verdict, result.before.damage, result.before.diagnosis.ok) == (verdict, kind, False)
    curve = [step.itr for step in result.steps]
    assert curve == sorted(set(curve))
    assert measure_error(result.picture, CROP) < measure_error(result.before.picture, CROP)
    assert result.before.trust < result.before.confidence


def test_two_corruptions_are_both_named_and_both_reduced():
    blurred = corruptions.add_blur(CROP, 2, RNG(0))
    result = package.denoise(corruptions.add_noise(blurred, 13, RNG(0)))
    assert set(result.before.damages) == {"blur", "noise"}
    assert measure_error(result.picture, CROP) < measure_error(blurred, CROP)


@pytest.mark.parametrize("name", ["Cat", "Coffee", "Tripod"])
def test_motion_blur_is_found_and_deconvolved(name):
    clean = center_crop_and_resize(example_photo(name))
    result = package.denoise(load_guard().corrupt(clean, "motion"))
    assert result.before.damages == ["blur"]
    assert measure_error(result.picture, clean) < 0.7 * measure_error(result.before.picture, clean)


@pytest.mark.parametrize("name", ["Cat", "Coffee", "Tripod"])
def test_a_sharp_caption_and_frame_do_not_hide_a_blur(name):
    image = ImageOps.expand(corruptions.add_blur(example_photo(name), 6, RNG(0)), 40, "white")
    ImageDraw.Draw(image).text((150, 260), "Good morning!", "white", ImageFont.load_default(48), stroke_fill="black")
    assert package.check_image(image).damage == "blur"


def test_an_attacked_photo_is_detected_and_its_label_is_restored(attacked):
    clean, result = package.check_image(COFFEE), package.denoise(attacked)
    assert np.abs(corruptions.to_levels(attacked) - corruptions.to_levels(clean.picture)).max() == 4
    assert (clean.ok, result.before.verdict, result.before.damage) == (True, "tampered", "attack")
    assert result.before.class_index != clean.class_index == result.denoised_class_index


@pytest.mark.parametrize("name", ["Cat", "Tripod"])
def test_an_attack_on_a_textured_photo_and_on_a_grey_one_is_detected(name):
    assert package.check_image(load_guard().corrupt(example_photo(name), "pgd")).damage == "attack"


def test_the_curve_is_the_itr_that_a_check_of_each_image_gives(attacked):
    result = package.denoise(attacked)
    assert result.steps[-1].itr > result.steps[0].itr + 0.3
    for step in result.steps:
        check = package.check_image(step.picture)
        assert (step.itr, step.top[0].confidence) == pytest.approx((check.itr, check.confidence), abs=0.01)


def test_a_forced_repair_of_an_accepted_image_also_reaches_the_whole_frame():
    shipped = load_guard()
    lenient = replace(shipped.calibration, itrs={"photos": torch.full((100,), -9.0)})
    guard = Guard(shipped.classifier, shipped.level_weights, lenient)
    image = guard.corrupt(COFFEE, "motion")
    repair = guard.denoise(image, force=True)
    assert not repair.before.needs_repair and repair.picture != image
    assert measure_error(guard.restore_frame(image, repair), repair.picture) < 1


def test_a_repaired_label_needs_more_confidence_to_pass():
    result = package.denoise(load_guard().corrupt(example_photo("Cat"), "salt_and_pepper"))
    assert result.after.diagnosis.ok and 0.25 < result.after.confidence < MIN_CONFIDENCE_AFTER_REPAIR
    assert result.after.verdict == "unsure"


def test_the_papers_raw_ascent_does_not_undo_the_attack_and_the_page_says_so(attacked):
    def describe(repair):
        return describe_added_damage(repair, package.check_image(COFFEE), "an attack")

    assert "added an attack, and the check found damage. Repair brought back" in describe(package.denoise(attacked))
    assert "did not bring back" in describe(package.denoise(attacked, objective="raw"))
    assert "the check missed it" in describe(package.denoise(load_guard().corrupt(COFFEE, "noise", 1)))


def test_a_photo_of_something_without_a_class_is_not_called_understood():
    check = package.check_image(data.astronaut())
    assert (check.ok, check.damage) == (False, None)


@pytest.mark.parametrize("kind", ["pgd", "fgsm"])
def test_an_attack_of_two_levels_is_detected(kind):
    assert package.check_image(load_guard().corrupt(example_photo("Tripod"), kind, 2)).damage == "attack"


def test_weights_of_another_kind_or_a_later_version_are_refused(tmp_path):
    later = Weights.load(SHIPPED_DIRECTORY / "image.safetensors").settings | {"version": FORMAT_VERSION + 1}
    for settings, message in (({}, "another kind of weights"), (later, "newer")):
        Weights({}, settings).save(tmp_path / "image.safetensors")
        with pytest.raises(ModelError, match=message):
            load_guard(tmp_path)


def test_a_patch_of_noise_is_detected_and_located():
    levels = corruptions.to_levels(CROP)
    levels[40:120, 120:200] += RNG(0).normal(0, 20, (80, 80, 3))
    check = package.check_image(corruptions.from_levels(levels))
    assert (check.verdict, check.damage) == ("tampered", "noise")
    itr = check.diagnosis.parts
    assert np.quantile(itr[10:30, 30:50], 0.9) < np.quantile(itr[34:], 0.1)


def test_an_attack_on_a_part_of_the_image_is_detected_and_located(attacked):
    patched = CROP.copy()
    patched.paste(attacked.crop((100, 20, 210, 130)), (100, 20))
    check = package.check_image(patched)
    assert check.damage == "attack"
    itr = check.diagnosis.parts
    assert np.median(itr[7:30, 27:50]) < np.quantile(itr[36:], 0.1)


def test_noise_in_a_dim_photo_is_reduced_and_the_photo_is_brightened():
    result = package.denoise(corruptions.add_noise(corruptions.reduce_brightness(CROP, 0.2, RNG(0)), 5, RNG(0)))
    assert set(result.before.damages) == {"exposure", "noise"}
    assert measure_error(result.picture, CROP) < 0.3 * measure_error(result.before.picture, CROP)


def test_a_texture_and_a_drawing_are_out_of_distribution():
    for image in (example_photo("Gravel"), draw_circle("black").resize((300, 300))):
        assert package.check_image(image).verdict == "unfamiliar"


def test_a_strength_above_the_limit_is_rejected():
    with pytest.raises(InputError, match="between 0 and 64"):
        load_guard().corrupt(COFFEE, "noise", 65)
