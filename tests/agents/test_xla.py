"""On a GPU, TensorFlow compiles each update with XLA. XLA on the CPU refuses the same graphs."""

import contextlib

import keras
import numpy as np
import pytest

from agents import backend
from agents.backend.stock import LayerPath
from agents.registry import AGENTS
from runners.config.gin_files import read_gin_files
from runners.training.build import build_trainer
from runners.training.checks import probe_config

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="JAX always compiles with XLA")

SEQUENCES = ("R2D2.", "SPR.window_steps", "Rollout.length_steps")
# Ape-X's learners are the agents that they are made from.
NAMES = [name for name, recipe in AGENTS.items() if not recipe.distributed]
RECURRENT = [name for name in NAMES if AGENTS[name].agent.supports_recurrent and AGENTS[name].recurrent == "none"]


@pytest.mark.parametrize(("name", "recurrent"), [*((n, "auto") for n in NAMES), *((n, "lstm") for n in RECURRENT)])
def test_an_update_compiles_at_the_shipped_sequence_length(name, recurrent, monkeypatch):
    monkeypatch.setattr(backend.current(), "best_path", lambda model: LayerPath(backend.current().XLA))
    monkeypatch.setattr("runners.training.build._RANDOM_PLAY_STEPS", 30)
    shipped = {b.name: b.value for b in read_gin_files([name]).bindings if b.name.startswith(SEQUENCES)}
    small = {"Replay.capacity": 2000, "Replay.batch_size": 4, "Replay.steps_per_update": 4, "Replay.warmup_steps": 16}
    config = probe_config(name, "qcade/Delay-v0", shipped | small | {"Network.recurrent": recurrent})
    with contextlib.closing(build_trainer(config)[0]) as loop:
        loop.start()
        lessons = []
        while not lessons:
            lessons = loop.iterate()[1]
    assert np.isfinite(lessons[0].metrics["loss"]).all()
