"""The word filter, which screens each generated line and the training stories that have no storyline."""

import re
from functools import cache
from importlib.resources import files

from bnf.text.words import contains_word, split_normalized_words

# Entries of the profanity list that are names, or ordinary words in a story.
_HARMLESS = frozenset(
    "crap damn drunk dummy facial fat god hell hemp jerk kill knob murder oral organ pawn pot rum screw screwed slope "
    "snatch sniper stroke stupid thrust thug ugly vodka vomit vulgar weed weirdo womb "
    "fanny guido len maxi paddy wang willy woody "
    "enlargement fart flange gay hump jerked lesbians pee pollock poop potty prick puss revue rump seaman seamen slave "
    "steamy strip sucked sucking tramp vixen wad "
    "cowgirl cowgirls dong doofus dopey erect homey nappy pasty sandbar snuff tinkle trashy whiz willies".split()
)
# Entries that also have an innocent sense. They are allowed in a story whose author has used them.
_AMBIGUOUS = frozenset(
    "ass asses bimbo breast cock cocks dick dyke dykes gaylord hitler hiv hoare hooker kraut leper lust muff naked "
    "nazi nimrod opium pecker pussy queer reich shag sissy spunk suck teat tit tits toots virgin weiner wench".split()
)
_EXPLICIT = re.compile(
    r"\b(\w*(fuck|shit|cunt)\w*|sex(?!t)\w*|molest\w*|p(a)?edo\w*|masturbat\w*|porn\w*|genital\w*|suicid\w*|self.harm|"
    r"(kill|hang|cut)(ed|ing|ting|s)? (my|him|her|your)self|made love|making love|undress\w*|bra)\b",
    re.IGNORECASE,
)
_ABOUT_POSTING = re.compile(
    r"\b(\w*reddit\w*|no ?sleep|[ru]/\w+|subs?|post(s|ed|ing|er)?|(up|down)vot\w+|threads?|lurk\w*|throwaway|"
    r"comments?|edit(ed)?|updates?|tl;?dr|mods?|links?|imgur|youtube|https?|www|op|lol|part (\d+|one|two|i+)|"
    r"(you|hey|hi|hello) (guys|all|everyone)|y'all|thanks? (you )?(for reading|in advance)|has anyone|any of you|"
    r"feedback|critique|grammar|formatting|trigger warning|true story|(this|my) story|readers?|advice)\b",
    re.IGNORECASE,
)


@cache
def _load_profanity() -> frozenset[str]:
    listed = files("better_profanity").joinpath("profanity_wordlist.txt").read_text(encoding="utf-8")
    return frozenset(listed.lower().splitlines()) - _HARMLESS | _AMBIGUOUS


def is_explicit(text: str, context: str = "") -> bool:
    """Return whether word lists find a slur, swearing, sexual content or self-harm in `text`.

    A word with an innocent sense, such as the name Dick, is allowed if the author's own text `context` has it.
    """
    listed = _load_profanity().intersection(split_normalized_words(text))
    return bool(_EXPLICIT.search(text)) or any(
        word not in _AMBIGUOUS or not contains_word(context, word) for word in listed
    )


def is_about_posting(text: str) -> bool:
    """Greetings, author's notes and sign-offs."""
    return bool(_ABOUT_POSTING.search(text))
