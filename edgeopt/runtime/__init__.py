"""Runs a graph in LiteRT, to measure it."""
