"""Building, training and evaluating from Python."""

import collections
import numbers
from pathlib import Path

from agents.config import Config
from envs.game import Game
from envs.settings import InputError, Settings
from runners import machine
from runners.config.request import Request
from runners.config.resolve import config_from_parts
from runners.evaluation.play import Scores
from runners.evaluation.saved import Trial
from runners.launching.launch import Options, Result, launch
from runners.storage.policies import load_policy
from runners.training.assembly import assemble
from runners.training.loop import Loop
from runners.training.plan import check_memory


def build(*settings: Settings, eager: bool = False) -> Loop:
    """A started loop, with `.agent`, `.env`, `.memory`, `.step`, `.iterate()` and `.close()`. It writes no file."""
    config = _config(settings)
    check_memory(config)
    loop, _ = assemble(config, machine.usable_cores(), eager)
    loop.start()
    return loop


def train(
    *settings: Settings, run_dir: str | Path, fresh: bool = False, eager: bool = False, quiet: bool = False
) -> Result:
    """Trains into an ordinary run folder, or continues the run that is there."""
    folder = Path(run_dir).expanduser()
    request = Request(_config(settings), folder.resolve().name, folder)
    return launch(request, Options(machine.usable_cores(), fresh=fresh, eager=eager, quiet=quiet))


def evaluate(
    policy: str | Path, episodes: int = 10, *, video: str | Path | None = None, video_minutes: float = 10
) -> Scores:
    """Scores a policy file, or a run folder's newest policy, and films the first game if `video` names a file."""
    if not (isinstance(episodes, numbers.Real) and episodes >= 1 and float(episodes).is_integer()):
        raise InputError(f"episodes = {episodes!r}: expected a whole number of at least 1.")
    if not (isinstance(video_minutes, numbers.Real) and 0 < video_minutes < float("inf")):
        raise InputError(f"video_minutes = {video_minutes!r}: expected a number above 0.")
    if video is not None and not (isinstance(video, (str, Path)) and Path(video).suffix == ".mp4"):
        raise InputError(f"video = {video!r}: expected the name of an .mp4 file.")
    path = Path(policy).expanduser()
    trial = Trial(load_policy(path / "latest.keras" if path.is_dir() else path, "policy"), (), machine.usable_cores())
    return trial.score(int(episodes), Path(video).expanduser() if video else None, video_minutes)


def _config(settings: tuple[Settings, ...]) -> Config:
    kinds = collections.defaultdict(list)
    for part in settings:
        if not isinstance(part, Settings):
            raise InputError(f"Expected settings, such as Experiment(steps=1000), and got {part!r}.")
        kinds["game" if isinstance(part, Game) else type(part).__name__].append(type(part).__name__)
    for kind, names in kinds.items():
        if len(names) > 1:
            raise InputError(f"A run takes one {kind}, and got {' and '.join(names)}.")
    return config_from_parts(settings)
