import contextlib
import json
import runpy
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

import qcade

SHORT = ("--gin_param=Replay.warmup_steps = 64", "--gin_param=Experiment.eval_episodes = 1")


@pytest.fixture
def example(root):
    return root / "examples/advantage_learning.py"


@pytest.fixture
def copy(example, tmp_path):
    """For tests that edit or remove it."""
    (tmp_path / "mine").mkdir()
    shutil.copy(example.with_suffix(".gin"), tmp_path / "mine")
    return Path(shutil.copy(example, tmp_path / "mine"))


def gin_flag(module):
    return f"--gin_file={module.with_suffix('.gin')}"


def test_the_docs_list_the_whole_file_and_it_is_short(example, listings):
    assert listings("extending.md", "python")[0] == example.read_text()
    assert listings("extending.md", "gin")[0] in example.with_suffix(".gin").read_text()
    assert len(example.read_text().splitlines()) <= 40


def test_the_loss_matches_a_hand_computed_one(example):
    alpha = runpy.run_path(str(example))["AdvantageLearning"](alpha=0.5)
    with contextlib.closing(qcade.build(qcade.Experiment(agent="advantage"), qcade.Gym(), alpha)) as loop:
        agent = loop.agent
    # An observation stands for the target network's Q-values. Each 9 is masked, and would win every maximum.
    agent.target_network = lambda observations: observations[:, :, None]
    agent.network = lambda observations, training: observations[:, :, None] + 0.25
    masks = np.array([[True, True, False]] * 2)
    batch = qcade.Batch(
        observations=np.float32([[1, 3, 9], [2, 1, 9]]),
        actions=np.array([0, 0]),
        rewards=np.float32([1, 0.5]),
        discounts=np.float32([0.5, 0]),
        next_observations=np.float32([[2, 4, 9], [5, 6, 9]]),
        masks=masks,
        next_masks=masks,
    )
    loss = agent.loss(batch)
    np.testing.assert_allclose(loss.metrics["action_gap"], [2, 0])
    np.testing.assert_allclose(loss.errors, [1 + 0.5 * 4 - 0.5 * 2 - 1.25, 0.5 - 2.25])
    np.testing.assert_allclose(loss.per_sample, [0.75**2, 1.75**2])


def test_it_logs_its_scalar_and_its_run_folder_stands_alone(example, cli, spawn, forget_user_code, tmp_path):
    cli(gin_flag(example), *SHORT, "--steps=192", "--run_dir=first")
    assert json.loads(Path("first/metrics.jsonl").read_text().splitlines()[-1])["action_gap"] > 0
    assert Path("first/modules", example.name).read_bytes() == example.read_bytes()

    forget_user_code()
    moved = Path("first").rename(tmp_path / "moved")
    assert "(advantage, step 192)" in cli("--run_dir=moved", "--eval", "--episodes=1", "--no_video").out

    repeat = spawn("--threads=1", f"--gin_file={moved / 'config.gin'}", "--run_dir=second")
    output = repeat.communicate()
    assert repeat.returncode == 0, output
    first, second = (keras.saving.load_model(f"{run}/latest.keras").get_weights() for run in ("moved", "second"))
    np.testing.assert_equal(first, second)
    assert Path("second/modules", example.name).read_bytes() == example.read_bytes()


def test_it_passes_the_checks(example, cli, tmp_path):
    assert cli(gin_flag(example), "--check").out.count(": passed") == 3
    assert not list(tmp_path.iterdir())


def test_its_settings_are_checked_like_any_others(example, cli):
    assert "out of range" in cli(gin_flag(example), "--gin_param=AdvantageLearning.alpha = 1", status=2).err


def test_under_eager_a_breakpoint_in_the_loss_sees_real_values(copy, cli, monkeypatch):
    copy.write_text(
        copy.read_text().replace("        return qcade.Loss", "        breakpoint()\n        return qcade.Loss")
    )
    seen = []
    monkeypatch.setattr(
        sys, "breakpointhook", lambda: seen.append(np.asarray(ops.stop_gradient(sys._getframe(1).f_locals["errors"])))
    )
    cli(gin_flag(copy), *SHORT, "--steps=192", "--eager", "--run_dir=run")
    logged = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert len(seen) == logged["updates"] > 1
    assert np.mean(np.square(seen)) == pytest.approx(logged["loss"], rel=1e-4)


def test_continuing_with_changed_code_must_be_allowed(copy, cli, forget_user_code):
    flags = (gin_flag(copy), *SHORT, "--run_dir=run")
    cli(*flags, "--steps=32")
    saved, original = Path("run/modules", copy.name), copy.read_text()
    copy.write_text(original.replace("ops.square(errors)", "qcade.huber(errors)"))
    forget_user_code()

    refusal = cli(*flags, "--steps=64", status=2).err
    assert copy.name in refusal and "--allow_changed_code" in refusal
    assert saved.read_text() == original

    assert "no longer bit-exact" in cli(*flags, "--steps=64", "--allow_changed_code").err
    assert saved.read_text() == copy.read_text()
    assert json.loads(Path("run/run.json").read_text())["step"] == 64
