"""The result of one round trip through a model and its inverse."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bnf.core.itr import FloatArray, Measure, Reduction, apply_reduction, compute_eta, compute_rate
from bnf.display import NotebookDisplay
from bnf.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Diagnosis(NotebookDisplay):
    """Log-probabilities for each part of one input (word, image cell or column), and the ITR made from them."""

    log_inverse: FloatArray
    """log P(x | F(x)) of each part, in nats: its log-probability under the inverse, given the model's features."""
    log_prior: FloatArray
    """log P0(x), of the same shape: its log-probability without the features."""
    level: str
    """The source of the features, such as the name of a layer."""
    measure: Measure = "rate"
    """Whether a part's ITR is its `eta` or its `rate`."""
    reduction: Reduction = "inf"
    """How the ITR of the parts becomes that of the input."""
    threshold: float | None = None
    """The lowest ITR that is accepted. None before calibration."""
    names: list[str] | None = None
    """The word or column name of each part, where parts have names."""

    @property
    def eta(self) -> FloatArray:
        """The paper's ITR of each part, in nats."""
        return compute_eta(self.log_inverse, self.log_prior)

    @property
    def rate(self) -> FloatArray:
        """The fraction of each part's information that the inverse recovers."""
        return compute_rate(self.log_inverse, self.log_prior)

    @property
    def parts(self) -> FloatArray:
        """The ITR of each part, in the diagnosis's `measure`."""
        return self.eta if self.measure == "eta" else self.rate

    @property
    def itr(self) -> float:
        """The ITR of the whole input. Higher is better understood."""
        return apply_reduction(self.parts, self.reduction)

    @property
    def ok(self) -> bool | None:
        """The rejection rule: whether `itr` reaches `threshold`; None before calibration."""
        return None if self.threshold is None else self.itr >= self.threshold

    @property
    def weakest(self) -> tuple[int, ...]:
        """The index of the part with the lowest ITR."""
        return tuple(int(index) for index in np.unravel_index(self.parts.argmin(), self.parts.shape))

    @property
    def weakest_name(self) -> str | None:
        """The name of that part, such as a column's, if the parts have names."""
        return None if self.names is None else self.names[int(self.parts.argmin())]

    def to_dict(self) -> dict[str, Any]:
        """Return JSON-serializable values, which `from_dict` reads."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {"log_inverse": self.log_inverse.tolist(), "log_prior": self.log_prior.tolist()}
        return {"version": FORMAT_VERSION, "itr": self.itr, "ok": self.ok} | values | arrays

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Diagnosis":
        """Read what `to_dict` wrote, in this or any earlier release."""
        if data["version"] > FORMAT_VERSION:
            raise InputError("This diagnosis was written by a newer Back-N-Forth. Upgrade to read it.")
        values = {field.name: data[field.name] for field in fields(cls)}
        values |= {name: np.asarray(data[name], dtype=np.float64) for name in ("log_inverse", "log_prior")}
        return cls(**values)
