"""Printing a graph as vector kernels, and the wiring that joins them."""
