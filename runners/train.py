"""The train command: `python -m runners.train --help`."""

import runpy
import sys
from collections.abc import Sequence

from agents import backend
from envs.errors import Failure
from envs.settings import InputError, nearest
from runners.cli.train_flags import COMMANDS, parse_arguments
from runners.cli.wrapper import command, run_command
from runners.system import hardware, startup


@command
def main(argv: Sequence[str]) -> int:
    """Starts the backend, then trains or evaluates. Returns the exit status."""
    if argv and argv[0] in ("eval", "evaluate", "watch", "list", "check"):
        raise InputError(f"{argv[0]} is not a command. Did you mean --{argv[0].replace('evaluate', 'eval')}?")
    if argv and argv[0].isalpha():
        raise InputError(f"{argv[0]} is not a command.{nearest(argv[0], COMMANDS)} See --help.")
    arguments = parse_arguments(argv)
    threads = hardware.usable_threads(arguments.threads)
    startup.start_backend(arguments.backend, threads, -1 if arguments.check else arguments.gpu)
    try:
        if arguments.eval:
            from runners.evaluate import evaluate_command

            return evaluate_command(arguments, threads)
        from runners.training.command import train_command

        return train_command(arguments, threads)
    except Exception as error:
        if not backend.current().is_out_of_memory(error):
            raise
        raise Failure(
            "the device ran out of memory. Any checkpoint is whole. Stop other programs on the GPU, or set "
            "Replay.store = 'host'; a new run can also take a smaller batch or network."
        ) from None


def run() -> None:
    """Runs the `qcade` program: `qcade NAME` is `python -m runners.NAME`, and `qcade` with flags alone trains."""
    name = "train"
    if len(sys.argv) > 1 and sys.argv[1] in COMMANDS:
        name = sys.argv.pop(1)
    if name == "train":
        run_command(main)
    runpy.run_module(f"runners.{name}", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    run()
