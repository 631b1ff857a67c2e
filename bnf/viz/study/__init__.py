"""The study report."""

from bnf.viz.study.report import read_report

__all__ = ["read_report"]
