"""Makes the first import of Keras and its backend quiet and quick, and sets up what other processes import."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterable, Iterator


@contextlib.contextmanager
def native_output_hidden() -> Iterator[None]:
    """Discards stderr in the block. TensorFlow prints its first notices from C++, before it reads its log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """Pauses the garbage collector in the block, and exempts every object that exists at its end.

    Importing Keras makes 400,000 lasting objects, and searching them for garbage nearly doubles a short command.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def modules_hidden(names: Iterable[str]) -> Iterator[None]:
    """Makes importing these modules fail in the block, as if they were not installed, unless they are loaded."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Sets environment variables in the block, for the processes that it starts."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
