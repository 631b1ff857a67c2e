"""The light and dark theme of the app. Its fonts ship with Gradio, so the page fetches none from other hosts."""

from typing import NamedTuple

import gradio as gr

from bnf.ui.components import read_resource
from bnf.viz.templating import CSS


class _Color(NamedTuple):
    light: str
    dark: str


_PALETTE = {
    "page": _Color("#f8f6f1", "#12161d"),
    "card": _Color("#ffffff", "#1b212b"),
    "shade": _Color("#f1eee6", "#252d3a"),
    "rule": _Color("#ddd8cc", "#343e4e"),
    "edge": _Color("#8d897f", "#6c788c"),  # The border of an input, which needs a contrast ratio of 3:1.
    "ink": _Color("#1d2430", "#e9edf3"),
    "muted": _Color("#545c6a", "#a9b3c2"),
    "kept": _Color("#1b5e9b", "#8fc1f2"),
    "kept-wash": _Color("#e4eff9", "#1b3047"),
    "on-kept": _Color("#ffffff", "#0e1a28"),
    "lost": _Color("#c96400", "#f5a445"),
    "lost-wash": _Color("#fdecd6", "#3a2a16"),
    "error": _Color("#a8231c", "#ffaba3"),
}
"""Each becomes the CSS variable `--bnf-NAME`. Blue is for what was kept, and orange for what was lost."""

_GRADIO_COLORS = {
    "page": "body_background_fill",
    "card": """background_fill_primary block_background_fill block_label_background_fill input_background_fill
        input_background_fill_focus checkbox_background_color checkbox_label_background_fill
        button_secondary_background_fill table_even_background_fill table_odd_background_fill""",
    "shade": """background_fill_secondary checkbox_label_background_fill_hover button_secondary_background_fill_hover
        button_cancel_background_fill button_cancel_background_fill_hover""",
    "rule": "border_color_primary block_border_color checkbox_label_border_color table_border_color",
    "edge": "input_border_color checkbox_border_color button_secondary_border_color",
    "ink": "body_text_color block_title_text_color block_label_text_color button_secondary_text_color",
    "muted": "body_text_color_subdued block_info_text_color input_placeholder_color",
    "kept": """button_primary_background_fill button_primary_background_fill_hover button_primary_border_color
        input_border_color_focus checkbox_border_color_selected checkbox_label_border_color_selected slider_color
        link_text_color loader_color""",
    "kept-wash": "color_accent_soft checkbox_label_background_fill_selected",
    "on-kept": "button_primary_text_color",
    "error": "button_cancel_text_color button_cancel_border_color",
}
"""For each palette color, the variables of Gradio's theme that use it."""
_GRADIO_SIZES = {
    "color_accent": "var(--bnf-kept)",
    "body_text_size": "15px",
    "block_radius": "12px",
    "block_title_text_weight": "600",
    "block_info_text_size": "13px",
    "input_border_width": "1px",
    "input_text_size": "16px",  # Safari zooms in on a field with smaller text.
    "input_radius": "8px",
    "checkbox_border_width": "1px",
    "checkbox_label_border_width": "1px",
    "button_border_width": "1px",
    "button_large_radius": "8px",
    "button_large_text_size": "15px",
    "button_large_padding": "9px 18px",
    "layout_gap": "12px",
}


def build_theme() -> gr.themes.Base:
    """Build the theme that applies the palette to Gradio's components."""
    variables = dict(_GRADIO_SIZES)
    for color, names in _GRADIO_COLORS.items():
        for name in names.split():
            variables[name] = variables[f"{name}_dark"] = f"var(--bnf-{color})"
    # Gradio's font files for other weights lack most glyphs.
    sans = [gr.themes.LocalFont("IBM Plex Sans", weights=(400, 700)), "system-ui", "sans-serif"]
    mono = [gr.themes.LocalFont("IBM Plex Mono", weights=(400,)), "ui-monospace", "monospace"]
    return gr.themes.Base(primary_hue="blue", neutral_hue="slate", font=sans, font_mono=mono).set(**variables)


def build_css() -> str:
    """Build the style sheet of the whole page."""
    light = "".join(f"--bnf-{name}:{color.light};" for name, color in _PALETTE.items())
    dark = "".join(f"--bnf-{name}:{color.dark};" for name, color in _PALETTE.items())
    page = read_resource("theme/page.css")
    return f"{CSS}:root{{{light}}}.dark{{{dark}color-scheme:dark}}{page}"
