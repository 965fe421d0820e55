"""The settings of a run as a whole."""

from typing import Any

from agents.registry import AGENTS
from envs.settings import InputError, Settings, setting

RECENT_EPISODES = 20


class Experiment(Settings):
    agent: str = setting("dqn", "a name in the registry", choices=AGENTS)
    seed: int = setting(0, "decides everything random", low=0, high=2**53)
    steps: int = setting(1_000_000, "steps to train for, over all envs", low=1, high=10**13, neutral=True)
    schedule_steps: int | None = setting(None, "what '100%' means; None: the first launch's steps", low=1)
    max_episodes: int | None = setting(None, "finish after this many training games", low=1, neutral=True)
    target_score: float | None = setting(None, "finish when the last 20 training games average this", neutral=True)
    max_minutes: float | None = setting(None, "save and stop after this long in one launch", low=0, neutral=True)
    max_idle_steps: int | None = setting(None, "a training game is cut after this many steps with no reward", low=1)
    test_states: int = setting(30, "states held out from random play, for mean Q", low=1, high=4096)
    log_period_steps: int = setting(2000, "steps between rows of metrics", low=1, neutral=True)
    eval_period_steps: int = setting(250_000, "steps between evaluations", low=1, neutral=True)
    eval_episodes: int = setting(10, "games in an evaluation", low=1, high=100_000, neutral=True)
    eval_steps: int | None = setting(None, "an evaluation starts no game after this many steps", low=1, neutral=True)
    eval_levels: tuple[dict[str, Any], ...] = setting(
        (), "more variants to evaluate on, such as [{'mode': 4}, {'difficulty': 1}]", neutral=True
    )
    eval_in_background: bool | None = setting(None, "training goes on meanwhile; None: on a GPU", neutral=True)
    wandb: str | None = setting(None, "'project' or 'entity/project': also log to Weights & Biases", neutral=True)
    checkpoint_period_steps: int = setting(100_000, "steps between checkpoints", low=1, neutral=True)
    checkpoint_period_minutes: float | None = setting(10, "longest time between checkpoints", low=0.001, neutral=True)
    checkpoints_kept: int = setting(2, "the newest, and some to fall back on", low=2, high=100, neutral=True)
    drop_replay_when_finished: bool = setting(False, "delete a finished run's saved replay", neutral=True)

    @classmethod
    def clean(cls, name: str, value: Any) -> Any:
        if name == "agent" and isinstance(value, str) and value.lower() in ("a2c", "a3c") and value not in AGENTS:
            raise InputError(
                f"Experiment.agent = {value!r} is unknown. Did you mean pg? It is A2C: a policy gradient with a "
                "learned value baseline, on short rollouts."
            )
        return super().clean(name, value)

    def is_finished(self, step: int, episodes: int, recent_score: float | None) -> bool:
        """Returns whether a run has reached its budget of steps or episodes, or its target score."""
        if step >= self.steps:
            return True
        if self.max_episodes is not None and episodes >= self.max_episodes:
            return True
        if self.target_score is None or recent_score is None or episodes < RECENT_EPISODES:
            return False
        return recent_score >= self.target_score
