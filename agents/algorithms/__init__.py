"""One file for each algorithm: how it acts, and its loss."""
