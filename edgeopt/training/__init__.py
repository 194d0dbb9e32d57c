"""Differentiates a graph in TensorFlow: the executor, the loop, its hooks, and distillation."""
