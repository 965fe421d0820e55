"""Computes layers with Keras's own code, which works on every machine."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from keras import ops

Models = Callable[[], Iterable[Any]]  # asked when tracing begins, so models made after compiling count too


@dataclasses.dataclass
class LayerPath:
    """A way to compute layers. This one is Keras's own, and `agents.backend.native` has the other."""

    name: str = "stock"  # as run.json records it, since it decides how numbers round
    note: str = ""  # for the plan

    def wrap(self, function: Callable[..., Any], models: Models) -> Callable[..., Any]:
        """Returns a version of `function` to compile, in which `models` are computed this way."""
        return function


def gradient_norm(gradients: Sequence[Any]) -> Any:
    """Returns the norm of all gradients together, written as Keras's clipping is, so that it is computed only once."""
    return ops.sqrt(ops.sum([ops.sum(ops.square(gradient)) for gradient in gradients]))
