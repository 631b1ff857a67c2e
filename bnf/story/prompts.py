"""The default writer's prompt format, as token ids. `bnf.title.paper_writer` has the paper's."""

from bnf.runtime.tokens import Vocabulary
from bnf.title.model import TitlePrompts
from bnf.title.paper_writer import KeywordPrompts

BEATS = "Hero Wish Problem Attempt Setback Feeling Help Turn Effort Climax Result Ending".split()
_BEATS_BY_PRIORITY = "Hero Ending Problem Climax Turn Wish Attempt Setback Help Effort Result Feeling".split()


def list_beats(item_count: int) -> list[str]:
    """Return the story beat of each storyline item. Given these, a small model keeps to one problem and solves it.

    A short storyline has the beats of highest priority, and a long one has numbered steps before its climax.
    """
    beats = [beat for beat in BEATS if beat in _BEATS_BY_PRIORITY[:item_count]]
    steps = [f"Step {number + 1}" for number in range(item_count - len(BEATS))]
    climax = beats.index("Climax") if steps else 0
    return beats[:climax] + steps + beats[climax:]


class OutlinePrompts(TitlePrompts):
    """The default writer's prompt format. The genre line is optional.

    Title: The Broken Lighthouse
    Genre: adventure
    Outline in 5 steps:
    Hero: Nora is a young lighthouse keeper
    ...
    Story:
    Hero: Nora was a young lighthouse keeper who lived on a rocky island.
    ...
    """

    def encode_storyline_prompt(self, title: str, genre: str | None, item_count: int) -> list[int]:
        """Encode the request for a storyline of `item_count` items."""
        genre_line = self.encode_line(genre, "Genre:") if genre else []
        return self.encode_title(title) + genre_line + self.encode_line(f"in {item_count} steps:", "Outline")

    def encode_storyline(self, items: tuple[str, ...]) -> list[int]:
        """Encode a storyline as the model writes it."""
        lines = zip(items, list_beats(len(items)), strict=True)
        return [token for item, beat in lines for token in self.encode_line(item, f"{beat}:")]

    def encode_story_prefix(self) -> list[int]:
        """Encode the separator between the storyline and the story."""
        return [*self.vocabulary.encode_ids("Story:"), self.newline]

    def encode_cue(self, storyline: tuple[str, ...], index: int) -> list[int]:
        """Encode the label of sentence `index`, which is its beat."""
        return self.vocabulary.encode_ids(f"{list_beats(len(storyline))[index]}:")


type Prompts = OutlinePrompts | KeywordPrompts


def create_prompts(kind: str, vocabulary: Vocabulary) -> Prompts:
    """Return the prompt format of the tuned writer `kind`."""
    return KeywordPrompts(vocabulary) if kind == "paper" else OutlinePrompts(vocabulary)
