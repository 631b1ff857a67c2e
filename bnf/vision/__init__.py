"""The image guard: Back-N-Forth injected into an ImageNet classifier."""
