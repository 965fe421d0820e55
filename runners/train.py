"""The train command: `python -m runners.train --help`."""

import argparse
import runpy
import sys
import traceback
from collections.abc import Sequence

from agents import backend
from envs.settings import InputError, nearest
from runners.arguments import COMMANDS, parse_arguments
from runners.paths import anchored
from runners.training.signals import run_command


@anchored()
def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    try:
        if argv and argv[0].isalpha():
            raise InputError(f"{argv[0]} is not a command.{nearest(argv[0], COMMANDS)} See --help.")
        return _dispatch(parse_arguments(argv))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2


def _dispatch(arguments: argparse.Namespace) -> int:
    # Imported late: Keras reads its backend and thread count once, when it is first imported.
    from runners import machine

    threads = min(arguments.threads or machine.usable_cores(), machine.usable_cores())
    machine.start_backend(arguments.backend, threads, -1 if arguments.check else arguments.gpu)
    from envs.errors import EnvError

    try:
        if arguments.eval:
            from runners.evaluation.command import evaluate_command

            return evaluate_command(arguments, threads)
        from runners.launching.command import train_command

        return train_command(arguments, threads)
    except EnvError as error:
        traceback.print_exception(error.__cause__)
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except Exception as error:
        if not backend.current().is_out_of_memory(error):
            raise
        print(
            "Error: the device ran out of memory. Any checkpoint is whole. Stop other programs on the GPU, or set "
            "Replay.store = 'host'; a new run can also take a smaller batch or network.",
            file=sys.stderr,
        )
        return 1


def run() -> None:
    """`qcade NAME` is `python -m runners.NAME`, and `qcade` with flags alone trains."""
    name = sys.argv.pop(1) if sys.argv[1:] and sys.argv[1] in COMMANDS else "train"
    if name == "train":
        run_command(main)
    runpy.run_module(f"runners.{name}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    run()
