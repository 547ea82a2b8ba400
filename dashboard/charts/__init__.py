"""The geometry of the charts. Templates draw it, and the stylesheet colours it by class.

Across a chart, positions are percentages, so that it fits any width while its text keeps its size.
"""

from math import floor, log10

COLOURS = 6
"""Classes `c0` to `c5` tell series apart. `c6` is for all the rest."""


def round_step(least: float) -> float:
    """The first of 1, 2, 5, 10, 20 and so on, at any scale, that is no less than `least`."""
    scale = 10.0 ** floor(log10(least))
    return next(scale * factor for factor in (1, 2, 5, 10) if scale * factor >= least)
