"""Programs as data: traced, built in the static style, saved and loaded."""
