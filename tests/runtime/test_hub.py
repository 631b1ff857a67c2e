import json
import shutil
from types import SimpleNamespace

import pytest
from transformers import AutoModelForCausalLM

from bnf.errors import ModelError
from bnf.runtime.loading.hub import load_model, load_pretrained, load_tokenizer

REVISION = "0" * 40


@pytest.mark.parametrize("kept_fraction", [0, 0.5])
@pytest.mark.parametrize("file_name", ["model.safetensors", "tokenizer.json", "tokenizer_config.json", "config.json"])
def test_a_truncated_file_is_named_with_the_remedy(tiny_causal, tmp_path, monkeypatch, file_name, kept_fraction):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--test--tiny"
    snapshot = shutil.copytree(tiny_causal, repository / "snapshots" / REVISION)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(REVISION)
    content = (snapshot / file_name).read_bytes()
    (snapshot / file_name).write_bytes(content[: int(kept_fraction * len(content))])

    remedies = {"test/tiny": f"hf download test/tiny {file_name} --force-download", str(snapshot): "save the model"}
    for name, remedy in remedies.items():
        with pytest.raises(ModelError, match=remedy) as raised:
            load_model(AutoModelForCausalLM, name)
            load_tokenizer(name)
        assert str(snapshot / file_name) in str(raised.value)


def test_a_sharded_model_loads_from_the_cache_only_if_every_shard_is_there(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    repository = tmp_path / "models--test--sharded"
    (snapshot := repository / "snapshots" / REVISION).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(REVISION)
    (snapshot / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"a": "1.st", "b": "2.st"}}))
    loader = SimpleNamespace(from_pretrained=lambda source, **_: source)
    for shard, expected_source in (("1.st", "test/sharded"), ("2.st", str(snapshot))):
        (snapshot / shard).touch()
        assert load_pretrained(loader, "test/sharded", "model.safetensors") == expected_source
