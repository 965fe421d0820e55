"""Recurrent networks: against Keras's own cells, from acting to learning, and everywhere that a policy goes."""

import contextlib
import functools
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import keras
import numpy as np
import pytest

import qcade
from agents import backend
from agents.algorithms.r2d2 import RescaledHead, n_step_returns
from agents.memory.replay import Batch, Window
from agents.networks.recurrent import GATES, Recurrent, starting_from, state_size
from agents.values import bootstrap_values
from envs.probes import Recall
from runners.export.__main__ import main as export
from runners.training import checks

RECALL = "qcade/Recall-v0"


class Fickle(Recall):
    """With masks, and cut short now and then."""

    def step(self, action):
        assert self._allowed[action]
        observation, reward, terminated, _, _ = super().step(action)
        return observation, reward, terminated, self.np_random.random() < 0.1, self._info()

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self._info()

    def _info(self):
        self._allowed = np.arange(2) != self.np_random.integers(4)
        return {"action_mask": self._allowed}


gymnasium.register("Fickle-v0", Fickle, kwargs={"delay": 5})


@pytest.mark.parametrize("steps", [5, 40])  # unrolled, and in a loop
@pytest.mark.parametrize("kind", GATES)
def test_sequences_match_keras_cells_and_start_afresh_with_each_episode(kind, steps):
    random, units, width = np.random.default_rng(0), 3, 3 * GATES[kind]
    layer, stock = (
        Recurrent(kind, units, backend.current().scan),
        {"lstm": keras.layers.LSTMCell, "gru": keras.layers.GRUCell}[kind](units, use_bias=False),
    )
    layer.build((None, width))
    stock.build((None, width))
    stock.set_weights([np.eye(width), *layer.get_weights()])
    terms, starts = random.normal(size=(2, steps, width)).astype("f4"), random.random((2, steps)) < 0.2
    state = first = random.normal(size=(2, state_size(kind, units))).astype("f4")
    expected = []
    for time in range(steps):
        output, parts = stock(terms[:, time], np.split(state * ~starts[:, time, None], state.shape[1] // units, axis=1))
        state, expected = np.hstack(parts), [*expected, output]
    with starting_from(layer, keras.ops.array(first), starts.ravel()) as sequences:
        found = layer(terms.reshape(-1, width))
    np.testing.assert_allclose(np.reshape(found, (2, steps, units)), np.stack(expected, axis=1), atol=1e-5)
    np.testing.assert_allclose(sequences.last_state, state, atol=1e-5)


@pytest.mark.parametrize(("agent", "kind"), [("pg", "gru"), ("ppo", "lstm"), ("pqn", "gru"), ("r2d2", "lstm")])
def test_it_remembers(agent, kind):
    assert checks.check_remembers(agent, {"Network.recurrent": kind}) >= 0.9


def test_without_a_recurrent_layer_that_check_fails():
    with pytest.raises(checks.CheckFailed, match="memory probe"):
        checks.check_remembers("ppo")


def test_a_rollout_is_learned_with_the_states_that_acted():
    """At a rate of 0, PPO's ratio is 1 throughout, and it bootstraps from the values that the next step sees."""
    bindings = {"Network.recurrent": "lstm", "Optimizer.learning_rate": 0, "Gym.kwargs": None, "Experiment.steps": 64}
    bindings |= {
        "Rollout.length_steps": 8,
        "Rollout.sequence_steps": 4,
        "Rollout.minibatches": 4,
        "Network.output_gain": 100,
    }
    with contextlib.closing(checks.trained(checks.probe_config("ppo", "Fickle-v0", bindings))) as loop:
        block = next(loop.memory.due_batches(0))
        assert np.abs(loop.agent.learn(block, 0).metrics["approximate_kl"]).max() < 1e-6
        last = block.next_values(block.extras["values"], functools.partial(bootstrap_values, loop.agent))[-1]
        goes_on = ~(block.terminated | block.truncated)[-1]
        seen = loop.agent.act(loop.env.observation, 0).extras["values"]
    np.testing.assert_allclose(last[goes_on], seen[goes_on], atol=1e-4)
    assert block.truncated.any() and goes_on.any()


def test_r2d2s_returns_stop_at_ends_and_its_rescaling_undoes_itself():
    flags = np.array([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]], bool)
    valid = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [1, 1, 0, 0]], bool)  # whole, terminated and truncated
    window = SimpleNamespace(rewards=np.float32([1, 2, 4, 8]) * valid, terminated=flags, valid=keras.ops.array(valid))
    returns = np.asarray(n_step_returns(window, np.full((3, 4), 16, np.float32), 0.5, 3))
    assert returns[valid].tolist() == [5, 8, 12, 16, 2, 2, 6, 10]
    values, head = np.float32([-1e4, -3, 0, 0.01, 8, 1e5]), RescaledHead()
    assert float(head.rescaled(values)[4]) == pytest.approx(2.008)
    np.testing.assert_allclose(head.q_values(head.rescaled(values)[:, None]), values, rtol=1e-4)


