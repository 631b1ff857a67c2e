"""Image weights from `bnf train image` of earlier releases give what they gave in those releases."""

import json
from pathlib import Path

import numpy as np
import pytest

import bnf as package
from bnf.vision.classifier import center_crop_and_resize
from bnf.vision.corruptions import add_noise
from bnf.vision.guard import load_guard
from bnf.vision.photos import example_photo

pytestmark = pytest.mark.slow
VERSION_1, VERSION_2 = (Path(__file__).parents[1] / "released" / release for release in ("0.2.0", "0.3.0"))
VERSION_2_RESULTS = list(map(json.loads, (VERSION_2 / "image.expected.jsonl").read_text().splitlines()))
COFFEE = center_crop_and_resize(example_photo("Coffee"))


@pytest.mark.parametrize(
    ("image", "verdict", "itr", "suspicion"),
    [
        (COFFEE, "understood", [0.698, -0.217, -0.085], [0.38, 0.16]),
        (add_noise(COFFEE, 25, np.random.default_rng(0)), "tampered", [-0.157, -0.08, -0.1], [7.88, 0.35]),
        (example_photo("Handwriting"), "unfamiliar", [0.99, -0.11, -0.127], [-0.3, 1.02]),
    ],
)
def test_version_1_gives_the_results_of_its_release(image, verdict, itr, suspicion):
    result = package.denoise(image, weights=VERSION_1)
    record = result.to_dict()
    assert (record["verdict"], len(result.steps)) == (verdict, 5 if verdict == "tampered" else 1)
    assert list(record["itr_by_level"].values()) == pytest.approx(itr, abs=0.02)
    assert list(record["suspicion"].values()) == pytest.approx(suspicion, rel=0.05, abs=0.05)


@pytest.mark.parametrize("expected", VERSION_2_RESULTS, ids=lambda row: f"{row['photo']} {row['corruption']}")
def test_version_2_gives_the_results_of_its_release(expected):
    guard = load_guard(VERSION_2)
    record = guard.denoise(guard.corrupt(example_photo(expected["photo"]), expected["corruption"])).to_dict()
    for name in ("verdict", "damage", "class_index", "denoised_class_index", "denoised_verdict"):
        assert record[name] == expected[name]
    first_itr, *_, last_itr = 2 * expected["step_itrs"]
    assert (record["itr"], record["denoised_itr"]) == pytest.approx((first_itr, last_itr), abs=0.02)
    assert record["suspicion"] == pytest.approx(expected["suspicion"], abs=0.05)


def test_the_command_writes_the_repaired_crop_and_refuses_the_newer_options(bnf, tmp_path):
    add_noise(COFFEE, 25, np.random.default_rng(0)).save(tmp_path / "noisy.png")
    command = ["image", tmp_path / "noisy.png", "--weights", VERSION_2, "--denoise", "--out", tmp_path / "out"]
    assert (bnf(*command).status, (tmp_path / "out/noisy.denoised.png").exists()) == (0, True)
    for option in (["--false-alarm-rate", 0.1], ["--full-size"]):
        assert "version 1 or 2" in bnf(*command, "--overwrite", *option).err
