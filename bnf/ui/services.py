"""State that the tabs share: the owner's settings, the lazily loaded models and the feedback log."""

import gc
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub.constants import HF_HUB_CACHE

from bnf.errors import BnfError, ModelError
from bnf.runtime.backends import parse_host
from bnf.story.results import Sampling
from bnf.study.design import load_design
from bnf.study.feedback import Feedback
from bnf.study.participants import verify_writer
from bnf.study.store import open_store

if TYPE_CHECKING:
    from bnf.explain.audit import Auditor
    from bnf.story.writer import Writer
    from bnf.title.check import TitleChecker
    from bnf.vision.guard import BaseGuard

_LOAD_LOCK = threading.Lock()
"""Models load one at a time, because importing transformers is not thread-safe."""


@dataclass(frozen=True)
class Settings:
    """The owner's command-line options. No request can change them."""

    weights: str | Path | None = None
    esnli: str | None = None
    model: str | None = None
    rules: str = "esnli"
    study: str | None = None
    model_options: dict[str, Any] = field(default_factory=dict)
    writer: str | None = None

    @property
    def writer_host(self) -> str | None:
        """The host that receives visitors' titles and drafts, if the writer is an endpoint."""
        return parse_host(self.writer or "")


def _get_downloaded_megabytes() -> int:
    """Return the total size of the incomplete downloads in the Hub cache."""
    paths = Path(HF_HUB_CACHE).glob("*/blobs/*.incomplete")
    return sum(path.stat().st_size for path in paths if path.exists()) // 2**20


class LazyModel[T]:
    """A model that loads on the first call. After a failure, the next call retries."""

    def __init__(self, name: str, load: Callable[[], T]) -> None:
        self.name, self._load = name, load
        self.value: T | None = None
        self.error: str | None = None
        self._load_started_at: float | None = None

    def __call__(self) -> T:
        """Return the model, blocking until it has loaded."""
        if self.value is None:
            with _LOAD_LOCK:
                if self.value is None:  # Another caller may have loaded it meanwhile.
                    self.value = self._load_with_status()
        return self.value

    def _load_with_status(self) -> T:
        self._load_started_at, self.error = time.monotonic(), None
        try:
            return self._load()
        except BnfError as error:
            self.error = str(error)
            raise
        except Exception as error:  # Out of memory, a broken installation, or a bug.
            traceback.print_exc()
            self.error = f"could not be loaded ({type(error).__name__}). The server's log says why."
            raise ModelError(f"{self.name}: {self.error}") from error
        finally:
            self._load_started_at = None

    @property
    def status(self) -> str:
        """One line for the page, such as "Explainer: loading (4 s)"."""
        started_at = self._load_started_at
        if started_at is None:
            state = "ready" if self.value else self.error or "waiting"
            return f"{self.name}: {state}"
        megabytes = _get_downloaded_megabytes()
        activity = f"downloading, {megabytes} MB so far" if megabytes else "loading"
        return f"{self.name}: {activity} ({time.monotonic() - started_at:.0f} s)"


def _run_all(tasks: Iterable[Callable[[], object]]) -> None:
    for task in tasks:
        try:
            task()
        except BnfError as error:
            print(error, flush=True)


class Services:
    """Passed to each tab. Calling a model, as in `services.checker()`, blocks until it has loaded."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = open_store()
        self.feedback = Feedback(self.store)
        self.auditor = LazyModel("Explainer", self._load_auditor)
        self.writer = LazyModel("Story writer", self._load_writer)
        self.checker = LazyModel("Title check", self._load_checker)
        self.guard = LazyModel("Image classifier", self._load_guard)
        self.models: list[LazyModel[Any]] = [self.writer, self.checker]
        """The models that load at startup, in order. A tab appends any model of its own."""
        self.warmup_tasks: list[Callable[[], object]] = []
        """Background tasks that run after loading, such as computing the tabs' examples."""
        if not settings.study:
            # The writer loads first, so that the peak memory of its quantization is freed before the others load.
            self.models += [self.auditor, self.guard]

    def _load_writer(self) -> "Writer":
        from bnf.story.writer import load_writer

        settings = self.settings
        # A study must keep its writer across restarts, so free GPU memory does not select it.
        default = "default" if settings.study and settings.weights is None else None
        writer = load_writer(settings.weights, settings.writer or default)
        if settings.study:
            verify_writer(self.store, load_design(settings.study).name, writer.name, writer.version)
        if writer.host is None:  # An endpoint needs no warm-up, and may charge for one.
            writer.plan("A warm-up", Sampling(), length="short")
        return writer

    def _load_checker(self) -> "TitleChecker":
        from bnf.title.check import load_checker

        checker = load_checker(self.settings.weights)
        checker.check("Einen warm-up tittle")
        return checker

    def _load_auditor(self) -> "Auditor":
        from bnf.explain.audit import Auditor
        from bnf.explain.models.explainers import resolve_model
        from bnf.explain.models.options import ModelOptions
        from bnf.explain.models.shipped import load_reverser

        settings, options = self.settings, ModelOptions(**self.settings.model_options)
        load_reverser(settings.weights)
        model = resolve_model(settings.model, options, settings.weights)
        return Auditor(
            model if settings.model else None,
            options,
            settings.rules,
            weights=settings.weights,
            stops_at_first_pair=True,
        )

    def _load_guard(self) -> "BaseGuard":
        from bnf.vision.guard import load_guard

        return load_guard(self.settings.weights)

    def load_in_background(self) -> None:
        """Load the models and run `warmup_tasks` on a thread. Whatever fails is retried on first use."""

        def load_models() -> None:
            _run_all(self.models)
            gc.collect()
            gc.freeze()  # Otherwise each full garbage collection pauses all requests for half a second.
            if all(model.value for model in self.models):
                _run_all(self.warmup_tasks)

        threading.Thread(target=load_models, name="bnf-load", daemon=True).start()
