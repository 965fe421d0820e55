import json
import os

import pytest

from envs.settings import InputError
from runners.report import analysis as analysis_module


def names(analysis):
    return sorted(run.name for run in analysis.runs)


def test_runs_are_found_at_any_depth_and_only_once(write_run, write_sweep_file, analysed, root):
    write_run("a")
    write_run("sweep/fast/pong/b", seed=1)
    (root / "sweep/logs").mkdir()
    write_sweep_file(root / "sweep")
    analysis = analysed(root, root / "a")
    assert names(analysis) == ["runs/a", "runs/sweep/fast/pong/b"]
    assert analysis.left_out == {}


def test_a_folder_moved_aside_counts_only_when_named(write_run, analysed, root):
    write_run("a")
    old = write_run("a.old-20260101-120000", seed=1)
    assert names(analysed()) == ["runs/a"]
    assert names(analysed(root, old)) == ["runs/a", "runs/a.old-20260101-120000"]


def test_worker_processes_read_the_same_runs(write_run, analysed, monkeypatch):
    for seed in range(3):
        write_run(f"s{seed}", seed=seed, evaluations=[seed * 10])
    write_run("empty", episodes=[], evaluations=[])
    monkeypatch.setattr(analysis_module, "_RUNS_PER_WORKER", 2)
    analysis = analysed()
    assert [run.score("final") for run in analysis.runs] == [0, 10, 20]
    assert analysis.left_out == {"runs/empty": "it has no episodes and no evaluations"}


HEADER = b"step,frames,seconds,score,length_steps\n"


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("run.json", None, "run.json cannot be read"),
        ("run.json", b'{"format": 1, "sta', "not valid JSON"),
        ("run.json", b"[]", "no format number"),
        ("run.json", b'{"format": 3}', "run.json has format 3"),
        ("run.json", b'{"format": 1, "status": "finished", "step": "many"}', "no valid 'step'"),
        ("config.gin", b"", "no bindings"),
        ("config.gin", b"A.b = 1\nA.c = open('x')\n", "config.gin, line 2"),
        ("episodes.csv", b"\xff\xfe\x00", "not UTF-8"),
        ("episodes.csv", b"step,score\n1,2\n", "no column frames"),
        ("episodes.csv", HEADER + b"1,4\n2,8,1,1,1\n", "broken row"),
        ("episodes.csv", HEADER + b"1,4,1,nan,1\n", "not a finite number"),
        ("episodes.csv", HEADER + b"2,8,1,1,1\n1,4,1,1,1\n", "out of order"),
        ("metrics.jsonl", b'{"step": 1}\n{"ste\n{"step": 3}\n', "line 2 of metrics.jsonl"),
    ],
)
def test_a_damaged_run_is_named_and_left_out(write_run, analysed, file, content, reason):
    write_run("good")
    path = write_run("bad", seed=1) / file
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)
    analysis = analysed()
    assert names(analysis) == ["runs/good"]
    assert reason in analysis.left_out["runs/bad"]


def test_with_no_usable_run_the_reasons_are_given(root, analysed):
    (root / "hollow").mkdir(parents=True)
    with pytest.raises(InputError, match="runs/hollow: the folder is empty"):
        analysed()


def test_a_torn_last_line_is_ignored_even_where_it_parses(write_run, analysed):
    folder = write_run("live", status="running", metrics=[{"step": 100, "loss": 0.5}])
    for file, torn in [
        ("episodes.csv", "500,2000,5,99,1"),
        ("evaluations.csv", "500,2000,5,10,9"),
        ("metrics.jsonl", "{"),
    ]:
        with (folder / file).open("a") as log:
            log.write(torn)
    (run,) = analysed().runs
    assert (run.training.last("overall_high"), run.score("final"), list(run.series["train/loss"])) == (4, 5, [0.5])


def test_files_saved_on_windows_read_the_same(write_run, analysed):
    for path in write_run("a").iterdir():
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    (run,) = analysed().runs
    assert (run.score("final"), run.score("training"), run.bindings["Replay.n_step"]) == (5, 2.5, "1")


def test_an_earlier_evaluation_does_not_replace_a_lost_final_one(write_run, analysed):
    log = write_run("a") / "evaluations.csv"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    analysis = analysed()
    assert analysis.runs[0].score("final") is None
    assert analysis.notices == ["No score (final evaluation), so in the curves only: runs/a."]


def test_the_newest_video_is_chosen(write_run, analysed):
    videos = write_run("a") / "videos"
    videos.mkdir()
    for name, time in [("best.mp4", 2000), ("latest.mp4", 1000)]:
        (videos / name).touch()
        os.utime(videos / name, (time, time))
    assert analysed().runs[0].video.name == "best.mp4"


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("{", "cannot be read"),
        ("[]", "cannot be read"),
        (json.dumps({"format": 99, "suite": "atari5"}), "cannot be read"),
        (json.dumps({"format": 1, "suite": "atari9"}), "'atari9'"),
    ],
)
def test_a_bad_sweep_file_does_not_hide_its_runs(write_run, analysed, root, text, notice):
    write_run("a")
    (root / "sweep.json").write_text(text)
    analysis = analysed()
    assert names(analysis) == ["runs/a"]
    assert notice in analysis.notices[0]
