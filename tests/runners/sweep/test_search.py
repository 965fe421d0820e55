"""The search's decisions, against trainers whose scores are a known function of their config. One test trains."""

import json
import math
import os
import signal

import pytest

from runners.config.gin_files import read_gin_files
from runners.sweep import local, planning, sampling, supervision
from runners.sweep.objective import Objective
from runners.sweep.readings import Evaluation
from runners.sweep.space import read_space
from runners.sweep.trials import History, Outcome, Trial

TINY = ("--gin_file=tiny.gin", "--gin_param=Experiment.eval_period_steps=16", "--jobs=1")
N_STEP = "--search=Replay.n_step = uniform(1, 12)"
FINALS = ("--finalists=2", "--final_seeds=2")


class Killed(BaseException):
    pass


@pytest.fixture
def trainers(monkeypatch):
    """Each poll logs one of four evaluations. A test sets `score(n_step, seed)`, which may name a failure."""

    class Trainer:
        started, score, polls_left = [], None, math.inf

        def __init__(self, job, flags):
            self.job, self.stopping = job, False
            self.n_step = next(b.value for b in read_gin_files([job.gin_file]).bindings if b.name == "Replay.n_step")
            self.log = job.run_dir / "evaluations.csv"
            if not self.log.exists():
                job.run_dir.mkdir()
                self.log.write_text("step,mean_score\n")
            Trainer.started.append(job.name)

        def poll(self):
            Trainer.polls_left -= 1
            if Trainer.polls_left < 0:
                raise Killed
            score, step = Trainer.score(self.n_step, self.job.seed), 16 * len(self.log.read_text().splitlines())
            if self.stopping:
                return 128 + signal.SIGTERM
            if isinstance(score, str):
                return self.end(1, status="failed", failure=score)
            if step > 64:
                return self.end(0, status="finished")
            self.log.write_text(f"{self.log.read_text()}{step},{score * step / 64}\n")

        def end(self, exit_status, **record):
            record |= {"format": 1, "step": 64, "steps": 64, "seed": 0, "agent": "dqn", "game": "", "protocol": {}}
            (self.job.run_dir / "run.json").write_text(json.dumps(record))
            return exit_status

        def stop(self):
            self.stopping = True

    monkeypatch.setattr(local, "TrainerProcess", Trainer)
    monkeypatch.setattr(supervision, "_POLL_SECONDS", 0)
    monkeypatch.setattr(planning._TrialBuilds, "weights_bytes", lambda *_: 0)
    return Trainer


@pytest.fixture
def history(tmp_path):
    return lambda folder="sweep": History.read(tmp_path / folder / "search.json")


def outcomes(history):
    return {trial.values["Replay.n_step"]: trial.outcome for trial in history.trials}


def best_bindings():
    return {binding.name: binding.value for binding in read_gin_files(["sweep/best.gin"]).bindings}


def test_fresh_seeds_choose_the_winner_and_weak_trials_stop_early(sweep, trainers, history, tmp_path):
    trainers.score = lambda n, seed: 100 if (n, seed) == (1, 0) else n  # 1 is lucky on the seed of the search
    out = sweep(*TINY, N_STEP, "--trials=20", *FINALS).out
    search = history()
    assert sorted(outcomes(search)) == list(range(1, 13))
    assert [search.trials[number].values["Replay.n_step"] for number in search.finalists] == [12, 1]
    assert [search.trials[number].fresh_scores for number in search.finalists] == [[12, 12], [1, 1]]
    assert {name[-5:] for name in trainers.started[-4:]} == {"seed1", "seed2"}
    assert best_bindings()["Replay.n_step"] == 12
    pruned = search.having(Outcome.PRUNED)
    assert pruned
    for trial in pruned:
        assert (tmp_path / "sweep" / trial.runs[0] / "evaluations.csv").read_text().splitlines()[-1].startswith("32,")
    assert f"12 trials: {12 - len(pruned)} finished, {len(pruned)} pruned" in out
    sweep(*TINY, N_STEP, "--trials=12", *FINALS, "--no_pruning", "--sweep_dir=whole")
    assert set(outcomes(history("whole")).values()) == {Outcome.FINISHED}


