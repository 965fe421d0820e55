"""Games, stepped in batches. Knows nothing of Keras, gin or agents."""
