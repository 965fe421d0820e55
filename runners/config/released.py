"""What older runs and policies mean by their silence on a setting that is newer than they are."""

from collections.abc import Sequence

from runners.config.gin_files import Binding

_OLD_BEHAVIOUR = {
    "Gym.layout": "byte_screens",
    "Gym.revision": 1,
    "Gym.scale_bytes": False,
    "PolicyGradient.policy_as_acted": False,
}
# A config.gin or a policy's card spells out all of a part's settings, as nobody does by hand.
_ALWAYS_SAVED = {
    "Gym": ("game", "kwargs", "num_envs", "frame_skip", "history", "max_episode_steps", "clip_rewards"),
    "PolicyGradient": ("discount", "trace_decay", "entropy_weight", "value_weight", "normalize_advantages"),
    "Experiment": ("seed", "eval_levels"),
}


def implied_by_age(files: Sequence[Binding]) -> list[Binding]:
    """Nothing, unless `files` were saved by an older release."""
    names = {binding.name for binding in files}
    saved = {part for part, fields in _ALWAYS_SAVED.items() if all(f"{part}.{field}" in names for field in fields)}
    if "Gym.wrappers" in names:  # which came with Gym.layout, and unlike it is always saved
        names.add("Gym.layout")
    return [
        Binding(name, value, inherited=True)
        for name, value in _OLD_BEHAVIOUR.items()
        if name not in names and saved >= {name.partition(".")[0], "Experiment"}
    ]


def old_behaviour(saved: Sequence[Binding]) -> list[Binding]:
    """What a run keeps of it, whichever command continues that run."""
    stated = [b for b in saved if b.name in _OLD_BEHAVIOUR and b.value == _OLD_BEHAVIOUR[b.name]]
    return [binding._replace(inherited=True) for binding in (*implied_by_age(saved), *stated)]
