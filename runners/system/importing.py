"""Makes the first import of Keras and its backend quiet and quick, and sets up what other processes import."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterable, Iterator


@contextlib.contextmanager
def native_output_hidden() -> Iterator[None]:
    """TensorFlow prints its first notices from C++, before it reads its own log level."""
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
def collector_spared() -> Iterator[None]:
    """The import makes 400,000 lasting objects. Searching them for garbage nearly doubles a short command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def modules_hidden(names: Iterable[str]) -> Iterator[None]:
    """Inside, importing one of them fails as if it were not installed."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """For the processes that are started inside."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
