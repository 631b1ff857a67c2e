"""Model architectures and data containers of many kinds."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.data import DataLoader, TensorDataset
from transformers import ViTConfig, ViTForImageClassification

import bnf
from bnf.errors import InputError
from bnf.injection.hooks import MODEL_OUTPUT, read_layers
from bnf.injection.tensors.features import get_compute_device
from bnf.injection.tensors.pixels.layout import Layout


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def compute_scores(guard, data):
    return [diagnosis.itr for diagnosis in guard.diagnose(data)]


def build_vit(hidden_size=32):
    sizes = {"hidden_size": hidden_size, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return ViTForImageClassification(ViTConfig(image_size=16, patch_size=4, **sizes))


def test_a_vit_gives_a_map_from_a_data_loader_of_dicts(tmp_path):
    model, images = build_vit(), torch.rand(24, 3, 16, 16)
    records = [{"pixel_values": image, "labels": 1, "file": "a.png"} for image in images]
    guard = bnf.inject(model, ["vit", MODEL_OUTPUT]).fit(DataLoader(records, 5), steps=2, batch_size=4)
    assert guard.diagnose(images[:1])[0].parts.shape == (8, 8)
    assert compute_scores(guard, records) == compute_scores(guard, images) == compute_scores(guard, list(images))
    assert guard.repair({"pixel_values": images[:2]}).repaired.shape == (2, 3, 16, 16)
    guard.save(tmp_path / "guard.safetensors")
    loaded = bnf.inject(model, ["vit", MODEL_OUTPUT]).load(tmp_path / "guard.safetensors")
    assert compute_scores(loaded, images) == compute_scores(guard, images)


def build_textured_images(count):
    """Smooth colours, with a grey texture whose contrast varies more between images than the test's noise."""
    colours = nn.functional.interpolate(torch.rand(count, 3, 4, 4), (16, 16), mode="bicubic")
    return colours + 0.2 * torch.rand(count, 1, 1, 1) * torch.randn(count, 1, 16, 16)


@pytest.mark.parametrize("layer", ["vit.embeddings.patch_embeddings", "vit.embeddings"])
def test_briefly_fitted_patch_embeddings_detect_and_remove_noise(layer, tmp_path):
    model, clean = build_vit(hidden_size=64), build_textured_images(40)
    nn.init.normal_(model.vit.embeddings.position_embeddings)
    guard = bnf.inject(model, layer).fit(build_textured_images(100), steps=10, batch_size=8)
    noisy = clean + 0.05 * torch.randn_like(clean)
    assert (
        torch.tensor(compute_scores(guard, clean))[:, None] > torch.tensor(compute_scores(guard, noisy))
    ).float().mean() > 0.95
    assert (guard.repair(clean + 0.2 * torch.randn_like(clean)).repaired - clean).std() < 0.16
    guard.save(tmp_path / "guard.safetensors")
    assert compute_scores(bnf.inject(model, layer).load(tmp_path / "guard.safetensors"), noisy) == compute_scores(
        guard, noisy
    )


@pytest.mark.parametrize(
    ("features", "kind", "grid"),
    [
        ([197, 768], "tokens", [14, 14]),
        ([201, 384], "tokens", [14, 14]),
        ([49, 768], "tokens", [7, 7]),
        ([64, 56, 56], "map", [56, 56]),
        ([56, 56, 96], "channels-last map", [56, 56]),
        ([1000], "vector", []),
    ],
)
def test_the_layout_is_inferred_from_the_feature_shape(features, kind, grid):
    layout = Layout.from_shapes([3, 224, 224], features)
    assert (layout.kind, layout.grid) == (kind, grid)


def test_patch_tokens_keep_their_positions():
    tokens = torch.arange(-1.0, 6).view(1, 7, 1)  # A class token, then two rows of three patches.
    assert Layout.from_shapes([3, 8, 12], [7, 1]).to_feature_map(tokens).tolist() == [[[[0, 1, 2], [3, 4, 5]]]]


class TimeFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(2, 6)

    def forward(self, series):
        return self.rnn(series.transpose(0, 1))[0][-1]


class Packed(TimeFirst):
    def forward(self, series, lengths):
        packed = pack_padded_sequence(series, lengths, batch_first=True, enforce_sorted=False)
        return pad_packed_sequence(self.rnn(packed)[0])[0].sum(0)


def test_a_time_first_layer_is_read_by_example():
    model, series = TimeFirst(), torch.randn(20, 3, 2)
    guard = bnf.inject(model, "rnn").fit(series, steps=2)
    expected = model.rnn(series[:3].transpose(0, 1))[0].transpose(0, 1)
    assert torch.equal(guard.forth(series[:3])["rnn"], expected)


