"""Helpers for event handlers: errors, request parsing, static resources, and files for download."""

import inspect
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from html import escape, unescape
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import gradio as gr
from gradio.utils import get_upload_folder
from pydantic import BaseModel, ValidationError

from bnf.errors import BnfError, InputError
from bnf.viz.templating import load_macros

Updates = dict[Any, Any]
"""A handler's output: a new value, or a `gr.update`, for each component that changes."""
PRIVATE_EVENT: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}
"""Options for the page's own events. Gradio then overlays no timer or error badge on their outputs, and omits them
from the API documentation. Any client can still call them."""
FILE_TTL_SECONDS = 3600
"""The lifetime of uploads and downloads."""
_INTERNAL_ERROR = "Something went wrong on the server. Its log says what."

ui_macros = load_macros("ui/components/macros.html")


@contextmanager
def _raise_as_gradio_error() -> Iterator[None]:
    try:
        yield
    except BnfError as error:
        raise gr.Error(escape(str(error), quote=False), print_exception=False) from error


def convert_errors[F: Callable[..., Any]](handler: F) -> F:
    """Wrap `handler` to raise `BnfError` as `gr.Error`, whose message reaches the client as HTML and so is escaped."""
    if inspect.isgeneratorfunction(handler):

        @wraps(handler)
        def stream(*args: Any, **kwargs: Any) -> Iterator[Any]:
            with _raise_as_gradio_error():
                yield from handler(*args, **kwargs)

        return cast(F, stream)
    return cast(F, _raise_as_gradio_error()(handler))


def iter_updates(handler: Callable[..., Any], arguments: Sequence[Any]) -> Generator[Updates, None, None]:
    """Call `handler` and yield its updates, whether it is a generator, returns one update, or returns None."""
    if inspect.isgeneratorfunction(handler):
        yield from handler(*arguments)
    else:
        yield handler(*arguments) or {}


@dataclass(frozen=True)
class ErrorDisplay:
    """The inline error message of a form. It takes no space while it is empty."""

    component: gr.HTML

    def show_message(self, message: str) -> Updates:
        """Return the update that shows `message`."""
        return {self.component: ui_macros.render_error(message, time.time())}

    def catch_errors(self, handler: Callable[..., Any]) -> Callable[..., Iterator[Updates]]:
        """Wrap `handler` to show its errors here and leave its other outputs unchanged.

        The event's outputs must include `component`. The event still fails, but Gradio shows no toast.
        """

        @wraps(handler)
        def stream(*arguments: Any) -> Iterator[Updates]:
            # Only the first update clears the message, so that a long stream does not erase another event's error.
            cleared: Updates = {self.component: ""}
            try:
                with closing(iter_updates(convert_errors(handler), arguments)) as handler_updates:
                    for updates in handler_updates:
                        yield cleared | updates
                        cleared = {}
            except gr.Error as error:
                yield self.show_message(unescape(error.message))
                raise gr.Error(error.message, visible=False, print_exception=False) from error
            except Exception as error:  # A bug. Gradio logs the traceback.
                yield self.show_message(_INTERNAL_ERROR)
                raise gr.Error(_INTERNAL_ERROR, visible=False) from error

        return stream


def parse_request[Model: BaseModel](model: type[Model], value: Any) -> Model:
    """Validate a browser's `value` as a `model`, or raise `InputError`. A string is parsed as JSON."""
    try:
        return model.model_validate_json(value) if isinstance(value, str) else model.model_validate(value)
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(str(part) for part in detail["loc"]) or "request"
        raise InputError(f"The page sent something that cannot be used ({location}: {detail['msg']}).") from error


def read_resource(path: str) -> str:
    """Return the text of the file at `path`, which is relative to `ui/`."""
    return files("bnf.ui").joinpath(path).read_text(encoding="utf-8")


def read_script(name: str) -> str:
    """Return the source of the file `name` in `ui/scripts/`."""
    return read_resource(f"scripts/{name}")


def clear_view_on(triggers: list[Any], view: gr.HTML, hide: list[Any]) -> None:
    """On any of `triggers`, clear `view` and hide the components in `hide`, without a request to the server.

    Call this before adding the triggers' other listeners, because Gradio runs listeners in order.
    """
    updates = ["", *(gr.update(visible=False) for _ in hide)]
    gr.on(triggers, None, None, [view, *hide], js=f"() => {json.dumps(updates)}", **PRIVATE_EVENT)


def create_download_path(name: str) -> Path:
    """Return an unguessable path in Gradio's cache for a file called `name`, and delete expired downloads."""
    root = Path(get_upload_folder(), "bnf-downloads")
    root.mkdir(parents=True, exist_ok=True)
    for directory in root.iterdir():  # Gradio deletes only files that it has served, and never their directories.
        with suppress(FileNotFoundError):  # A concurrent request has deleted it.
            if directory.stat().st_mtime < time.time() - FILE_TTL_SECONDS:
                shutil.rmtree(directory, ignore_errors=True)
    return Path(tempfile.mkdtemp(dir=root), name)
