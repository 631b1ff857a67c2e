"""The baselines of the title check: symspellpy, Hunspell, and the likelihood under untuned GPT-2."""

import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files

import numpy as np
from symspellpy import SymSpell, Verbosity

from benchmarks.common import print_table
from benchmarks.title_sets import TitlePair, collect_texts, find_hunspell_rejections
from bnf.runtime.engines.scoring import compute_log_probabilities
from bnf.runtime.tokens import Vocabulary
from bnf.text.words import apply_edits, find_word_spans, match_case, normalize_text, split_words

GPT2 = "openai-community/gpt2"
THRESHOLD_QUANTILES = np.linspace(0, 1, 201)


def _collect_words(texts: Iterable[str]) -> list[str]:
    words = {normalize_text(word) for text in texts for word in split_words(text)}
    return sorted(word for word in words if word.replace("'", "").isalpha())


def _suggest_with_symspell(words: Sequence[str]) -> dict[str, str]:
    """Return symspellpy's replacement for each word that it changes."""
    symspell = SymSpell(max_dictionary_edit_distance=2)
    symspell.load_dictionary(str(files("symspellpy") / "frequency_dictionary_en_82_765.txt"), 0, 1)
    replacements = {}
    for word in words:
        # Its dictionary has few contractions, so "didn't" is looked up as "did", and "mother's" as "mother".
        stem = re.sub(r"n't$|'.*", "", word.lower())
        suggestions = symspell.lookup(stem, Verbosity.TOP) if stem else []
        if suggestions and suggestions[0].distance > 0:
            replacements[word] = match_case(suggestions[0].term + word[len(stem) :], word)
    return replacements


def _suggest_with_hunspell(words: Sequence[str]) -> dict[str, str]:
    """Return Hunspell's first suggestion for each word that it rejects. The token "n't" is accepted."""
    command, rejected = ["hunspell", "-d", "en_US", "-i", "utf-8", "-a"], find_hunspell_rejections(words) - {"n't"}
    output = subprocess.run(command, input="\n".join(rejected), capture_output=True, text=True, check=True).stdout
    return dict(re.findall(r"^& (\S+) \d+ \d+: ([^,\n]+)", output, re.MULTILINE))


def correct_with_peers(texts: Sequence[str]) -> dict[str, list[str]]:
    """Return each spell checker's correction of `texts`, from its first suggestions."""
    words, corrections = _collect_words(texts), {}
    for name, fixes in (("symspellpy", _suggest_with_symspell(words)), ("Hunspell", _suggest_with_hunspell(words))):
        corrections[name] = [
            apply_edits(
                text, [(span, fixes[word]) for span in find_word_spans(text) if (word := span.extract(text)) in fixes]
            )
            for text in texts
        ]
    return corrections


def flag_with_dictionaries(texts: Sequence[str]) -> dict[str, set[str]]:
    """Return, for each dictionary spell checker, the texts in which it rejects a word."""
    words = _collect_words(texts)
    rejections = {"symspellpy": set(_suggest_with_symspell(words)), "Hunspell": find_hunspell_rejections(words)}
    return {
        name: {text for text in texts if not rejected.isdisjoint(_collect_words([text]))}
        for name, rejected in rejections.items()
    }


def _flag_with_likelihood(titles: Sequence[str]) -> list[set[str]]:
    """Return the titles below each threshold on GPT-2's mean token log-probability, and on its minimum."""
    from transformers import AutoModelForCausalLM

    from bnf.runtime.engines.causal import center_output_embedding
    from bnf.runtime.engines.transformers_engine import TransformersEngine
    from bnf.runtime.loading.hub import load_model

    model, vocabulary = center_output_embedding(load_model(AutoModelForCausalLM, GPT2)), Vocabulary(GPT2)
    rows = [[model.config.bos_token_id, *vocabulary.encode_ids(title)] for title in titles]
    log_probabilities = compute_log_probabilities(TransformersEngine(model), rows, [1] * len(rows))
    return [
        {title for title, score in zip(titles, scores, strict=True) if score < threshold}
        for scores in (list(map(np.mean, log_probabilities)), list(map(np.min, log_probabilities)))
        for threshold in np.quantile(scores, THRESHOLD_QUANTILES)
    ]


def _count_mistakes(flagged: set[str], pairs: Sequence[TitlePair]) -> tuple[int, int]:
    """Return the numbers of misses and of false alarms."""
    return sum(pair.corrupted not in flagged for pair in pairs), sum(pair.original in flagged for pair in pairs)


def report_peers(flagged: set[str], sets: Mapping[str, list[TitlePair]]) -> None:
    """Compare the titles that the check `flagged` with the peers'. GPT-2 gets the best threshold for each set."""
    errors = [[pair for pair in pairs if pair.is_error] for pairs in sets.values()]
    titles = collect_texts(errors)
    operating_points = {
        name: [texts] for name, texts in ({"Back-N-Forth": flagged} | flag_with_dictionaries(titles)).items()
    }
    operating_points["GPT-2 likelihood"] = _flag_with_likelihood(titles)
    rows = []
    for method, points in operating_points.items():
        counts = [min((_count_mistakes(point, pairs) for point in points), key=sum) for pairs in errors]
        rows.append([method, *(f"{misses} + {alarms}" for misses, alarms in counts), sum(map(sum, counts))])
    print_table(["Misses + false alarms", *sets, "All mistakes"], rows)
