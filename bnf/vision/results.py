"""The result types of the image guard."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, get_args

from PIL import Image

from bnf.core import Diagnosis

Verdict = Literal["understood", "tampered", "damaged", "unfamiliar", "unsure"]
DamageKind = Literal["attack", "noise", "blur", "jpeg", "pixelate", "contrast", "salt_and_pepper", "exposure", "haze"]
DAMAGE_KINDS: tuple[DamageKind, ...] = get_args(DamageKind)
ADDITIVE_KINDS: tuple[DamageKind, ...] = ("attack", "noise", "salt_and_pepper")
"""These add a signal, and give the verdict `tampered`. The other kinds remove information, and give `damaged`."""
LEVEL = "stem"
"""The name under which results report the classifier's input layer."""
TRUST_IF_DAMAGED = 0.5
"""A classifier is overconfident on damaged images, and its confidence in an attacked one means nothing."""


def get_damage_verdict(kind: DamageKind) -> Verdict:
    """Return the verdict for an image whose likeliest damage is `kind`."""
    return "tampered" if kind in ADDITIVE_KINDS else "damaged"


@dataclass(frozen=True)
class Prediction:
    """One class, and the classifier's probability for it."""

    class_index: int
    label: str
    confidence: float


@dataclass(frozen=True)
class ImageCheck:
    """The classifier's predictions for one image, with the guard's verdict."""

    picture: Image.Image
    """The classifier's input, cropped and resized."""
    top: list[Prediction]
    verdict: Verdict
    diagnoses: dict[str, Diagnosis]
    """ITR alone, by level."""
    suspicion: dict[Verdict, float]
    """The evidence for `tampered`, `damaged` and `unfamiliar`. Each rejects above 1; a typical clean photo has 0."""
    damages: list[DamageKind]
    """The kinds of damage found, likeliest first. Empty unless the verdict is `tampered` or `damaged`."""

    @property
    def damage(self) -> DamageKind | None:
        """The likeliest kind of damage. Weights of version 1 do not name it."""
        return self.damages[0] if self.damages else None

    @property
    def ok(self) -> bool:
        """Whether the verdict is `understood`."""
        return self.verdict == "understood"

    @property
    def needs_repair(self) -> bool:
        """Whether the verdict is `tampered` or `damaged`."""
        return self.verdict in ("tampered", "damaged")

    @property
    def diagnosis(self) -> Diagnosis:
        """ITR at the first layer, with its map."""
        return self.diagnoses[LEVEL]

    @property
    def itr(self) -> float:
        """The lowest ITR of any cell, which is near 1 for a clean image."""
        return self.diagnosis.itr

    @property
    def class_index(self) -> int:
        """The index of the likeliest class."""
        return self.top[0].class_index

    @property
    def label(self) -> str:
        """The name of the likeliest class."""
        return self.top[0].label

    @property
    def confidence(self) -> float:
        """The classifier's own probability for its label."""
        return self.top[0].confidence

    @property
    def trust(self) -> float:
        """The confidence, discounted for damage: a score by which to sort labels from likely right to likely wrong."""
        if self.damage == "attack":
            return 0.0
        return self.confidence * TRUST_IF_DAMAGED if self.needs_repair else self.confidence

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `bnf image --json` prints."""
        names = ("ok", "itr", "class_index", "label", "verdict", "damage", "damages", "trust", "suspicion")
        return {name: getattr(self, name) for name in names} | {
            "itr_ok": self.diagnosis.ok,
            "itr_by_level": {level: diagnosis.itr for level, diagnosis in self.diagnoses.items()},
            "top": [asdict(prediction) for prediction in self.top],
        }


@dataclass(frozen=True)
class Step:
    """One iterate of the ascent: an 8-bit image, checked as any other would be."""

    check: ImageCheck
    confidence: dict[str, float]
    """The probabilities of the labels of the first and the last step."""

    @property
    def picture(self) -> Image.Image:
        """The image at this step."""
        return self.check.picture

    @property
    def itr(self) -> float:
        """The ITR of that image."""
        return self.check.itr

    @property
    def top(self) -> list[Prediction]:
        """The likeliest classes for that image."""
        return self.check.top


@dataclass(frozen=True)
class Denoised:
    """The steps of one image's repair."""

    steps: list[Step]
    """The first is the input. It is the only one if no repair was made."""
    undone_kinds: list[DamageKind] = field(default_factory=list)
    """The kinds of damage that the restorer undid. With `force`, the input's `damages` may be empty."""

    @property
    def before(self) -> ImageCheck:
        """The check of the input."""
        return self.steps[0].check

    @property
    def after(self) -> ImageCheck:
        """The check of the result."""
        return self.steps[-1].check

    @property
    def changed(self) -> bool:
        """Whether any step was taken."""
        return len(self.steps) > 1

    @property
    def picture(self) -> Image.Image:
        """The result."""
        return self.after.picture

    @property
    def denoised_class_index(self) -> int:
        """The class of the result."""
        return self.after.class_index

    @property
    def denoised_label(self) -> str:
        """The label of the result."""
        return self.after.label

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `bnf image --denoise --json` prints."""
        return self.before.to_dict() | {
            "denoised_class_index": self.denoised_class_index,
            "denoised_label": self.denoised_label,
            "denoised_verdict": self.after.verdict,
            "denoised_itr": self.after.itr,
            "changed": self.changed,
            "steps": [{"itr": step.itr, "confidence": step.confidence} for step in self.steps],
        }
