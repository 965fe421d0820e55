"""Starts the backend on this machine, and names the extra that is missing."""

import contextlib
import importlib.metadata
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

from agents import backend
from envs.errors import Failure
from envs.settings import InputError, choose
from runners.system import hardware, importing

# Keras and TensorFlow import these if they can, for helpers that Qcade never calls. That is a third of their import.
_OPTIONAL_IMPORTS = {"jax", "matplotlib", "scipy.signal"}
_CUDA_PACKAGES = {"tensorflow": "nvidia-cudnn-cu12", "jax": "jax-cuda12-plugin"}  # that their extras bring


def install_command(extra: str | None = None) -> str:
    """Returns a sentence on how to install Qcade, with `extra` if one is named."""
    return "In Qcade's folder, run: pip install " + (f'".[{extra}]"' if extra else ".")


def require_extra(extra: str, module: str, asked_by: str) -> None:
    """Raises InputError if `module` is missing, saying that `asked_by` needs it and that `extra` brings it."""
    if importlib.util.find_spec(module) is None:
        raise InputError(f"{asked_by} needs {module}, which is not installed. {install_command(extra)}")


def gpu_hint(name: str) -> str | None:
    """Returns advice on why the backend `name` has found no GPU, or None if no GPU is to be expected."""
    if not hardware.has_nvidia_driver() or backend.visible_gpus() == []:
        return None
    found = f"This machine has an NVIDIA driver, but {name} finds no GPU."
    if sys.platform == "win32":
        found += " On Windows, it can do so only inside WSL2."
    if not any(importlib.metadata.distributions(name=_CUDA_PACKAGES[name])):
        return f"{found} {install_command('jax-cuda' if name == 'jax' else 'cuda')}"
    lines = _look_for_gpus(name).stderr.splitlines()
    complaints = [line[:300] for line in lines if re.search("cuda|cudnn|dlopen|dlerror|driver", line, re.IGNORECASE)]
    return "\n  ".join([f"{found} Its CUDA libraries are installed, and loading them says:", *complaints[-6:]])


def usable_gpus(name: str) -> int:
    """Returns how many GPUs the backend `name` finds, without taking any of their memory for this process."""
    return int(_look_for_gpus(name).stdout.strip() or 0) if hardware.has_nvidia_driver() else 0


def _look_for_gpus(name: str) -> subprocess.CompletedProcess[str]:
    """Counts the GPUs in another process. Its stdout has the count, and its stderr the log that this process hid."""
    code = f"from agents.backend import {name}; print(len({name}.gpus()))"
    changes = {"TF_CPP_MIN_LOG_LEVEL": "0", "KERAS_BACKEND": name, "PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.run([sys.executable, "-Pc", code], env=os.environ | changes, capture_output=True, text=True)


def start_backend(name: str | None, threads: int, gpu: int | None = None, own_process: bool = True) -> None:
    """Chooses the backend, its threads and its GPU, and imports Keras. Call it before anything else imports Keras.

    `own_process` is False inside a user's program, where the garbage collector and other modules are left alone.
    """
    name = choose("--backend", name or os.environ.get("KERAS_BACKEND") or "tensorflow", backend.BACKENDS)
    backend.prepare(name, threads, gpu, keep_users=not own_process)
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        with importing.native_output_hidden(), contextlib.ExitStack() as shortcuts:
            if own_process and "keras" not in sys.modules:
                shortcuts.enter_context(importing.garbage_collection_paused())
                shortcuts.enter_context(importing.modules_hidden(_OPTIONAL_IMPORTS - {name}))
            found = backend.current().gpus()
    except ModuleNotFoundError as error:
        advice = install_command("jax" if name == "jax" else None)
        raise InputError(f"--backend={name} needs {error.name}. {advice}") from None
    except Exception as error:  # a library that does not suit another can raise anything as it loads
        cause = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0][:300].rstrip(".")
        raise Failure(
            f"{name} is installed, but fails to load ({cause}). It may not suit another package or this machine. Make "
            f"a new virtual environment. {install_command('jax' if name == 'jax' else None)}"
        ) from error
    if gpu is not None and gpu >= 0 and not found:
        hint = gpu_hint(name)
        raise InputError(f"--gpu={gpu}: {name} finds no such GPU. {hint or 'Leave the flag out to use what there is.'}")
