"""A run folder of format 1, as its release wrote it. Every later release must resume, evaluate and report on it.

Never write it again: add a folder for each new format.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from runners.report.__main__ import main as report
from runners.storage.policies import load_policy


@pytest.fixture(params=sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.name)
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


def test_it_resumes_with_its_weights_replay_and_games(run, cli, read_csv):
    weights, games = load_policy(run / "latest.keras").model.get_weights(), read_csv(run / "episodes.csv")
    cli("--run_dir=run", "--gin_param=Experiment.max_minutes=0")  # loads everything, and saves it again
    np.testing.assert_equal(load_policy(run / "latest.keras").model.get_weights(), weights)

    result = cli("--run_dir=run", "--steps=200", "--gin_param=Experiment.max_minutes=None")
    assert "Continuing from step 130" in result.out
    later = read_csv(run / "episodes.csv")
    assert later[:2] == games and [(row["step"], row["length_steps"]) for row in later[2:]] == [("200", "50")] * 2
    assert json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["updates"] == (198 - 40) // 16


def test_it_evaluates(run, cli):
    assert "over 2 games" in cli("--run_dir=run", "--eval", "--checkpoint=best", "--episodes=2").out
    assert list(run.glob("videos/*.mp4"))


def test_a_new_run_starts_from_its_policy(run, cli):
    cli("--gin_file=run/config.gin", "--run_dir=new", "--steps=2", "--gin_param=Transfer.policy=run/latest.keras")
    stacks = np.random.default_rng(0).integers(256, size=(2, 4, 36, 36), dtype=np.uint8)
    old, new = (load_policy(f"{folder}/latest.keras").model(stacks) for folder in ("run", "new"))
    np.testing.assert_allclose(new, old, atol=1e-6)


def test_it_is_reported(run, tmp_path):
    assert report([str(run), f"--out={tmp_path / 'report'}"]) == 0
    assert "pong_ddqn" in (tmp_path / "report/index.html").read_text(encoding="utf-8")
