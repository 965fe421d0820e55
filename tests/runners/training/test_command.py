"""The train command, end to end."""

import json
import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import av
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from runners.cli.train_flags import COMMANDS
from runners.storage.policies import load_policy, series
from runners.train import main


def test_trains_on_the_real_emulator_and_its_own_commands_work(spawn, cli, tiny_pong, read_csv):
    process = spawn(*tiny_pong, "--steps=320")
    out, err = process.communicate()
    assert process.returncode == 0, err
    assert all(line.startswith(("step ", "Evaluation at step", "Finding, stalling")) for line in err.splitlines()), err
    assert "no GPU found" in out and "155,735 parameters" in out and "sticky actions 0.25" in out

    run = Path("run")
    record = json.loads((run / "run.json").read_text())
    assert [record[key] for key in ("format", "status", "step", "seed")] == [2, "finished", 320, 0]
    episodes, evaluations = read_csv(run / "episodes.csv"), read_csv(run / "evaluations.csv")
    assert list(episodes[0]) == ["step", "frames", "seconds", "score", "length_steps", "env_index"]
    assert [(row["step"], row["frames"], row["length_steps"]) for row in episodes[1:3]] == [
        ("100", "400", "50"),
        ("200", "800", "50"),
    ]
    assert list(evaluations[0])[:7] == ["step", "frames", "seconds", "episodes", "mean_score", "std_score", "mean_q"]
    assert [row["step"] for row in evaluations] == ["170", "320"]
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    assert (last["step"], last["updates"], last["learning_rate"]) == (320, (318 - 40) // 16, 1e-3)
    assert {0, 40, 80, 160, 320} <= series(run).keys() and len(series(run)) == 17

    board = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("train/mean_q")] == [0, 50, 100, 150, 200, 250, 300, 320]
    assert board.Scalars("train/loss")[-1].value == pytest.approx(last["loss"])
    assert {"episode/score", "evaluation/predicted_q", "evaluation/discounted_return"} <= set(board.Tags()["scalars"])
    assert b"Replay.capacity = 150" in board.Tensors("config")[0].tensor_proto.string_val[0]
    assert board.Images("observations")[0].width == 4 * 84

    command = shlex.split(next(line for line in out.splitlines() if "--eval" in line))
    result = cli(*command[command.index("runners.train") + 1 :], "--episodes=3")
    assert "over 3 games" in result.out and "3 hit the cap" in result.out and "Human-normalised" in result.out
    with av.open(str(next(run.glob("videos/*.mp4")))) as video:
        stream = video.streams.video[0]
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(stream)]
        assert (stream.codec_context.name, stream.pix_fmt, stream.average_rate) == ("h264", "yuv420p", 60)
    assert len(frames) == 200  # every frame of the game, so it plays in real time
    assert np.ptp(frames[-1][200, 100].astype(int)) > 50  # Pong's brown, not a grey
    assert json.loads(zipfile.ZipFile(run / "best.keras").read("qcade.json"))["bindings"]["Atari.game"] == "pong"


def test_help_does_not_import_a_backend(root):
    command = [sys.executable, "-X", "importtime", "-m", "runners.train", "--help"]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    assert "--gin_file" in result.stdout
    assert all(f"qcade {name}" in result.stdout for name in ("sweep", "report", "export", "play"))
    assert not any(name in result.stderr for name in ("tensorflow", "keras", "numpy"))


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"train"}))
def test_each_command_runs_under_the_one_name(name, spawn):
    process = spawn(name, "--help")
    out, err = process.communicate()
    assert process.returncode == 0 and out.startswith(f"usage: qcade {name}"), out + err


def test_a_misspelt_command_gets_the_nearest(cli, capsys):
    assert main(["swep"]) == 2 and "swep is not a command. Did you mean sweep?" in capsys.readouterr().err
    assert "Did you mean --agent" in cli("--algo=ppo", status=2).err


def test_dry_run_and_list_write_nothing(cli):
    result = cli("--gin_file=mspacman_dqn_110x84", "--dry_run", "--steps=9", "--gin_param=Replay.capacity=5e4")
    assert "4 x 110x84" in result.out and "QLearning.target_period_steps = 40000" in result.out
    assert "nothing will be learned" in result.err
    listing = cli("--list").out
    assert all(word in listing for word in ("qr_dqn", "impala", "pong_ddqn", "seaquest", "Replay.n_step = 1"))
    assert not os.listdir()


def test_stops_at_a_number_of_games_or_at_a_score(cli, tiny_cartpole, read_csv):
    cli(*tiny_cartpole, "--gin_param=Experiment.max_episodes=5")
    steps = [row["step"] for row in read_csv("run/episodes.csv")]
    assert steps[4] == steps[-1] == read_csv("run/evaluations.csv")[-1]["step"]
    cli(*tiny_cartpole, "--gin_param=Experiment.target_score=5")
    steps = [row["step"] for row in read_csv("run/episodes.csv")]
    assert steps[19] == steps[-1] == str(json.loads(Path("run/run.json").read_text())["step"])


def test_a_diverged_run_stops_and_keeps_its_last_good_checkpoint(cli, tiny_cartpole):
    exploding = "--gin_param=Optimizer.learning_rate=[(0, 0.001), (208, 0.001), (224, 1e30)]"
    assert "At step 256, the loss is not finite" in cli(*tiny_cartpole, exploding, status=1).err
    record = json.loads(Path("run/run.json").read_text())
    assert (record["status"], record["step"]) == ("failed", 208) and Path("run/checkpoints/208.zip").exists()
    assert all(np.isfinite(array).all() for array in load_policy("run/latest.keras").model.get_weights())


def test_levels_get_a_score_each(cli, tiny_cartpole, read_csv):
    levels = "--gin_param=Experiment.eval_levels=[{'max_episode_steps': 3}, {'game': 'CartPole-v0'}]"
    cli(*tiny_cartpole, "--steps=16", levels)
    rows = read_csv("run/levels.csv")
    assert [row["level"] for row in rows] == ["max_episode_steps=3", "game=CartPole-v0"] and rows[0][
        "mean_score"
    ] == "3.0"
    assert "On max_episode_steps=3: 3.00" in cli("--run_dir=run", "--eval", "--no_video").out


def test_a_check_leaves_behind_a_value_range_that_suits_another_task(cli):
    ranged = ("--gin_param=CategoricalHead.min_value=100", "--gin_param=CategoricalHead.max_value=500")
    assert "FAILED" not in cli("--gin_file=cartpole_ddqn", "--agent=c51", *ranged, "--check").out
