"""Benchmarks of the story writer. `data` holds their model-written inputs, and the model-labelled judgements."""
