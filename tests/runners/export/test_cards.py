"""Every kind of card, by running its code: on the export's own seed, it must score what the card claims."""

import re
from pathlib import Path

import gymnasium
import keras
import pytest

import qcade

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="the export runs on TensorFlow")
pytest.importorskip("onnxruntime")

GREEDY = {"Exploration.eval_epsilon": 0}
CASES = {
    "masks": ("ddqn", {"Gym.game": "Taxi-v4", **GREEDY}, "gymnasium"),
    "arguments and a cap": (
        "ddqn",
        {"Gym.game": "CliffWalking-v1", "Gym.kwargs": {"is_slippery": True}, "Gym.max_episode_steps": 30, **GREEDY},
        "gymnasium",
    ),
    "continuous": ("sac", {"Gym.game": "Pendulum-v1"}, "gymnasium"),
    "recurrent": ("pqn", {"Gym.game": "Acrobot-v1", "Network.recurrent": "gru", **GREEDY}, "gymnasium"),
    "recurrent and stacked": (
        "ppo",
        {"Gym.game": "Pendulum-v1", "Gym.history": 2, "Gym.frame_skip": 3, "Network.recurrent": "lstm"},
        "qcade",
    ),
    "masks and a wrapper": ("ddqn", {"Gym.game": "Taxi-v4", "Gym.wrappers": ["FlattenObservation"], **GREEDY}, "qcade"),
}


@pytest.fixture
def one_seed(monkeypatch):
    """Every game, in Qcade or in stock Gymnasium, starts alike."""
    reset = gymnasium.wrappers.OrderEnforcing.reset
    monkeypatch.setattr(gymnasium.wrappers.OrderEnforcing, "reset", lambda env, **_: reset(env, seed=5))


@pytest.mark.parametrize(
    ("case", "flags"), [*((case, ()) for case in CASES), ("masks", ["--no_onnx"]), ("recurrent", ["--no_onnx"])]
)
def test_its_code_scores_what_it_claims(case, flags, export, one_seed, monkeypatch):
    agent, bindings, library = CASES[case]
    memory = {"Replay.capacity": 500, "Replay.warmup_steps": 9} if agent in ("ddqn", "sac") else {}
    Path("a.gin").write_text(f"Experiment.agent = {agent!r}\nNetwork.output_gain = 100")
    loop = qcade.build(*qcade.settings("a.gin", bindings | memory))
    qcade.save_policy(loop, "mine.keras")
    loop.close()
    export("mine.keras", "--out=out", "--episodes=1", "--no_video", *flags)
    monkeypatch.chdir("out")
    card = Path("README.md").read_text()
    code = card.split("```python\n")[-1].partition("```")[0]
    exec(code, played := {})
    assert f"import {library}" in code
    assert played["score"] == pytest.approx(float(re.search(r"\*\*(\S+) \+/-", card)[1]), rel=1e-3, abs=0.01)
    assert ("action_mask" in card.partition("This plays")[0].partition("Stock Gym")[0]) == case.startswith("masks")
    cap = {"arguments and a cap": 30, "recurrent": 500, "recurrent and stacked": 67}.get(case, 200)
    assert f"cap {cap} steps" in card and f"| Gym.max_episode_steps | {cap} |" in card
