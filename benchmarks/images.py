"""The image guard: false alarms, real blur, repair, attacks, location, rejection and the paper's domain shift."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from PIL import Image, ImageOps
from scipy.ndimage import uniform_filter
from sklearn.metrics import roc_auc_score

from benchmarks.common import create_parser, format_proportion, print_table
from benchmarks.image_sets import DefendedClassifier, ImageSet, Recipe, list_shuffled
from bnf.files.images import read_image
from bnf.vision.classifier import Classifier
from bnf.vision.corruptions import add_blur, sample_box, to_levels
from bnf.vision.guard import Guard, load_guard
from bnf.vision.training.graphics import draw_overlay
from bnf.vision.training.photos import list_photo_files, split_files
from bnf.vision.training.views import GROUPS

CAR_CLASSES = [436, 468, 511, 609, 627, 656, 661, 717, 751, 817]
RECIPES: dict[str, dict[str, Recipe]] = {
    "Nine common corruptions": {
        "Gaussian blur, sigma 3": [("blur", 3)],
        "Motion blur, 11 pixels": [("motion", 11)],
        "JPEG, quality 5": [("jpeg", 5)],
        "Pixelated 4x": [("pixelate", 4)],
        "Noise, 0.1": [("noise", 25.5)],
        "6% salt and pepper": [("salt_and_pepper", 6)],
        "Contrast 0.15": [("contrast", 0.15)],
        "Brightness 0.1": [("darkness", 0.1)],
        "Fog, 75%": [("fog", 75)],
    },
    "Two or three at once": {
        "Blur 2, noise 0.05": [("blur", 2), ("noise", 12.75)],
        "Noise 0.08, JPEG 15": [("noise", 20), ("jpeg", 15)],
        "Brightness 0.2, noise 0.02": [("darkness", 0.2), ("noise", 5)],
        "Fog 60%, motion 9": [("fog", 60), ("motion", 9)],
        "Contrast 0.3, pixelated 3x": [("contrast", 0.3), ("pixelate", 3)],
        "Blur 1.5, noise 0.04, JPEG 20": [("blur", 1.5), ("noise", 10), ("jpeg", 20)],
    },
    "Five kinds kept out of training": {
        "Speckle, 35%": [("speckle", 35)],
        "Zoom blur, 1.15": [("zoom", 1.15)],
        "Frosted glass, 2 pixels": [("glass", 2)],
        "Rain, 400 streaks": [("rain", 400)],
        "Posterized, 2 bits": [("posterize", 2)],
    },
}
OTHER_ATTACKS = {
    "FGSM, 4/255": ("fgsm", 4),
    "Momentum, 4/255": ("momentum", 4),
    "L2 PGD, 2/255 RMS": ("l2", 2),
    "PGD-10, 2/255": ("pgd", 2),
    "PGD-10, 8/255": ("pgd", 8),
}


def compute_auroc(clean_scores: Sequence[float], suspect_scores: Sequence[float]) -> str:
    labels = [0] * len(clean_scores) + [1] * len(suspect_scores)
    return f"{roc_auc_score(labels, [*clean_scores, *suspect_scores]):.3f}"


def compute_local_variance(image: Image.Image) -> np.ndarray:
    """The baseline for locating a damaged patch, with shape (height, width)."""
    levels, window = to_levels(image), (5, 5, 1)
    return (uniform_filter(levels**2, window) - uniform_filter(levels, window) ** 2).mean(2)


def flag_with_cleanvision(files: Sequence[Path]) -> np.ndarray:
    """Return whether cleanvision, with its defaults, reports each file as blurry."""
    from cleanvision import Imagelab

    lab = Imagelab(filepaths=list(map(str, files)), verbose=False)
    lab.find_issues({"blurry": {}}, n_jobs=1, verbose=False)
    return lab.issues["is_blurry_issue"].to_numpy()


def compute_risk_coverage_area(results: pd.DataFrame, score: str) -> float:
    """The error rate among the k images with the highest `score`, averaged over all k."""
    is_error = ~results.sort_values(score, ascending=False, kind="stable")["correct"].to_numpy()
    return float(np.mean(is_error.cumsum() / np.arange(1, len(is_error) + 1)))


def format_regained(clean_accuracy: float, accuracies: Sequence[tuple[float, float]]) -> str:
    """The accuracy that repair added, summed over the corruptions, as a fraction of the accuracy that they took."""
    before, after = np.mean(accuracies, 0)
    return f"{(after - before) / (clean_accuracy - before):.1%}"


def print_passing_labels(name: str, results: pd.DataFrame) -> None:
    rows = []
    for stage, suffix in (("Before repair", ""), ("After repair", "_after")):
        correct, passed = results["correct" + suffix], results["passed" + suffix]
        rows.append(
            [
                stage,
                format_proportion(passed[~correct]),
                format_proportion(passed[correct]),
                format_proportion(~correct[passed]),
            ]
        )
    print_table([name, "Wrong labels that pass", "Right labels that pass", "Wrong among those that pass"], rows)


class Benchmark:
    """Each `report_` method prints the tables of one section."""

    def __init__(
        self,
        data: Path,
        weights: Path | None,
        validation: bool,
        photos: int,
        subset: int,
        second_classifier: str | None,
    ) -> None:
        self.guard = load_guard(weights)
        self.directory, self.validation, self.subset = data / "images", validation, subset
        self.second_classifier = Classifier.load(second_classifier) if second_classifier else None
        _, unseen = split_files(list_photo_files([self.directory / "train", self.directory / "lossless"]))
        self.lossless = ImageSet.read(self.guard, [file for file in unseen if file.parent.name == "lossless"])
        unseen_train = [file for file in unseen if file.parent.name == "train"]
        self.files = (unseen_train if validation else list_shuffled(self.directory / "test"))[:photos]
        self.clean = ImageSet.read(self.guard, self.files)

    def _read_directory(self, name: str) -> ImageSet:
        return ImageSet.read(self.guard, list_shuffled(self.directory / name))

    @cached_property
    def pgd_images(self) -> ImageSet:
        return self.clean.attack("pgd", 4)

    def report_false_alarms(self) -> None:
        size, rng = self.guard.classifier.image_size, np.random.default_rng(1)
        photos = [ImageOps.fit(read_image(file), (size * 8 // 7,) * 2) for file in self.files[: self.subset]]
        sets = {"As they are": self.clean, "Lossless": self.lossless}
        if not self.validation:
            sets["Caltech-101"] = self._read_directory("caltech_other")
        for name, group in list(GROUPS.items())[1:]:
            views = [group.create_view(photo, size, rng) for photo in photos]
            sets[name.capitalize()] = ImageSet(self.guard, views, self.clean.labels[: len(views)])
        rows = []
        for name, images in sets.items():
            verdicts = images.results["verdict"]
            rates = (f"{(verdicts == verdict).mean():.1%}" for verdict in ("unfamiliar", "unsure"))
            rows.append([name, len(verdicts), format_proportion(images.results["flagged"]), *rates])
        print_table(["Clean images", "Images", "Called tampered or damaged", "Unfamiliar", "Unsure"], rows)

    def report_real_blur(self) -> None:
        def blur_under_caption(image: Image.Image, rng: Generator) -> Image.Image:
            overlay = draw_overlay(image.width, rng)
            return Image.composite(overlay.convert("RGB"), add_blur(image, 3, rng), overlay)

        directory = self.directory / ("real_blur_dev" if self.validation else "real_blur_test")
        files = {kind: sorted(directory.glob(f"*_{kind}.*")) for kind in ("sharp", "defocus", "motion")}
        sets = {kind: ImageSet.read(self.guard, paths) for kind, paths in files.items()}
        sets["blur under a sharp caption"] = self.clean.take_first(self.subset).transform(blur_under_caption)
        rows = []
        for name, images in sets.items():
            auroc = compute_auroc(-sets["sharp"].results["itr"], -images.results["itr"])
            peer = format_proportion(flag_with_cleanvision(files[name])) if name in files else ""
            rows.append([name, len(images.images), format_proportion(images.results["flagged"]), auroc, peer])
        header = ["Real blur", "Photos", "Called tampered or damaged", "AUROC of ITR against sharp", "cleanvision"]
        print_table(header, rows)

    def report_repair(self) -> None:
        second = self.second_classifier
        clean_accuracy = self.clean.results["correct"].mean()
        second_clean_accuracy = self.clean.compute_accuracies(second)[0] if second else np.nan
        rows, totals, all_results = (
            [["Clean", "", "", f"{clean_accuracy:.1%}", "", f"{second_clean_accuracy:.1%}", ""]],
            [],
            [],
        )
        for family, recipes in RECIPES.items():
            accuracies, second_accuracies = [], []
            for name, recipe in recipes.items():
                images = self.clean.corrupt(recipe)
                results = images.results
                all_results.append(results)
                accuracies.append((results["correct"].mean(), results["correct_after"].mean()))
                second_accuracies.append(images.compute_accuracies(second) if second else (np.nan, np.nan))
                itrs = f"{results['itr'].median():.2f} to {results['itr_after'].median():.2f}"
                percentages = (f"{accuracy:.1%}" for accuracy in (*accuracies[-1], *second_accuracies[-1]))
                rows.append([name, f"{results['flagged'].mean():.0%}", itrs, *percentages])
            regained = format_regained(clean_accuracy, accuracies)
            totals.append([family, regained, format_regained(second_clean_accuracy, second_accuracies)])
        header = ["Flagged", "Median ITR", "Unrepaired", "Repaired", "Second classifier", "Repaired"]
        print_table(["Top-1 accuracy", *header], rows)
        print_table(["Lost accuracy regained", "Guarded classifier", "Second classifier"], totals)
        print_passing_labels("All corrupted photos", pd.concat(all_results, ignore_index=True))

        rows = []
        for name, parts in (
            ("Corruptions", all_results),
            ("The same, and PGD", [*all_results, self.pgd_images.results]),
        ):
            mixture = pd.concat(parts + [self.clean.results] * len(parts))
            rows.append(
                [name, *(f"{compute_risk_coverage_area(mixture, item):.3f}" for item in ("trust", "itr", "confidence"))]
            )
        print_table(["Area under the risk-coverage curve", "`trust`", "ITR alone", "Max-softmax"], rows)

    def report_attacks(self) -> None:
        subset = self.clean.take_first(self.subset)
        sets = {"PGD-10, 4/255": (self.clean, self.pgd_images)}
        sets["PGD-10, 4/255, lossless photos"] = self.lossless, self.lossless.attack("pgd", 4)
        sets |= {name: (subset, subset.attack(*options)) for name, options in OTHER_ATTACKS.items()}
        if isinstance(self.guard, Guard):
            sets["PGD-10, 4/255, through the guard"] = subset, subset.attack("pgd", 4, DefendedClassifier(self.guard))
        rows = []
        for name, (clean, attacked) in sets.items():
            results = attacked.results
            fractions = (clean.results["correct"].mean(), results["flagged"].mean(), results["correct"].mean())
            rows.append(
                [
                    name,
                    len(results),
                    *(f"{item:.1%}" for item in fractions),
                    format_proportion(results["correct_after"]),
                ]
            )
        print_table(["Top-1 accuracy", "Photos", "Unattacked", "Flagged", "Unrepaired", "Repaired"], rows)
        print_passing_labels("Under PGD", self.pgd_images.results)
        attacked = self.pgd_images.take_first(self.subset)
        classes = [repair.denoised_class_index for repair in attacked.repair(objective="raw", force=True)]
        print(f"Accuracy under PGD after the paper's raw ascent: {format_proportion(classes == attacked.labels)}\n")

    def report_location(self) -> None:
        clean, rng, rows = self.clean.take_first(min(self.subset, 24)), np.random.default_rng(0), []
        for name, damaged in (("Noise, 0.1", clean.corrupt([("noise", 25.5)])), ("PGD-10, 4/255", self.pgd_images)):
            masks, itr_maps, variances = [], [], []
            for background, foreground in zip(clean.images, damaged.images, strict=False):
                mask = Image.new("1", background.size)
                mask.paste(1, sample_box(background.size, rng))
                patched = Image.composite(foreground, background, mask)
                itr = Image.fromarray(self.guard.check(patched).diagnosis.parts.astype(np.float32))
                masks.append(np.asarray(mask))
                itr_maps.append(-np.asarray(itr.resize(background.size, Image.Resampling.BILINEAR)))
                variances.append(compute_local_variance(patched))
            rows.append(
                [name, *(f"{roc_auc_score(np.ravel(masks), np.ravel(item)):.3f}" for item in (itr_maps, variances))]
            )
        print_table([f"Pixel AUROC in {len(clean.images)} photos", "The map of ITR", "Local variance"], rows)

    def report_rejection(self) -> None:
        rows = []
        for kind in ("textures", "sketch", "captcha"):
            results, clean = self._read_directory(f"ood_{kind}").results, self.clean.results
            aurocs = [compute_auroc(clean["unfamiliarity"], results["unfamiliarity"])]
            aurocs += [compute_auroc(-clean[score], -results[score]) for score in ("itr", "confidence")]
            rows.append(
                [
                    f"{kind} ({len(results)})",
                    *aurocs,
                    format_proportion(~results["passed"]),
                    format_proportion(results["flagged"]),
                ]
            )
        header = ["AUROC of `unfamiliar`", "Of ITR", "Of max-softmax", "Rejected", "Called tampered or damaged"]
        print_table(["Images", *header], rows)

    def report_cars(self) -> None:
        rows = []
        for name in ("imagenet_cars", "caltech_cars"):
            images = self._read_directory(name).take_first(self.subset)
            results = images.results
            raw = [repair.denoised_class_index for repair in images.repair(objective="raw", force=True)]
            fractions = [np.isin(item, CAR_CLASSES).mean() for item in (results["class"], results["class_after"], raw)]
            percentages = (f"{item:.0%}" for item in (results["flagged"].mean(), *fractions))
            rows.append([name, len(results), f"{results['itr'].mean():.2f}", *percentages])
        print_table(["Seen as a car", "Photos", "Mean ITR", "Flagged", "As it is", "Repaired", "Raw ascent"], rows)


SECTIONS = ("repair", "false_alarms", "real_blur", "attacks", "location", "rejection", "cars")


def main(sections: Sequence[str], **options: Any) -> None:
    benchmark = Benchmark(**options)
    for section in sections:
        getattr(benchmark, f"report_{section}")()


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--photos", type=int, default=594, help="photos for each corruption, and for PGD")
    parser.add_argument("--subset", type=int, default=200, help="photos for each clean group and each other attack")
    parser.add_argument("--second-classifier", help="a classifier that also labels the repairs: microsoft/resnet-50")
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    main(**vars(parser.parse_args()))
