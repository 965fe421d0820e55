"""Building, training and evaluating from Python."""

import collections
import dataclasses
import numbers
import signal
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from agents import backend
from agents.networks.transfer import Transfer
from envs.game import Game
from envs.settings import InputError, Settings
from qcade.policies import Policy
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding, GinFiles
from runners.config.resolve import bindings_of
from runners.config.user_code import UserCode
from runners.diagnosis import Finding, RunLogs, findings_in
from runners.evaluation.play import Scores
from runners.evaluation.policy_evaluator import PolicyEvaluator
from runners.storage import policies
from runners.storage.folder import RunFolder
from runners.storage.tables import TABLES, read_table
from runners.system import hardware
from runners.system.paths import anchored, fixed
from runners.training.build import allow_policies, build_trainer
from runners.training.finding import read_source
from runners.training.launch import LaunchOptions, Result, launch
from runners.training.loop import Loop
from runners.training.memory_estimates import check_memory
from runners.training.request import make_request


@anchored()
def settings(gin_file: str | Path, bindings: Mapping[str, Any] | None = None) -> list[Any]:
    """Returns the settings of a gin file or shipped config, for `train` and `build`. `bindings` have gin's names."""
    if not isinstance(bindings, Mapping | None):
        raise InputError(f"bindings = {bindings!r}: expected a dict, such as {{'Experiment.steps': 2000}}.")
    overrides = [Binding(str(name), value) for name, value in (bindings or {}).items()]
    request = make_request(read_source([gin_file]), overrides)
    effective = request.config.bindings()
    parts = [
        type(part)(**{field: getattr(part, field) for field in part.rules() if f"{name}.{field}" in effective})
        for name, part in request.config.parts.items()
    ]
    return [*parts, request.code] if request.code.imports else parts


@anchored()
def build(*settings: Any, eager: bool = False, allow_imports: bool = False) -> Loop:
    """Returns a started loop, with `.agent`, `.env`, `.memory`, `.step`, `.iterate()` and `.close()`.

    It writes no file.
    """
    config = make_request(_source(settings), ()).config
    if config[Transfer].run:
        raise InputError("Transfer.run needs a run of its own: use train. open_run gives that checkpoint's loop.")
    check_memory(config)
    if allow_imports:
        allow_policies(config)
    loop, _ = build_trainer(config, hardware.usable_cores(), eager)
    loop.start()
    return loop


@anchored()
def train(
    *settings: Any,
    run_dir: str | Path,
    fresh: bool = False,
    eager: bool = False,
    quiet: bool = False,
    threads: int | None = None,
    on_evaluation: Callable[[int, Scores], object] | None = None,
    allow_imports: bool = False,
    allow_changed_code: bool = False,
) -> Result:
    """Trains into an ordinary run folder, or continues the run that is there, which needs no settings.

    `on_evaluation(step, scores)` stops the run by returning True. If it raises, the run is saved first.
    """
    if on_evaluation is not None and not callable(on_evaluation):
        raise InputError(f"on_evaluation = {on_evaluation!r}: expected a function of a step and its scores.")
    raised: list[BaseException] = []

    def ask(step: int, scores: Scores) -> object:
        try:
            return on_evaluation(step, scores) if on_evaluation else False
        except BaseException as error:  # sys.exit() and KeyboardInterrupt too
            raised.append(error)
            return True

    options = LaunchOptions(
        threads=_threads(threads),
        fresh=fresh,
        eager=eager,
        allow_imports=allow_imports,
        allow_changed_code=allow_changed_code,
        quiet=quiet,
        on_evaluation=ask,
    )
    folder = Path(run_dir).expanduser()
    if settings or not RunFolder(folder).read_record():
        files = dataclasses.replace(_source(settings), names=[fixed(folder).resolve().name])
    else:
        files = read_source((), folder, allow_imports=allow_imports, keep_loaded=True)
    result = launch(files, (), folder, options)
    if result.signal not in (None, signal.SIGINT):  # the run is saved, so now the signal may do what it was sent for
        sys.stdout.flush()
        signal.raise_signal(result.signal)
    if raised:
        raise raised[0]
    return result


