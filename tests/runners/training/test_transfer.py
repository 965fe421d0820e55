import numpy as np
import pytest

from runners.config.gin_files import Binding, read_gin_files
from runners.config.resolve import resolve
from runners.storage.policies import load_policy
from runners.training.build import build_trainer

PONG = "examples/pong_ddqn.keras"


def started(bindings):
    tiny = {"Atari.num_envs": 2, "Replay.batch_size": 4, "Replay.warmup_steps": 20, "Replay.steps_per_update": 2}
    loop, _ = build_trainer(
        resolve(read_gin_files(["small"]).bindings, [Binding(*item) for item in (tiny | bindings).items()])
    )
    loop.start()
    return loop


def test_on_the_same_game_it_starts_as_the_policy():
    loop = started({"Transfer.policy": PONG})
    expected = load_policy(PONG).model(loop.env.observation.array)
    np.testing.assert_allclose(loop.agent.assess(loop.env.observation)[0], expected, atol=1e-3)
    np.testing.assert_equal(loop.agent.target_network.get_weights(), loop.agent.network.get_weights())


def test_on_another_game_the_head_is_fresh_and_frozen_layers_do_not_move():
    bindings = {"Atari.game": "breakout", "Transfer.policy": PONG, "Transfer.frozen_layers": 2}
    loop, source = started(bindings | {"Optimizer.weight_decay": 0.1}), load_policy(PONG).model
    loaded, frozen, fresh = loop.agent.transfer_note.split("; ")
    assert "conv3, hidden1" in loaded and frozen == "frozen conv1, conv2" and "head_value" in fresh
    for _ in range(15):
        loop.iterate()
    for name, is_frozen in (("conv1", True), ("conv2", True), ("conv3", False)):
        before, after = (model.get_layer(name).get_weights()[0] for model in (source, loop.agent.network))
        assert np.array_equal(before, after) == is_frozen


def test_an_expert_plays_the_warm_up():
    loop = started({"Replay.warmup_policy": PONG, "Replay.warmup_steps": 1000})
    for _ in range(300):
        loop.iterate()
    assert loop.memory.streams.columns["rewards"].sum() > 0  # random play is about 12 points down by now


@pytest.mark.parametrize(
    ("binding", "flag", "message"),
    [
        ("Replay.warmup_policy", "--game=breakout", "does not fit breakout: it plays pong"),
        ("Transfer.policy", "--gin_param=Atari.history=2", "it takes observations of (4, 84, 84)"),
        ("Transfer.policy", "--gin_param=Transfer.frozen_layers=9", "leaves nothing to learn"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(binding, flag, message, cli):
    assert message in cli("--gin_file=fast", f"--gin_param={binding}={PONG}", flag, status=2).err
