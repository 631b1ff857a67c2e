"""The shared components from which every tab is built. `tests/ui/new_tab/shout.py` is a minimal example."""

from bnf.ui.components.events import (
    FILE_TTL_SECONDS,
    PRIVATE_EVENT,
    ErrorDisplay,
    Updates,
    clear_view_on,
    convert_errors,
    create_download_path,
    iter_updates,
    read_script,
    ui_macros,
)
from bnf.ui.components.examples import Examples
from bnf.ui.components.layout import (
    FORWARD_CHOICE_SCRIPT,
    PLACEHOLDER,
    Tab,
    add_accordion,
    add_action_row,
    add_error_display,
    add_form,
    add_intro,
    add_result_view,
    add_static_html,
    add_stop_button,
    get_choice,
)
from bnf.ui.components.ratings import add_rating, build_record_query

__all__ = [
    "FILE_TTL_SECONDS",
    "FORWARD_CHOICE_SCRIPT",
    "PLACEHOLDER",
    "PRIVATE_EVENT",
    "ErrorDisplay",
    "Examples",
    "Tab",
    "Updates",
    "add_accordion",
    "add_action_row",
    "add_error_display",
    "add_form",
    "add_intro",
    "add_rating",
    "add_result_view",
    "add_static_html",
    "add_stop_button",
    "build_record_query",
    "clear_view_on",
    "convert_errors",
    "create_download_path",
    "get_choice",
    "iter_updates",
    "read_script",
    "ui_macros",
]
