"""Scores a picture's exposure and focus, from the thumbnail that inspecting it has decoded."""

import math

import numpy as np

from shardsmith.model.samples import Quality


def quality_of(grey: np.ndarray) -> Quality:
    """The brightness, the contrast and the sharpness of a grey picture.

    Sharpness compares second differences with first ones, so it does not depend on the exposure. It is taken along
    the less sharp of the two axes, which finds a shaken camera too.
    """
    values = grey.astype(np.float64)  # Sums of whole numbers are then exact, and so the same on every machine.
    mean = values.sum() / values.size
    deviation = math.sqrt(max(0, np.vdot(values, values) / values.size - mean**2))
    down, across = values[1:] - values[:-1], values[:, 1:] - values[:, :-1]
    axes = ((down, down[1:] - down[:-1]), (across, across[:, 1:] - across[:, :-1]))
    ratios = [np.vdot(second, second) / energy for first, second in axes if (energy := np.vdot(first, first))]
    sharpness = math.sqrt(min(ratios, default=0)) / 2
    return Quality(*(round(float(score), 4) for score in (mean / 255, deviation / 255, sharpness)))
