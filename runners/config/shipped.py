"""The configs and policies that come with Qcade."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent  # installed, or a checkout
CONFIG_FOLDER = ROOT / "gin"

# By name, so that a user's own file in gin/ is still treated as theirs.
_AGENTS = (
    *("dqn", "ddqn", "qr_dqn", "pg", "c51", "rainbow", "munchausen", "pqn", "ppo", "ddpg", "apex"),
    *("drq", "spr", "bbf", "iqn", "btr", "r2d2", "td3"),
)
CONFIGS = (
    *("strong", "fast", "pong_ddqn", "control", "pendulum_sac", "sac"),  # the README's first table
    *_AGENTS,
    *("prioritized_ddqn", "rainbow_data_efficient", "bbf_narrow", "btr_narrow", "mspacman_dqn_110x84", "small"),
    *(f"pong_{agent}" for agent in ("dqn", "qr_dqn", "pg", "rainbow", "pqn", "ppo", "apex", "r2d2")),
    *("cartpole_ddqn", "cartpole_ppo", "mountain_car_ddqn", "pendulum_ddpg"),
    *("mujoco_ppo", "memory_ppo", "memory_r2d2", "retro", "mario"),
)


def find(name: str, folder: str, suffix: str) -> Path | None:
    """The shipped file that `gin/pong_ddqn.gin`, `pong_ddqn.gin` or `pong_ddqn` means."""
    stem = name.replace("\\", "/").removeprefix("./").removeprefix(f"{folder}/").removesuffix(suffix)
    return next((path for path in (ROOT / folder).glob(f"*{suffix}") if path.stem == stem), None)


def is_config(path: Path) -> bool:
    original = CONFIG_FOLDER / path.name
    return path.stem in CONFIGS and original.is_file() and original.read_bytes() == path.read_bytes()
