"""A rules file, with the templates, claim patterns and word substitutions of one task.

Templates such as `[X] {is|are} not [Y]` are matched and filled on spaCy's tokens. `[X]` and `[Y]` are the key phrases,
`[...]` is any text, `{a|b}` is a choice and `{a|}` is optional.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

from bnf.errors import InputError, describe_error
from bnf.explain.judging.tokens import tokenize

_SLOT = re.compile(r"(\[X\]|\[Y\]|\[\.\.\.\])")
_SLOT_PATTERNS = {"[X]": r"(?P<x>.+?) ", "[Y]": r"(?P<y>.+?) ", "[...]": r"(?:.+? )??"}
_CHOICE = re.compile(r"\{([^{}]*)\}")
FORMAT_VERSION = 1
SHIPPED_DIRECTORY = Path(__file__).parents[1] / "rules"
RELATIONS = ("same", "implies", "uncertain", "differs", "excludes")


@dataclass(frozen=True)
class Template:
    """One expansion of a template's choices."""

    kind: str
    """The label or relation that it stands for."""
    parts: tuple[str, ...]
    pattern: re.Pattern[str]

    @classmethod
    def expand(cls, kind: str, source: str) -> list["Template"]:
        """Return a template for each combination of the choices in `source`."""
        if source.count("[X]") != 1 or source.count("[Y]") != 1 or set("{}") & set(_CHOICE.sub("", source)):
            raise InputError(f"The template “{source}” needs one [X], one [Y] and balanced braces.")
        pieces = _CHOICE.split(source)  # Fixed text and choices alternate.
        options = [piece.split("|") if index % 2 else [piece] for index, piece in enumerate(pieces)]
        return [cls._compile(kind, "".join(combination)) for combination in product(*options)]

    @classmethod
    def _compile(cls, kind: str, wording: str) -> "Template":
        parts, pattern = [], ""
        for piece in _SLOT.split(wording):
            if piece in _SLOT_PATTERNS:
                parts.append(piece)
                pattern += _SLOT_PATTERNS[piece]
            elif tokens := tokenize(piece):
                parts.append(tokens)
                pattern += f"{re.escape(tokens)} "
        return cls(kind, tuple(parts), re.compile(pattern))

    @property
    def fixed_words(self) -> int:
        """The number of literal words, which measures its specificity."""
        return sum(len(part.split()) for part in self.parts if part not in _SLOT_PATTERNS)

    def match(self, tokens: str) -> tuple[str, str] | None:
        """Return X and Y if the template matches all of `tokens`."""
        if not all(part in tokens or part in _SLOT_PATTERNS for part in self.parts):  # A cheap prefilter.
            return None
        match = self.pattern.fullmatch(tokens + " ")
        return (match["x"], match["y"]) if match else None

    def fill(self, x: str, y: str) -> str:
        """Substitute `x` and `y`. A leading wildcard becomes "one", and other wildcards are removed."""
        slots = {"[X]": x, "[Y]": y, "[...]": ""}
        subject = "one" if self.parts[0] == "[...]" else ""
        filled = [slots.get(part, part) for part in self.parts]
        return " ".join(filter(None, [subject, *filled]))


@dataclass(frozen=True)
class Probes:
    """Phrases from which the search makes hypotheses."""

    likely: Sequence[str] = ()
    unlikely: Sequence[str] = ()
    """Both are what a subject may be doing, such as "moving"."""
    details: Sequence[str] = ()
    """Such as "at home"."""
    asides: Sequence[str] | None = None
    """Sentences that must not change a decision, instead of the default ones."""


@dataclass(frozen=True, eq=False)
class Rules:
    """The content of a rules file, whose keys docs/audit.md describes."""

    templates: list[Template]
    claims: list[Template]
    """Both with the most specific first."""
    aims: list[Template]
    opposites: Mapping[str, Sequence[str]]
    swaps: Mapping[str, Sequence[str]]
    paper_swaps_opposites: bool
    probes: Probes


def substitute_words(tokens: str, substitutes: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Yield every variant of `tokens` in which one word or phrase is replaced by one of its `substitutes`."""
    for word, others in substitutes.items():
        before, match, after = f" {tokens} ".partition(f" {word} ")
        if match:
            yield from (f"{before} {other} {after}".strip() for other in others)


def _expand_templates(section: Mapping[str, Sequence[str]]) -> list[Template]:
    templates = []
    for kind, sources in section.items():
        for source in sources:
            templates += Template.expand(kind, source)
    return templates


def _sort_by_specificity(section: Mapping[str, Sequence[str]]) -> list[Template]:
    return sorted(_expand_templates(section), key=lambda template: -template.fixed_words)


def _build_substitutes(groups: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    substitutes: dict[str, dict[str, None]] = defaultdict(dict)
    for group in groups:
        if not isinstance(group, list):
            raise TypeError("word groups are lists of lists")
        for word in group:
            substitutes[tokenize(word)] |= dict.fromkeys(tokenize(other) for other in group if other != word)
    return {word: list(others) for word, others in substitutes.items()}


def _parse_probes(section: Mapping[str, Sequence[str]]) -> Probes:
    if not all(isinstance(phrases, list) for phrases in section.values()):
        raise TypeError("probes are lists of phrases")
    return Probes(
        **{kind: [str(one) if kind == "asides" else tokenize(one) for one in texts] for kind, texts in section.items()}
    )


@lru_cache(maxsize=8)
def _parse_rules(source: str) -> Rules:
    data = tomllib.loads(source)
    if data.get("version") != FORMAT_VERSION:
        raise ValueError(f"it must say `version = {FORMAT_VERSION}`")
    unknown = data.keys() - {"version", "templates", "claims", "aims", "probes", "words", "paper_swaps_opposites"}
    unknown |= {*data.get("claims", ()), *data.get("aims", ())} - set(RELATIONS)
    unknown |= data.get("words", {}).keys() - {"opposites", "swaps"}
    unknown |= data.get("probes", {}).keys() - {"likely", "unlikely", "details", "asides"}
    if unknown:
        raise ValueError(f"unknown key(s) {', '.join(sorted(unknown))}")
    words = data.get("words", {})
    return Rules(
        templates=_sort_by_specificity(data.get("templates", {})),
        claims=_sort_by_specificity(data.get("claims", {})),
        aims=_expand_templates(data.get("aims", {})),
        opposites=_build_substitutes(words.get("opposites", [])),
        swaps=_build_substitutes(words.get("swaps", [])),
        paper_swaps_opposites=bool(data.get("paper_swaps_opposites")),
        probes=_parse_probes(data.get("probes", {})),
    )


def load_rules(name: str | Path = "esnli") -> Rules:
    """Load a shipped rules file by name, or the user's by path."""
    shipped = SHIPPED_DIRECTORY / f"{name}.toml"
    path = shipped if shipped.is_file() else Path(name)
    try:
        return _parse_rules(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot use the rules {name}: {describe_error(error)}") from error
