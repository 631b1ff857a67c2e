"""Rendering of an audit: the view in the tab, figures, and the files of its output directory."""
