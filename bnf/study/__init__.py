"""Feedback and user studies: the CSV log, assignment and analysis."""
