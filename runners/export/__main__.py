"""The export command: `qcade export --help`."""

import argparse
from collections.abc import Sequence

from envs.settings import InputError
from runners.cli.parser import ALLOW_IMPORTS, Parser, number
from runners.cli.wrapper import command, run_command
from runners.system import hardware, startup

_EXAMPLES = """examples:
  qcade export runs/pong_ddqn --out=pong
  qcade export runs/pong_ddqn --checkpoint=best --episodes=30 --out=pong --push=owner/pong"""


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(
        prog="qcade export",
        description="Write a policy, a checked ONNX copy, its config, a video and a model card.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add("source", metavar="RUN_OR_POLICY", help="a run folder, a policy file, or hf://owner/name")
    add("--out", required=True, metavar="FOLDER", help="a new or empty folder, or an earlier export")
    add("--checkpoint", choices=("latest", "best"), help="which policy of a run; default: latest")
    add("--episodes", type=number(1, 100_000), default=10, metavar="N", help="games for the score; default: 10")
    add("--video_minutes", type=number(0.001, whole=False), default=10, metavar="M", help="longest video; default: 10")
    add("--no_video", action="store_true", help="leave the video out")
    add("--no_onnx", action="store_true", help="leave the ONNX copy out; only that needs TensorFlow")
    add("--push", metavar="OWNER/NAME", help="upload the folder to the Hugging Face Hub")
    add("--private", action="store_true", help="create a private repository, and refuse a public one")
    add("--allow_imports", action="store_true", help=ALLOW_IMPORTS)
    add("--threads", type=number(1, 1024), metavar="N", help="most threads to use; default: every usable core")
    arguments = parser.parse(argv)
    if arguments.private and arguments.push is None:
        raise InputError("--private needs --push.")
    return arguments


@command
def main(argv: Sequence[str]) -> int:
    arguments = _parse(argv)
    if not arguments.no_onnx:
        for module in ("onnx", "onnxruntime", "tf2onnx"):
            startup.require_extra("export", module, "qcade export")
    threads = hardware.usable_threads(arguments.threads)
    # Any policy loads on either backend. A GPU would round to TF32, and then differ from onnxruntime.
    startup.start_backend(None if arguments.no_onnx else "tensorflow", threads, gpu=-1)
    from runners.export.exporting import export_command

    return export_command(arguments, threads)


if __name__ == "__main__":
    run_command(main)
