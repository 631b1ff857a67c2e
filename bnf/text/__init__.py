"""Words and their spans, the lexicon, language and typing errors. No models."""
