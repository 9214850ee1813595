"""What is read, saved and sent: weights, Programs, tables, forests and pickles."""
