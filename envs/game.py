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
    """A game and its protocol: all that is needed to build an Env."""

    game: str
    num_envs: int
    frame_skip: int

    def spec(self) -> Spec:
        raise NotImplementedError

    def action_space(self) -> spaces.Space:
        """The env's own."""
        return spaces.Discrete(self.spec().num_actions)

    def translator(self) -> Actions:
        """Between an agent's actions and those of `action_space`."""
        return actions_for(self.action_space(), joint=not self.spec().continuous)

    def reads_otherwise_at(self, revision: int) -> bool:
        """Whether a file of that Gym.revision holds or expects other observations than this game gives."""
        return False

    def check(self) -> None:
        """Tries the game before a new run, and refuses one that breaks its interface."""

    def workers(self, num_envs: int) -> int:
        """The processes in which that many envs are stepped."""
        return 0

    def opening_seconds(self, threads: int) -> float:
        """To build and start all its envs, where that is known to be slow."""
        return 0

    def screen_shape(self) -> tuple[int, ...]:
        """The shape of the frames that filters get."""
        raise NotImplementedError

    def build(self, num_envs: int, filters: Sequence[Filter] = (), threads: int = 1, film: bool = False) -> Env:
        """With `film`, the simulator also gives colour pictures of env 0."""
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError
