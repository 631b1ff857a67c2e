"""`inject` on a GPU. The file uses no shared fixtures, so it also runs with `pytest --noconftest`."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers import ViTConfig, ViTModel

from bnf.injection import inject
from bnf.runtime import training

DEVICE = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="Requires a CUDA device.")


class PackedLstm(nn.Module):
    """Requires `lengths` on the CPU, and `sensor` on its own device."""

    def __init__(self):
        super().__init__()
        self.offsets = nn.Embedding(3, 2)
        self.rnn = nn.LSTM(2, 16, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, series, lengths, sensor):
        shifted = series + 0.1 * self.offsets(sensor)[:, None]
        packed = pack_padded_sequence(shifted, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.rnn(packed)[0])[0].sum(0)


def build_lstm_case():
    phases = 6 * torch.rand(200, 1, 1) + torch.arange(8.0)[:, None] / 2 + torch.arange(2.0)
    context = {"lengths": torch.randint(6, 9, (200,)), "sensor": torch.randint(3, (200,))}
    series = phases.sin()
    return PackedLstm(), "rnn", {"series": series} | context, {"series": series + torch.randn_like(series)} | context


def build_images():
    images = functional.interpolate(torch.rand(200, 3, 4, 4), (16, 16), mode="bicubic")
    return images, images + 0.3 * torch.randn_like(images)


def build_cnn_case():
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten())
    return model, "2", *build_images()


def build_vit_case():
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return ViTModel(ViTConfig(image_size=16, patch_size=4, **sizes)), "embeddings.patch_embeddings", *build_images()


def build_table_case():
    rows = torch.randn(200, 2) @ torch.randn(2, 6) + 0.05 * torch.randn(200, 6)
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU()), "0", rows, rows + 5 * torch.eye(6)[torch.arange(200) % 6]


def move_data(data, device):
    if isinstance(data, dict):
        return {name: value if name == "lengths" else value.to(device) for name, value in data.items()}
    return data.to(device)


def get_scores(guard, data):
    return np.array([diagnosis.itr for diagnosis in guard.diagnose(data)])


def get_cudnn_settings():
    cudnn = torch.backends.cudnn
    return cudnn.enabled, cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision


@pytest.fixture(scope="module", params=[build_lstm_case, build_cnn_case, build_vit_case, build_table_case])
def case(request):
    torch.manual_seed(0)
    model, layer, clean, corrupted = request.param()
    guard = inject(model.to(DEVICE).eval(), layer).fit(clean, steps=200).calibrate(clean)
    return guard, clean, corrupted


def test_corrupted_inputs_are_rejected_from_either_device(case):
    guard, clean, corrupted = case
    assert np.mean([diagnosis.ok for diagnosis in guard.diagnose(clean)]) > 0.9
    assert np.mean([diagnosis.ok for diagnosis in guard.diagnose(corrupted)]) < 0.3
    np.testing.assert_allclose(get_scores(guard, move_data(corrupted, DEVICE)), get_scores(guard, corrupted), atol=1e-4)


def test_data_on_the_gpu_can_be_fitted(case):
    guard, clean, _ = case
    refitted = inject(guard.model, guard.layers).fit(move_data(clean, DEVICE), steps=2)
    assert np.isfinite(get_scores(refitted, clean)).all()


@pytest.mark.parametrize("objective", ["inverse", "raw"])
def test_repair_raises_itr_and_leaves_the_model_and_cudnn_unchanged(case, objective):
    guard, _, corrupted = case
    settings = get_cudnn_settings()
    ascent = guard.repair(corrupted, objective=objective, force=True)
    assert ascent.repaired.device.type == DEVICE
    assert ascent.itr[-1].median() > ascent.itr[0].median()
    assert get_cudnn_settings() == settings
    assert not any(module.training for module in guard.model.modules())
    assert all(parameter.grad is None for parameter in guard.model.parameters())


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
def test_a_saved_guard_gives_the_same_scores_on_either_device(case, device, tmp_path):
    guard, clean, _ = case
    guard.save(tmp_path / "guard.safetensors")
    loaded = inject(copy.deepcopy(guard.model).to(device), guard.layers).load(tmp_path / "guard.safetensors")
    assert loaded.thresholds == guard.thresholds
    # The U-Net runs in bfloat16 where the hardware supports it.
    np.testing.assert_allclose(get_scores(loaded, clean), get_scores(guard, clean), atol=0.05)


def test_a_data_frame_is_repaired_through_a_model_on_the_gpu():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    parcels = pd.DataFrame({"box": rng.choice(["small", "large"], 400), "items": rng.integers(1, 20, 400)})
    parcels["kilos"] = 0.4 * parcels["items"] + np.where(parcels["box"] == "large", 2, 0.5) + rng.normal(0, 0.05, 400)
    model = nn.Sequential(nn.Linear(4, 32), nn.ReLU()).to(DEVICE)
    guard = inject(model, "0", encode=pd.get_dummies).fit(parcels[:300], steps=100).calibrate(parcels[300:])
    entered = pd.DataFrame({"box": ["large"], "items": [10], "kilos": [60.0]})
    assert guard.diagnose(entered)[0].weakest_name == "kilos"
    assert round(guard.repair(entered).repaired.loc[0, "kilos"]) == 6


def test_a_resumed_training_equals_an_uninterrupted_one(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", -1)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)

    def train(checkpoint, interrupt_at=None):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Conv2d(4, 2, 3))
        model.to(DEVICE, memory_format=torch.channels_last)

        def loss(step):
            if step == interrupt_at:
                raise KeyboardInterrupt
            return model(torch.randn(2, 3, 6, 6, device=DEVICE)).square().mean()

        training.fit(model, range(12), loss, learning_rate=0.01, name="test", checkpoint=checkpoint)
        return model.state_dict()

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "state.safetensors", interrupt_at=5)
    torch.testing.assert_close(train(tmp_path / "state.safetensors"), train(None))
