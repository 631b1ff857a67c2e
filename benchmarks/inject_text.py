"""`inject` on DistilBERT SST-2: detection of human misspellings, and accuracy after repair."""

import random
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForSequenceClassification

import bnf
from benchmarks.common import create_parser, format_proportion, print_table
from benchmarks.title_sets import load_human_misspellings
from bnf.runtime.loading.hub import load_model, load_tokenizer
from bnf.text import lexicon
from bnf.text.words import apply_edits, find_word_spans, match_case, normalize_word, split_normalized_words
from bnf.title.spelling import find_misspellings

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
LAYER = "distilbert.transformer.layer.1"
TRAINING_SIZE, CALIBRATION_SIZE, TEST_SIZE = 3000, 400, 500
"""The sizes of three disjoint splits."""
MIN_ABSOLUTE_RATING = 1.0
"""On the raters' scale from -4 to 4."""
MAX_ERROR_COUNTS = {"One misspelling": 1, "Up to five": 5}
"""The words that are misspelt in each sentence of a set."""
MIN_MISSPELT_LENGTH = 4
BATCH_SIZE = 32

Misspellings = dict[str, list[str]]
"""For each word, how people have misspelt it."""


class RatedSentence(NamedTuple):
    """A sentence, and the mean of people's ratings of its sentiment."""

    text: str
    rating: float


def read_rated_sentences(path: Path) -> list[RatedSentence]:
    """A VADER ground-truth file, in random order. A line has an id, the mean of people's ratings, and the text."""
    rows = [line.split("\t") for line in path.read_text(encoding="utf-8").splitlines()]
    rated = {text: float(rating) for _, rating, text in rows if text.strip()}
    return random.Random(0).sample([RatedSentence(*item) for item in rated.items()], len(rated))


def insert_misspellings(text: str, misspellings: Misspellings, max_count: int, rng: random.Random) -> str:
    """Replace up to `max_count` words of `MIN_MISSPELT_LENGTH` or more by human misspellings."""
    spans = [
        span
        for span in find_word_spans(text)
        if span.length >= MIN_MISSPELT_LENGTH and normalize_word(span.extract(text)) in misspellings
    ]
    edits = []
    for span in rng.sample(spans, min(max_count, len(spans))):
        word = span.extract(text)
        wrong = rng.choice(misspellings[normalize_word(word)])
        edits.append((span, match_case(wrong, word)))
    return apply_edits(text, edits)


@torch.no_grad()
def predict_positive(model: Any, tokenizer: Any, texts: Sequence[str]) -> np.ndarray:
    """Return the predicted labels, of shape (texts,)."""
    labels = []
    for start in range(0, len(texts), BATCH_SIZE):
        inputs = tokenizer(list(texts[start : start + BATCH_SIZE]), padding=True, return_tensors="pt")
        labels += model(**inputs).logits.argmax(1).tolist()
    return np.array(labels, bool)


def compute_baseline_scores(tokenizer: Any, text: str) -> dict[str, float]:
    """Return each baseline's anomaly score for `text`."""
    words = split_normalized_words(text)
    extra_pieces = [len(tokenizer.tokenize(word)) - 1 for word in words if word.isalpha()] or [0]
    unknown = [word for word in words if word.isalpha() and not lexicon.is_word(word)]
    return {
        "Word pieces: most in a word": max(extra_pieces),
        "Word pieces: mean for a word": float(np.mean(extra_pieces)),
        "Dictionary: unknown words": len(unknown),
    }


def correct_with_dictionary(text: str) -> str:
    """Apply a dictionary spell checker's first suggestions."""
    return apply_edits(text, [(word.span, word.suggestions[0]) for word in find_misspellings(text)])


def load_misspellings(data: Path) -> Misspellings:
    """Return the held-out human misspellings of each word."""
    groups = load_human_misspellings(data)
    misspellings = defaultdict(list)
    for wrong, right in groups["common"] + groups["learners'"] + groups["of short words"]:
        misspellings[right].append(wrong)
    return misspellings


def build_test_sets(rated: list[RatedSentence], misspellings: Misspellings) -> tuple[dict[str, list[str]], np.ndarray]:
    """The same sentences clean and with misspellings, by the set's name, and whether each is positive."""
    rng = random.Random(0)
    usable = []
    for sentence in rated:
        is_clear = abs(sentence.rating) >= MIN_ABSOLUTE_RATING
        if is_clear and insert_misspellings(sentence.text, misspellings, 1, rng) != sentence.text:
            usable.append(sentence)
    tested = usable[-TEST_SIZE:]
    sets = {"Clean": [sentence.text for sentence in tested]}
    for name, max_count in MAX_ERROR_COUNTS.items():
        sets[name] = [insert_misspellings(text, misspellings, max_count, rng) for text in sets["Clean"]]
    return sets, np.array([sentence.rating > 0 for sentence in tested])


def report_detection(scores: dict[str, dict[str, list[float]]], sentences: int) -> None:
    """Print how well each method tells misspelt sentences from clean ones. `scores` is by method, then by set."""
    is_misspelt = [False] * sentences + [True] * sentences
    rows = []
    for method, by_set in scores.items():
        aurocs = [roc_auc_score(is_misspelt, by_set["Clean"] + by_set[name]) for name in MAX_ERROR_COUNTS]
        rows.append([method, *(f"{auroc:.3f}" for auroc in aurocs)])
    print_table([f"AUROC, {sentences} sentences", *MAX_ERROR_COUNTS], rows)


def main(data: Path, sentences: Path) -> None:
    """Fit and calibrate on some of the sentences, and measure on others."""
    model, tokenizer = load_model(AutoModelForSequenceClassification, MODEL), load_tokenizer(MODEL)
    rated = read_rated_sentences(sentences)
    texts = [sentence.text for sentence in rated]
    guard = bnf.inject(model, layer=LAYER, tokenizer=tokenizer).fit(
        texts[CALIBRATION_SIZE : CALIBRATION_SIZE + TRAINING_SIZE]
    )
    guard.calibrate(texts[:CALIBRATION_SIZE])
    sets, labels = build_test_sets(rated[CALIBRATION_SIZE + TRAINING_SIZE :], load_misspellings(data))

    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    accuracies = []
    for name, typed in sets.items():
        ascent = guard.repair(typed)
        itr_as_typed = ascent.itr[0]
        scores["ITR"][name] = (-itr_as_typed).tolist()
        for text in typed:
            for method, score in compute_baseline_scores(tokenizer, text).items():
                scores[method][name].append(score)
        versions = (typed, ascent.repaired, [correct_with_dictionary(text) for text in typed])
        right = [format_proportion(predict_positive(model, tokenizer, version) == labels) for version in versions]
        accuracies.append([name, format_proportion(itr_as_typed < guard.thresholds[LAYER]), *right])
    report_detection(scores, len(labels))
    print_table(["Sentences", "Rejected", "Accuracy", "After `repair`", "After a dictionary's fixes"], accuracies)


if __name__ == "__main__":
    parser = create_parser(__doc__, validation=False, weights=False)
    parser.add_argument("--sentences", type=Path, required=True, help="movieReviewSnippets_GroundTruth.txt of VADER")
    main(**vars(parser.parse_args()))
