"""The report on a directory of images: a CSV file with every image, and an HTML contact sheet, worst first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bnf.files.output import write_atomically, write_csv
from bnf.vision.results import Denoised, ImageCheck
from bnf.viz.heatmap import encode_base64
from bnf.viz.image import sentences
from bnf.viz.templating import format_count, macros, render_template

CSV_NAME, HTML_NAME = "images.csv", "report.html"
COLUMNS = ("file", "verdict", "itr", "damages", "class_index", "label", "confidence")
REPAIR_COLUMNS = ("changed", "denoised_verdict", "denoised_itr", "denoised_class_index", "denoised_label")
MAX_CARD_COUNT = 500
"""The contact sheet shows this many images. The CSV file has all of them."""
THUMBNAIL_QUALITY = 85


@dataclass(frozen=True)
class ScreenedImage:
    """What the report keeps of one image, which is far smaller than its check."""

    row: dict[str, Any]
    is_flagged: bool
    passed: bool
    description: str
    thumbnails: list[str]
    """The crop and any repair of it, as JPEG in Base64."""

    @classmethod
    def from_check(cls, file: Path, check: ImageCheck, repair: Denoised | None) -> "ScreenedImage":
        """Summarize the `check` of `file`, and its `repair` if one was requested."""
        row = (repair or check).to_dict()
        row |= {"file": str(file), "damages": " ".join(check.damages), "confidence": check.confidence}
        images = [check.picture, repair.picture] if repair and repair.changed else [check.picture]
        description = f"{sentences.describe_finding(check)} {sentences.describe_outcome(check, repair)}"
        thumbnails = [encode_base64(image, "JPEG", quality=THUMBNAIL_QUALITY) for image in images]
        return cls(row, check.needs_repair, check.ok, description, thumbnails)


def summarize_screening(images: Sequence[ScreenedImage], errors: Sequence[tuple[Path, str]]) -> str:
    """Count the flagged images, each verdict and the unreadable files, in one line."""
    flagged_count = sum(image.is_flagged for image in images)
    verdict_counts = Counter(image.row["verdict"] for image in images).most_common()
    counts = [f"{count:,} {verdict}" for verdict, count in verdict_counts]
    counts += [f"{len(errors):,} unreadable"] * bool(errors)
    return f"{flagged_count:,} of {format_count(len(images), 'picture')} flagged for damage ({', '.join(counts)})."


def write_report(directory: Path, images: Sequence[ScreenedImage], errors: Sequence[tuple[Path, str]]) -> None:
    """Write `CSV_NAME` and `HTML_NAME`. `errors` has each unreadable file with its message."""
    images = sorted(images, key=lambda image: (not image.is_flagged, image.passed, image.row["itr"]))
    columns = [*COLUMNS, *(name for name in REPAIR_COLUMNS if images and name in images[0].row), "error"]
    rows = [{"file": str(file), "verdict": "unreadable", "error": message} for file, message in errors]
    rows += [image.row for image in images]
    write_csv(directory / CSV_NAME, columns, ([row.get(name, "") for name in columns] for row in rows))
    body = render_template(
        "viz/image/contact_sheet.html",
        summary=summarize_screening(images, errors),
        has_problems=bool(errors) or any(image.is_flagged for image in images),
        damage_counts=Counter(kind for image in images for kind in image.row["damages"].split()).most_common(),
        damage_names=sentences.DAMAGE_NAMES,
        images=images[:MAX_CARD_COUNT],
        omitted_count=max(0, len(images) - MAX_CARD_COUNT),
        errors=errors,
        csv_name=CSV_NAME,
    )
    write_atomically(directory / HTML_NAME, macros.render_page("Image check", body).encode(errors="replace"))
