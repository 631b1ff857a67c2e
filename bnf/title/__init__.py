"""The title check: Back-N-Forth injected into a story model, for titles and whole texts."""
