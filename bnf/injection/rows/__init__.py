"""The modality for the rows of a table."""
