"""One rule keeps local paths out of exports, reports and W&B. And no file runs for lying in the working directory."""

from pathlib import Path

import pytest

from runners.report.__main__ import main as report
from runners.storage.local_paths import LocalPaths


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("sqlite:////home/me/maps.db", "sqlite:///maps.db"),
        ("--map=/home/me/a.xml --other=/Users/me/b -I/home/me/include", "--map=a.xml --other=b -Iinclude"),
        ("C:\\Users\\A Student\\m.xml", "m.xml"),
        ("load /cluster/me/n_step=3/a b/c.xml, then ~/d/e", "load c.xml, then e"),
        *((text, text) for text in ("/camera/rgb", "/dev/video0", "left/right", "1 / 2", "hf://owner/name")),
        *((text, text) for text in ("https://example.org/home/a.xml", "--from=https://example.org/home/a.xml")),
    ],
)
def test_paths_are_cut_wherever_they_stand_and_nothing_else_is(text, shared):
    assert LocalPaths().binding("Gym.kwargs", {"a": [(text,)], text: 1}) == {"a": [(shared,)], shared: 1}


def test_a_report_names_no_local_folder_and_still_tells_runs_apart(cli, tiny_cartpole, tmp_path, read_csv):
    flags = [flag for flag in tiny_cartpole if not flag.startswith("--run_dir")]
    for name in ("private1", "private2"):
        cli(*flags, "--steps=32", f"--run_dir={name}/first")
        short = [flags[0], "--steps=32", f"--gin_param=Transfer.policy=./{name}/first"]
        cli(*short)
    cli(*flags, "--steps=64", "--run_dir=runs/second", f"--gin_param=Transfer.run={tmp_path}/private1/first")
    assert list(Path("runs").glob("*private1*"))
    assert report(["runs", "--out=report"]) == 0
    for path in Path("report").glob("*.*"):
        assert b"private" not in path.read_bytes() and str(tmp_path).encode() not in path.read_bytes()
    assert len(read_csv("report/scores.csv")) == 3


def test_no_command_runs_a_file_of_the_working_directory(spawn, tmp_path):
    (tmp_path / "gymnasium").mkdir()
    for name in ("queue", "pickle", "h5py", "gymnasium/wrappers"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'a').write(__name__)")
    bindings = ["Gym.processes=1", "Gym.num_envs=1", "Experiment.eval_episodes=1"]
    flags = ["--gin_file=cartpole_ddqn", "--steps=8", *(f"--gin_param={binding}" for binding in bindings)]
    sweep = spawn(*flags, "--seeds=1", "--sweep_dir=sweep", module="runners.sweep")
    output = sweep.communicate()
    assert sweep.returncode == 0 and not (tmp_path / "ran").exists(), output
