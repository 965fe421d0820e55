"""The configs and policies that come with Qcade."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent  # installed, or a checkout
CONFIG_FOLDER = ROOT / "gin"

# The shipped configs, under the headings of --list. They are named here, and not read from the folder, so that a
# user's own file in gin/ is still treated as theirs.
CONFIG_GROUPS = {
    "Start here": ("pong_ddqn", "fast", "strong", "control", "pendulum_sac"),
    "Papers: Q-learning on Atari": (
        *("dqn", "ddqn", "prioritized_ddqn", "c51", "qr_dqn", "iqn"),
        *("rainbow", "munchausen", "btr", "pqn", "r2d2", "apex"),
    ),
    "Papers: Atari in 100,000 steps": ("rainbow_data_efficient", "drq", "spr", "bbf"),
    "Papers: policy gradients and continuous actions": ("pg", "ppo", "mujoco_ppo", "ddpg", "td3", "sac"),
    "Other agents, tuned for Pong": (
        *("pong_dqn", "pong_qr_dqn", "pong_rainbow", "pong_pqn"),
        *("pong_r2d2", "pong_apex", "pong_pg", "pong_ppo"),
    ),
    "More for Atari": ("small", "bbf_narrow", "btr_narrow", "mspacman_dqn_110x84"),
    "Small Gymnasium tasks": (
        *("cartpole_ddqn", "cartpole_ppo", "mountain_car_ddqn"),
        *("pendulum_ddpg", "memory_ppo", "memory_r2d2"),
    ),
    "Other consoles": ("retro", "mario"),
}
CONFIGS = tuple(name for names in CONFIG_GROUPS.values() for name in names)


def find(name: str, folder: str, suffix: str) -> Path | None:
    """Returns the shipped file that `gin/pong_ddqn.gin`, `pong_ddqn.gin` or `pong_ddqn` means, or None."""
    stem = name.replace("\\", "/").removeprefix("./").removeprefix(f"{folder}/").removesuffix(suffix)
    return next((path for path in (ROOT / folder).glob(f"*{suffix}") if path.stem == stem), None)


def is_config(path: Path) -> bool:
    """Returns whether `path` is a shipped config, or an unedited copy of one under the same name."""
    original = CONFIG_FOLDER / path.name
    return path.stem in CONFIGS and original.is_file() and original.read_bytes() == path.read_bytes()
