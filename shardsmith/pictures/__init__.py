"""Draws a sample with its labels: for the report, for `browse` and for a notebook."""
