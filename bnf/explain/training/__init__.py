"""Training the explainer, the ReverseJustifier and the verifier."""
