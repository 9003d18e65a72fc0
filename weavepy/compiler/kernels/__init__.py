"""Generates the vector LLVM IR of loop nests."""
