"""Computes a wide product, and all that is made of it, on one band of rows at a time.

The scores of attention are far larger than their factors, and than the sums that are taken of them.
Such an array is never stored: a tile makes its rows, works on them in cache, and keeps the sums.
Sums that cannot share a tile, as those of a gradient cannot, make the rows again.
"""
