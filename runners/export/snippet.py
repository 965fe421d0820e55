"""The few lines that play an ONNX copy with stock Gymnasium wrappers, where those can give its observations."""

import gymnasium
from ale_py.registration import rom_id_to_name
from gymnasium import spaces

from agents.config import Config
from envs.atari import Atari
from envs.filters import Filters
from envs.game import Game
from envs.gym import Gym
from runners.export import files
from runners.export.onnx_copy import INPUT, STATE
from runners.storage.policies import Card

_CHOICES = {
    "q_values": "outputs[0].argmax()",
    "logits": "(outputs[0] + np.random.gumbel(size=outputs[0].shape)).argmax()",
    "actions": "outputs[0]",
}


def playing_code(config: Config, card: Card, state_size: int = 0) -> str | None:
    game, filters = config[Game], config.get(Filters)
    making = _atari(game) if isinstance(game, Atari) else _gym(game) if isinstance(game, Gym) else None
    if making is None or (filters and filters.chain(training=False)):
        return None
    serves = isinstance(game, Atari) and game.fire and "FIRE" in card.actions
    serving = [
        '    if lives != (lives := info["lives"]):  # serve',
        f"        action = {card.actions.index('FIRE') if serves else 0}",
    ]
    lines = [
        *["import ale_py"] * isinstance(game, Atari),
        "import gymnasium as gym\nimport numpy as np\nimport onnxruntime\n",
        *making,
        f'session = onnxruntime.InferenceSession("{files.ONNX}")',
        "(observation, info), score, done = env.reset(), 0, False",
        *["lives = None"] * serves,
        *[f'state = np.zeros((1, {state_size}), "float32")'] * bool(state_size),
        "while not done:",
        "    " + onnx_call(f'observation[None].astype("{game.spec().dtype}")', state_size),
        f"    action = {_CHOICES[card.output_kind]}",
        *serving * serves,
        "    observation, reward, terminated, truncated, info = env.step(action)",
        "    score, done = score + reward, terminated or truncated",
        "print(score)",
    ]
    return "\n".join(lines)


def onnx_call(observations: str, state_size: int) -> str:
    if state_size:
        return f'outputs, state = session.run(None, {{"{INPUT}": {observations}, "{STATE}": state}})'
    return f'(outputs,) = session.run(None, {{"{INPUT}": {observations}}})'


def _atari(game: Atari) -> list[str] | None:
    if game.observation != "screen" or not isinstance(game.actions, str):
        return None
    options: dict[str, object] = {"frameskip": 1, "repeat_action_probability": game.sticky_probability}
    options |= {"max_num_frames_per_episode": game.max_episode_frames, "full_action_space": game.actions == "full"}
    options |= {name: value for name in ("mode", "difficulty") if (value := getattr(game, name)) is not None}
    listed = ", ".join(f"{name}={value}" for name, value in options.items())
    return [
        f'env = gym.make("ALE/{rom_id_to_name(game.game)}-v5", {listed})',
        f"env = gym.wrappers.AtariPreprocessing(env, {game.noop_max}, {game.frame_skip}, {game.frame_shape[::-1]})",
        f'env = gym.wrappers.FrameStackObservation(env, {game.history}, padding_type="zero")',
    ]


def _gym(game: Gym) -> list[str] | None:
    """Only Gymnasium's own tasks, as they come."""
    entry, spec, space = gymnasium.registry.get(game.game), game.spec(), game.action_space()
    is_stock = entry and str(entry.entry_point).startswith("gymnasium.") and not (game.kwargs or game.wrappers)
    if not is_stock or (game.frame_skip, spec.history) != (1, 1) or not isinstance(space, spaces.Box | spaces.Discrete):
        return None
    with game.make() as env:
        is_vector = isinstance(env.observation_space, spaces.Box) and spec.picture is None and not spec.is_image
    return [f'env = gym.make("{game.game}")'] if is_vector else None
