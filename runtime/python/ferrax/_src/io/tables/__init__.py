"""Tables: their storage, their sources, and reading in batches."""
