"""Linear algebra on stacks of matrices, which lie along the last two axes."""
