"""Envs that are stepped in batches. This package knows nothing of Keras, gin or agents."""
