"""Arrays: their class, indexing, and the ways in and out."""
