"""Matrix products and their kin: NumPy's functions, and the kernels and steps that run them."""
