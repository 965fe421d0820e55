"""Writes the model card's program that plays one episode: with stock Gymnasium if possible, and else with Qcade."""

import textwrap
from typing import NamedTuple

import gymnasium
from ale_py.registration import rom_id_to_name
from gymnasium import spaces

from agents.config import Config
from envs.atari import Atari
from envs.filters import Filters
from envs.game import Game
from envs.gym import Gym
from envs.literals import literal
from runners.export import files
from runners.export.onnx_copy import INPUT, STATE
from runners.storage.policies import Card


class Runtime(NamedTuple):
    """The code that runs the network without Qcade."""

    module: str
    loading: str
    call: str  # from `observations`, and any `state`, to `outputs` and the next state

    @property
    def example(self) -> str:
        """A snippet that loads the network and calls it once."""
        return f"import {self.module}\n\n{self.loading}\n{self.call}"


def keras_runtime(is_recurrent: bool) -> Runtime:
    # A plain call would give the state back as a tensor, which Keras refuses beside NumPy observations.
    call = "outputs = policy.predict_on_batch(observations)"
    if is_recurrent:
        call = "outputs, state = policy.predict_on_batch([observations, state])"
    return Runtime("keras", f'policy = keras.saving.load_model("{files.POLICY}")', call)


def onnx_runtime(is_recurrent: bool) -> Runtime:
    call = f'(outputs,) = session.run(None, {{"{INPUT}": observations}})'
    if is_recurrent:
        call = f'outputs, state = session.run(None, {{"{INPUT}": observations, "{STATE}": state}})'
    return Runtime("onnxruntime", f'session = onnxruntime.InferenceSession("{files.ONNX}")', call)


def stock_code(config: Config, card: Card, runtime: Runtime, state_size: int) -> str | None:
    """Returns a program that needs no Qcade, or None if stock wrappers cannot give the policy's observations."""
    game = config[Game]
    filters = config.get(Filters)
    env_lines = None
    if isinstance(game, Atari):
        env_lines = _atari_env_lines(game)
    elif isinstance(game, Gym):
        env_lines = _gym_env_lines(game, card)
    if env_lines is None or (filters and filters.chain(training=False)):
        return None
    modules = ["gymnasium as gym", "numpy as np", runtime.module]
    setup = [*env_lines, runtime.loading]
    choosing = [f'observations = observation[None].astype("{game.spec().dtype}")', runtime.call]
    choosing += _action_choice_lines(card, game.spec().masked)
    if state_size:
        setup.append(f'state = np.zeros((1, {state_size}), "float32")')
    if isinstance(game, Atari):
        modules.append("ale_py")
        if game.fire_action() is not None:
            setup.append("lives = None")
            choosing += _fire_lines(game)
    return _program(modules, setup, choosing)


def qcade_code(needs_imports: bool, is_recurrent: bool) -> str:
    """Returns a program that plays one episode through `qcade.load`."""
    options = ", allow_imports=True" if needs_imports else ""
    setup = [f'policy = qcade.load("{files.POLICY}"{options})', "env = policy.make_env()"]
    choosing = 'action = policy.act(observation, info.get("action_mask"))'
    if is_recurrent:
        setup.append("state = policy.initial_state()")
        choosing = 'action, state = policy.act(observation, info.get("action_mask"), state=state)'
    return _program(["qcade"], setup, [choosing])


def _program(modules: list[str], setup: list[str], choosing: list[str]) -> str:
    """Returns a program that imports `modules`, runs `setup`, and plays with the `action` that `choosing` sets."""
    step = [
        *choosing,
        "observation, reward, terminated, truncated, info = env.step(action)",
        "score, done = score + reward, terminated or truncated",
    ]
    lines = [
        *(f"import {module}" for module in sorted(modules)),
        "",
        *setup,
        "(observation, info), score, done = env.reset(), 0, False",
        "while not done:",
        textwrap.indent("\n".join(step), "    "),
        "env.close()",
        "print(score)",
    ]
    return "\n".join(lines)


def _action_choice_lines(card: Card, masked: bool) -> list[str]:
    """Returns the lines that choose `action` from `outputs`, as an evaluation does."""
    if card.output_kind == "actions":
        return ["action = outputs[0]"]
    lines = ["preferences = outputs[0]"]
    if card.output_kind == "logits":
        lines = ["preferences = outputs[0] + np.random.gumbel(size=outputs[0].shape)  # a draw from the softmax"]
    elif card.epsilon:
        lines += [f"if np.random.random() < {card.epsilon:g}:", "    preferences = np.random.random(len(preferences))"]
    if masked:
        lines.append('preferences = np.where(info["action_mask"], preferences, -np.inf)')
    return [*lines, "action = int(preferences.argmax())"]


def _fire_lines(game: Atari) -> list[str]:
    """Returns the lines that press FIRE at the start and after a lost life."""
    return [
        'if lives != info["lives"]:',
        f'    lives, serving_steps = info["lives"], {game.fire_steps()}',
        "if serving_steps:",
        f"    action, serving_steps = {game.fire_action()}, serving_steps - 1",
    ]


def _atari_env_lines(game: Atari) -> list[str] | None:
    """Returns the lines that make the env, or None if Gymnasium's Atari wrappers cannot match its settings."""
    if game.observation != "screen" or not isinstance(game.actions, str) or game.random_start_steps:
        return None
    options: dict[str, object] = {"frameskip": 1, "repeat_action_probability": game.sticky_probability}
    options |= {"max_num_frames_per_episode": game.max_episode_frames, "full_action_space": game.actions == "full"}
    if game.mode is not None:
        options["mode"] = game.mode
    if game.difficulty is not None:
        options["difficulty"] = game.difficulty
    listed = ", ".join(f"{name}={value}" for name, value in options.items())
    screens = f"{game.frame_shape[::-1]}, grayscale_obs=False" if game.colour else str(game.frame_shape[::-1])
    return [
        f'env = gym.make("ALE/{rom_id_to_name(game.game)}-v5", {listed})',
        f"env = gym.wrappers.AtariPreprocessing(env, {game.noop_max}, {game.frame_skip}, {screens})",
        f'env = gym.wrappers.FrameStackObservation(env, {game.history}, padding_type="zero")',
    ]


def _gym_env_lines(game: Gym, card: Card) -> list[str] | None:
    """Returns the lines that make the env, or None unless it is one of Gymnasium's own and gives plain numbers."""
    entry = gymnasium.registry.get(game.game)
    spec = game.spec()
    is_stock = entry is not None and str(entry.entry_point).startswith("gymnasium.") and not game.wrappers
    is_plain = (game.frame_skip, spec.history) == (1, 1) and not (spec.picture or spec.is_image)
    if not (is_stock and is_plain and isinstance(game.action_space(), spaces.Box | spaces.Discrete)):
        return None
    options = (card.bindings.get("Gym.kwargs") or {}) | {"max_episode_steps": game.cap_steps}
    lines = [f'env = gym.make("{game.game}", **{literal(options)})']
    with game.make() as env:
        if not isinstance(env.observation_space, spaces.Box):
            lines.append("env = gym.wrappers.FlattenObservation(env)  # whole numbers become one-hot")
    return lines
