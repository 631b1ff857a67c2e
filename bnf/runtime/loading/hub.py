"""Base models, from the Hub by name or from a directory. Safetensors only, and never remote code."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoTokenizer

from bnf.errors import ModelError
from bnf.runtime.loading.device import get_default_device

# `from_pretrained` changes process-wide state (the default dtype) while it builds a model.
_LOAD_LOCK = threading.RLock()


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Silence the warnings of transformers, and restore the host program's verbosity on exit."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def _is_corrupt(path: Path) -> bool:
    """Whether a safetensors or JSON file fails to parse. A safetensors header also declares the file's size."""
    try:
        if path.suffix == ".safetensors":
            safe_open(path, "pt")
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
    except (SafetensorError, ValueError, OSError):
        return True
    return False


def _get_cached_directory(name: str, file_name: str) -> Path | None:
    """Return the snapshot directory of the Hub repository `name`, if `file_name` or all its shards are cached."""
    with suppress(HFValidationError, ValueError, KeyError):
        if isinstance(cached := try_to_load_from_cache(name, file_name), str):
            return Path(cached).parent
        if isinstance(index := try_to_load_from_cache(name, f"{file_name}.index.json"), str):
            shards = set(json.loads(Path(index).read_bytes())["weight_map"].values())
            return Path(index).parent if all(Path(index).with_name(shard).exists() for shard in shards) else None
    return None


def _describe_failure(name: str, error: Exception) -> str:
    """Return the cause and the remedy. The loaders' own exceptions do not say which file they could not parse."""
    is_local = Path(name).is_dir()
    directory = Path(name) if is_local else _get_cached_directory(name, "config.json")
    if directory and (corrupt_files := sorted(filter(_is_corrupt, directory.iterdir()))):
        file_names = " ".join(path.name for path in corrupt_files)
        download = f"Run `hf download {name} {file_names} --force-download`."
        remedy = "Copy or save the model again." if is_local else download
        return f"Cannot load the model '{name}': truncated or corrupt: {', '.join(map(str, corrupt_files))}. {remedy}"
    if isinstance(error, OSError | HFValidationError):
        return (
            f"Cannot load the model '{name}': it is not a model directory, is not in the cache, and could not be "
            f"downloaded. Check the name and connect to the internet once, or run `hf download {name}` on "
            "another machine and copy its Hugging Face cache here."
        )
    first_line = str(error).strip().partition("\n")[0]
    return f"Cannot use the model '{name}': {first_line or type(error).__name__}"


def load_pretrained(loader: Any, name: str, required_file: str = "config.json", **options: Any) -> Any:
    """Call `loader.from_pretrained(name)`, without network access if `required_file` is in the cache."""
    with _LOAD_LOCK, _suppress_warnings():
        try:
            cached = None if Path(name).is_dir() else _get_cached_directory(name, required_file)
            return loader.from_pretrained(str(cached or name), trust_remote_code=False, **options)
        except Exception as error:  # The tokenizers library raises plain `Exception`.
            raise ModelError(_describe_failure(name, error)) from error


def load_tokenizer(name: str) -> Any:
    """Load a tokenizer that encodes the text of a special token, such as `</s>`, as ordinary text."""
    load_pretrained(AutoConfig, name)  # Given a name with no files, AutoTokenizer can build an empty tokenizer.
    return load_pretrained(AutoTokenizer, name, "tokenizer.json", split_special_tokens=True)


def load_model(auto_class: Any, name: str, dtype: torch.dtype = torch.float32) -> Any:
    """Load a frozen model in evaluation mode, on the CPU."""
    config = load_pretrained(AutoConfig, name)
    for field in ("activation_function", "dense_act_fn"):
        if getattr(config, field, None) == "gelu_new":
            setattr(config, field, "gelu_pytorch_tanh")  # The same function, as one fused kernel.
    # On short texts the CPU's fused attention is slower than plain matrix products.
    attention = None if get_default_device().type == "cuda" else "eager"
    model = load_pretrained(
        auto_class,
        name,
        "model.safetensors",
        config=config,
        dtype=dtype,
        use_safetensors=True,
        attn_implementation=attention,
    )
    return model.eval().requires_grad_(False)
