"""A run, its optimisation loop, and training from tensors."""
