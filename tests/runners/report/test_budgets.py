"""What a run is reported under: its real steps, a common budget, and scores that are not numbers."""

import pytest

from envs.settings import InputError
from runners.report.tables import score_table

NAN = float("nan")


def scores(analysis):
    return score_table(analysis).set_index("method")["score"].to_dict()


def log_cpu_seconds(folder, *seconds):
    path = folder / "evaluations.csv"
    lines = zip(path.read_text().splitlines(), ("cpu_seconds", *seconds), strict=True)
    path.write_text("".join(f"{line},{cell}\n" for line, cell in lines))


def test_a_run_past_its_budget_is_reported_under_the_steps_that_it_took(write_run, analysed):
    write_run("short", steps=4000, step=4008, evaluations=[1])
    write_run("extended", steps=4000, step=9008, evaluations=[1, 7], seed=1)
    analysis = analysed()
    assert {label.partition(" [")[2]: score for label, score in scores(analysis).items()} == {
        "9.008k steps]": 7,
        "4k steps]": 1,
    }
    assert analysis.notices[-1].endswith("reported under the steps really taken: runs/extended.")


@pytest.mark.parametrize("bad", [NAN, float("inf")])
def test_a_score_that_is_no_number_is_named_and_spoils_no_other(write_run, analysed, bad):
    write_run("recovered", evaluations=[bad, 3])
    write_run("ended_so", evaluations=[9, bad], seed=1)
    write_run("going", evaluations=[9, bad], seed=2, status="running", step=200)
    analysis = analysed(include_unfinished=True)
    assert scores(analysis) == {"fast": 3}
    assert [run.score("best") for run in analysis.runs] == [3, 9, 9]
    assert any(
        "not finite" in notice and "runs/recovered, runs/ended_so, runs/going" in notice for notice in analysis.notices
    )


def test_runs_of_unlike_lengths_are_compared_at_one_step(write_run, analysed):
    write_run("long", name="long", steps=800, episodes=[1, 3, 50, 50], evaluations=[0, 5, 9, 20])
    write_run("going", name="going", steps=2000, step=400, status="running", evaluations=[7])
    write_run("missed", name="missed", steps=900, evaluations=[1, 2, 3])
    analysis = analysed(at_steps=400)
    assert scores(analysis) == {"going": 7, "long": 5}
    assert [len(comparison.seeds) for comparison in analysis.comparisons] == [2]
    assert analysis.left_out == {"runs/missed": "it has no evaluation at step 400"}
    assert scores(analysed(at_steps=400, score="training"))["long"] == 2


def test_candidates_are_compared_at_equal_cpu_time_not_wall_time(write_run, analysed):
    log_cpu_seconds(write_run("light", name="light", steps=800, evaluations=[1, 2, 3, 4]), 20, 40, 60, 80)
    log_cpu_seconds(write_run("heavy", name="heavy", evaluations=[2, 9]), 54, 108)
    log_cpu_seconds(write_run("done", name="done", steps=100, evaluations=[1]), 30)
    log_cpu_seconds(write_run("slow", name="slow", evaluations=[9]), 61)
    log_cpu_seconds(write_run("going", name="going", evaluations=[9], status="running", step=200), 30)
    write_run("old", name="old", steps=4000, evaluations=[5, 6], hardware={"threads": 2})  # at 20 and 40 seconds
    analysis = analysed(at_minutes=1)
    assert scores(analysis) == {"done": 1, "heavy": 2, "light": 3, "old": 5}
    assert [(len(one.seeds), one.protocol.budget) for one in analysis.comparisons] == [(4, "1 core-minutes")]
    assert "no evaluation within 1 core-minutes" in analysis.left_out["runs/slow"]
    assert "running after 0.500 of the 1" in analysis.left_out["runs/going"]
    assert "heavy 0.900, light 1.00" in analysis.notices[-2]
    assert analysis.notices[-1].endswith("wall time times threads stands in: runs/old.")


def test_a_budget_that_no_run_has_is_refused(write_run, analysed):
    write_run("a")
    with pytest.raises(InputError, match="no evaluation at step 123"):
        analysed(at_steps=123)
