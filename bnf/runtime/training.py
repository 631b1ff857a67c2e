"""The training loop: AdamW with a progress bar, resumable checkpoints and data parallelism.

Only `TrainingConfig.manage_outputs` initializes accelerate's process-wide state. Outside it, `fit` neither uses that
state nor joins the calling program's process group.
"""

import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from bnf.errors import InputError
from bnf.files.output import check_overwrite
from bnf.runtime.loading.device import autocast, get_default_device
from bnf.runtime.loading.weights import Weights, write_card
from bnf.runtime.seeding import get_rng_states, set_rng_states

CHECKPOINT_INTERVAL_SECONDS = 60
WARMUP_FRACTION = 0.04
"""The fraction of the steps over which the learning rate rises."""
DECAY_FRACTION = 2 / 3
"""The final fraction of the steps over which it falls."""
DECAY_OVERRUN = 0.02
"""The schedule reaches zero this far past the last step, so that the last steps still update the weights."""
ADAM_BETAS = (0.9, 0.98)
MAX_GRADIENT_NORM = 1.0
LOSS_SMOOTHING = 0.98
"""The decay of the exponential moving average of the loss in the progress bar."""
EVALUATION_BATCH_COUNT = 8
"""The reported loss is measured on this many final batches."""
LENGTH_BUCKET_WIDTH = 3
"""Examples whose lengths differ by less than about this many tokens go in one batch."""
HELD_OUT = "Held out"
"""The model card's key for held-out metrics, which are also printed."""
BUFFER, RNG = "buffer", "rng"
_RUN_PROCESSES: ContextVar[PartialState | None] = ContextVar("run_processes", default=None)
"""The processes of the active `TrainingConfig`, among which `fit` shards its batches."""


def _get_process_state() -> PartialState:
    return PartialState(cpu=get_default_device().type == "cpu")


@dataclass(frozen=True)
class TrainingResult:
    """The duration of a training, and its loss on the last batches."""

    minutes: float
    loss: float


@dataclass(frozen=True)
class TrainingConfig:
    """The options of one `bnf train` command."""

    output_directory: Path
    seed: int = 0
    scale: float = 1.0
    """Multiplies the number of training examples."""
    command: str = "(called from Python)"
    data_terms: str = "Not stated."
    overwrite: bool = False

    def scale_count(self, examples: int) -> int:
        """Return `examples` multiplied by `scale`, and at least 1."""
        return max(1, round(examples * self.scale))

    def get_weights_path(self, name: str) -> Path:
        """Return the output file for the weights `name`."""
        return self.output_directory / f"{name}.safetensors"

    def get_checkpoint_path(self, name: str) -> Path:
        """Return the checkpoint file for the weights `name`."""
        return self.output_directory / "checkpoints" / f"{name}.safetensors"

    @contextmanager
    def manage_outputs(self, *names: str) -> Iterator[None]:
        """Refuse to overwrite the weights `names` unless resuming, and delete their checkpoints on success."""
        marker = self.get_checkpoint_path(names[0]).with_suffix(".run")
        signature = f"{self.command.replace(' --overwrite', '')} {self.seed} {self.scale}"

        def clear_checkpoints() -> None:
            _get_process_state().wait_for_everyone()
            for name in names if _get_process_state().is_main_process else ():
                for path in marker.parent.glob(f"{name}*"):
                    path.unlink()
            _get_process_state().wait_for_everyone()

        if not marker.exists() or marker.read_text(encoding="utf-8") != signature:
            check_overwrite([*map(self.get_weights_path, names), *map(self.get_checkpoint_path, names)], self.overwrite)
            clear_checkpoints()
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_text(signature, encoding="utf-8")
        _get_process_state().wait_for_everyone()
        token = _RUN_PROCESSES.set(_get_process_state())
        try:
            yield
        finally:
            _RUN_PROCESSES.reset(token)
        clear_checkpoints()

    def publish(
        self, name: str, weights: Weights, purpose: str, result: TrainingResult, facts: dict[str, object]
    ) -> None:
        """Write the weights and their model card, from the main process only."""
        if _get_process_state().is_main_process:
            weights.save(self.get_weights_path(name))
            hardware = f"{get_default_device().type}, {torch.get_num_threads()} thread(s)"
            common = {
                "Base model": f"`{weights.settings['base']}`",
                "Data and terms": self.data_terms,
                "Command": f"`{self.command}`",
                "Seed": self.seed,
                "Training minutes": f"{result.minutes:.0f} ({hardware})",
                "Loss on the last training batches": f"{result.loss:.3f}",
            }
            write_card(self.get_weights_path(name), purpose, common | facts)
            if HELD_OUT in facts:
                print(f"{name}, held out: {facts[HELD_OUT]}", file=sys.stderr)
        _get_process_state().wait_for_everyone()


@dataclass(frozen=True)
class _Progress:
    """`step` of `steps` optimizer steps are complete, after `seconds` of training."""

    step: int
    steps: int
    seconds: float