@anchored()
def load(run_or_policy: str | Path, *, allow_imports: bool = False) -> Policy:
    """Loads a policy from a file, an exported folder or "hf://owner/name", or the newest one of a run folder."""
    return Policy(_saved(run_or_policy, allow_imports))


@anchored()
def evaluate(
    policy: str | Path,
    episodes: int = 10,
    *,
    video: str | Path | None = None,
    video_minutes: float = 10,
    seed: int | None = None,
    allow_imports: bool = False,
) -> Scores:
    """Scores a policy file, or a run folder's newest policy, and films the first game if `video` names a file."""
    if not (isinstance(episodes, numbers.Real) and episodes >= 1 and float(episodes).is_integer()):
        raise InputError(f"episodes = {episodes!r}: expected a whole number of at least 1.")
    if not (isinstance(video_minutes, numbers.Real) and 0 < video_minutes < float("inf")):
        raise InputError(f"video_minutes = {video_minutes!r}: expected a number above 0.")
    if video is not None and not (isinstance(video, (str, Path)) and Path(video).suffix == ".mp4"):
        raise InputError(f"video = {video!r}: expected the name of an .mp4 file.")
    overrides = [] if seed is None else [Binding("Experiment.seed", Experiment.clean("seed", seed))]
    evaluator = PolicyEvaluator(_saved(policy, allow_imports), overrides, hardware.usable_cores())
    return evaluator.score(int(episodes), fixed(video) if video else None, video_minutes)


def curves(run_dir: str | Path) -> dict[str, dict[str, np.ndarray]]:
    """Returns a run's `episodes`, `evaluations` and `metrics`, each as arrays by column. A missing value is NaN."""
    if not policies.is_run(run_dir):
        raise InputError(f"{run_dir} is not the folder of a run.")
    return {name: read_table(fixed(run_dir) / file) for name, file in TABLES.items()}


def diagnose(run_dir: str | Path) -> list[Finding]:
    """Returns the signs in a run's logs that it is not learning, each with a `name` and a `message`."""
    if not policies.is_run(run_dir):
        raise InputError(f"{run_dir} is not the folder of a run.")
    return findings_in(RunLogs.read(fixed(run_dir)))


def _saved(name: str | Path, allow_imports: bool) -> policies.SavedPolicy:
    policies.import_parts(name, allow_imports, keep_loaded=True)
    return policies.load_policy(name, "policy", allow_imports)


def _threads(asked: int | None) -> int:
    if asked is None:
        return hardware.usable_cores()
    if not (isinstance(asked, numbers.Integral) and asked >= 1):
        raise InputError(f"threads = {asked!r}: expected a whole number of at least 1.")
    threads = hardware.usable_threads(int(asked))
    if not backend.ask_for_threads(threads):
        warnings.warn(
            f"The backend has sized its threads already, so threads={asked} applies to the games alone. To size them, "
            "set TF_NUM_INTRAOP_THREADS, and NPROC for JAX, before importing qcade.",
            stacklevel=3,
        )
    return threads


def _source(given: tuple[Any, ...]) -> GinFiles:
    """Returns settings objects as if a gin file had bound them."""
    code = next((item for item in given if isinstance(item, UserCode)), UserCode())  # from `settings`
    parts = [item for item in given if item is not code]
    kinds = collections.defaultdict(list)
    for part in parts:
        if not isinstance(part, Settings):
            raise InputError(f"Expected settings, such as Experiment(steps=1000), and got {part!r}.")
        kinds["game" if isinstance(part, Game) else type(part).__name__].append(type(part).__name__)
    for kind, names in kinds.items():
        if len(names) > 1:
            raise InputError(f"A run takes one {kind}, and got {' and '.join(names)}.")
    return GinFiles(bindings_of(parts), code, may_load_wrappers=False)
