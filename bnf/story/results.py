"""The inputs and results of the story writer."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from bnf import limits
from bnf.errors import InputError
from bnf.story.options import DIVERSITY
from bnf.title.results import NOT_UNDERSTOOD, StoryItr, TitleCheck


@dataclass(frozen=True)
class Sampling:
    """Sampling parameters."""

    seed: int = 0
    diversity: float = DIVERSITY
    """The sampling temperature."""
    top_p: float = 0.9

    def __post_init__(self) -> None:
        limits.validate_seed(self.seed)
        if not 0.1 <= self.diversity <= 1.5:
            raise InputError("Diversity must be between 0.1 and 1.5.")


@dataclass(frozen=True)
class Draft:
    """A partial story: sentence i is written for item i of the storyline."""

    title: str
    storyline: tuple[str, ...] = ()
    sentences: tuple[str, ...] = ()
    genre: str | None = None
    """None leaves it to the title."""
    typed_items: frozenset[int] = frozenset()
    """The indices of the storyline items that a person wrote or changed."""
    originals: dict[int, str] = field(default_factory=dict, hash=False)
    """By index of each sentence that a person wrote or changed, the model's original, which may be empty."""
    is_filtered: bool = False
    """Whether the word filter removed an item or a sentence, or keeps a word of the title out of the story."""

    @property
    def filter_note(self) -> str:
        """The notice for a draft that `is_filtered`, and otherwise an empty string."""
        return "The word filter left out part of this story." if self.is_filtered else ""

    @property
    def user_text(self) -> str:
        """The title, and the items and sentences that a person wrote or changed."""
        items = [self.storyline[index] for index in self.typed_items]
        return " ".join([self.title, *items, *(self.sentences[index] for index in self.originals)])

    @property
    def story(self) -> str:
        """The sentences so far, as one paragraph."""
        return " ".join(filter(None, self.sentences))


@dataclass(frozen=True)
class Story:
    """A finished story, and the check of its title."""

    typed_title: str
    draft: Draft
    seed: int
    check: TitleCheck | None
    """None without BNF."""

    @property
    def title(self) -> str:
        """The title from which the story was written."""
        return self.draft.title

    @property
    def storyline(self) -> list[str]:
        """One item for each sentence."""
        return list(self.draft.storyline)

    @property
    def story(self) -> str:
        """The sentences, as one paragraph."""
        return self.draft.story

    @property
    def note(self) -> str:
        """The notices of the title check and of the word filter, which may be empty."""
        return f"{self.title_note} {self.draft.filter_note}".strip()

    @property
    def title_note(self) -> str:
        """Which words of the title the check changed, and which it kept because it is unsure."""
        if self.check is None:
            return ""
        if not self.check.understood:
            return f"{NOT_UNDERSTOOD} The title was used as typed."
        changes = " and ".join(f"“{word.text}” to “{word.read_as}”" for word in self.check.confident)
        notes = [f"BNF kept “{word.text}”, which may be meant as “{word.read_as}”." for word in self.check.uncertain]
        return " ".join([f"BNF changed {changes}.", *notes] if changes else notes)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `bnf story --json` prints."""
        names = ("title", "storyline", "story", "typed_title", "seed", "note")
        return {name: getattr(self, name) for name in names} | {"genre": self.draft.genre}


@dataclass(frozen=True)
class Comparison:
    """One title's stories without and with the check. If the check changed nothing, they are equal and have no ITR."""

    check: TitleCheck
    without: Story
    with_bnf: Story
    itr_without: StoryItr | None = None
    itr_with: StoryItr | None = None

    def add_itr(self, measure_story: Callable[[TitleCheck, str], StoryItr]) -> Self:
        """Return the finished comparison, with the round trip from each story back to the title."""
        if not self.check.confident:
            return self
        without, with_bnf = (measure_story(self.check, side.story) for side in (self.without, self.with_bnf))
        return replace(self, itr_without=without, itr_with=with_bnf)

    def to_dict(self) -> dict[str, Any]:
        """Return both stories as `Story.to_dict` does, each with its `story_itr` if it has one."""
        sides = {"without": (self.without, self.itr_without), "with": (self.with_bnf, self.itr_with)}
        return {name: story.to_dict() | {"story_itr": itr and asdict(itr)} for name, (story, itr) in sides.items()}
