"""The order of the stages, from a model as it was read to the bytes that are written."""
