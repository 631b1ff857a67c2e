"""Figures, heatmaps and HTML, made from results. All text that came from a user or a model is escaped here."""
