"""Everything between the call of a fused function and its kernels."""
