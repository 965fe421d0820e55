import csv
import json

import pytest

from runners.report.analysis import analyse
from runners.report.options import ReportOptions


@pytest.fixture
def root(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def write_run(root):
    """Writes a run folder. Its episodes and evaluations are evenly spaced up to `step`."""

    def write(
        folder, *, episodes=(1, 2, 3, 4), evaluations=(0, 5), bindings=None, protocol=None, metrics=(), **overrides
    ):
        record = {"format": 2, "status": "finished", "steps": 400, "seed": 0, "agent": "ddqn", "game": "pong"}
        record |= {"name": "fast", "seconds": 4.0, "frames_per_step": 4, "backend": "tensorflow"} | overrides
        step = record.setdefault("step", record["steps"])
        rules = {"env": "Atari", "frame_skip": 4, "sticky_probability": 0.0, "max_episode_frames": 108000}
        record["protocol"] = rules | {"game": record["game"], "num_envs": 16} | (protocol or {})
        config = {f"Experiment.{key}": record[key] for key in ("agent", "seed", "steps")}
        config |= {"Experiment.schedule_steps": record["steps"], "Replay.n_step": 1} | (bindings or {})

        def clock(values):
            steps = [step * (index + 1) // len(values) for index in range(len(values))]
            return [(f"{at},{at * 4},{at / 100}", value) for at, value in zip(steps, values, strict=True)]

        files = {
            "run.json": [json.dumps(record)],
            "config.gin": ["# Resolved.", *(f"{name} = {value!r}" for name, value in config.items())],
            "episodes.csv": ["step,frames,seconds,score,length_steps"]
            + [f"{at},{score},100" for at, score in clock(episodes)],
            "evaluations.csv": ["step,frames,seconds,episodes,mean_score,std_score,mean_q"]
            + [f"{at},10,{score},1.0," for at, score in clock(evaluations)],
            "metrics.jsonl": [json.dumps(row) for row in metrics],
        }
        path = root / folder
        path.mkdir(parents=True)
        for name, lines in files.items():
            (path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return path

    return write


@pytest.fixture
def write_sweep_file():
    def write(folder, suite=None):
        (folder / "sweep.json").write_text(json.dumps({"format": 2, "suite": suite, "shipped_configs": {}}))

    return write


@pytest.fixture
def analysed(root):
    return lambda *folders, **options: analyse(folders or [root], ReportOptions(**options))


@pytest.fixture
def read_csv():
    def read(path):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    return read
