"""What the settings of every kind of env have in common."""

from collections.abc import Sequence

from gymnasium import spaces

from envs.actions import Actions, actions_for
from envs.env import Env
from envs.filters import Filter
from envs.protocol import Spec
from envs.settings import Settings

MAX_ENVS = 1024
MAX_FRAME_SIDE = 512
MAX_HISTORY = 32


class Game(Settings):
    """The base of Atari and Gym: the name of a task, and all the settings that are needed to build an Env of it."""

    game: str
    num_envs: int
    frame_skip: int

    def spec(self) -> Spec:
        """Returns the shapes of the observations and actions that an agent gets."""
        raise NotImplementedError

    def action_space(self) -> spaces.Space:
        """Returns the env's own action space, which may differ from what the agent chooses from."""
        return spaces.Discrete(self.spec().num_actions)

    def translator(self) -> Actions:
        """Returns the translator between an agent's actions and those of `action_space`."""
        return actions_for(self.action_space(), joint=not self.spec().continuous)

    def reads_otherwise_at(self, revision: int) -> bool:
        """Returns whether a file of that Gym.revision holds or expects other observations than this game gives."""
        return False

    def check(self) -> None:
        """Tries the env before a new run, and refuses one that breaks its interface."""

    def workers(self, num_envs: int) -> int:
        """Returns the number of worker processes that step `num_envs` envs; 0 if this process steps them."""
        return 0

    def opening_seconds(self, threads: int) -> float:
        """Estimates the time to build and start all its envs. It is 0 unless that is known to be slow."""
        return 0

    def screen_shape(self) -> tuple[int, ...]:
        """Returns the shape of the frames that filters get."""
        raise NotImplementedError

    def build(self, num_envs: int, filters: Sequence[Filter] = (), threads: int = 1, film: bool = False) -> Env:
        """Returns an Env of `num_envs` copies. With `film`, its simulator also gives colour pictures of env 0."""
        raise NotImplementedError

    def describe(self) -> str:
        """Returns one line with the name and the main settings."""
        raise NotImplementedError
