"""The tuned path for TensorFlow on a CPU: C kernels for convolutions, dense layers and Adam, as ops of the graph.

`library` loads them, `ops` gives them gradients, and `fusion` puts them in the place of a model's stock layers.
"""
