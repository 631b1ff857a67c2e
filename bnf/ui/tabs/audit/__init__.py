"""The tab that searches for explanations which contradict each other."""

from bnf.ui.components import Tab
from bnf.ui.tabs.audit.page import build

TAB = Tab("audit", "Inconsistency search", position=4, build=build)
