"""Step 5, the inconsistency check: by templates, by a fine-tuned NLI model or by a chat model."""
