"""`bnf image`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from bnf.cli.common import Json, Overwrite, Weights, print_result, raise_if_problems, show_progress
from bnf.errors import InputError

OUTPUT_SUFFIXES = (".itr.png", ".denoised.png")


def _is_output(file: Path, output_directory: Path | None) -> bool:
    """Whether `file` is a map or a repair that an earlier run wrote into `output_directory`."""
    if output_directory is None or not file.name.endswith(OUTPUT_SUFFIXES):
        return False
    return file.parent.resolve() == output_directory.resolve()


def image(
    files: Annotated[list[Path], Argument(help="Pictures, or directories of them.")],
    denoise: Annotated[bool, Option("--denoise", help="Repair pictures that look tampered with or damaged.")] = False,
    out: Annotated[Path | None, Option(help="A directory for the report, the CSV, ITR maps and repairs.")] = None,
    full_size: Annotated[bool, Option("--full-size", help="Write repairs at each photo's own resolution.")] = False,
    false_alarm_rate: Annotated[
        float | None, Option(help="The fraction of clean pictures that may be flagged.", show_default="0.02")
    ] = None,
    fail_above: Annotated[
        float | None, Option(min=0, max=1, help="Exit with 1 if more than this fraction is flagged for damage.")
    ] = None,
    objective: Annotated[Literal["inverse", "raw"], Option(help="Our ascent, or the paper's.")] = "inverse",
    force: Annotated[bool, Option("--force", help="Repair accepted pictures too.")] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
    weights: Weights = None,
) -> None:
    """Check pictures, and optionally repair them."""
    if full_size and not (denoise and out and objective == "inverse"):
        raise InputError("--full-size needs --denoise and --out, and the default --objective.")
    from bnf.files.images import list_image_files, read_image
    from bnf.files.output import assign_unique_stems, check_overwrite
    from bnf.vision.guard import load_guard
    from bnf.viz.image.contact_sheet import CSV_NAME, HTML_NAME, ScreenedImage, summarize_screening, write_report
    from bnf.viz.image.images import draw_itr_map

    inputs = [file for file in list_image_files(files) if file in files or not _is_output(file, out)]
    stems = assign_unique_stems(inputs)
    if out:
        names = [CSV_NAME, HTML_NAME, *(f"{stem}{suffix}" for stem in stems.values() for suffix in OUTPUT_SUFFIXES)]
        check_overwrite((out / name for name in names), overwrite)
    guard = load_guard(weights)
    if false_alarm_rate is not None:
        guard = guard.with_false_alarm_rate(false_alarm_rate)
    if out:
        out.mkdir(parents=True, exist_ok=True)

    screened, errors = [], []
    for file, stem in show_progress(stems.items()):
        try:
            photo = read_image(file)
        except InputError as error:
            errors.append((file, str(error)))
            continue
        repair = guard.denoise(photo, objective=objective, force=force) if denoise else None
        check = repair.before if repair else guard.check(photo)
        if out:
            map_path, repair_path = (out / f"{stem}{suffix}" for suffix in OUTPUT_SUFFIXES)
            draw_itr_map(check.picture, check.diagnosis).save(map_path)
            repair_path.unlink(missing_ok=True)
            if repair and repair.changed:
                frame = (
                    repair.picture if objective == "raw" else guard.restore_frame(photo, repair, full_size=full_size)
                )
                frame.save(repair_path, compress_level=1)
        screened.append(ScreenedImage.from_check(file, check, repair))
        print_result({"file": str(file), **(repair or check).to_dict()}, f"{file}: {screened[-1].description}", as_json)

    if out:
        write_report(out, screened, errors)
    if len(stems) > 1:
        print(summarize_screening(screened, errors), file=sys.stderr)
    raise_if_problems([message for _, message in errors])
    flagged_count = sum(entry.is_flagged for entry in screened)
    if fail_above is not None and flagged_count > fail_above * len(screened):
        print(f"Failed: {flagged_count} of {len(screened)} is above --fail-above {fail_above:g}.", file=sys.stderr)
        raise typer.Exit(1)
