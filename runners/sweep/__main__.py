"""The sweep command: `qcade sweep --help`."""

from collections.abc import Sequence

from runners.cli.wrapper import command, run_command
from runners.sweep.arguments import parse_arguments
from runners.sweep.isolation import start_backend_without_gpu


@command
def main(argv: Sequence[str]) -> int:
    arguments = parse_arguments(argv)
    start_backend_without_gpu(arguments.backend)
    from runners.sweep.sweeping import sweep_command

    return sweep_command(arguments)


if __name__ == "__main__":
    run_command(main)
