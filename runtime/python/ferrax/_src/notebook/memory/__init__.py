"""What holds memory, and how to get it back."""
