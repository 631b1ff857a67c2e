"""The corruptions that can be tried on an image, with their strength ranges. Importable without PyTorch."""

from dataclasses import dataclass

from bnf.errors import InputError

LEVEL_UNIT = "shades out of 255"


@dataclass(frozen=True)
class Strength:
    """The unit, the default and the range of one corruption's strength."""

    unit: str
    default: float
    minimum: float = 0
    maximum: float = 64
    step: float = 1


STRENGTHS = {
    "none": Strength("unused", 0),
    "noise": Strength(f"typical change in {LEVEL_UNIT}", 25),
    "patch": Strength(f"typical change in {LEVEL_UNIT}", 25),
    "blur": Strength("radius in pixels", 3, maximum=8, step=0.25),
    "jpeg": Strength("JPEG quality, lower is worse", 5, minimum=1, maximum=95),
    "pixelate": Strength("side of a block in pixels", 4, minimum=1, maximum=16),
    "contrast": Strength("fraction of the contrast left", 0.15, minimum=0.01, maximum=1, step=0.01),
    "darkness": Strength("fraction of the brightness left", 0.1, minimum=0.01, maximum=1, step=0.01),
    "salt_and_pepper": Strength("percent of the pixels", 6, maximum=50),
    "motion": Strength("length in pixels", 11, minimum=1, maximum=31),
    "speckle": Strength("percent of each value", 35, maximum=100),
    "rain": Strength("number of streaks", 400, maximum=1000, step=10),
    "fog": Strength("percent hidden", 75, maximum=95),
    "pgd": Strength(f"largest change in {LEVEL_UNIT}", 4),
    "fgsm": Strength(f"largest change in {LEVEL_UNIT}", 4),
    "momentum": Strength(f"largest change in {LEVEL_UNIT}", 4),
    "l2": Strength(f"typical change in {LEVEL_UNIT}", 2),
}


def get_strength(kind: str) -> Strength:
    """Return the range of the corruption `kind`. Raises an `InputError` for an unknown one."""
    if kind not in STRENGTHS:
        raise InputError(f"The corruption must be one of {', '.join(STRENGTHS)}.")
    return STRENGTHS[kind]


def validate_strength(kind: str, strength: float | None) -> float:
    """Return `strength` if it is in the corruption's range, or the default for None."""
    allowed = get_strength(kind)
    if strength is None:
        return allowed.default
    if not allowed.minimum <= strength <= allowed.maximum:
        raise InputError(f"The strength must be between {allowed.minimum:g} and {allowed.maximum:g} ({allowed.unit}).")
    return strength
