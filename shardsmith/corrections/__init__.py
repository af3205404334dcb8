"""Corrections to a source's labels: the file that holds them, and how each one finds and changes its object."""
