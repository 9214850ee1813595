"""Displays, debugging and magics. They register hooks, and no other layer imports them."""
