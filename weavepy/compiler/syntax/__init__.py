"""A function's statements: where they come from, which variables they use, and new code of them."""
