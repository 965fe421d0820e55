"""The train command: `python -m runners.train --help`."""

import argparse
import os
import sys
from collections.abc import Sequence

from envs.settings import InputError
from runners.arguments import parse_arguments
from runners.training.signals import exit_at_once_on_signals


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    try:
        return _dispatch(parse_arguments(argv))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2


def _dispatch(arguments: argparse.Namespace) -> int:
    # Imported late: Keras reads its backend and thread count once, when it is first imported.
    from runners import machine

    threads = min(arguments.threads or machine.usable_cores(), machine.usable_cores())
    machine.start_backend(arguments.backend, threads, arguments.gpu)
    if arguments.eval:
        from runners.evaluation.command import evaluate_command

        return evaluate_command(arguments, threads)
    from runners.training.command import train_command

    return train_command(arguments, threads)


def run() -> None:
    exit_at_once_on_signals()
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:  # as in `--list | head`
        os._exit(1)
    sys.exit(status)


if __name__ == "__main__":
    run()
