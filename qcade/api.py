"""Building, training and evaluating from Python."""

import collections
import numbers
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from agents import backend
from envs.game import Game
from envs.settings import InputError, Settings
from qcade.policies import Policy
from runners import machine
from runners.config.gin_files import Binding, GinFiles
from runners.config.resolve import bindings_of, resolve
from runners.evaluation.play import Scores
from runners.evaluation.saved import Trial
from runners.launching.launch import Options, Result, launch
from runners.paths import anchored, fixed
from runners.requests import find_request
from runners.storage import policies
from runners.training.assembly import allow_policies, assemble
from runners.training.loop import Loop
from runners.training.plan import check_memory


@anchored()
def build(*settings: Settings, eager: bool = False, allow_imports: bool = False) -> Loop:
    """A started loop, with `.agent`, `.env`, `.memory`, `.step`, `.iterate()` and `.close()`. It writes no file."""
    config = resolve(_bindings(settings))
    check_memory(config)
    if allow_imports:
        allow_policies(config)
    loop, _ = assemble(config, machine.usable_cores(), eager)
    loop.start()
    return loop


@anchored()
def train(
    *settings: Settings,
    run_dir: str | Path,
    fresh: bool = False,
    eager: bool = False,
    quiet: bool = False,
    threads: int | None = None,
    on_evaluation: Callable[[int, Scores], object] | None = None,
    allow_imports: bool = False,
) -> Result:
    """Trains into an ordinary run folder, or continues the run that is there.

    `on_evaluation(step, scores)` stops the run by returning True. If it raises, the run is saved first.
    """
    if on_evaluation is not None and not callable(on_evaluation):
        raise InputError(f"on_evaluation = {on_evaluation!r}: expected a function of a step and its scores.")
    raised: list[BaseException] = []

    def ask(step: int, scores: Scores) -> object:
        try:
            return on_evaluation and on_evaluation(step, scores)
        except BaseException as error:  # sys.exit() and KeyboardInterrupt too
            raised.append(error)
            return True

    options = Options(
        _threads(threads), fresh, eager=eager, allow_imports=allow_imports, quiet=quiet, on_evaluation=ask
    )
    files = GinFiles(_bindings(settings), names=[fixed(run_dir).resolve().name], may_load_wrappers=False)
    result = launch(find_request(files, (), Path(run_dir).expanduser(), anew=fresh), options)
    if result.signal not in (None, signal.SIGINT):  # the run is saved, so now the signal may do what it was sent for
        sys.stdout.flush()
        signal.raise_signal(result.signal)
    if raised:
        raise raised[0]
    return result


@anchored()
def load(run_or_policy: str | Path, *, allow_imports: bool = False) -> Policy:
    """A policy file, an exported folder, "hf://owner/name", or a run folder's newest policy."""
    return Policy(_saved(run_or_policy, allow_imports))


@anchored()
def evaluate(
    policy: str | Path,
    episodes: int = 10,
    *,
    video: str | Path | None = None,
    video_minutes: float = 10,
    allow_imports: bool = False,
) -> Scores:
    """Scores a policy file, or a run folder's newest policy, and films the first game if `video` names a file."""
    if not (isinstance(episodes, numbers.Real) and episodes >= 1 and float(episodes).is_integer()):
        raise InputError(f"episodes = {episodes!r}: expected a whole number of at least 1.")
    if not (isinstance(video_minutes, numbers.Real) and 0 < video_minutes < float("inf")):
        raise InputError(f"video_minutes = {video_minutes!r}: expected a number above 0.")
    if video is not None and not (isinstance(video, (str, Path)) and Path(video).suffix == ".mp4"):
        raise InputError(f"video = {video!r}: expected the name of an .mp4 file.")
    trial = Trial(_saved(policy, allow_imports), (), machine.usable_cores())
    return trial.score(int(episodes), fixed(video) if video else None, video_minutes)


def _saved(name: str | Path, allow_imports: bool) -> policies.Policy:
    policies.import_parts(name, allow_imports, keep_loaded=True)
    return policies.load_policy(name, "policy", allow_imports)


def _threads(asked: int | None) -> int:
    if asked is None:
        return machine.usable_cores()
    if not (isinstance(asked, numbers.Integral) and asked >= 1):
        raise InputError(f"threads = {asked!r}: expected a whole number of at least 1.")
    threads = min(int(asked), machine.usable_cores())
    if not backend.ask_for_threads(threads):
        warnings.warn(
            f"The backend has sized its threads already, so threads={asked} applies to the games alone. To size them, "
            "set TF_NUM_INTRAOP_THREADS, and NPROC for JAX, before importing qcade.",
            stacklevel=3,
        )
    return threads


def _bindings(settings: tuple[Settings, ...]) -> list[Binding]:
    kinds = collections.defaultdict(list)
    for part in settings:
        if not isinstance(part, Settings):
            raise InputError(f"Expected settings, such as Experiment(steps=1000), and got {part!r}.")
        kinds["game" if isinstance(part, Game) else type(part).__name__].append(type(part).__name__)
    for kind, names in kinds.items():
        if len(names) > 1:
            raise InputError(f"A run takes one {kind}, and got {' and '.join(names)}.")
    return bindings_of(settings)
