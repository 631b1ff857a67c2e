"""`bnf image` on a directory, with the shipped weights."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import bnf as package
from bnf.vision import corruptions
from bnf.vision.photos import example_photo
from tests.image_files import save_format_variants

pytestmark = pytest.mark.slow
COFFEE = example_photo("Coffee")
HOSTILE_NAME = "=<img src=x>.png"


@pytest.fixture
def photos(tmp_path):
    """Two clean photos and two damaged ones."""
    (directory := tmp_path / "photos").mkdir()
    COFFEE.save(directory / "a_clean.png")
    example_photo("Cat").save(directory / "cat.png")
    corruptions.reduce_brightness(COFFEE, 0.12, None).save(directory / "dark.png")
    corruptions.add_blur(COFFEE, 4, None).save(directory / HOSTILE_NAME)
    return directory


def test_the_report_lists_the_worst_first_and_repairs_are_whole_frames(bnf, photos, tmp_path):
    result = bnf("image", photos, "--denoise", "--out", out := tmp_path / "out")
    assert (result.status, "2 of 4 pictures flagged" in result.err) == (0, True)
    table = pd.read_csv(out / "images.csv")
    assert table["changed"].tolist() == [True, True, False, False]
    assert table["itr"][0] <= table["itr"][1] < table["itr"][2:].min()
    report = (out / "report.html").read_text()
    assert "<img src=x>" not in report and report.index("dark.png") < report.index("a_clean.png")
    assert {path.name for path in out.glob("*.denoised.png")} == {"dark.denoised.png", "=<img src=x>.denoised.png"}
    assert Image.open(out / "dark.denoised.png").size == (384, 256)


def test_full_size_keeps_the_resolution_and_a_rerun_removes_a_stale_repair(bnf, photos):
    command = ["image", photos, "--denoise", "--full-size", "--out", out := photos / "checked"]
    assert bnf(*command).status == 0
    repaired = corruptions.to_levels(Image.open(out / "dark.denoised.png"))
    assert np.corrcoef(repaired.ravel(), corruptions.to_levels(COFFEE).ravel())[0, 1] > 0.97
    assert repaired.mean() > 0.6 * corruptions.to_levels(COFFEE).mean()

    COFFEE.save(photos / "dark.png")
    assert "already exists" in bnf(*command).err
    assert "1 of 4 pictures flagged" in bnf(*command, "--overwrite").err
    assert not (out / "dark.denoised.png").exists()


@pytest.mark.parametrize(("limit", "status"), [(0.5, 0), (0.49, 1)])
def test_the_gate_fails_above_a_fraction_of_flagged_images(bnf, photos, limit, status):
    assert bnf("image", photos, "--fail-above", limit).status == status


def test_a_higher_false_alarm_rate_makes_every_image_more_suspect(bnf, photos):
    def get_suspicion(rate):
        return bnf("image", photos / "dark.png", "--false-alarm-rate", rate, "--json").records[0]["suspicion"][
            "damaged"
        ]

    assert get_suspicion(0.01) < get_suspicion(0.2)
    assert "no false-alarm rate below" in bnf("image", photos, "--false-alarm-rate", 0.0001).err


def test_every_format_is_read_and_an_unreadable_file_is_reported(bnf, tmp_path):
    (directory := tmp_path / "in").mkdir()
    expected_images = save_format_variants(directory)
    (directory / "broken.png").write_text("not a picture")
    result = bnf("image", directory, "--denoise", "--force", "--out", tmp_path / "out", "--json", "--fail-above", 0)
    assert (result.status, "broken.png is not a picture" in result.err) == (2, True)
    labels = {record["file"]: record["label"] for record in result.records}
    assert labels == {str(path): package.check_image(image).label for path, image in expected_images.items()}
    table = pd.read_csv(tmp_path / "out/images.csv")
    assert (len(table), table["verdict"][0]) == (len(expected_images) + 1, "unreadable")
