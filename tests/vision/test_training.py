"""`bnf train image` and `bnf.guard_classifier`, on tiny random classifiers that take small images."""

import json
import shutil
import sys

import pytest
import torch
import transformers
from torch import nn

import bnf as package
from bnf.errors import InputError, ModelError
from bnf.runtime.loading.weights import SHIPPED_DIRECTORY, Weights
from bnf.vision.guard import load_guard
from bnf.vision.photos import example_photo
from bnf.vision.training import train
from bnf.vision.training.photos import list_photo_files, split_files
from tests.vision.test_migrations import VERSION_2

IMAGE_SIZE = 32
RESNET = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[8] * 4, depths=[1] * 4, num_labels=10)
VIT = transformers.ViTConfig(
    image_size=IMAGE_SIZE, patch_size=8, hidden_size=32, num_hidden_layers=2, num_attention_heads=2
)


def save_classifier(directory, model_class, config, image_size=IMAGE_SIZE):
    torch.manual_seed(0)
    model_class(config).save_pretrained(directory)
    processor = {"size": {"height": image_size, "width": image_size}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(processor))
    return directory


def save_photos(directory, count):
    """Crops of one photo, in a directory for each of two classes."""
    coffee = example_photo("Coffee")
    for index in range(count):
        path = directory / f"class{2 * index // count}" / f"{index}.{'png' if index % 2 else 'jpg'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        coffee.crop((4 * index, 100, 4 * index + 128, 228)).save(path)
    return directory


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return save_photos(tmp_path_factory.mktemp("photos"), 100)


@pytest.fixture(scope="module")
def tiny_resnet(tmp_path_factory):
    return save_classifier(tmp_path_factory.mktemp("resnet"), transformers.ResNetForImageClassification, RESNET)


def read_part(directory, name):
    return Weights.load(directory / "image.safetensors").get_part(name)


@pytest.mark.slow
def test_another_classifier_is_only_calibrated_and_repeating_that_changes_nothing(bnf, tmp_path, photos):
    base = save_classifier(tmp_path / "base", transformers.ViTForImageClassification, VIT)
    first, second = tmp_path / "first", tmp_path / "second"
    assert bnf("train", "image", "--data", photos, "--out", first, "--base", base).status == 0
    assert bnf("train", "image", "--data", photos, "--out", second, "--base", base, "--start", first).status == 0
    shipped_tensors = read_part(SHIPPED_DIRECTORY, "levels").tensors
    for name, tensor in read_part(second, "levels").tensors.items():
        assert torch.equal(tensor, shipped_tensors[name])
    assert load_guard(first).injected.thresholds == load_guard(second).injected.thresholds
    assert len(load_guard(first).calibration.itrs["photos"]) == 100

    [record] = bnf("image", photos / "class0/0.jpg", "--weights", first, "--denoise", "--force", "--json").records
    assert (record["label"][:6], record["changed"]) == ("LABEL_", True)
    guard = load_guard(first)
    assert guard.check(guard.corrupt(photos / "class0/0.jpg", "pgd")).picture.size == (IMAGE_SIZE, IMAGE_SIZE)


@pytest.mark.slow
@pytest.mark.parametrize("start", [[], ["--from-scratch"]], ids=["from the shipped weights", "from scratch"])
def test_a_short_training_is_calibrated_on_all_its_reserved_photos(
    bnf, tmp_path, photos, tiny_resnet, start, monkeypatch
):
    monkeypatch.setattr(train, "GROUPS", {name: train.GROUPS[name] for name in ("grainy", "flat")})
    options = ["--base", tiny_resnet, "--scale", 0.0008, "--blurred", photos / "class1", *start]
    assert bnf("train", "image", "--data", photos, "--out", tmp_path, *options).status == 0
    assert ("Started from" in (tmp_path / "image.md").read_text()) == (not start)
    assert {len(itrs) for itrs in load_guard(tmp_path).calibration.itrs.values()} == {50}
    name = "0.inverse.restorer.detector.head.0.weight"
    change = read_part(tmp_path, "levels").tensors[name].float() - read_part(SHIPPED_DIRECTORY, "levels").tensors[name]
    assert change.abs().max() > 0
    assert (change.abs().max() < 0.01) == (not start)


