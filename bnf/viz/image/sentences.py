"""Plain-text descriptions of an image check, for the command line, the tab and the contact sheet."""

from bnf.vision.results import DamageKind, Denoised, ImageCheck, Verdict

FINDINGS: dict[Verdict, str] = {
    "understood": "No sign of damage",
    "unsure": "No sign of damage, but the classifier is unsure of the label",
    "unfamiliar": "No sign of damage, but the classifier's own scores say that it has not seen pictures like this",
    "tampered": "This picture looks noisy or tampered with",
    "damaged": "This picture looks damaged",
}
DAMAGE_NAMES: dict[DamageKind, str] = {
    "attack": "an attack",
    "noise": "noise",
    "salt_and_pepper": "black and white specks",
    "blur": "blur",
    "jpeg": "heavy compression",
    "pixelate": "pixelation",
    "contrast": "low contrast",
    "exposure": "too little or too much light",
    "haze": "haze",
}


def describe_damages(check: ImageCheck) -> str:
    """List the kinds of damage, as in "blur and noise"."""
    return " and ".join(DAMAGE_NAMES[kind] for kind in check.damages)


def describe_finding(check: ImageCheck) -> str:
    """Describe the verdict and its likely causes."""
    cause = f", most likely by {describe_damages(check)}" if check.damages else ""
    return f"{FINDINGS[check.verdict]}{cause}."


def describe_label(check: ImageCheck) -> str:
    """Quote the label, with the classifier's confidence."""
    return f"“{check.label}” ({check.confidence:.0%})"


def describe_outcome(check: ImageCheck, repair: Denoised | None) -> str:
    """Describe the label, and what `repair` did to it. `repair` is None if none was requested."""
    if repair is None:
        return f"The classifier says {describe_label(check)}."
    if repair.changed:
        labels = f"The classifier said {describe_label(check)}; after repair it says {describe_label(repair.after)}."
        if repair.after.needs_repair:
            return f"{labels} Some damage remains, so that may be wrong."
        if not repair.after.ok:
            return f"{labels} It is not sure enough for a repaired picture, so that may be wrong."
        return labels
    if check.needs_repair:
        return f"The classifier says {describe_label(check)}. No repair helped, so the picture was left as it is."
    return f"The classifier says {describe_label(check)}, and the picture was left as it is."


def describe_added_damage(repair: Denoised, original: ImageCheck, damage_name: str) -> str:
    """Say that the page added `damage_name`, whether the check found it, and what became of the `original` label."""
    found = "found damage" if repair.before.needs_repair else "missed it"
    label = f"the original label, “{original.label}”"
    was_lost = repair.before.class_index != original.class_index
    if repair.after.class_index == original.class_index:
        outcome = f"Repair brought back {label}." if was_lost else f"The picture kept {label}."
    elif not was_lost:
        outcome = f"Repair lost {label}, which the damage had left alone."
    else:
        outcome = f"Repair did not bring back {label}." if repair.changed else f"The damage cost the picture {label}."
    return f"This page added {damage_name}, and the check {found}. {outcome}"
