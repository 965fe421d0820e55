"""Shrink and perturb (Ash and Adams 2020), as D'Oro et al. 2023 use it: a trained network regains its plasticity."""

import contextlib
import dataclasses
import random
from collections.abc import Iterator

import keras

from agents.clock import Clock, Resets
from agents.networks.builder import Builder
from agents.networks.nesting import weighted_layers
from agents.parts.model_registry import ModelRegistry, TrainedModel
from agents.progress import Entry, ProgressEntries


class Resetter:
    """Resets an agent's trained models and their optimizers, at the steps that the settings `Resets` give."""

    def __init__(
        self, registry: ModelRegistry, builder: Builder, clock: Clock, seed: int, entries: ProgressEntries
    ) -> None:
        self._registry = registry
        self._builder = builder
        self._clock = clock
        self._seed = seed
        self._last_reset_step: Entry[int | None] = entries.declare("reset_step", None)

    def reset_if_due(self, step: int) -> bool:
        """Makes the reset that has come due by `step`, if there is one. Returns whether there was."""
        due_step = self._clock.last_reset_step(step)
        if due_step <= (self._last_reset_step.value or 0):
            return False
        self._last_reset_step.value = due_step
        with seeded_initializers(f"{self._seed} reset {due_step}"):
            for trained in self._registry.trained:
                self._shrink_and_perturb(trained)
        for update in self._registry.updates.values():
            update.restart()
        return True

    def _shrink_and_perturb(self, trained: TrainedModel) -> None:
        """Blends the encoder's weights with new ones, and replaces the others. Frozen layers stay as they are."""
        encoder_layers = self._encoder_layers(trained)
        fresh_model = trained.build(dataclasses.replace(self._builder))  # a builder holds on to all that it made
        for layer, fresh_layer in zip(weighted_layers(trained.model), weighted_layers(fresh_model), strict=True):
            if not layer.trainable:
                continue
            kept_share = self._clock.config[Resets].kept_share if layer in encoder_layers else 0
            for old, new in zip(layer.weights, fresh_layer.weights, strict=True):
                old.assign(kept_share * old + (1 - kept_share) * new)

    def _encoder_layers(self, trained: TrainedModel) -> list[keras.Layer]:
        if trained.is_encoder:
            return weighted_layers(trained.model)
        if self._builder.has_encoder(trained.model):
            return weighted_layers(self._builder.encoder(trained.model))
        return []


@contextlib.contextmanager
def seeded_initializers(seed: int | str) -> Iterator[None]:
    """Seeds Python's generator, from which Keras seeds initializers and dropout, and puts it back afterwards."""
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)
