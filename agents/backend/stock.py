"""The path that every machine has: Keras's own layers."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from keras import ops

Models = Callable[[], Iterable[Any]]  # asked when tracing begins, so models made after compiling count too


@dataclasses.dataclass
class LayerPath:
    """How layers are computed. `agents.backend.native` has the other way."""

    name: str = "stock"  # as run.json records it, since it decides how numbers round
    note: str = ""  # for the plan

    def wrap(self, function: Callable[..., Any], models: Models) -> Callable[..., Any]:
        """`function`, for compiling, with `models` computed on this path."""
        return function


def gradient_norm(gradients: Sequence[Any]) -> Any:
    """Written as Keras's clipping writes it, so that a compiler works it out once for both."""
    return ops.sqrt(ops.sum([ops.sum(ops.square(gradient)) for gradient in gradients]))
