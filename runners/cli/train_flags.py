"""The flags of runners.train."""

import argparse
from collections.abc import Sequence

from envs.settings import InputError
from runners.cli.parser import ALLOW_IMPORTS, Parser, number

COMMANDS = {
    "train": "train an agent, or score one with --eval; the flags below, which need no command",
    "sweep": "train over many games, seeds and settings, or search for the best",
    "report": "compare runs on one page, with tables and figures",
    "export": "write a policy, its ONNX copy, a video and a model card; --push uploads them",
    "play": "play a game by keyboard, and record it",
}
_DESCRIPTION = (
    "Train a deep RL agent on Atari or any Gymnasium env, or evaluate one.\n\n"
    "commands (each has its own --help, and is also `python -m runners.COMMAND`):\n"
    + "\n".join(f"  qcade {name:<8}{summary}" for name, summary in COMMANDS.items())
)
_EXAMPLES = """examples:
  qcade --gin_file=gin/pong_ddqn.gin            train; run it again to continue
  qcade --gin_file=gin/pong_ddqn.gin --eval     score it and record a video
  qcade --gin_file=fast --game=breakout --agent=qr_dqn --steps=1e6
  qcade --eval --checkpoint=examples/pong_ddqn.keras"""
_EVAL_ONLY = ("episodes", "checkpoint", "no_video", "video_minutes", "speed", "saliency", "record")
_TRAIN_ONLY = ("fresh", "dry_run", "check", "ray_address")


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Returns the flags, and refuses those that do not go together."""
    parser = Parser(
        prog="qcade",
        usage="qcade [flags]  |  qcade COMMAND [flags]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    add = parser.add_argument_group("what to train").add_argument
    add("--gin_file", action="append", default=[], metavar="FILE", help="a config, or a shipped one's name; repeatable")
    add("--gin_param", "--gin_bindings", action="append", default=[], metavar="'A.b = 1'", help="a binding; repeatable")
    add("--game", help="an Atari game or a Gymnasium id")
    add("--agent", help="a name in the registry")
    add("--steps", help="steps to train for; a larger number extends a run")
    add("--seed", help="decides everything random")
    add("--run_dir", metavar="FOLDER", help="default: runs/<config name>, plus what the flags changed")
    add = parser.add_argument_group("how to run").add_argument
    add("--fresh", action="store_true", help="move the existing run aside and start again")
    add("--backend", help="tensorflow or jax; default: KERAS_BACKEND, else tensorflow")
    add("--threads", type=number(1, 1024), metavar="N", help="most threads to use; default: every usable core")
    add("--gpu", type=number(-1), metavar="N", help="which GPU to use; -1 for none")
    add("--ray_address", metavar="HOST:PORT", help="the Ray cluster for Ape-X's actors; default: start a local one")
    add("--eager", action="store_true", help="compile nothing, so that a breakpoint can stop inside a loss")
    add("--allow_changed_code", action="store_true", help="continue a run although your own modules changed")
    add("--allow_imports", action="store_true", help=ALLOW_IMPORTS)
    add("--dry_run", action="store_true", help="build everything, print the plan and the config, write nothing")
    add("--check", action="store_true", help="test that the config's agent solves probe tasks and resumes exactly")
    add("--list", action="store_true", help="agents, networks, configs, games and every binding")
    add = parser.add_argument_group("evaluation").add_argument
    add("--eval", action="store_true", help="score a policy and record a video")
    add("--episodes", type=number(1, 100_000), metavar="N", help="whole games in all; default: 10")
    add("--checkpoint", metavar="WHICH", help="latest (default), best, all, or a policy file")
    add("--no_video", action="store_true", help="only score")
    add("--video_minutes", type=number(0.001, whole=False), metavar="M", help="longest video; default: 10")
    add("--watch", action="store_true", help="play live in a window, following a run that is still training")
    add("--speed", type=number(0.01, whole=False), metavar="X", help="how fast --watch plays; default: 1, real time")
    add("--saliency", action="store_true", help="lay what the network attends to over the picture")
    add("--record", metavar="FOLDER", help="keep the games, for Replay.demonstrations")
    arguments = parser.parse(argv)
    for flag in ("run_dir", "record"):
        if getattr(arguments, flag) == "":  # most likely a shell variable that is not set
            raise InputError(f"--{flag} is empty: it needs a folder.")
    arguments.eval |= arguments.watch
    for flag in _TRAIN_ONLY if arguments.eval else _EVAL_ONLY:
        if getattr(arguments, flag):
            raise InputError(f"--{flag} {'does not go with' if arguments.eval else 'needs'} --eval.")
    if arguments.check and arguments.gpu not in (None, -1):
        raise InputError("--check runs on the CPU, since a GPU's kernels do not repeat bit for bit. Drop --gpu.")
    if arguments.speed and not arguments.watch:
        raise InputError("--speed needs --watch.")
    return arguments
