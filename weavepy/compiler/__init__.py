"""Turns NumPy functions into fused passes on the pool. Everything here is private."""
