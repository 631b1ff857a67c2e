import json
import os
import random
import socket
import subprocess
import sys

import pytest
import torch
from accelerate import Accelerator, PartialState
from accelerate.state import AcceleratorState
from safetensors.torch import save_file
from torch import nn

from bnf.errors import InputError, ModelError
from bnf.runtime import training
from bnf.runtime.loading.weights import Weights, find_weights_file

BATCHES = list(torch.randn(60, 8, 3, generator=torch.Generator().manual_seed(0)))


def train_model(checkpoint, batches=BATCHES, interrupt_at=None):
    torch.manual_seed(0)
    model, seen = torch.nn.Linear(3, 1), []

    def loss(batch):
        if len(seen) == interrupt_at:
            raise KeyboardInterrupt
        seen.append(batch)
        return (model(batch)[:, 0] - batch.sum(1)).square().mean()

    result = training.fit(model, batches, loss, learning_rate=0.1, name="test", checkpoint=checkpoint)
    return model, result, seen


def test_an_interrupted_run_resumes_and_matches_an_uninterrupted_one(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", -1)
    uninterrupted, result, _ = train_model(None)
    with pytest.raises(KeyboardInterrupt):
        train_model(tmp_path / "state.safetensors", interrupt_at=25)
    resumed, _, seen = train_model(tmp_path / "state.safetensors")
    assert result.loss < 0.01
    assert seen[0] is BATCHES[25]
    assert torch.equal(resumed.weight, uninterrupted.weight)


def train_cnn(checkpoint, memory_format, interrupt_at=None):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Conv2d(4, 2, 3)]
    model = nn.Sequential(*layers).to(memory_format=memory_format)

    def loss(step):
        if step == interrupt_at:
            raise KeyboardInterrupt
        return model(torch.randn(2, 3, 6, 6)).square().mean()

    training.fit(model, range(12), loss, learning_rate=0.01, name="test", checkpoint=checkpoint)
    return model.state_dict()


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_resuming_restores_moments_buffers_and_random_numbers(tmp_path, monkeypatch, memory_format):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_SECONDS", -1)
    expected = train_cnn(None, memory_format)
    with pytest.raises(KeyboardInterrupt):
        train_cnn(tmp_path / "state.safetensors", memory_format, interrupt_at=5)
    torch.testing.assert_close(train_cnn(tmp_path / "state.safetensors", memory_format), expected, rtol=0, atol=0)


@pytest.fixture
def reset_accelerate():
    AcceleratorState._reset_state(reset_partial_state=True)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)


def test_fit_is_independent_of_the_callers_accelerator(reset_accelerate):
    expected, _, _ = train_model(None)
    assert not PartialState._shared_state
    accelerator = Accelerator(mixed_precision="bf16", gradient_accumulation_steps=4)
    model, _, _ = train_model(None)
    assert torch.equal(model.weight, expected.weight)
    assert accelerator.mixed_precision == "bf16"


TWO_PROCESS_SCRIPT = """
import json, os, sys
from pathlib import Path
import torch
from bnf.runtime.training import TrainingConfig, fit

def train_model():
    torch.manual_seed(0)
    model, steps = torch.nn.Linear(1, 1), []
    def loss(step):
        if torch.is_grad_enabled():
            steps.append(step)
        return model(torch.full((1, 1), float(step))).square().mean()
    fit(model, range(6), loss, learning_rate=0.1, name="test")
    return {"steps": steps, "weight": model.weight.item()}

output_directory, rank = Path(sys.argv[1]), os.environ["RANK"]
with TrainingConfig(output_directory).manage_outputs("test"):
    result = train_model()
if rank == "0":
    result["steps_outside_run"] = train_model()["steps"]
(output_directory / f"{rank}.json").write_text(json.dumps(result))
"""


@pytest.mark.slow
def test_a_run_shards_batches_among_processes_and_a_fit_outside_it_does_not(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", TWO_PROCESS_SCRIPT, tmp_path]
    processes = [
        subprocess.Popen(command, env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    assert (first["steps"], second["steps"]) == ([0, 2, 4], [1, 3, 5])
    assert first["weight"] == second["weight"]
    assert first["steps_outside_run"] == [0, 1, 2, 3, 4, 5]


def test_a_checkpoint_of_another_run_is_refused(tmp_path):
    train_model(tmp_path / "state.safetensors")
    with pytest.raises(InputError, match="other data or options"):
        train_model(tmp_path / "state.safetensors", BATCHES[:30])


def test_buckets_hold_every_example_once_and_fit_the_limit():
    examples = list(range(1, 200))
    batches = training.batch_by_length(examples, lambda length: (length,), 400, random.Random(0))
    assert sorted(example for batch in batches for example in batch) == examples
    assert max(sum(batch) for batch in batches) <= 410


@pytest.mark.parametrize(("header", "message"), [({"bnf_format": "2"}, "newer"), (None, "not written by")])
def test_foreign_weights_are_named(tmp_path, header, message):
    save_file({"x": torch.zeros(1)}, tmp_path / "w.safetensors", header)
    with pytest.raises(ModelError, match=message):
        Weights.load(tmp_path / "w.safetensors")


def test_a_weights_directory_may_hold_only_some_parts_but_not_none(tmp_path):
    with pytest.raises(ModelError, match="holds no Back-N-Forth weights"):
        find_weights_file("story", tmp_path)
    (tmp_path / "image.safetensors").touch()
    assert find_weights_file("image", tmp_path).parent == tmp_path
    assert find_weights_file("story", tmp_path) == find_weights_file("story")


def test_with_no_network_and_no_cache_the_message_names_model_and_remedy(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    completed = subprocess.run(
        [sys.executable, "-m", "bnf", "title", "Hello"], env=environment, capture_output=True, text=True
    )
    assert completed.returncode == 2
    assert "hf download HuggingFaceTB/SmolLM2-360M-Instruct" in completed.stderr
    assert "Traceback" not in completed.stderr
