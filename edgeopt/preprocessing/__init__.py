"""How pixels become a model's input: the evidence, the choice, and folding it into the file."""
