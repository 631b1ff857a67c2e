"""Rendering of autoescaping Jinja2 templates. Each template is stored beside the module that renders it."""

import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

_STYLE_SHEETS = sorted(Path(__file__).with_name("styles").glob("*.css"), key=lambda path: (path.stem != "base", path))
CSS = "".join(path.read_text(encoding="utf-8") for path in _STYLE_SHEETS)
"""All files of `styles/`. `base.css` comes first, so that the others can override it."""


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Format `count` with its noun, such as "1 query" or "1,200 titles"."""
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"


def _serialize_json(value: object) -> str:
    """Serialize `value` with null for NaN and infinity, which `JSON.parse` rejects."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


_ENVIRONMENT = Environment(
    loader=PackageLoader("bnf", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_ENVIRONMENT.globals |= {"CSS": CSS, "format_count": format_count}
_ENVIRONMENT.filters["serialize_json"] = _serialize_json


def load_macros(template_path: str) -> Any:
    """Return the macros of a template as a namespace of functions that return `Markup`."""
    return _ENVIRONMENT.get_template(template_path).module


macros = load_macros("viz/macros.html")


def render_template(template_path: str, /, **context: object) -> Markup:
    """Render the template at `template_path`, which is relative to the `bnf` package.

    Strings in `context` are escaped unless they are `Markup`. The result is `Markup`, so it can be nested in another
    template. Convert it with `str` before concatenating it with a plain string of HTML, which `+` would escape.
    """
    return Markup(_ENVIRONMENT.get_template(template_path).render(context))