def test_a_killed_search_goes_on_to_the_same_end(sweep, trainers, history):
    trainers.score, flags = lambda n, seed: n, (*TINY, N_STEP, "--trials=6", *FINALS)
    sweep(*flags, "--sweep_dir=whole")
    for polls in (7, 12, 14):  # twice in a trial, and once among the fresh seeds
        trainers.polls_left = polls
        with pytest.raises(Killed):
            sweep(*flags)
    assert any(trial.fresh_runs for trial in history().trials)
    assert not os.path.exists("sweep/best.gin")
    trainers.polls_left = math.inf
    sweep(*flags)
    assert history() == history("whole")
    refusal = sweep(*TINY, "--search=Replay.n_step = uniform(1, 9)", "--seeds=2", status=2).err
    assert "Replay.n_step was uniform(1, 12), now uniform(1, 9)" in refusal
    assert "Experiment.seed was not given, now 0, 1" in refusal
    sweep(*flags, "--trials=7")
    assert [trial.values for trial in history().trials[:-1]] == [trial.values for trial in history("whole").trials]


def test_a_diverged_trial_is_a_result_and_a_failed_one_is_tried_again(sweep, trainers, history):
    flags = (*TINY, "--search=Replay.n_step = [1, 2, 3, 4, 999]", "--no_pruning")
    trainers.score = lambda n, seed: {1: "Diverged", 2: math.nan, 3: "OSError"}.get(n, -5)
    assert "trial" in sweep(*flags, status=1).out.partition("Its log: ")[2]
    assert outcomes(history()) == {1: "diverged", 2: "diverged", 3: "failed", 4: "finished", 999: "refused"}
    assert best_bindings()["Replay.n_step"] == 4
    trainers.score = lambda n, seed: "Diverged" if (n, seed) == (3, 2) else -n
    assert "-3.000, diverged, -3.000" in sweep(*flags).out
    assert outcomes(history()) == {1: "diverged", 2: "diverged", 3: "finished", 4: "finished", 999: "refused"}
    assert best_bindings()["Replay.n_step"] == 4


def test_a_search_in_which_everything_fails_gives_up(sweep, trainers, history):
    trainers.score = lambda n, seed: "OSError"
    sweep(*TINY, N_STEP, status=1)
    assert history().tally == "5 trials: 5 failed"


def test_a_real_search_survives_a_trial_that_diverges(sweep, history, cli, read_csv, tmp_path):
    sweep(TINY[0], "--jobs=1", "--search=Optimizer.learning_rate = [1e-3, 1e30]", "--final_seeds=1")
    good, bad = history().having(*Outcome)
    assert (good.outcome, bad.outcome, bad.values) == ("finished", "diverged", {"Optimizer.learning_rate": 1e30})
    for name, score in zip([*good.runs, *good.fresh_runs], [good.score, good.fresh_score], strict=True):
        assert float(read_csv(tmp_path / "sweep" / name / "evaluations.csv")[-1]["mean_score"]) == score
    assert "Optimizer.learning_rate = 0.001" in cli("--gin_file=sweep/best.gin", "--dry_run").out


def test_the_sampler_closes_in_and_finds_what_matters():
    space = read_space(["Optimizer.learning_rate = log(1e-6, 1)", "QLearning.discount = uniform(0.99, 0.999)"])
    trials = []
    for number in range(40):
        values = sampling.suggest(space, trials, random_trials=10)
        miss = abs(math.log10(values["Optimizer.learning_rate"]) + 4)
        outcome, score = (Outcome.DIVERGED, None) if miss > 2 else (Outcome.FINISHED, -miss)
        trials.append(Trial(number, values, outcome, score=score))
    assert sum(trial.score is not None and trial.score > -1 for trial in trials[20:]) >= 11  # by chance, 7
    assert sum(trial.score is None for trial in trials[20:]) <= 3  # by chance, 7
    assert len({trial.values["QLearning.discount"] for trial in trials}) > 25  # rounding keeps a narrow range open
    assert sampling.importances(space, trials)["Optimizer.learning_rate"] > 0.6
    assert sampling.importances(space, [Trial(t.number, t.values, Outcome.FINISHED, score=0) for t in trials]) == {}


def curves(*runs):
    return [[Evaluation(10 * (index + 1), score) for index, score in enumerate(run)] for run in runs]


def test_atari_scores_are_human_normalised_before_the_mean():
    assert Objective(["pong", "qbert"]).score(curves([0, 14.6], [9000, 163.9])) == pytest.approx(0.5)
    assert Objective(["CartPole-v1"] * 2).score(curves([0, 100], [200])) == 150


