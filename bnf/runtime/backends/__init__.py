"""Text generation by any chat model, in this process or at an OpenAI-compatible endpoint."""

from bnf.runtime.backends.cleaning import markdown_to_text, strip_reasoning
from bnf.runtime.backends.interface import CUT_OFF, REFUSED, Backend, BackendOptions, Prompt, Reply, Usage, parse_host

__all__ = [
    "CUT_OFF",
    "REFUSED",
    "Backend",
    "BackendOptions",
    "Prompt",
    "Reply",
    "Usage",
    "load_backend",
    "markdown_to_text",
    "parse_host",
    "strip_reasoning",
]


def load_backend(model: str, options: BackendOptions | None = None) -> Backend:
    """Create the backend for a Hub id, a directory or a URL. Only that backend's libraries are imported."""
    if parse_host(model):
        from bnf.runtime.backends.endpoint import EndpointBackend

        return EndpointBackend(model, options or BackendOptions())
    from bnf.runtime.backends.local import LocalBackend

    return LocalBackend(model, options or BackendOptions())
