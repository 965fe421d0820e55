"""Keras networks, put together from a torso, hidden layers and output layers."""
