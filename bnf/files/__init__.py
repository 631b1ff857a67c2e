"""The table reader, the image reader and atomic output."""
