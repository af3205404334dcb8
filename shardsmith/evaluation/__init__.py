"""Scores a model's predictions against the labels of a split, and turns confident disagreements into suspects."""
