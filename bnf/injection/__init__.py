"""Back-N-Forth for any PyTorch model: one round trip (`Injected`), and a `Modality` for each input type."""

from bnf.injection.attach import inject
from bnf.injection.injected import Injected
from bnf.injection.modality import Ascent, FitOptions, Judge, Modality, Objective, RepairOptions, RoundTrip, TrainingSet
from bnf.injection.tensors.densities import Density

__all__ = [
    "Ascent",
    "Density",
    "FitOptions",
    "Injected",
    "Judge",
    "Modality",
    "Objective",
    "RepairOptions",
    "RoundTrip",
    "TrainingSet",
    "inject",
]
