"""The seam to TensorFlow or JAX: one module each, with the same names.

`compile_forward(function, variables, eager)` compiles `function(*arrays)`, which may read and write `variables`.
`compile_update(loss, trained, optimizer, others, after, eager)` compiles a run of gradient steps: see `Update`.
`Adam`, `has_fast_3d_convolution()` and `gpus()` say what is fastest there, and on what device.
"""

import importlib
import os
from types import ModuleType

BACKENDS = ("tensorflow", "jax")


def prepare(name: str, threads: int, gpu: int | None = None) -> None:
    """Sets what the libraries read once, when they are imported. A `gpu` of -1 hides them all."""
    os.environ["KERAS_BACKEND"] = name
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(gpu)
    for variable in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS", "NPROC"):  # XLA sizes its pool by the last
        os.environ[variable] = str(threads)
    os.environ["TF_NUM_INTEROP_THREADS"] = str(min(threads, 2))
    defaults = {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    for variable, value in defaults.items():
        os.environ.setdefault(variable, value)


def current() -> ModuleType:
    import keras

    return importlib.import_module(f"agents.backend.{keras.backend.backend()}")
