"""The search's decisions, against trainers whose scores are a known function of their config. One test trains."""

import itertools
import json
import math
import os
import signal

import optuna
import pytest

from runners.config.gin_files import read_gin_files
from runners.storage import atomic
from runners.sweep import job_checks, local, supervision
from runners.sweep.trials import History, TrialOutcome

TINY = ("--gin_file=tiny.gin", "--gin_param=Experiment.eval_period_steps=16", "--jobs=1")
N_STEP = "--search=Replay.n_step = uniform(1, 12)"
FINALS = ("--finalists=2", "--final_seeds=2")


class Killed(BaseException):
    pass


@pytest.fixture
def trainers(monkeypatch):
    """Each poll logs one of four evaluations. A test sets `score(n_step, seed)`, which may name a failure."""

    class Trainer:
        score = None
        polls_left = math.inf

        def __init__(self, job, flags):
            self.job = job
            self.stopping = False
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
            score = Trainer.score(self.n_step, self.job.seed)
            step = 16 * len(self.log.read_text().splitlines())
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

    Trainer.started = []
    monkeypatch.setattr(local, "TrainerProcess", Trainer)
    monkeypatch.setattr(supervision, "_POLL_SECONDS", 0)
    monkeypatch.setattr(job_checks.BuildChecks, "weights_bytes", lambda *_: 0)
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
    pruned = search.having(TrialOutcome.PRUNED)
    assert pruned
    for trial in pruned:
        assert (tmp_path / "sweep" / trial.runs[0] / "evaluations.csv").read_text().splitlines()[-1].startswith("32,")
    assert f"12 trials: {12 - len(pruned)} finished, {len(pruned)} pruned" in out
    sweep(*TINY, N_STEP, "--trials=12", *FINALS, "--no_pruning", "--sweep_dir=whole")
    assert set(outcomes(history("whole")).values()) == {TrialOutcome.FINISHED}


def test_a_trial_that_is_weak_only_at_its_last_step_finishes(sweep, trainers, history):
    def score(n_step, seed):
        return -len(history().trials)  # each trial is worse than all before it

    trainers.score = score
    sweep(*TINY, N_STEP, *FINALS, "--trials=4", "--gin_param=Experiment.steps=16")
    assert history().tally == "4 trials: 4 finished"


def test_a_killed_search_goes_on_to_the_same_end(sweep, trainers, history):
    trainers.score = lambda n, seed: n
    flags = (*TINY, N_STEP, "--trials=6", *FINALS)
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


@pytest.fixture
def kill_at_write(monkeypatch):
    """`kill_at_write(n)` lets the search write its study or search.json n times, and kills it at the next time."""
    replace = atomic._replace
    writes_left = math.inf

    def replace_or_kill(temporary, path):
        nonlocal writes_left
        if path.name in ("study.jsonl", "search.json"):
            writes_left -= 1
            if writes_left < 0:
                writes_left = math.inf
                raise Killed
        replace(temporary, path)

    def kill_at(writes):
        nonlocal writes_left
        writes_left = writes

    monkeypatch.setattr(atomic, "_replace", replace_or_kill)
    return kill_at


def test_a_kill_at_any_write_loses_no_decision(sweep, trainers, history, kill_at_write):
    trainers.score = lambda n, seed: n
    flags = (*TINY, N_STEP, "--trials=2", "--finalists=1", "--final_seeds=1")
    sweep(*flags, "--sweep_dir=whole")
    for writes in itertools.count():
        kill_at_write(writes)
        try:
            sweep(*flags, f"--sweep_dir=killed{writes}")
        except Killed:
            sweep(*flags, f"--sweep_dir=killed{writes}")
            assert history(f"killed{writes}") == history("whole")
        else:
            break
    assert writes > 10


def test_optuna_opens_the_study_and_what_it_leaves_behind_does_no_harm(sweep, trainers, history, tmp_path):
    trainers.score = lambda n, seed: n
    sweep(*TINY, N_STEP, *FINALS, "--trials=2")
    before = history().trials
    path = tmp_path / "sweep/study.jsonl"
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))
    study = optuna.load_study(study_name="search", storage=storage)
    assert [trial.value for trial in study.trials] == [trial.score for trial in before]

    path.write_text(path.read_text() + '{"op_code":4,"wor')
    (tmp_path / "sweep/study.jsonl.lock").touch()
    sweep(*TINY, N_STEP, *FINALS, "--trials=3")
    assert [trial.score for trial in history().trials[:-1]] == [trial.score for trial in before]

    path.write_text("{\n" + path.read_text())
    assert "study.jsonl is damaged" in sweep(*TINY, N_STEP, status=2).err
    (tmp_path / "sweep/search.json").unlink()
    assert "has lost its search.json" in sweep(*TINY, N_STEP, status=2).err


def test_a_search_in_format_1_goes_on_to_the_same_end(sweep, trainers, history, kill_at_write, fingerprint, tmp_path):
    trainers.score = lambda n, seed: "Diverged" if n == 6 else n
    flags = (*TINY, N_STEP, *FINALS)
    for folder in ("whole", "sweep"):
        sweep(*flags, "--trials=6", f"--sweep_dir={folder}")
    path = tmp_path / "sweep/search.json"
    fields = json.loads(path.read_text())
    fields["recipe"] = fields.pop("first_bindings")
    path.write_text(json.dumps(fields | {"format": 1}))
    (tmp_path / "sweep/study.jsonl").unlink()

    before = fingerprint(tmp_path / "sweep")
    assert "of which 6 have begun" in sweep(*flags, "--trials=11", "--dry_run").out
    assert fingerprint(tmp_path / "sweep") == before
    for writes in (0, 1, 2):
        kill_at_write(writes)
        with pytest.raises(Killed):
            sweep(*flags, "--trials=11")
        assert history() == history("whole")
    for folder in ("whole", "sweep"):
        sweep(*flags, "--trials=11", f"--sweep_dir={folder}")
    assert history() == history("whole")
    assert any(trial.outcome is TrialOutcome.PRUNED for trial in history().trials[6:])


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
    good, bad = history().having(*TrialOutcome)
    assert (good.outcome, bad.outcome, bad.values) == ("finished", "diverged", {"Optimizer.learning_rate": 1e30})
    for name, score in zip([*good.runs, *good.fresh_runs], [good.score, good.fresh_score], strict=True):
        assert float(read_csv(tmp_path / "sweep" / name / "evaluations.csv")[-1]["mean_score"]) == score
    assert "Optimizer.learning_rate = 0.001" in cli("--gin_file=sweep/best.gin", "--dry_run").out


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

    trainers.score = score
    flags = (*TINY, N_STEP, "--no_pruning")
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
