"""The sweep command: `qcade sweep --help`."""

import sys
from collections.abc import Sequence

from envs.settings import InputError
from runners.paths import anchored
from runners.sweep.arguments import parse_arguments
from runners.training.signals import run_command


@anchored()
def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    try:
        arguments = parse_arguments(argv)
        # Imported late: Keras reads its backend once, when it is first imported.
        from runners.sweep.isolation import start_backend_without_gpu

        start_backend_without_gpu(arguments.backend)
        from runners.sweep.command import sweep_command

        return sweep_command(arguments)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    run_command(main)