def test_r2d2s_errors_are_those_of_the_values_that_acted():
    """With the weights held still, stored states and burn-in must give the very Q-values of acting."""
    bindings = {"Optimizer.learning_rate": 0, "Gym.kwargs": None, "Experiment.steps": 8, "Replay.n_step": 1}
    bindings["Replay.prioritized"] = False  # or sequences with nothing to learn would not come up
    with contextlib.closing(checks.trained(checks.probe_config("r2d2", "Fickle-v0", bindings))) as loop:
        agent, acted, honest = loop.agent, [np.full((8, 2), np.nan)], loop.agent.explore
        agent.explore = lambda q, *rest: (acted.append(q), honest(q, *rest))[1]
        while loop.step < 240:
            loop.iterate()
        batch, streams = loop.memory.sample((64,)), loop.memory.streams
        unrolled = np.asarray(agent.head.q_values(agent._unrolled(agent.network, batch, False)))
        assert batch.extras["begins_sequence"].all() and not batch.extras["is_first"].all()
        for sample, index in enumerate(batch.indices):
            env = index // streams.slots
            step = streams.columns["is_start"][env * streams.slots : index].sum()
            for time in np.flatnonzero(batch.window.valid[sample]) if step else ():
                np.testing.assert_allclose(unrolled[sample, time], acted[step + time][env], atol=3e-3)
        errors = np.asarray(agent.loss(keras.tree.map_structure(keras.ops.array, batch, none_is_leaf=False)).errors)
    only_burn_in = (batch.window.valid.sum(axis=1) == 1) & ~batch.extras["is_first"]
    assert only_burn_in.any() and ((errors == 0) == only_burn_in).all()


@pytest.mark.parametrize("agent", ["ppo", "pqn"])
def test_resumes_bit_for_bit(agent):
    checks.check_resumes(agent, {"Network.recurrent": "gru", "Gym.game": "Fickle-v0", "Gym.kwargs": None})


def test_the_state_goes_wherever_the_policy_does(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    config = checks.probe_config("r2d2", RECALL, {"Gym.kwargs": {"delay": 3}, "Gym.normalize_rewards": True})
    Path("a.gin").write_text("".join(f"{name} = {value!r}\n" for name, value in config.bindings().items()))
    cli("--gin_file=a.gin", "--run_dir=run")
    assert "Mean score: 1.00" in cli("--run_dir=run", "--eval", "--saliency", "--episodes=40").out
    assert (
        export(["run", "--out=out", "--no_video"]) == 0 and "[observations, state]" in Path("out/README.md").read_text()
    )
    policy, session = qcade.load("run"), onnxruntime.InferenceSession("out/policy.onnx")
    with policy.make_env() as env:
        for seed in range(6):
            (observation, _), state, done = env.reset(seed=seed), policy.initial_state(), False
            while not done:
                given = [observation[None], state[None]]
                copies = [
                    policy.model(given),
                    session.run(None, dict(zip(("observations", "state"), given, strict=True))),
                ]
                values, (action, state) = (
                    policy.q_values(observation, state=state),
                    policy.act(observation, state=state),
                )
                for outputs in copies:
                    np.testing.assert_allclose(np.hstack(outputs)[0], [*values, *state], atol=1e-4)
                observation, reward, done, _, _ = env.step(action)
            assert reward == 1
    with pytest.raises(qcade.InputError, match="is recurrent: pass state="):
        policy.act(observation)
    plan = cli("--gin_file=a.gin", "--dry_run", "--gin_param=Transfer.policy=run").out
    assert "recurrent_input, recurrent_state" in plan and "fresh" not in plan
    assert "cannot be recurrent" in cli("--gin_file=a.gin", "--gin_param=Replay.warmup_policy=run", status=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["cartpole_ddqn", "Network.recurrent=lstm"], "These can: r2d2, pqn, pg, ppo"),
        (["memory_ppo", "Rollout.sequence_steps=5"], "must divide"),
        (["cartpole_ppo", "Rollout.sequence_steps=4"], "without Network.recurrent"),
        (["memory_r2d2", "Replay.demonstrations=demos"], "hold no recurrent states"),
        (["memory_r2d2", "R2D2.burn_in_steps=23"], "never be learned"),
    ],
)
def test_what_cannot_take_a_state_is_refused(flags, message, cli):
    assert message in cli(f"--gin_file={flags[0]}", f"--gin_param={flags[1]}", status=2).err


def test_r2d2s_double_targets_priorities_and_loss(make_agent, monkeypatch):
    agent = make_agent("r2d2", {"R2D2.window_steps": 3, "R2D2.burn_in_steps": 1, "Replay.n_step": 1})

    def rescaled(values):
        return np.sign(values) * (np.sqrt(np.abs(values) + 1) - 1) + 1e-3 * np.asarray(values)

    # By time and action. The target network's own best action is a decoy at both later times.
    online = np.float32([[9, 9], [1, 0], [0, 2], [5, 4]])
    target = np.float32(rescaled([[0, 0], [0, 0], [99, 4], [8, 99]]))
    outputs = {id(agent.network): online, id(agent.target_network): target}
    monkeypatch.setattr(
        agent, "_unrolled", lambda network, *_, **__: keras.ops.array(outputs[id(network)][None, ..., None])
    )
    no = keras.ops.zeros((1, 3), "bool")
    window = Window(None, keras.ops.array([[0, 0, 1]]), keras.ops.array([[50.0, 5, 29]]), no, no, ~no)
    loss = agent.loss(Batch(*[None] * 5, extras={"window": window, "is_first": np.array([False])}))
    # After the burn-in, the returns are 5 + 0.75 * 4 and 29 + 0.75 * 8. Rescaled, they miss by 1.008 and 3.035.
    np.testing.assert_allclose(loss.errors, [0.9 * 3.035 + 0.1 * (1.008 + 3.035) / 2], atol=1e-4)
    np.testing.assert_allclose(loss.per_sample, [0.5 * (1.008**2 + 3.035**2) / 2], atol=1e-4)


def test_r2d2s_epsilon_suits_a_loss_that_is_a_mean():
    parts = {type(part): part for part in qcade.settings("r2d2")}
    learned_steps = parts[qcade.R2D2].window_steps - parts[qcade.R2D2].burn_in_steps
    assert parts[qcade.Optimizer].epsilon * learned_steps == pytest.approx(1e-3)
