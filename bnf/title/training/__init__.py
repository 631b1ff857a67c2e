"""Training of the title check."""