@pytest.mark.parametrize(
    ("runs", "weak"),
    [
        ([[0], []], False),  # within its first third
        ([[0, 1], []], True),  # one run after another
        ([[0], [1]], True),  # side by side
        ([[2, 0], []], False),  # one bad evaluation is noise, and a tie with the median is not below it
        ([[math.nan, math.nan], []], True),
        ([[0, 0, 0], [0, 0, 0]], False),  # nothing is left to save
    ],
)
def test_the_median_rule(runs, weak):
    rivals, objective = [curves([1, best, 9], [1, 5, 9]) for best in (1, 2, 3)], Objective(["CartPole-v1"] * 2)
    assert objective.is_weak(curves(*runs), 60, rivals) == weak
    assert not objective.is_weak(curves(*runs), 60, rivals[1:])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--search=Replay.n_step = 3"], "expected a binding, then log("),
        (["--search=Replay.n_step = log(3)"], "takes two numbers"),
        (["--search=Replay.n_step = uniform(5, 1)"], "must be below"),
        (["--search=Replay.n_step = uniform(1.5, 3)"], "a whole number"),
        (["--search=Optimizer.learning_rate = log(0, 1)"], "above 0"),
        (["--search=QLearning.discount = uniform(0.9, 2)"], "out of range"),
        (["--search=Replay.nstep = [1, 2]"], "Did you mean Replay.n_step?"),
        (["--search=Rollout.length_steps = [8, 16]"], "would have no effect"),
        (["--search=Experiment.seed = [1, 2]"], "Give --seeds"),
        (["--search=Replay.n_step = [998, 999]"], "Replay.n_step = 99"),
        ([N_STEP, N_STEP], "twice"),
        ([N_STEP, "--gin_param=Replay.n_step=2"], "both set Replay.n_step"),
        ([N_STEP, "--grid=Replay.batch_size=[4, 8]"], "does not go with --search"),
        ([N_STEP, "--agents=dqn,ddqn"], "tunes one config"),
        ([N_STEP, "--games=pong,CartPole-v1"], "No human score is known for CartPole-v1"),
        ([N_STEP, "--seeds=1e4"], "120,000 runs"),
        (["--trials=3"], "--trials needs --search"),
    ],
)
def test_a_bad_search_is_refused_before_anything_starts(sweep, trainers, tmp_path, flags, message):
    assert message in sweep(*TINY, *flags, status=2).err
    assert os.listdir(tmp_path) == ["tiny.gin"]


def test_a_missing_optuna_gets_its_install_command(sweep, monkeypatch):
    monkeypatch.setitem(os.sys.modules, "optuna", None)
    assert "[tune]" in sweep(*TINY, N_STEP, status=2).err


def test_a_sweeps_last_table_ranks_by_evaluation(sweep, trainers):
    trainers.score = lambda n, seed: {1: 5, 2: math.nan, 3: 70, 4: -2}[n]
    header, *rows = sweep(*TINY, "--grid=Replay.n_step=[1, 2, 3, 4]").out.splitlines()[:5]
    assert header.split()[3] == "evaluation"
    assert [row.split()[3] for row in rows] == ["70.0", "5.000", "-2.000", "nan"]


def test_a_finished_search_leaves_an_edited_best_gin(sweep, trainers, tmp_path):
    trainers.score = lambda n_step, seed: n_step
    sweep(*TINY, N_STEP, *FINALS, "--trials=2")
    best = tmp_path / "sweep/best.gin"
    written = best.read_text()
    best.write_text(f"{written}# mine")
    assert "best.new.gin" in sweep(*TINY, N_STEP, *FINALS, "--trials=2").err
    assert (best.read_text(), best.with_stem("best.new").read_text()) == (f"{written}# mine", written)


def test_old_failures_neither_end_a_search_nor_cost_it_its_winner(sweep, trainers, history):
    def score(n_step, seed):
        numbers = {trial.values["Replay.n_step"]: trial.number for trial in history().trials}
        return n_step if numbers[n_step] in (2, 6) else "OSError"

    trainers.score, flags = score, (*TINY, N_STEP, "--no_pruning")
    sweep(*flags, "--trials=6", status=1)
    assert history().finalists == [2]
    sweep(*flags, "--trials=7", status=1)
    assert sorted(history().finalists) == [2, 6]
    assert "winner is from an earlier launch" not in sweep(*flags, "--trials=12", status=1).out  # its last five fail


def test_a_winner_outlives_a_launch_that_gives_up(sweep, trainers, history):
    trainers.score = lambda n, seed: n
    sweep(*TINY, N_STEP, "--trials=2")
    winners = history().finalists
    trainers.score = lambda n, seed: "OSError"
    assert "winner is from an earlier launch" in sweep(*TINY, N_STEP, "--trials=12", status=1).out
    assert history().finalists == winners and len(history().trials) == 7


def test_a_cluster_takes_runs_with_worker_processes(sweep):
    pytest.importorskip("ray")
    flags = ("--gin_file=tiny.gin", "--ray_address=127.0.0.1:6379", "--dry_run")
    assert "waiting" in sweep(*flags, "--gin_param=Gym.processes=2").out
    assert "spreads over a cluster by itself" in sweep(*flags, "--agents=apex", status=2).err
