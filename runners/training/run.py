"""What happens between iterations: logging, evaluating, saving and stopping."""

import contextlib
import dataclasses
import math
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from envs.game import Game
from envs.protocol import Episode, State, mean_info
from envs.words import counted
from runners.config.experiment import Experiment
from runners.diagnosis import Finding, RunLogs, findings_in
from runners.evaluation.play import Interrupted, Scores
from runners.storage.atomic import HeldOpen, writing
from runners.storage.checkpoints import Checkpoints
from runners.storage.folder import RunFolder
from runners.storage.logs import Logs, info_columns
from runners.storage.policies import discard_series_after, save_policy, series_mark, thin_series
from runners.storage.record import DamagedRun, RunRecord
from runners.storage.weights_and_biases import WandbLogger
from runners.system.signals import StopRequest
from runners.training.build import RandomPlayStats
from runners.training.evaluator import MAIN_LEVEL, Evaluator
from runners.training.loop import Trainer, restore_trainer, streams_of
from runners.training.probes import AgentProbe
from runners.training.progress import Progress
from runners.training.totals import Diverged, RunTotals

OnEvaluation = Callable[[int, Scores], object]  # gets the step; a true answer stops the run
_OURS = ("agents.", "envs.", "runners.")


class TrainingRun:
    """Drives a loop, and logs, evaluates and saves between its iterations. None of that changes what is learned."""

    def __init__(
        self,
        loop: Trainer,
        random_play: RandomPlayStats,
        evaluator: Evaluator,
        folder: RunFolder,
        record: RunRecord,
    ) -> None:
        self.loop = loop
        self.random_play = random_play
        self.evaluator = evaluator
        self.folder = folder
        self.record = record
        self.agent = loop.agent
        self.experiment = loop.agent.config[Experiment]
        self.checkpoints = Checkpoints(folder.checkpoints, self.experiment.checkpoints_kept)
        self.totals = RunTotals()
        self.findings: list[Finding] = []  # as of the last evaluation
        self._announced: set[str] = set()  # the names of those that this launch has printed
        self._probe = AgentProbe(self.agent, random_play.held_out)
        self._done_at = {"log": -1, "evaluate": 0, "series": -1, "save": -1}  # the step of each duty's last turn
        self._best_score: float | None = None
        self._evaluating: tuple[int, float] | None = None  # the step and mean Q of the weights being scored
        self._earlier_seconds = self._earlier_cpu_seconds = 0.0
        self._has_trained = False  # in this launch. Until it has, nothing is deleted
        self._told_to_stop = False
        self._log_lengths: dict[str, int] = {}

    def restore(self, state: State, parent: Checkpoints | None = None) -> str | None:
        """Restores the run's own checkpoint or a `parent`'s. Returns why, if an episode could not be brought back."""
        self.totals.restore(state["totals"])
        self._probe.best_actions = state["best_actions"]
        self._done_at = state["done_at"]
        best = state["best_score"]
        self._best_score = best if best is not None and math.isfinite(best) else None
        self._log_lengths = state["log_lengths"]
        self._earlier_seconds = state["seconds"]
        self._earlier_cpu_seconds = state["cpu_seconds"]
        return restore_trainer(self.loop, state, parent or self.checkpoints)

    def train(
        self,
        config_text: str,
        stop: StopRequest,
        started: float,
        quiet: bool = False,
        cpu_started: float = 0,
        on_evaluation: OnEvaluation | None = None,
    ) -> str:
        """Trains until the run is finished or asked to stop, and returns its status.

        `started` and `cpu_started` are the readings of the wall clock and the CPU clock when the launch began.
        """
        self._stop = stop
        self._on_evaluation = on_evaluation
        self._started, self._cpu_started = started, cpu_started
        self._saved_at = time.monotonic()
        self._logged_at = (self.loop.step, time.monotonic())
        self._status = "failed"  # unless it ends otherwise
        try:
            with contextlib.ExitStack() as cleanup:
                self._open_logs(cleanup)
                self.progress = Progress(self.loop.step, self.experiment.steps, quiet)
                cleanup.callback(self.progress.close)
                if not self._log_lengths:
                    self._log_config_and_observations(config_text)
                self._status = self._iterate_until_done()
            if self._status == "finished" and self.experiment.drop_replay_when_finished:
                self.checkpoints.drop_replay()
        except Exception as error:
            with contextlib.suppress(OSError):  # the disk may be what failed
                self.write_record(status="failed", failure=type(error).__name__)
            raise
        return self._status

    def write_record(self, **changes: Any) -> None:
        self.record = dataclasses.replace(self.record, **changes)
        self.folder.write_record(self.record)

    def _iterate_until_done(self) -> str:
        first_step = self.loop.step
        while (status := self._between_iterations()) == "running":
            try:
                episodes, lessons = self.loop.iterate()
            except FloatingPointError as error:
                if not _is_ours(error):
                    raise
                self.totals.read_pending()  # a loss that is not finite is the earlier cause
                raise Diverged(self.loop.step, str(error)) from None
            if not self._has_trained and self.loop.step > first_step:
                self._discard_after(first_step)
            self.totals.add(self.loop.step, episodes, lessons)
            self._log_episodes(episodes)
            self.progress.update(self.loop.step, self.totals.recent_score)
        return status

    def _open_logs(self, cleanup: contextlib.ExitStack) -> None:
        folder = self.folder.path
        bindings = self.agent.config.bindings()
        wandb_logger = None
        if self.experiment.wandb:
            wandb_logger = WandbLogger(self.experiment.wandb, folder, str(self.record.wandb_id), bindings)
            cleanup.callback(lambda: wandb_logger.close(self._status))
        last_steps = {}
        if self._log_lengths:
            last_steps = {"episodes.csv": self.loop.step, "metrics.jsonl": self._done_at["log"]}
            last_steps |= dict.fromkeys(("evaluations.csv", "levels.csv"), self._done_at["evaluate"])
        self.logs = Logs(folder, self._log_lengths, last_steps, bindings.get("Gym.logged_info", ()), wandb_logger)
        cleanup.callback(self.logs.close)

    @writing()
    def _discard_after(self, step: int) -> None:
        """Deletes the checkpoints and policies past `step`, which a launch that was cut short left behind."""
        self.checkpoints.discard_after(step)
        discard_series_after(self.folder.path, step)
        self._has_trained = True

    def _between_iterations(self) -> str:
        """Does whatever is due at this step, and returns the run's status."""
        experiment, step = self.experiment, self.loop.step
        finished = experiment.is_finished(step, self.totals.episodes, self.totals.recent_score)

        def due(duty: str, period: int) -> bool:
            last = self._done_at[duty]
            return step // period > last // period or (finished and step != last)

        if due("log", experiment.log_period_steps):
            self._log_metrics()
        try:
            self._finish_evaluation(wait=finished)
            if not self._evaluating and due("evaluate", experiment.eval_period_steps):
                self._begin_evaluation()
                self._finish_evaluation(wait=finished)
        except Interrupted:  # it is still due, so the next launch begins with it
            finished = False
        last = self._done_at["series"]
        if series_mark(step, experiment.steps) > series_mark(last, experiment.steps) or (finished and step != last):
            self._check_weights()
            self._save_latest(self.folder.path / f"policies/{step}.keras")
            if self._has_trained:
                with writing():
                    thin_series(self.folder.path, step, experiment.steps)
            self._done_at["series"] = step
        status = "running"
        if finished:
            status = "finished"
        elif self._should_stop():
            status = "stopped"
        overdue = time.monotonic() - self._saved_at >= 60 * (experiment.checkpoint_period_minutes or math.inf)
        if status != "running" or overdue or due("save", experiment.checkpoint_period_steps):
            self._save(status)
        return status

    def _should_stop(self) -> bool:
        limit = self.experiment.max_minutes
        is_late = limit is not None and time.monotonic() - self._started >= 60 * limit
        return bool(self._stop.signal) or is_late or self._told_to_stop

    def _cpu_seconds(self) -> float:
        return round(self._earlier_cpu_seconds + time.process_time() - self._cpu_started, 2)

    def _clock(self, step: int) -> dict[str, Any]:
        seconds = round(self._earlier_seconds + time.monotonic() - self._started, 2)
        return {"step": step, "frames": step * self.agent.config[Game].frame_skip, "seconds": seconds}

    def _log_config_and_observations(self, config_text: str) -> None:
        self.logs.text(0, "config", config_text)
        self.logs.hparams(self.agent.config.bindings(neutral=False))
        if self.agent.spec.is_image:  # a row for each state, oldest frame on the left
            stacks = self.random_play.held_out.array[:4]
            self.logs.image(0, "observations", np.vstack([np.hstack(stack) for stack in stacks]))

    def _log_episodes(self, episodes: list[Episode]) -> None:
        if not episodes:
            return
        clock = self._clock(self.loop.step)
        for episode in episodes:
            row = {"score": episode.score, "length_steps": episode.length_steps, "env_index": episode.env}
            self.logs.row("episodes.csv", clock | row | info_columns(mean_info([episode])))
        means = {name: np.mean([getattr(episode, name) for episode in episodes]) for name in ("score", "length_steps")}
        self.logs.scalars(
            self.loop.step,
            "episode",
            means | info_columns(mean_info(episodes)) | {"recent_score": self.totals.recent_score},
        )

    def _log_metrics(self) -> None:
        step, now = self.loop.step, time.monotonic()
        last_step, last_time = self._logged_at
        row = self._clock(step) | {"updates": self.totals.updates} | self.agent.scheduled(step)
        row |= {f"loss_{name}" if name in row else name: mean for name, mean in self.totals.take_means().items()}
        for name, value in (self.loop.take_metrics() | self._probe.take_metrics()).items():
            row.setdefault(name, value)  # a metric of the user's loss keeps its name
        speed = round((step - last_step) / max(now - last_time, 1e-9), 1)
        self.logs.metrics(row | {"steps_per_second": speed})
        self.logs.flush()
        self._done_at["log"] = step
        self._logged_at = (step, now)

    def _begin_evaluation(self) -> None:
        self._check_weights()
        self._evaluating = self.loop.step, self._probe.mean_q()
        self.evaluator.begin(self.agent, self.loop.step)

    def _finish_evaluation(self, wait: bool) -> None:
        if not self._evaluating:
            return
        evaluation = self.evaluator.finish(self._should_stop, wait)
        if not evaluation:
            return
        step, mean_q = self._evaluating
        self._evaluating = None
        for name, scores in evaluation.levels.items():
            self._log_evaluation(step, name, scores, mean_q)
        score, info = evaluation.levels[MAIN_LEVEL].mean_score, evaluation.levels[MAIN_LEVEL].info
        absent = [key for key, mean in info.items() if mean is None]
        if absent and self._best_score is None:
            self.progress.warn(f"Gym.logged_info: no game of this evaluation ended with {absent} in its info.")
        if not math.isfinite(score):
            self.progress.warn(f"A score of {score} cannot count for best.keras. Look at the env's rewards.")
        elif self._best_score is None or score >= self._best_score:
            with self._unless_held_open():
                evaluation.save_policy(self.folder.path / "best.keras")
                self._best_score = score
        self._done_at["evaluate"] = step
        self._diagnose(step)
        if self._on_evaluation and self._on_evaluation(step, evaluation.levels[MAIN_LEVEL]):
            self._told_to_stop = True

    def _diagnose(self, step: int) -> None:
        """Prints each finding when it first appears, and writes it to TensorBoard."""
        with contextlib.suppress(DamagedRun):  # a log that somebody has edited is no reason to end the run
            self.findings = findings_in(RunLogs.read(self.folder.path, self.agent.config.bindings()))
        for finding in self.findings:
            if finding.name not in self._announced:
                self._announced.add(finding.name)
                self.progress.say(f"Finding, {finding.name}: {finding.message}")
                self.logs.text(step, f"findings/{finding.name}", finding.message)

    def _log_evaluation(self, step: int, level: str, scores: Scores, mean_q: float) -> None:
        if level == MAIN_LEVEL:
            row = scores.row() | {"mean_q": mean_q}
            self.logs.row("evaluations.csv", self._clock(step) | row | {"cpu_seconds": self._cpu_seconds()})
            self.logs.scalars(step, "evaluation", row)
        else:
            self.logs.row("levels.csv", self._clock(step) | scores.row() | {"level": level})
            self.logs.scalars(step, "level", {level: scores.mean_score})
        self.logs.flush()
        capped = f"; {scores.capped} hit the cap" if scores.capped else ""
        where = "" if level == MAIN_LEVEL else f" on {level}"
        self.progress.say(
            f"Evaluation at step {step:,}{where}: {scores.mean_score:.1f} "
            f"+/- {scores.std_score:.1f} over {counted(scores.episodes, 'game')}{capped}"
        )

    def _check_weights(self) -> State:
        """Returns the agent's state if it is finite. The last update can ruin weights after a finite loss."""
        self.totals.read_pending()
        state = self.agent.state()
        if not all(np.isfinite(array).all() for group in state["variables"].values() for array in group):
            raise Diverged(self.loop.step, "the weights are not finite")
        return state

    @contextlib.contextmanager
    def _unless_held_open(self) -> Iterator[None]:
        """Skips a policy file that another program keeps open, which is no reason to end the run."""
        try:
            yield
        except HeldOpen as error:
            self.progress.warn(f"{error}. It stays as it was, and training goes on.")

    def _save_latest(self, *also: Path) -> None:
        with self._unless_held_open():
            save_policy(self.agent, self.loop.step, *also, self.folder.path / "latest.keras")

    def _save(self, status: str) -> None:
        step = self.loop.step
        times = {"seconds": self._clock(step)["seconds"], "cpu_seconds": self._cpu_seconds()}
        state = {
            "agent": self._check_weights(),
            "memory": self.loop.memory.state(),
            "loop": self.loop.state(),
            "random_play": self.random_play,
            "totals": self.totals.state(),
            "best_actions": self._probe.best_actions,
            "done_at": self._done_at | {"save": step},
            "best_score": self._best_score,
            **times,
            "log_lengths": self.logs.lengths(),
        }
        self.checkpoints.save(step, state, streams_of(self.loop.memory), prune=self._has_trained)
        self._save_latest()
        self.write_record(
            status=status, step=step, episodes=self.totals.episodes, recent_score=self.totals.recent_score, **times
        )
        self._done_at["save"] = step
        self._saved_at = time.monotonic()


def _is_ours(error: Exception) -> bool:
    """Returns whether Qcade raised `error`, as it does when learning diverges, and not the user's code."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return bool(frame.f_globals.get("__name__", "").startswith(_OURS))
