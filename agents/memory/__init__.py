"""Where experience waits to be learned from. NumPy only."""
