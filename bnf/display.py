"""Notebook display by dependency injection, so that results do not import `bnf.viz`."""

from collections.abc import Callable
from typing import ClassVar


class NotebookDisplay:
    """A mixin for results that Jupyter shows as HTML. The package's `__init__` sets `render_html`."""

    render_html: ClassVar[Callable[[object], str]]

    def _repr_html_(self) -> str:
        return NotebookDisplay.render_html(self)
