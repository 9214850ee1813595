"""Jaxprs: Programs as Python objects, to read, edit and evaluate."""
