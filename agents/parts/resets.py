"""Shrink and perturb (Ash and Adams 2020), as D'Oro et al. 2023 use it: a worn network regains its plasticity."""

import contextlib
import dataclasses
import random
from collections.abc import Callable, Iterator

import keras

from agents.networks.builder import Builder
from agents.networks.nesting import weighted_layers


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """A trained model, and how to draw another like it."""

    model: keras.Model
    build: Callable[[Builder], keras.Model]
    is_encoder: bool = False  # as a whole; otherwise only its torso is, if it has one

    def reset(self, builder: Builder, kept_share: float) -> None:
        """The encoder keeps a share of its weights, and the rest is drawn anew. Frozen layers stay as they are."""
        encoder = self.model if self.is_encoder else builder.has_encoder(self.model) and builder.encoder(self.model)
        kept = weighted_layers(encoder) if encoder else []
        drawn = self.build(dataclasses.replace(builder))  # a copy, so that `builder` does not hold on to it
        for layer, fresh in zip(weighted_layers(self.model), weighted_layers(drawn), strict=True):
            share = kept_share if layer in kept else 0
            for old, new in zip(layer.weights, fresh.weights, strict=True) if layer.trainable else ():
                old.assign(share * old + (1 - share) * new)


@contextlib.contextmanager
def seeded_initializers(seed: int | str) -> Iterator[None]:
    """Keras seeds initializers and dropout from Python's generator, which is put back for its other users."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)
