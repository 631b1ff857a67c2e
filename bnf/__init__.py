"""Back-N-Forth shows when a model has misunderstood its input: it runs the model forward and a learned inverse back."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bnf.display import NotebookDisplay

if TYPE_CHECKING:
    from bnf.core import Diagnosis
    from bnf.errors import BnfError
    from bnf.explain.audit import audit
    from bnf.explain.models.options import ModelOptions
    from bnf.injection import inject
    from bnf.story.write import write_story
    from bnf.text.corruptions import corrupt_title
    from bnf.title.check import check_text, check_title, check_titles
    from bnf.vision.guard import check_image, denoise, guard_classifier

__version__ = "0.4.0"
__all__ = [
    "BnfError",
    "Diagnosis",
    "ModelOptions",
    "audit",
    "check_image",
    "check_text",
    "check_title",
    "check_titles",
    "corrupt_title",
    "denoise",
    "guard_classifier",
    "inject",
    "write_story",
]

# Each name is imported on first use, so that `bnf --help` and the first page need not wait for PyTorch.
_MODULE_BY_NAME = {
    "BnfError": "bnf.errors",
    "Diagnosis": "bnf.core",
    "ModelOptions": "bnf.explain.models.options",
    "audit": "bnf.explain.audit",
    "check_image": "bnf.vision.guard",
    "check_text": "bnf.title.check",
    "check_title": "bnf.title.check",
    "check_titles": "bnf.title.check",
    "corrupt_title": "bnf.text.corruptions",
    "denoise": "bnf.vision.guard",
    "guard_classifier": "bnf.vision.guard",
    "inject": "bnf.injection",
    "write_story": "bnf.story.write",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'bnf' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def _render_html(result: object) -> str:
    from bnf.viz.notebook import render_result

    return render_result(result)


NotebookDisplay.render_html = _render_html
