"""Compiles functions with TensorFlow or JAX. Each has a module, and both define the same names.

`compile_forward(function, variables, eager)` compiles `function(*arrays)`, which may read and write `variables`.
`compile_update(loss, trained, optimizer, others, after, eager, path)` compiles gradient steps: see `Update`.
Both gather any `Stacks` among their arrays from its `Buffer`.
`scan(step, state, inputs)` stacks each `state = step(state, now)`, along the first axis of `inputs`.
`Adam`, `best_path(model)` and `gpus()` say what is fastest there, and on what device.
`is_out_of_memory(error)` says whether `error` means that the device is full.
"""

import contextlib
import importlib
import itertools
import os
from types import ModuleType

from envs.settings import InputError

BACKENDS = ("tensorflow", "jax")
_VISIBLE_GPUS, _THREADS = "CUDA_VISIBLE_DEVICES", "TF_NUM_INTRAOP_THREADS"


def prepare(name: str, threads: int, gpu: int | None = None, keep_users: bool = False) -> None:
    """Sets what the libraries read once, when they start. `gpu` counts among the visible ones; -1 hides them all."""
    os.environ["KERAS_BACKEND"] = name
    if gpu is not None:
        os.environ[_VISIBLE_GPUS] = _device(gpu)
    # XLA sizes its pool by NPROC.
    counts = dict.fromkeys((_THREADS, "OMP_NUM_THREADS", "NPROC"), threads)
    counts["TF_NUM_INTEROP_THREADS"] = min(threads, 2)
    for variable, count in counts.items():
        if not (keep_users and variable in os.environ):
            os.environ[variable] = str(count)
    defaults = {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    for variable, value in defaults.items():
        os.environ.setdefault(variable, value)


def visible_gpus() -> list[str] | None:
    """Returns the devices in CUDA_VISIBLE_DEVICES up to any invalid one, as CUDA reads it, or None if it is unset."""
    if _VISIBLE_GPUS not in os.environ:
        return None
    names = (name.strip() for name in os.environ[_VISIBLE_GPUS].split(","))
    return list(itertools.takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names))


def _device(gpu: int) -> str:
    visible = visible_gpus()
    if gpu < 0 or visible is None:
        return str(gpu)
    if gpu >= len(visible):
        raise InputError(
            f"--gpu={gpu}: there is no such GPU. It counts from 0 among the {len(visible)} that "
            f"{_VISIBLE_GPUS}={os.environ[_VISIBLE_GPUS]} allows."
        )
    return visible[gpu]


def threads() -> int | None:
    """Returns the number of threads that networks compute with, or None if `prepare` did not set it."""
    count = os.environ.get(_THREADS, "")
    return int(count) if count.isdecimal() else None


def ask_for_threads(count: int) -> bool:
    """Tries to make networks compute with `count` threads, and returns whether they now do.

    It may be too late: TensorFlow sizes its pool at its first operation, and JAX on import.
    """
    if count != threads() and current().__name__.endswith("tensorflow"):
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(count)
            os.environ[_THREADS] = str(count)
    return count == threads()


def current() -> ModuleType:
    """Returns the module for Keras's backend."""
    import keras

    return importlib.import_module(f"agents.backend.{keras.backend.backend()}")
