"""Which run a command means."""

import argparse
from pathlib import Path

from envs.settings import InputError
from runners import shipped
from runners.config.command_line import overrides
from runners.config.gin_files import read_gin_files
from runners.config.request import Request, make_request
from runners.storage.folder import RunFolder


def request_from(arguments: argparse.Namespace) -> Request:
    run_dir = Path(arguments.run_dir).expanduser() if arguments.run_dir else None
    if arguments.gin_file:
        files = read_gin_files(arguments.gin_file)
    elif run_dir and (record := RunFolder(run_dir).read_record()):
        files = read_gin_files([RunFolder(run_dir).config])
        files.names = [record["name"]]
    elif arguments.agent:  # its paper's settings; a misspelt name is refused with the bindings
        files = read_gin_files([arguments.agent] if arguments.agent in shipped.CONFIGS else [])
    else:
        raise InputError("Say what to train, as in --gin_file=gin/pong_ddqn.gin. --list shows the shipped configs.")
    return make_request(files, overrides(arguments), run_dir)
