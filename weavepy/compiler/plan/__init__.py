"""Turns a graph into a program: which passes run, in what loop order, on which tiles."""
