"""The words modality: an inverse that recovers the intended word for each word of an English text."""

from bnf.injection.words.diagnosis import Correction, WordDiagnosis
from bnf.injection.words.inverse import TEXT_BATCH_SIZE
from bnf.injection.words.kept_words import KeptWords
from bnf.injection.words.modality import Words
from bnf.injection.words.training import Example, WordTrainingSet

__all__ = ["TEXT_BATCH_SIZE", "Correction", "Example", "KeptWords", "WordDiagnosis", "WordTrainingSet", "Words"]
