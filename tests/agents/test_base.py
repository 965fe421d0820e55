import contextlib
import copy
import dataclasses

import keras
import numpy as np
import pytest

from agents.algorithms.q_learning import QAgent
from agents.memory.replay import Batch
from agents.registry import AGENTS
from envs.settings import InputError
from runners.training.build import build_trainer
from runners.training.checks import probe_config

HOLDING_AND_NORMALISING = {"Exploration.max_hold_steps": 4, "Gym.normalize_rewards": True}


@pytest.mark.parametrize(
    ("name", "bindings", "keys"),
    [
        ("dqn", HOLDING_AND_NORMALISING, {"target_periods", "reward_scale", "held_actions", "hold_steps_left"}),
        ("ddpg", {"Resets.enabled": True, "Resets.period_steps": 64}, {"target_periods", "noise", "reset_step"}),
        ("td3", {}, {"target_periods", "updates"}),
        ("r2d2", {}, {"target_periods", "state", "ages"}),
    ],
)
def test_checkpoints_hold_qcades_entries_beside_the_users_and_restoring_takes_both_back(name, bindings, keys):
    config = probe_config(name, "qcade/Delay-v0", bindings | {"Experiment.steps": 400})
    with contextlib.closing(build_trainer(config)[0]) as loop:
        loop.start()
        agent = loop.agent
        agent.progress["mine"] = 1
        untrained = copy.deepcopy(agent.state())
        while loop.step < 160:
            loop.iterate()
    agent.progress["mine"] = 2
    later = copy.deepcopy(agent.state())
    assert set(later["progress"]) == {"mine", *keys}
    for state, mine in ((untrained, 1), (later, 2)):
        agent.restore(state)
        np.testing.assert_equal(agent.state(), state)
        assert agent.progress == {"mine": mine}


def test_a_users_counter_cannot_take_the_key_of_one_of_qcades(make_agent):
    agent = make_agent("dqn")
    agent.progress["target_periods"] = 5
    with pytest.raises(InputError, match=r"'target_periods'. Choose another key"):
        agent.state()


class WithOwnEncoder(QAgent):
    def add_parts(self):
        self.encoder = keras.Model(*self.builder.features())
        self.variables["encoder"] = self.encoder.variables

    def loss(self, batch):
        gaps = keras.ops.abs(self.encoder(batch.observations) - self.encoder(batch.observations))
        return super().loss(batch).plus("gap", keras.ops.sum(gaps, axis=1))


def test_a_model_that_is_only_assigned_to_an_attribute_is_augmented(make_agent, monkeypatch):
    monkeypatch.setitem(AGENTS, "dqn", dataclasses.replace(AGENTS["dqn"], agent=WithOwnEncoder))
    agent = make_agent("dqn", {"Augmentation.enabled": True})
    pictures = np.random.default_rng(0).integers(256, size=(1, 4, *agent.spec.observation_shape), dtype=np.uint8)
    ones = np.ones((1, 4), np.float32)
    lesson = agent.learn(Batch(pictures, ones.astype(np.int32), ones, ones, pictures), 0)
    assert float(lesson.metrics["gap"][0]) > 0