def test_a_packed_layer_gives_each_example_the_same_in_any_batch():
    data = {"series": torch.randn(20, 5, 2), "lengths": torch.tensor([2, 5, 4, 3] * 5)}
    guard = bnf.inject(Packed(), "rnn").fit(data, steps=2)
    first = {name: value[:1] for name, value in data.items()}
    assert compute_scores(guard, first) == pytest.approx(compute_scores(guard, data)[:1], abs=1e-4)


class LengthsAndIndices(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(3, 2, device="meta")

    def forward(self, inputs):
        devices = {name: value.device.type for name, value in inputs.items()}
        if devices != {"series": "meta", "mask": "meta", "sensor": "meta", "lengths": "cpu"}:
            raise RuntimeError(f"Wrong devices: {devices}")
        return self.embedding(inputs["sensor"])


def test_each_input_reaches_the_device_on_which_the_model_expects_it():
    integers = torch.ones(4, dtype=torch.long)
    inputs = {"series": torch.zeros(4, 5), "mask": torch.ones(4, 5).long(), "sensor": integers, "lengths": integers}
    assert read_layers(LengthsAndIndices(), ["embedding"], inputs)["embedding"].shape == (4, 2)
    with pytest.raises(RuntimeError, match="'lengths': 'meta'"):
        read_layers(LengthsAndIndices(), ["embedding"], inputs | {"unexpected": integers})


def test_every_container_gives_the_same_diagnoses():
    rows = torch.randn(12, 3)
    guard = bnf.inject(nn.Sequential(nn.Linear(3, 8)), "0").fit(rows.tolist(), steps=2)
    labelled = TensorDataset(rows, torch.zeros(12))
    containers = [
        rows.numpy(),
        rows.double(),
        list(rows),
        list(rows.numpy()),
        [tuple(row) for row in rows.tolist()],
        labelled,
        DataLoader(labelled, 5),
        iter(rows.split(5)),
        {"input": rows, "labels": torch.zeros(12)},
    ]
    for container in containers:
        assert compute_scores(guard, container) == compute_scores(guard, rows)


def test_a_reused_module_is_read_at_its_first_call_whatever_else_is_read():
    relu = nn.ReLU()
    model, x = nn.Sequential(nn.Linear(3, 4), relu, nn.Linear(4, 4), relu, nn.Linear(4, 2)), torch.randn(5, 3)
    assert torch.equal(read_layers(model, ["1", MODEL_OUTPUT], x)["1"], model[:2](x))


def test_levels_run_on_the_cpu_for_mps_which_has_no_float64(monkeypatch):
    monkeypatch.setattr("bnf.injection.tensors.features.get_device", lambda model: torch.device("mps"))
    assert get_compute_device(nn.Linear(1, 1)).type == "cpu"


@pytest.mark.parametrize(
    ("model", "data", "reason"),
    [
        (nn.Sequential(nn.LSTM(2, 3)), torch.rand(8, 4, 2), "time first"),
        (nn.Sequential(nn.Embedding(9, 3)), torch.ones(8, 4, dtype=torch.long), "tokenizer"),
        (nn.Sequential(nn.Embedding(9, 3)), ["A text.", "Another."], "tokenizer"),
        (nn.Sequential(nn.Linear(2, 3)), [torch.zeros(2), torch.zeros(3)], "one shape"),
        (nn.Sequential(nn.Linear(2, 3)), [], "no inputs"),
        (nn.Sequential(nn.Linear(1, 1000)), torch.rand(4, 300, 1), "300,000 values"),
    ],
)
def test_unsupported_inputs_raise_an_error_with_the_reason(model, data, reason):
    with pytest.raises(InputError, match=reason):
        bnf.inject(model, "0").fit(data)


def test_progress_shows_before_training_starts(capsys):
    bnf.inject(TimeFirst(), "rnn").fit(torch.randn(20, 3, 2), steps=1)
    progress = capsys.readouterr().err
    assert progress.index("measuring") < progress.index("inverses")


def test_no_group_of_clean_inputs_exceeds_the_rate():
    low_variance, high_variance = torch.randn(100, 3, 2), 2 * torch.randn(100, 3, 2)
    guard = bnf.inject(TimeFirst(), "rnn").fit(low_variance, steps=2).calibrate_groups([low_variance, high_variance])
    assert (
        max(sum(not diagnosis.ok for diagnosis in guard.diagnose(group)) for group in (low_variance, high_variance))
        == 4
    )
