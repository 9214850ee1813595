"""Run-time checks whose failures are values."""
