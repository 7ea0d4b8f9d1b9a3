"""The grids on which small float64 products are exact. Free of torch, so preparation can use them.

A sum of products is exact when its terms lie on one grid and their sizes add up to less than
2**53 grid steps.
"""

CORRELATION_GRID = 2.0**-25  # vectors of length at most 1
WHITENING_GRID = 2.0**-24  # rows of length at most 10: with a correlation, under 2**53 steps
COORDINATE_GRID = 2.0**-26  # vectors of length at most 1: with itself, 2**52 steps
LEAK_GRID = 2.0**-16  # vectors of length at most 1,500: with a coordinate, under 2**53 steps
