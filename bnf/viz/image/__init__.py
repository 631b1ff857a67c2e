"""Image checks and repairs as `sentences`, derived `images`, the tab's `view`, and a `contact_sheet`."""
