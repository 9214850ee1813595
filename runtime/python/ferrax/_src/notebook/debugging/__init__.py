"""What a trace captured and why it happened, profiles, and the progress of loops."""
