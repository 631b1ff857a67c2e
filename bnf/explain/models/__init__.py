"""The models that are audited, and the reversers that write inputs for them."""
