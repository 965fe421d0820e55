import json
from types import SimpleNamespace

import pytest

from runners.sweep.__main__ import main
from runners.sweep.arguments import parse_arguments
from runners.sweep.planning import plan_sweep

TINY = """
Experiment.agent = 'dqn'
Experiment.steps = 64
Experiment.eval_episodes = 1
Experiment.log_period_steps = 32
Gym.game = 'CartPole-v1'
Gym.num_envs = 2
Network.torso = 'mlp'
Network.hidden_units = [4]
Replay.capacity = 1000
Replay.warmup_steps = 32
Replay.batch_size = 4
"""


@pytest.fixture(autouse=True)
def tiny(tmp_path, monkeypatch):
    """tiny.gin, in an otherwise empty working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.gin").write_text(TINY)
    return tmp_path / "tiny.gin"


@pytest.fixture
def sweep(capsys):
    """The sweep command, in this process. Its runs are real subprocesses."""

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main(["--sweep_dir=sweep", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert returned == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def plan(tmp_path):
    return lambda *arguments: {job.name: job for job in plan_sweep(parse_arguments(arguments), tmp_path / "sweep").jobs}


@pytest.fixture
def record(tmp_path):
    """The run.json of a run in the sweep, or an empty one."""

    def read(name):
        path = tmp_path / "sweep" / name / "run.json"
        return json.loads(path.read_text()) if path.exists() else {"step": 0}

    return read