def test_calibration_photos_come_from_every_class_and_copies_stay_together(tmp_path):
    save_photos(tmp_path, 40)
    for file in list(tmp_path.rglob("*.jpg")):
        shutil.copyfile(file, file.with_suffix(".jpeg"))
    training_files, calibration_files = split_files(list_photo_files([tmp_path]))
    assert {file.parent.name for file in calibration_files[:8]} == {"class0", "class1"}
    assert not {file.stem for file in training_files} & {file.stem for file in calibration_files}


@pytest.mark.parametrize(("count", "options"), [(49, []), (98, ["--from-scratch"])])
def test_too_few_photos_are_refused_before_any_training(bnf, tmp_path, tiny_resnet, count, options):
    photos = save_photos(tmp_path / "photos", count)
    result = bnf("train", "image", "--data", photos, "--out", tmp_path / "w", "--base", tiny_resnet, *options)
    assert "at least 50 readable photos, and has 49" in result.err
    assert not (tmp_path / "w").exists()


def test_weights_of_an_earlier_format_cannot_be_trained(bnf, tmp_path, photos, tiny_resnet):
    result = bnf("train", "image", "--data", photos, "--out", tmp_path, "--base", tiny_resnet, "--start", VERSION_2)
    assert (result.status, "version 2" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("model_class", "image_size", "message"),
    [
        (transformers.ViTModel, IMAGE_SIZE, "needs a trained image classifier"),
        (transformers.ViTForImageClassification, 128, "cannot classify a colour image"),
    ],
)
def test_what_cannot_be_guarded_is_refused_before_any_work(bnf, tmp_path, photos, model_class, image_size, message):
    base = save_classifier(tmp_path / "base", model_class, VIT, image_size)
    assert message in bnf("train", "image", "--data", photos, "--out", tmp_path / "w", "--base", base).err
    assert not (tmp_path / "w").exists()


@pytest.fixture
def timm_model(tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_resnet", num_classes=3)
    timm.models._hub.save_for_hf(
        model, tmp_path, model_config={"label_names": ["a", "b", "c"]}, safe_serialization=True
    )
    return tmp_path


@pytest.mark.slow
def test_a_timm_model_brings_its_own_labels_and_input_size(timm_model, photos):
    guard = package.guard_classifier(str(timm_model), list_photo_files([photos])[:50])
    check = guard.check(example_photo("Cat"))
    assert (check.label in "abc", check.picture.size) == (True, (160, 160))


def test_a_timm_model_without_timm_says_what_to_install(tmp_path, photos, monkeypatch):
    (tmp_path / "config.json").write_text(
        json.dumps({"architecture": "resnet18", "pretrained_cfg": {"num_classes": 3}})
    )
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ModelError, match="pip install timm"):
        package.guard_classifier(str(tmp_path), photos)


class ViewingModule(nn.Module):
    """`view` fails on a channels-last tensor."""

    def __init__(self):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(3, 4, 8, 8), nn.Linear(4 * 4 * 4, 2)

    def forward(self, pixels):
        return self.head(self.convolution(pixels).view(len(pixels), -1))


@pytest.mark.slow
def test_a_module_is_guarded_without_being_changed(photos):
    module = ViewingModule().eval()
    guard = package.guard_classifier(module, photos, labels=["cup", "saucer"], image_size=IMAGE_SIZE)
    repair = guard.denoise(example_photo("Coffee"), force=True)
    assert repair.changed and repair.denoised_label in ("cup", "saucer")
    assert all(parameter.requires_grad and parameter.grad is None for parameter in module.parameters())
    with pytest.raises(InputError, match="has 3"):
        package.guard_classifier(module, [example_photo("Cat")] * 3, image_size=IMAGE_SIZE)


@pytest.mark.parametrize(
    ("module", "labels", "message"),
    [
        (ViewingModule(), (), "training mode"),
        (ViewingModule().eval(), ["one"], "2 classes, but 1 labels"),
        (nn.Identity().eval(), (), "not logits"),
    ],
)
def test_an_unusable_module_is_refused(photos, module, labels, message):
    with pytest.raises(ModelError, match=message):
        package.guard_classifier(module, photos, labels=labels, image_size=IMAGE_SIZE)
