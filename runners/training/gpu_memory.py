"""What a run takes of a GPU, and so whether its frames can stay there."""

import math

from agents import backend
from agents.config import Config
from agents.memory.replay import Replay
from agents.memory.rollout import Rollout
from envs.game import Game
from runners.system.hardware import free_gpu_bytes
from runners.training.network_size import batch_size, network_bytes, torso_pass_bytes

_LIBRARY_BYTES = 1.5e9  # CUDA's context, its kernels and the convolutions' workspace
_SMALLEST_FRAME_BYTES = 1024  # under this, a stack costs no more to send than a call does


def network_gpu_bytes(config: Config) -> int:
    batch = batch_size(config)
    return int(_LIBRARY_BYTES + network_bytes(config, batch)[0] + torso_pass_bytes(config, batch))


def frames_gpu_bytes(config: Config, free_bytes: int) -> int:
    """The most that the device's store takes of a GPU with `free_bytes`. 0 if frames stay on the host."""
    game, settings = config[Game], config.get(Replay) or config.get(Rollout)
    if settings is None or settings.store == "host":
        return 0
    steps = settings.capacity if isinstance(settings, Replay) else settings.length_steps * game.num_envs
    size = steps * game.spec().frame_bytes
    # TensorFlow holds a variable twice while it is made. Its allocator takes powers of two, and gives nothing back.
    taken = 2 * 2 ** math.ceil(math.log2(size))
    fits = game.spec().frame_bytes >= _SMALLEST_FRAME_BYTES and taken + network_gpu_bytes(config) <= free_bytes
    return taken if fits or settings.store == "device" else 0


def uses_device_store(config: Config) -> bool:
    free = free_gpu_bytes(backend.visible_gpus())[:1] if backend.current().gpus() else []
    return frames_gpu_bytes(config, sum(free)) > 0