class _Checkpoint:
    """One file with the trainable parameters, the optimizer state, the persistent buffers and PyTorch's RNG states.

    A parameter is stored under its name. Everything else is stored as `name:kind`, where the kind is `BUFFER`, `RNG`
    or a key of the optimizer state.
    """

    def __init__(self, path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.path = path
        self.model = model
        self.optimizer = optimizer
        self.parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}

    def save(self, progress: _Progress) -> None:
        """Replace the file atomically."""
        tensors: dict[str, Tensor] = dict(self.parameters)
        for name, parameter in self.parameters.items():
            tensors |= {f"{name}:{key}": value for key, value in self.optimizer.state[parameter].items()}
        persistent = self.model.state_dict().keys()
        tensors |= {f"{name}:{BUFFER}": value for name, value in self.model.named_buffers() if name in persistent}
        tensors |= {f"{device}:{RNG}": state for device, state in get_rng_states().items()}
        Weights(tensors, asdict(progress)).save(self.path)

    @torch.no_grad()
    def restore(self, steps: int) -> _Progress:
        """Load the file, if it exists, into the model and the optimizer of a training of `steps` steps."""
        if not self.path.exists():
            return _Progress(0, steps, 0.0)
        stored = Weights.load(self.path)
        shapes = {name: value.shape for name, value in stored.tensors.items() if ":" not in name}
        expected_shapes = {name: value.shape for name, value in self.parameters.items()}
        if stored.settings["steps"] != steps or shapes != expected_shapes:
            raise InputError(f"{self.path} belongs to a run with other data or options. Choose another --out.")
        rng_states = {}
        for key, value in stored.tensors.items():
            name, _, kind = key.partition(":")
            if kind == RNG:
                rng_states[name] = value
            elif kind == BUFFER:
                self.model.get_buffer(name).copy_(value)
            elif kind:
                parameter = self.parameters[name]
                # Fused Adam pairs elements by memory offset, so a moment needs the strides of its parameter.
                restored = torch.empty_like(parameter).copy_(value) if value.ndim else value.to(parameter.device)
                self.optimizer.state[parameter][kind] = restored
            else:
                self.parameters[name].copy_(value)
        set_rng_states(rng_states)
        return _Progress(**stored.settings)


class _Objective(nn.Module):
    """Wraps the loss as a `forward`, which `DistributedDataParallel` requires."""

    def __init__(self, model: nn.Module, loss: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, batch: Any) -> Tensor:
        with autocast():
            return self.loss(batch)


def _get_learning_rate_factor(progress: float) -> float:
    """Return the factor of the warmup-stable-decay schedule, for a `progress` from 0 to 1."""
    return min(progress / WARMUP_FRACTION, 1.0, (1 + DECAY_OVERRUN - progress) / DECAY_FRACTION)


def fit[T](
    model: nn.Module,
    batches: Sequence[T],
    loss: Callable[[T], Tensor],
    *,
    learning_rate: float,
    name: str,
    checkpoint: Path | None = None,
) -> TrainingResult:
    """Take one optimizer step on each batch, updating the parameters that require gradients on their own device.

    Inside `TrainingConfig.manage_outputs`, batches are sharded among processes. An existing `checkpoint` is resumed.
    """
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, betas=ADAM_BETAS, weight_decay=0.0, fused=True)
    objective: nn.Module = _Objective(model, loss)
    processes = _RUN_PROCESSES.get()
    is_main_process = processes is None or processes.is_main_process
    process_count, rank = 1, 0
    # A GPU process group cannot reduce the gradients of a CPU model, so each process then trains on all batches.
    if processes and processes.num_processes > 1 and parameters[0].device.type == processes.device.type:
        process_count, rank = processes.num_processes, processes.process_index
        objective = DistributedDataParallel(objective)
    steps = max(1, len(batches) // process_count)
    state = _Checkpoint(checkpoint, model, optimizer) if checkpoint else None
    resumed = state.restore(steps) if state else _Progress(0, steps, 0.0)

    started = saved = time.monotonic()
    average_loss = None
    with tqdm(desc=name, initial=resumed.step, total=steps, disable=not is_main_process, mininterval=1) as bar:
        for step in range(resumed.step, steps):
            optimizer.param_groups[0]["lr"] = learning_rate * _get_learning_rate_factor((step + 1) / steps)
            value = objective(batches[(step * process_count + rank) % len(batches)])
            value.backward()
            nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
            optimizer.step()
            optimizer.zero_grad()
            value = value.detach().float()
            average_loss = value if average_loss is None else value.lerp(average_loss, LOSS_SMOOTHING)
            if bar.update():  # `item` synchronizes with the GPU, so it is called only when the bar is redrawn.
                bar.set_postfix(loss=f"{average_loss.item():.3f}")
            is_due = time.monotonic() - saved > CHECKPOINT_INTERVAL_SECONDS or step + 1 == steps
            if state and is_due and is_main_process:
                saved = time.monotonic()
                state.save(_Progress(step + 1, steps, resumed.seconds + saved - started))
    minutes = (resumed.seconds + time.monotonic() - started) / 60
    with torch.no_grad(), autocast():
        return TrainingResult(
            minutes, torch.stack([loss(batch) for batch in batches[-EVALUATION_BATCH_COUNT:]]).mean().item()
        )


def batch_by_length[T](
    examples: Sequence[T], get_lengths: Callable[[T], tuple[int, ...]], max_tokens: int, rng: random.Random
) -> list[list[T]]:
    """Return shuffled batches of about `max_tokens`. `get_lengths` gives the length of each text of an example."""

    def get_buckets(example: T) -> list[int]:
        return [length // LENGTH_BUCKET_WIDTH for length in get_lengths(example)]

    batches: list[list[T]] = [[]]
    for example in sorted(rng.sample(examples, len(examples)), key=get_buckets):
        if batches[-1] and (len(batches[-1]) + 1) * sum(get_lengths(example)) > max_tokens:
            batches.append([])
        batches[-1].append(example)
    rng.shuffle(batches)
    return batches


def sample_evenly[T](pool: Sequence[T], count: int, rng: random.Random) -> list[T]:
    """Sample `count` items of `pool`, repeating none before all have been used."""
    rounds, rest = divmod(count, len(pool))
    return [*pool] * rounds + rng.sample(pool, rest)
