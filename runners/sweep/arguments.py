"""The flags of runners.sweep. Nothing heavy is imported here, so --help answers at once."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path

from agents.backend import visible_gpus
from envs.settings import InputError, choose
from runners.cli.parser import ALLOW_IMPORTS, Parser, number
from runners.config.suites import SUITES

MAX_RUNS = 100_000
MAX_TRIALS = 2_000
OWN_STEPS = "own"
_SEARCH_DEFAULTS = {"trials": 20, "finalists": 3, "final_seeds": 3, "no_pruning": False}
_EXAMPLES = """examples:
  qcade sweep --gin_file=fast --agents=dqn,ddqn --games=pong,qbert --seeds=3
  qcade sweep --gin_file=cartpole_ddqn --grid='Replay.n_step = [1, 3, 5]' --seeds=5
  qcade sweep --gin_file=cartpole_ddqn --search='Optimizer.learning_rate = log(1e-5, 1e-2)' --trials=20
  qcade sweep --gin_file=rainbow --suite=atari5 --dry_run --slurm=atari5.sh

Run the same command again to continue. Then: qcade report SWEEP_DIR"""


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(
        prog="qcade sweep",
        description="Train configs x agents x games x seeds x a grid of bindings, or search for the best bindings.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument_group("what to train").add_argument
    add("--gin_file", action="append", default=[], metavar="FILE", help="a config to compare; repeatable")
    add("--agents", type=_names, action="extend", metavar="A,B", help="default: each config's own")
    add("--games", type=_names, action="extend", metavar="A,B", help="Atari games or Gymnasium ids")
    add("--seeds", type=_seeds, metavar="N", help="3 means 0, 1 and 2; or name them, as in 1,5,9 or 3-5")
    add("--steps", type=_steps, metavar="N", help="for each run; more extends them; 'own': the config's, in a suite")
    add("--gin_param", "--gin_bindings", action="append", default=[], metavar="'A.b = 1'", help="a binding; repeatable")
    add("--grid", action="append", default=[], metavar="'A.b = [1, 2]'", help="values to try; repeatable")
    add("--suite", help=f"the games, steps, protocol and seeds of {', '.join(SUITES)}")
    add("--sweep_dir", type=_path, metavar="FOLDER", help="default: sweeps/<config names>")
    add = parser.add_argument_group("to search, in place of a grid").add_argument
    add(
        "--search",
        action="append",
        default=[],
        metavar="'A.b = log(1, 9)'",
        help="or uniform(1, 9) or [1, 9]; repeatable",
    )
    add("--trials", type=number(1, MAX_TRIALS), metavar="N", help="in all; a larger number goes on; default: 20")
    add("--no_pruning", action="store_true", help="let weak trials run to their end")
    add("--finalists", type=number(1, MAX_TRIALS), metavar="N", help="best trials to run again; default: 3")
    add("--final_seeds", type=number(1, MAX_RUNS), metavar="N", help="fresh seeds for each of them; default: 3")
    add = parser.add_argument_group("how to run").add_argument
    add("--jobs", type=number(1), metavar="N", help="most runs at once; default: as many as cores and memory allow")
    add("--threads", type=number(1, 1024), default=1, metavar="N", help="for each run; default: 1")
    add("--memory_gb", type=number(0.1, 10**6, whole=False), metavar="G", help="for each run; default: an estimate")
    add("--gpus", type=_gpus, metavar="0,1", help="the visible GPUs to spread the runs over; -1 for none; default: all")
    add("--backend", help="tensorflow or jax; default: KERAS_BACKEND, else tensorflow")
    add("--allow_changed_code", action="store_true", help="continue runs although your own modules changed")
    add("--allow_imports", action="store_true", help=ALLOW_IMPORTS)
    add("--dry_run", action="store_true", help="check everything, list the runs and what they need, start nothing")
    add = parser.add_argument_group("on a cluster").add_argument
    add("--slurm", type=_path, metavar="FILE", help="with --dry_run: write a Slurm array script")
    add("--ray_address", metavar="HOST:PORT", help="place the runs on this Ray cluster")
    add("--gpus_per_run", type=number(0.001, 1, whole=False), metavar="X", help="1, or on Ray a share such as 0.25")
    arguments = parser.parse(argv)
    _check_together(arguments)
    _check_search(arguments)
    return arguments


def _check_together(arguments: argparse.Namespace) -> None:
    """Refuses flags that contradict each other, or that need another."""
    on_ray = arguments.ray_address is not None
    if not (arguments.gin_file or arguments.agents):
        raise InputError("Say what to train, as in --gin_file=fast --games=pong,qbert --seeds=3. See --help.")
    if arguments.suite is not None:
        choose("--suite", arguments.suite, SUITES)
    if on_ray and not arguments.ray_address.strip():
        raise InputError("--ray_address is empty. Give the head node's, as in --ray_address=10.0.0.1:6379.")
    if arguments.slurm and (on_ray or not arguments.dry_run):
        raise InputError("--slurm only writes a script: it needs --dry_run, and does not go with --ray_address.")
    if arguments.gpus and (on_ray or arguments.slurm):
        raise InputError("--gpus names this machine's GPUs. On a cluster, ask for them with --gpus_per_run.")
    visible = visible_gpus()
    if arguments.gpus and visible is not None and max(arguments.gpus) >= len(visible):
        raise InputError(
            f"--gpus counts from 0 within CUDA_VISIBLE_DEVICES={','.join(visible)}, "
            f"which has no GPU {max(arguments.gpus)}."
        )
    if arguments.gpus_per_run and not (on_ray or arguments.slurm):
        raise InputError("--gpus_per_run needs --ray_address or --slurm. On this machine, name them with --gpus.")
    if arguments.slurm and arguments.gpus_per_run not in (None, 1):
        raise InputError("Slurm lends whole GPUs: say --gpus_per_run=1.")


def _check_search(arguments: argparse.Namespace) -> None:
    """Fills in the defaults of a search, and refuses flags that do not go with one."""
    for flag, default in _SEARCH_DEFAULTS.items():
        if getattr(arguments, flag) and not arguments.search:
            raise InputError(f"--{flag} needs --search, as in --search='Optimizer.learning_rate = log(1e-5, 1e-2)'.")
        if not getattr(arguments, flag):
            setattr(arguments, flag, default)
    if not arguments.search:
        return
    if arguments.grid:
        raise InputError("--grid does not go with --search. Give its values to --search as choices.")
    if len(set(arguments.gin_file)) > 1 or len(set(arguments.agents or ())) > 1:
        raise InputError("A search tunes one config. For agents, use --search='Experiment.agent = [dqn, ddqn]'.")
    if arguments.slurm:
        raise InputError("--slurm does not go with --search, whose runs are not known in advance. Use --ray_address.")


def _steps(text: str) -> float | str:
    return text if text == OWN_STEPS else number(1)(text)


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError("expected names, separated by commas")
    return names


def _gpus(text: str) -> list[int]:
    return [int(number(-1)(name)) for name in _names(text)]


def _seeds(text: str) -> list[int]:
    """Returns the seeds that a count such as "3" stands for, or those in a list such as "1,4-6"."""
    if not re.search(r"[,-]", text):
        return list(range(int(number(1, MAX_RUNS)(text))))
    refusal = f"expected a count such as 3, or seeds such as 1,5,9 or 3-5, got {text!r}"
    seeds: list[int] = []
    for item in _names(text):
        span = re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15}))?", item)
        if not span:
            raise argparse.ArgumentTypeError(refusal)
        first = int(span[1])
        last = int(span[2] or span[1])
        if not 0 <= last - first < MAX_RUNS - len(seeds):
            raise argparse.ArgumentTypeError(refusal)
        seeds += range(first, last + 1)
    return list(dict.fromkeys(seeds))


def _path(text: str) -> Path:
    if not text or not text.isprintable():
        raise argparse.ArgumentTypeError(f"expected a path, got {text!r}")
    return Path(text).expanduser()
