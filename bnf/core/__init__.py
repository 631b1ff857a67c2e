"""The information transformed rate (ITR), with no knowledge of text or images."""

from bnf.core.diagnosis import Diagnosis
from bnf.core.itr import (
    DEFAULT_FALSE_ALARM_RATE,
    REDUCTIONS,
    Measure,
    Reduction,
    apply_reduction,
    calibrate_group_threshold,
    calibrate_threshold,
    compute_eta,
    compute_rate,
)

__all__ = [
    "DEFAULT_FALSE_ALARM_RATE",
    "REDUCTIONS",
    "Diagnosis",
    "Measure",
    "Reduction",
    "apply_reduction",
    "calibrate_group_threshold",
    "calibrate_threshold",
    "compute_eta",
    "compute_rate",
]
