"""The guard's logic, without trained weights."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from bnf.errors import InputError
from bnf.vision.calibration import Calibration, OodDetector
from bnf.vision.classifier import Classifier, Preprocessing, center_crop_and_resize, to_batch
from bnf.vision.corruptions import (
    CORRUPTIONS,
    add_blur,
    add_fog,
    add_noise,
    apply_corruption,
    from_levels,
    reduce_brightness,
    reduce_contrast,
    to_levels,
)
from bnf.vision.guard import select_rising_steps
from bnf.vision.inverse import Photos, PixelPosterior
from bnf.vision.photos import example_photo
from bnf.vision.restoration.deconvolution import deconvolve, estimate_blur
from bnf.vision.restoration.filters import apply_median_filter, remove_haze, stretch_levels
from bnf.vision.restoration.restorer import Restoration, Restorer
from bnf.vision.results import DAMAGE_KINDS
from bnf.vision.strengths import STRENGTHS
from bnf.vision.training.batches import ExampleDataset
from bnf.vision.training.pipeline import STAGES, corrupt_randomly
from bnf.vision.training.views import GROUPS
from bnf.vision.whole_frame import transfer_repair

COFFEE = center_crop_and_resize(example_photo("Coffee"))
SMALL_COFFEE = COFFEE.resize((64, 64))


@pytest.mark.parametrize("size", [(1, 1), (33, 70), (64, 64)])
@torch.no_grad()
def test_the_restorer_takes_any_size_and_a_flat_image(size):
    restorer, pixels = Restorer(), torch.full((1, 3, *size), 0.5)
    restoration = restorer(pixels)
    restored = restorer.undo_corruptions(pixels, DAMAGE_KINDS)
    assert (restored.shape, bool(restored.isfinite().all())) == (pixels.shape, True)
    assert (restoration.mean.shape[2:], restoration.scale.shape[2:]) == (size, size)
    assert all(part.isfinite().all() for part in restoration)


@pytest.mark.parametrize("log_odds", [-3.0, 0.0, 3.0])
def test_the_inverse_is_a_mixture_of_the_input_and_the_restorers_gaussian(log_odds):
    level = Photos(Classifier(torch.nn.Flatten(), Preprocessing(8))).build_level()
    pixels, std_in_levels = torch.full((1, 3, 8, 8), 0.5), 10
    restoration = Restoration(pixels, torch.full((1, 1, 8, 8), std_in_levels / 255), torch.tensor([[log_odds]]), None)
    damage_probability, slab_probability = 1 / (1 + np.exp(-log_odds)), 1 / (std_in_levels * np.sqrt(2 * np.pi))
    probabilities = level.compute_log_probability(PixelPosterior(restoration), pixels).exp().numpy()
    assert probabilities == pytest.approx(1 - damage_probability + damage_probability * slab_probability, rel=1e-3)


@given(st.floats(-2, 1), st.lists(st.floats(-2, 1), max_size=5))
def test_the_selected_steps_rise_and_end_as_late_as_possible(initial_itr, trial_itrs):
    indices = select_rising_steps(initial_itr, trial_itrs)
    path = [initial_itr, *(trial_itrs[index] for index in indices)]
    assert path == sorted(set(path))
    assert indices[-1:] == [index for index, itr in enumerate(trial_itrs) if itr > initial_itr][-1:]


def test_the_threshold_holds_for_the_worst_group_and_an_unsupported_rate_is_refused():
    rng = np.random.default_rng(0)
    itrs = {"plain": torch.tensor(rng.normal(0.9, 0.02, 2000)), "grainy": torch.tensor(rng.normal(0.7, 0.1, 200))}
    ood_detector = OodDetector.fit(torch.eye(3), torch.eye(3))
    calibration = Calibration.from_weights(Calibration(itrs, ood_detector).to_weights())
    for rate in (0.02, 0.1):
        threshold = calibration.with_false_alarm_rate(rate).compute_itr_threshold()
        assert rate - 0.01 < (itrs["grainy"] < threshold).float().mean() <= rate
    with pytest.raises(InputError, match=r"200 photos.*below 0\.005"):
        calibration.with_false_alarm_rate(0.004)


def test_the_ood_score_keeps_its_rate_and_rises_with_the_energy_or_the_feature_distance():
    generator = torch.Generator().manual_seed(0)
    logits, moments = torch.randn(1000, 10, generator=generator), torch.randn(1000, 16, generator=generator)
    detector = OodDetector.fit(logits[:500], moments[:500])
    scores = np.array([detector.score(*row) for row in zip(logits[500:], moments[500:].tolist(), strict=True)])
    assert 0.005 < np.mean(scores > 1) < 0.05
    assert detector.score(logits[0] - 5, moments[0].tolist()) > 1
    assert detector.score(logits[0], (moments[0] + 5).tolist()) > 1


@torch.no_grad()
def test_the_restorer_assesses_a_noisy_image_once():
    restorer, calls = Restorer(), []
    restorer.detector.head[-1].weight.zero_()
    restorer.detector.head[-1].bias.copy_(torch.tensor([5 if kind == "noise" else -5 for kind in DAMAGE_KINDS]))
    restorer.assessor.register_forward_hook(lambda *_: calls.append(1))
    pixels = to_batch([SMALL_COFFEE]).cpu()
    restored = restorer(pixels).mean
    assert len(calls) == 1
    assert not torch.allclose(restored, pixels, atol=1e-4)
    torch.testing.assert_close(restored, restorer.undo_corruptions(pixels, ["noise"]))


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_each_corruption_works_over_its_whole_range_and_is_refused_beyond(kind):
    allowed = STRENGTHS[kind]
    for strength in (allowed.minimum, allowed.minimum + allowed.step, allowed.maximum):
        assert apply_corruption(None, COFFEE, kind, strength, seed=-1).size == COFFEE.size
    assert (
        apply_corruption(None, COFFEE, kind, None, seed=3)
        == apply_corruption(None, COFFEE, kind, None, seed=3)
        != COFFEE
    )
    with pytest.raises(InputError, match="must be between"):
        apply_corruption(None, COFFEE, kind, allowed.maximum + 1, seed=0)


@given(st.integers(0, 2**32), st.booleans())
def test_the_pipeline_applies_up_to_three_stages_in_order(seed, allow_tonal):
    corrupted, kinds = corrupt_randomly(SMALL_COFFEE, np.random.default_rng(seed), allow_tonal=allow_tonal)
    assert corrupted.size == SMALL_COFFEE.size and corrupted != SMALL_COFFEE
    assert 1 <= len(kinds) <= 3 and kinds == [kind for kind in STAGES if kind in kinds]
    assert sum(STAGES[kind].is_tonal for kind in kinds) <= allow_tonal


@settings(max_examples=20)
@given(st.integers(0, 2**32), st.sampled_from([32, 56]))
def test_every_group_gives_an_rgb_view_of_the_requested_size(seed, size):
    for group in GROUPS.values():
        view = group.create_view(SMALL_COFFEE, size, np.random.default_rng(seed))
        assert (view.size, view.mode) == ((size, size), "RGB")


def test_training_examples_are_reproducible_and_their_labels_agree_with_their_pixels():
    dataset = ExampleDataset([SMALL_COFFEE], [], image_size=48, batch_size=48, seed=0)
    examples = [dataset[index] for index in range(dataset.attack_count, 48)]
    assert all(map(torch.equal, examples[0], dataset[dataset.attack_count]))
    errors = np.array([(item.corrupted.float() - item.clean).square().mean().sqrt() for item in examples])
    is_damaged = np.array([bool(item.damage_targets[0]) for item in examples])
    assert np.median(errors[is_damaged]) > 10 > np.median(errors[~is_damaged])


@pytest.mark.parametrize(("length", "angle"), [(9, 0), (13, 35), (17, 110)])
def test_deconvolution_finds_the_direction_of_a_motion_blur_and_reduces_its_error(length, angle):
    line = np.zeros((25, 25))
    line[12, 12 - length // 2 : 13 + length // 2] = 1
    kernel = ndimage.rotate(line, angle, reshape=False, order=1)
    photo = example_photo("Coffee")
    blurred = from_levels(ndimage.convolve(to_levels(photo), kernel[..., None] / kernel.sum()))
    sharp, pixels = to_batch([image.crop((180, 60, 404, 284)) for image in (photo, blurred)]).split(1)
    blur = estimate_blur(pixels)
    assert blur.is_motion and np.corrcoef(blur.kernel.flatten(), kernel.flatten())[0, 1] > 0.85
    assert (deconvolve(pixels, blur) - sharp).std() < 0.8 * (pixels - sharp).std()
    assert not estimate_blur(to_batch([add_blur(COFFEE, length / 6, None)])).is_motion


def test_the_tone_of_a_dark_a_faded_and_a_hazy_photo_is_restored():
    clean, rng = to_batch([COFFEE]), np.random.default_rng(0)
    for image in (reduce_brightness(COFFEE, 0.1, rng), reduce_contrast(COFFEE, 0.15, rng)):
        assert (stretch_levels(to_batch([image])) - clean).abs().mean() < 0.04
    stretched = stretch_levels(to_batch([add_fog(COFFEE, 75, rng)]))
    assert (remove_haze(stretched) - clean).abs().mean() < 0.7 * (stretched - clean).abs().mean()


def test_the_median_filter_equals_scipys():
    pixels = to_batch([COFFEE]).cpu()
    assert np.array_equal(apply_median_filter(pixels), ndimage.median_filter(pixels, (1, 1, 3, 3), mode="mirror"))


def test_a_transferred_repair_amplifies_the_detail_of_a_dark_photo_and_attenuates_noise():
    def downscale(image):
        return image.resize((112, 112))

    def measure_error(image, expected):
        return np.std(to_levels(image) - to_levels(expected))

    dark = from_levels(to_levels(COFFEE) / 3)
    upscaled = downscale(COFFEE).resize(COFFEE.size)
    brightened = transfer_repair(dark, downscale(dark), downscale(COFFEE))
    assert measure_error(brightened, COFFEE) < 0.5 * measure_error(upscaled, COFFEE)

    grey = Image.new("RGB", COFFEE.size, "grey")
    noisy = add_noise(grey, 25, np.random.default_rng(0))
    assert measure_error(transfer_repair(noisy, downscale(noisy), downscale(grey)), grey) < 3
