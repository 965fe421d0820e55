"""What happens between iterations: logging, evaluating, saving and stopping."""

import contextlib
import math
import time
from typing import Any

import numpy as np

from envs.game import Game
from envs.protocol import Episode, State
from runners.config.experiment import Experiment
from runners.evaluation.play import Interrupted, Scores
from runners.storage.checkpoints import Checkpoints
from runners.storage.folder import RunFolder
from runners.storage.logs import Logs
from runners.storage.policies import save_policy, series_mark, thin_series
from runners.training.assembly import Survey
from runners.training.evaluator import MAIN_LEVEL, Evaluator
from runners.training.loop import Loop
from runners.training.progress import Progress
from runners.training.signals import StopRequest
from runners.training.tally import Diverged, Tally


class Run:
    """None of this touches the loop's state, so where the pauses fall never changes what is learned."""

    def __init__(
        self, loop: Loop, survey: Survey, evaluator: Evaluator, folder: RunFolder, record: dict[str, Any]
    ) -> None:
        self.loop, self.survey, self.evaluator, self.folder, self.record = loop, survey, evaluator, folder, record
        self.agent, self.experiment = loop.agent, loop.agent.config[Experiment]
        self.checkpoints = Checkpoints(folder.checkpoints, self.experiment.checkpoints_kept)
        self.tally = Tally()
        self._done_at = {"log": -1, "evaluate": 0, "series": -1, "save": -1}  # the step of each duty's last turn
        self._best_score: float | None = None
        self._evaluating: tuple[int, float] | None = None  # the step and mean Q of the weights being scored
        self._earlier_seconds = 0.0
        self._log_lengths: dict[str, int] = {}

    def restore(self, state: State) -> None:
        self.agent.restore(state["agent"])
        if state["memory"] is not None:
            self.loop.memory.restore(state["memory"])
        if streams := getattr(self.loop.memory, "streams", None):
            self.checkpoints.load_replay(state, streams)
        self.loop.restore(state["loop"])
        self.tally.restore(state["tally"])
        self._done_at, self._best_score = state["done_at"], state["best_score"]
        self._earlier_seconds, self._log_lengths = state["seconds"], state["log_lengths"]

    def train(self, config_text: str, stop: StopRequest, started: float, quiet: bool = False) -> str:
        """Runs until it is finished or asked to stop, and returns the status. `started` is the launch's time."""
        self._stop, self._started, self._saved_at = stop, started, time.monotonic()
        self._logged_at = (self.loop.step, time.monotonic())
        self.checkpoints.discard_after(self.loop.step)
        thin_series(self.folder.path, self.loop.step, self.experiment.steps)
        self.logs = Logs(self.folder.path, self._log_lengths)
        self.progress = Progress(self.loop.step, self.experiment.steps, quiet)
        with contextlib.closing(self.logs), contextlib.closing(self.progress):
            if not self._log_lengths:
                self._introduce(config_text)
            while (status := self._pause()) == "running":
                try:
                    episodes, lessons = self.loop.iterate()
                except FloatingPointError as error:
                    self.tally.settle()
                    raise Diverged(self.loop.step, str(error)) from None
                self.tally.add(self.loop.step, episodes, lessons)
                self._log_episodes(episodes)
                self.progress.update(self.loop.step, self.tally.recent_score)
        if status == "finished" and self.experiment.drop_replay_when_finished:
            self.checkpoints.drop_replay()
        return status

    def _pause(self) -> str:
        experiment, step = self.experiment, self.loop.step
        finished = experiment.is_finished(step, self.tally.episodes, self.tally.recent_score)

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
            save_policy(
                self.agent, step, self.folder.path / f"policies/{step}.keras", self.folder.path / "latest.keras"
            )
            thin_series(self.folder.path, step, experiment.steps)
            self._done_at["series"] = step
        status = "finished" if finished else "stopped" if self._should_stop() else "running"
        overdue = time.monotonic() - self._saved_at >= 60 * (experiment.checkpoint_period_minutes or math.inf)
        if status != "running" or overdue or due("save", experiment.checkpoint_period_steps):
            self._save(status)
        return status

    def _should_stop(self) -> bool:
        limit = self.experiment.max_minutes
        return bool(self._stop.signal) or (limit is not None and time.monotonic() - self._started >= 60 * limit)

    def _clock(self, step: int) -> dict[str, Any]:
        seconds = round(self._earlier_seconds + time.monotonic() - self._started, 2)
        return {"step": step, "frames": step * self.agent.config[Game].frame_skip, "seconds": seconds}

    def _mean_q(self) -> float:
        self.tally.settle()  # a diverged run should stop at its cause, not log what follows
        return float(self.agent.assess(self.survey.held_out)[1].mean())

    def _introduce(self, config_text: str) -> None:
        self.logs.text(0, "config", config_text)
        if self.agent.spec.is_image:  # a row for each state, oldest frame on the left
            stacks = self.survey.held_out.array[:4]
            self.logs.image(0, "observations", np.vstack([np.hstack(stack) for stack in stacks]))

    def _log_episodes(self, episodes: list[Episode]) -> None:
        if not episodes:
            return
        clock = self._clock(self.loop.step)
        for episode in episodes:
            self.logs.row("episodes.csv", clock | episode._asdict())
        means = {name: np.mean([getattr(episode, name) for episode in episodes]) for name in ("score", "length_steps")}
        self.logs.scalars(self.loop.step, "episode", means | {"recent_score": self.tally.recent_score})

    def _log_metrics(self) -> None:
        step, now, (last_step, last_time) = self.loop.step, time.monotonic(), self._logged_at
        row = self._clock(step) | {"updates": self.tally.updates} | self.agent.scheduled(step)
        row |= {f"loss_{name}" if name in row else name: mean for name, mean in self.tally.take_means().items()}
        row |= getattr(self.loop, "take_metrics", dict)()
        speed = round((step - last_step) / max(now - last_time, 1e-9), 1)
        self.logs.metrics(row | {"mean_q": self._mean_q(), "steps_per_second": speed})
        self.logs.flush()
        self._done_at["log"], self._logged_at = step, (step, now)

    def _begin_evaluation(self) -> None:
        self._check_weights()
        self._evaluating = self.loop.step, self._mean_q()
        self.evaluator.begin(self.agent, self.loop.step)

    def _finish_evaluation(self, wait: bool) -> None:
        if not self._evaluating or not (evaluation := self.evaluator.finish(self._should_stop, wait)):
            return
        (step, mean_q), self._evaluating = self._evaluating, None
        for name, scores in evaluation.levels.items():
            self._log_evaluation(step, name, scores, mean_q)
        score = evaluation.levels[MAIN_LEVEL].mean_score
        if self._best_score is None or score >= self._best_score:
            evaluation.save_policy(self.folder.path / "best.keras")
            self._best_score = score
        self._done_at["evaluate"] = step

    def _log_evaluation(self, step: int, level: str, scores: Scores, mean_q: float) -> None:
        if level == MAIN_LEVEL:
            self.logs.row("evaluations.csv", self._clock(step) | scores.row() | {"mean_q": mean_q})
            self.logs.scalars(step, "evaluation", scores.row() | {"mean_q": mean_q})
        else:
            self.logs.row("levels.csv", self._clock(step) | scores.row() | {"level": level})
            self.logs.scalars(step, "level", {level: scores.mean_score})
        self.logs.flush()
        self.progress.say(
            f"Evaluation at step {step:,}{level and f' on {level}'}: {scores.mean_score:.1f} "
            f"+/- {scores.std_score:.1f} over {scores.episodes} games"
        )

    def _check_weights(self) -> State:
        """The agent's state, if it is fit to save: the last update can ruin weights after a finite loss."""
        self.tally.settle()
        state = self.agent.state()
        if not all(np.isfinite(array).all() for group in state["variables"].values() for array in group):
            raise Diverged(self.loop.step, "the weights are not finite")
        return state

    def _save(self, status: str) -> None:
        step, seconds = self.loop.step, self._clock(self.loop.step)["seconds"]
        state = {
            "agent": self._check_weights(),
            "memory": self.loop.memory.state(),
            "loop": self.loop.state(),
            "survey": self.survey,
            "tally": self.tally.state(),
            "done_at": self._done_at | {"save": step},
            "best_score": self._best_score,
            "seconds": seconds,
            "log_lengths": self.logs.lengths(),
        }
        self.checkpoints.save(step, state, getattr(self.loop.memory, "streams", None))
        save_policy(self.agent, step, self.folder.path / "latest.keras")
        progress = {"episodes": self.tally.episodes, "recent_score": self.tally.recent_score, "seconds": seconds}
        self.record |= {"status": status, "step": step, **progress}
        self.folder.write_record(self.record)
        self._done_at["save"], self._saved_at = step, time.monotonic()
