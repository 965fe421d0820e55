"""The commands of docs/tutorial.md, taken from the page and run at a tiny size."""

import re
import shlex
from pathlib import Path
from string import Template

import pytest

from runners.report.__main__ import main as report
from runners.sweep.__main__ import main as sweep
from runners.train import main as train

# Each replaces a flag that the page gives, so that a flag which the page lacks stays missing.
SMALLER = {
    "--steps=1e5": "--steps=64",
    "--seeds=5": "--seeds=1",
    "--episodes=30": "--episodes=1",
    "--gin_param=Experiment.eval_period_steps=1e4": "--gin_param=Experiment.eval_period_steps=32",
}
TINY = [
    "--gin_param=Atari.num_envs=1",
    "--gin_param=Atari.max_episode_frames=120",
    "--gin_param=Experiment.eval_episodes=1",
    "--gin_param=Network.center_inputs=False",  # centring would play 1,000 steps first
    "--gin_param=Replay.capacity=500",
    "--gin_param=Replay.warmup_steps=32",
    "--gin_param=Replay.batch_size=4",
]


@pytest.fixture
def commands(root):
    """The arguments of each `qcade` command on the page, with the shell's variables filled in."""
    page = (root / "docs/tutorial.md").read_text(encoding="utf-8")
    script = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    variables = {}
    found = []
    for line in script.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(Template(line).substitute(variables))
        if "=" in program:
            name, _, value = program.partition("=")
            variables[name] = value
        else:
            assert program == "qcade", line
            found.append(arguments)
    return found


def run_tiny(arguments):
    arguments = [SMALLER.get(argument, argument) for argument in arguments]
    if arguments[0] == "report":
        return report(arguments[1:])
    if arguments[0] == "sweep":
        return sweep([*arguments[1:], *TINY])
    if "--eval" in arguments:
        return train([*arguments, "--threads=1"])
    return train([*arguments, *TINY])


def test_the_sweep_has_one_step_returns_and_the_evaluation_period(commands):
    (arguments,) = [arguments for arguments in commands if arguments[0] == "sweep"]
    assert "--gin_param=Replay.n_step=1" in arguments
    assert "--gin_param=Experiment.eval_period_steps=1e4" in arguments


def test_the_commands_run_and_the_sweep_repeats_the_one_step_runs(commands, tmp_path, monkeypatch, read_csv):
    monkeypatch.chdir(tmp_path)
    for arguments in commands:
        assert run_tiny(arguments) == 0, arguments

    for run in ("dqn", "ddqn", "dqn-1step", "ddqn-1step"):
        evaluations = read_csv(f"runs/{run}/evaluations.csv")
        assert [row["step"] for row in evaluations] == ["32", "64"]
        assert all(row["predicted_q"] and row["discounted_return"] for row in evaluations)
    assert Path("runs/ddqn/videos/latest-step64.mp4").stat().st_size > 0

    by_hand = {path.read_text() for path in Path("runs").glob("*-1step/config.gin")}
    in_sweep = {path.read_text() for path in Path("sweeps/double").glob("*-seed0/config.gin")}
    assert len(in_sweep) == 2 and in_sweep == by_hand
    assert Path("report/index.html").is_file()
