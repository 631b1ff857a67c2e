"""The weights format: one safetensors file with its settings in the header, and a model card beside it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from bnf.errors import ModelError
from bnf.files.output import write_atomically

FORMAT_VERSION = 1
SHIPPED_DIRECTORY = Path(__file__).parents[2] / "weights"
_USAGE_HINT = (
    "--weights takes the --out directory of `bnf train`. A file from `inject(...).save` opens with `inject(...).load`."
)


class _StoredEntries(dict[str, Any]):
    """The settings or tensors of the file `path`. A missing key raises `ModelError`."""

    def __init__(self, entries: Mapping[str, Any], path: Path) -> None:
        super().__init__(entries)
        self.path = path

    def __missing__(self, name: str) -> NoReturn:
        raise ModelError(f"{self.path} holds another kind of weights: it has no “{name}”. {_USAGE_HINT}")


@dataclass(frozen=True)
class Weights:
    """The tensors and settings of one file."""

    tensors: dict[str, torch.Tensor]
    settings: dict[str, Any]

    @classmethod
    def bundle(cls, parts: Mapping[str, "Weights"], **settings: Any) -> "Weights":
        """Combine `parts`, prefixing each tensor's key with the name of its part."""
        tensors: dict[str, torch.Tensor] = {}
        for name, part in parts.items():
            tensors |= {f"{name}/{key}": value for key, value in part.tensors.items()}
        return cls(tensors, settings | {name: part.settings for name, part in parts.items()})

    def get_part(self, name: str) -> "Weights":
        """Return the part `name` of a `bundle`."""
        tensors = {key.partition("/")[2]: value for key, value in self.tensors.items() if key.startswith(f"{name}/")}
        return Weights(tensors, self.settings[name])

    def save(self, path: Path) -> None:
        """Write the file atomically."""
        header = {"bnf_format": str(FORMAT_VERSION), "settings": json.dumps(self.settings)}
        tensors = {name: value.detach().cpu().contiguous() for name, value in self.tensors.items()}
        write_atomically(path, save(tensors, header))

    @classmethod
    def load(cls, path: Path) -> "Weights":
        """Raises `ModelError` for a file that is corrupt, of another program, or of a newer format version."""
        try:
            with safe_open(path, "pt") as file:
                header = file.metadata() or {}
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        except (OSError, SafetensorError) as error:
            raise ModelError(f"Cannot read the weights {path}: {error}") from error
        if "bnf_format" not in header:
            raise ModelError(f"{path} was not written by Back-N-Forth.")
        if int(header["bnf_format"]) > FORMAT_VERSION:
            raise ModelError(f"{path} was written by a newer Back-N-Forth. Upgrade to use it.")
        return cls(_StoredEntries(tensors, path), _StoredEntries(json.loads(header["settings"]), path))


def find_weights_file(name: str, directory: str | Path | None = None) -> Path:
    """Return the weights file `name` in `directory`, or the shipped one if `directory` has only other files."""
    file = f"{name}.safetensors"
    if directory is None:
        return SHIPPED_DIRECTORY / file
    if not any(Path(directory, shipped.name).exists() for shipped in SHIPPED_DIRECTORY.glob("*.safetensors")):
        raise ModelError(f"{directory} holds no Back-N-Forth weights for the app. {_USAGE_HINT}")
    return Path(directory, file) if Path(directory, file).exists() else SHIPPED_DIRECTORY / file


def compute_fingerprint(path: Path) -> str:
    """Return a truncated SHA-256 digest of the file."""
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def write_card(weights: Path, purpose: str, facts: Mapping[str, object]) -> None:
    """Write the model card beside the file `weights`, with a row for each fact."""
    rows = "".join(f"| {name} | {value} |\n" for name, value in facts.items())
    card = f"# {weights.name}\n\n{purpose}\n\n| | |\n|---|---|\n{rows}"
    weights.with_suffix(".md").write_text(card, encoding="utf-8")
