"""A tab's example buttons. Each example's result is computed once by the loaded models, and cached for all visitors."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

import gradio as gr

from bnf.runtime.concurrency import raise_if_cancelled
from bnf.ui.components.events import PRIVATE_EVENT, Updates, convert_errors, iter_updates, read_resource, read_script
from bnf.ui.services import Services

POLL_INTERVAL_SECONDS = 0.1
"""How often a request that waits for an example checks its cancellation token."""


@dataclass
class _Example[Result]:
    values: list[Any]
    """One for each field of the form."""
    compute: Callable[..., Result]
    _result: Result | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def get_result(self) -> Result:
        """Return the cached result. Concurrent callers wait for one computation, and a failure is not cached."""
        while not self._lock.acquire(timeout=POLL_INTERVAL_SECONDS):
            raise_if_cancelled()
        try:
            if self._result is None:
                self._result = self.compute(*self.values)
            return self._result
        finally:
            self._lock.release()


def _describe_field(name: str, component: Any) -> dict[str, Any]:
    """Return the schema by which examples.js parses this field from a query string. File fields accept no value."""
    if isinstance(component, gr.Radio | gr.Dropdown):
        return {"name": name, "kind": "choice", "choices": [value for _label, value in component.choices]}
    if isinstance(component, gr.Number | gr.Slider):
        return {"name": name, "kind": "number"}
    if isinstance(component, gr.Checkbox):
        return {"name": name, "kind": "choice", "choices": [True, False]}
    return {"name": name, "kind": "text" if isinstance(component, gr.Textbox) else "none"}


class Examples[Result]:
    """A row of buttons that fill in a form. It also submits the initial values, or a link's, when the tab opens."""

    def __init__(
        self,
        services: Services,
        tab: str,
        fields: Mapping[str, Any],
        rows: Mapping[str, Mapping[str, Any]],
        compute: Callable[..., Result],
        *,
        precompute: bool = True,
    ) -> None:
        """Add the buttons.

        Args:
            services: Computes the results in the background, after the models have loaded.
            tab: The name of the `Tab`.
            fields: All inputs of the tab's handler, in order, by their query parameter names.
            rows: By button label, the values that it sets. Other fields are unchanged.
            compute: Computes a result from the values of `fields`.
            precompute: Pass False for a model that charges for requests. Nothing is then computed before a click,
                and opening the tab or a link only fills in the form.
        """
        self._examples = [
            _Example([row.get(name, component.value) for name, component in fields.items()], compute)
            for row in rows.values()
        ]
        if precompute:
            services.warmup_tasks += [example.get_result for example in self._examples]

        buttons = gr.HTML(
            html_template=read_resource("components/examples.html"),
            js_on_load=read_script("examples.js"),
            apply_default_css=False,
            labels=list(rows),
            examples=list(rows.values()),
            fields=[_describe_field(name, component) for name, component in fields.items()],
            tab=tab,
            submit_on_open=precompute,
        )
        fill_options = {"fn": None, "inputs": buttons, "outputs": list(fields.values()), "js": "(values) => values"}
        buttons.input(**fill_options, **PRIVATE_EVENT)
        self._fill_event = buttons.select(**fill_options, **PRIVATE_EVENT)

    def then(self, *arguments: Any, **options: Any) -> Any:
        """The event listener that fires when the tab is first shown, and when a button has filled in the form.

        Its events leave the handler's concurrency group, so that a cached result never waits in a queue.
        """
        return self._fill_event.then(*arguments, **options | {"concurrency_id": None, "concurrency_limit": None})

    def wrap_handler(
        self, render: Callable[[Result], Updates], *, fallback: Callable[..., Any]
    ) -> Callable[..., Iterator[Updates]]:
        """Return a handler that renders the cached result for an example's inputs, and otherwise calls `fallback`."""

        @wraps(fallback)
        def stream(*values: Any) -> Iterator[Updates]:
            example = next((example for example in self._examples if example.values == list(values)), None)
            if example:
                yield render(example.get_result())
            else:
                yield from iter_updates(fallback, values)

        return convert_errors(stream)
