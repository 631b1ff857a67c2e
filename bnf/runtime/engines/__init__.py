"""Batched generation and scoring, and the engines that run it."""
