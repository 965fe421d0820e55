"""Runs and policies from before Gym.layout existed, which took only large channel-last bytes for pictures."""

import dataclasses
from collections.abc import Sequence

from agents.config import Config
from agents.networks.builder import Network
from envs.gym import Gym
from runners.config.gin_files import Binding

_OLD_LAYOUT = "byte_screens"
# A config.gin and a policy's card both spell out all of these, as nobody does by hand.
_ALWAYS_SAVED = {
    *("Experiment.seed", "Experiment.eval_levels", "Gym.game", "Gym.kwargs", "Gym.num_envs", "Gym.frame_skip"),
    *("Gym.history", "Gym.max_episode_steps", "Gym.clip_rewards"),
}


def implied_by_age(files: Sequence[Binding]) -> list[Binding]:
    """What such a config or card means by its silence."""
    names = {binding.name for binding in files}
    is_old = names >= _ALWAYS_SAVED and not names & {"Gym.wrappers", "Gym.layout"}
    return [Binding("Gym.layout", _OLD_LAYOUT, inherited=True)] * is_old


def keep_reading(saved: Config, requested: Config) -> Config:
    """`requested`, with the observations and the torso of the run that it continues."""
    old, new = saved.get(Gym), requested.get(Gym)
    if not (old and new and old.layout == _OLD_LAYOUT and new.layout == "auto" and old.layout_matters):
        return requested
    parts = requested.parts | {"Gym": dataclasses.replace(new, layout=_OLD_LAYOUT)}
    if saved[Network].torso == "mlp":
        parts["Network"] = dataclasses.replace(requested[Network], torso="mlp")
    return Config((part for name, part in parts.items() if name != "Filters" or name in saved.parts), requested.ignored)
