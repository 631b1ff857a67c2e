"""Inference for image weights of versions 1 and 2, which give the verdicts and repairs that they always gave."""

from bnf.vision.migrations.guard import LegacyGuard

__all__ = ["LegacyGuard"]
