"""Training from the command line: flags in, exit status out."""

import argparse
import os
import sys
from pathlib import Path

from envs.errors import Failure
from runners.cli.parser import shell_command
from runners.config.command_line import overrides
from runners.config.gin_files import read_gin_files
from runners.config.render import catalogue
from runners.storage.atomic import WriteFailed
from runners.system.paths import shown
from runners.training.checks import check_command
from runners.training.finding import find_request, read_source
from runners.training.launch import LaunchOptions, Result, launch_request
from runners.training.request import make_request


def train_command(arguments: argparse.Namespace, threads: int) -> int:
    if arguments.list:
        read_gin_files(arguments.gin_file)  # their imports may register more
        print("\n".join(catalogue()))
        return 0
    run_dir = Path(arguments.run_dir).expanduser() if arguments.run_dir else None
    files = read_source(arguments.gin_file, run_dir, overrides(arguments), allow_imports=arguments.allow_imports)
    if arguments.check:
        return check_command(make_request(files, overrides(arguments)).config, arguments.eager)
    options = LaunchOptions(
        threads=threads,
        fresh=arguments.fresh,
        dry_run=arguments.dry_run,
        eager=arguments.eager,
        allow_imports=arguments.allow_imports,
        allow_changed_code=arguments.allow_changed_code,
        ray_address=arguments.ray_address,
        own_process=True,
    )
    request = find_request(files, overrides(arguments), run_dir, arguments.fresh)
    try:
        result = launch_request(request, options)
    except WriteFailed as error:
        raise Failure(
            f"writing to {request.run_dir} failed: {error}. The last checkpoint is whole. "
            "Mend the cause, then run the same command to continue."
        ) from None
    if not arguments.dry_run:
        print(_closing_lines(result, arguments.backend))
    return 128 + result.signal if result.signal and result.status == "stopped" else 0


def _closing_lines(result: Result, backend: str | None) -> str:
    """Returns how the launch ended, and the commands to run next."""
    score = "" if result.recent_score is None else f", with a recent training score of {result.recent_score:.1f}"
    again = " Run the same command to continue." if result.status == "stopped" else ""
    # `make train` never activates its environment, so a bare `python` might be another one.
    python, tensorboard = (_program(name) for name in (Path(sys.executable).name, "tensorboard"))
    flags = [f"--run_dir={result.run_dir}", "--eval"]
    if backend:
        flags.append(f"--backend={backend}")
    return (
        f"{'Finished' if result.status == 'finished' else 'Saved and stopped'} at step {result.step:,}{score}.{again}\n"
        f"Score it and record a video:  {shell_command(python, '-m', 'runners.train', *flags)}\n"
        f"See its curves:               {shell_command(tensorboard, '--logdir', result.run_dir)}"
    )


def _program(name: str) -> str | Path:
    """Returns how to call a program of this Python's environment from the user's shell."""
    folder = Path(sys.executable).parent
    if str(folder) in os.get_exec_path() or not (folder / name).exists():
        return name
    return shown(folder / name)
