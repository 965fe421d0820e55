"""The commands, and all that touches files, terminals and signals."""
