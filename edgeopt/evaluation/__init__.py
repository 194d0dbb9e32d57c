"""How good a model is, and whether what it lost is within the budget."""
