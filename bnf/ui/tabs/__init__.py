"""One module for each tab. Any module that defines `TAB` is discovered, so a new tab changes no other file."""

import importlib
import pkgutil

from bnf.ui.components import Tab


def discover_tabs() -> list[Tab]:
    """Import the tab modules, and return their tabs in order."""
    modules = [importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)]
    tabs = [module.TAB for module in modules if hasattr(module, "TAB")]
    return sorted(tabs, key=lambda tab: tab.position)
