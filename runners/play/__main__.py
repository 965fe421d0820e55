"""The play command: `qcade play --help`."""

import argparse
from collections.abc import Sequence

from envs.settings import InputError
from runners.cli.parser import ALLOW_IMPORTS, Parser, number
from runners.cli.wrapper import command, run_command
from runners.system import startup

_EXAMPLES = """examples:
  qcade play --game=pong
  qcade play --game=pong --checkpoint=examples/pong_ddqn.keras     with that policy's Q-values, and its protocol
  qcade play --gin_file=fast --game=breakout --record=demos        for Replay.demonstrations = 'demos'"""


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(
        prog="qcade play",
        description="Play by keyboard, under an agent's protocol.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add("--game", help="an Atari game, or a Gymnasium id with discrete actions")
    add("--gin_file", action="append", default=[], metavar="FILE", help="play under this config's protocol; repeatable")
    add("--gin_param", "--gin_bindings", action="append", default=[], metavar="'A.b = 1'", help="a binding; repeatable")
    add("--checkpoint", metavar="POLICY", help="show its outputs: a policy file, a run folder, or hf://owner/name")
    add("--record", metavar="FOLDER", help="keep the games there, beside any earlier ones")
    add("--episodes", type=number(1, 100_000), metavar="N", help="stop after this many games; default: at Escape")
    add("--speed", type=number(0.01, whole=False), default=1, metavar="X", help="default: 1, real time")
    add("--seed", help="repeat the same starts; default: new ones each time")
    add("--allow_imports", action="store_true", help=ALLOW_IMPORTS)
    add("--backend", help="tensorflow or jax; default: KERAS_BACKEND, else tensorflow")
    add("--threads", type=number(1, 1024), default=1, metavar="N", help="most threads to use; default: 1")
    parser.set_defaults(agent=None, steps=None)
    arguments = parser.parse(argv)
    if not (arguments.game or arguments.gin_file or arguments.checkpoint):
        raise InputError("Say what to play, as in --game=pong.")
    return arguments


@command
def main(argv: Sequence[str]) -> int:
    arguments = _parse(argv)
    startup.require_extra("play", "pygame", "qcade play")
    startup.start_backend(arguments.backend, arguments.threads)
    from runners.play.keyboard_play import play_command

    return play_command(arguments)


if __name__ == "__main__":
    run_command(main)
