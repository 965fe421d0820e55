"""Experience replay (Mnih et al. 2015), uniform or prioritized (Schaul et al. 2016), with n-step returns."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from agents.clock import Clock
from agents.config import Config
from agents.experience import Decision, Lesson
from agents.memory.device import STORES, DeviceFrames, MakeBuffer
from agents.memory.streams import EXTRA, Rows, Streams, to_rows
from agents.memory.sum_tree import SumTree
from agents.schedules import Schedule, levels
from envs.protocol import Observation, Spec, State, Transition
from envs.settings import InputError, Settings, setting

_MAX_UPDATES_PER_CALL = 32


class Replay(Settings):
    capacity: int = setting(1_000_000, "steps kept, over all envs", low=1, high=10**10)
    warmup_steps: int = setting(50_000, "steps of random play before learning starts", low=0)
    warmup_policy: str | None = setting(None, "a policy file that plays the warm-up in place of random play")
    demonstrations: str | None = setting(None, "a folder of recorded episodes that the replay starts with")
    batch_size: int = setting(32, "samples in each update", low=1, high=65_536)
    steps_per_update: float = setting(4, "steps, over all envs, between updates", low=1 / 64)
    n_step: int | Schedule = setting(1, "steps of reward before the bootstrap; a schedule is rounded", low=1, high=1000)
    prioritized: bool | None = setting(
        None, "sample steps with large errors more often; None: as the agent's recipe says"
    )
    priority_alpha: float = setting(0.6, "exponent on priorities", low=0, high=1, when=lambda s: s.prioritized)
    priority_beta: Schedule = setting(
        ((0, 0.4), ("100%", 1.0)), "exponent on importance weights", low=0, high=1, when=lambda s: s.prioritized
    )
    priority_floor: float = setting(
        1e-6, "added to every error before it becomes a priority", low=1e-12, when=lambda s: s.prioritized
    )
    store: str = setting(
        "auto", "where frames are kept and stacked; 'auto' takes a GPU if it has room", choices=STORES, neutral=True
    )

    @property
    def longest_n_step(self) -> int:
        return round(max(levels(self.n_step)))

    def validate(self) -> None:
        fractions = [level for level in levels(self.n_step) if level != int(level)]
        if fractions:
            raise InputError(f"Replay.n_step = {fractions[0]}: expected a whole number.")
        if self.warmup_steps > self.capacity:
            raise InputError(
                f"Replay.warmup_steps = {self.warmup_steps:,} is more than Replay.capacity = {self.capacity:,} holds."
            )


class Windows(Settings):
    """An agent that `uses` this, or a subclass, finds what followed each sample in `Batch.window`."""

    window_steps: int = setting(1, "steps in the window that comes with each sample", low=1, high=1000)


class Window(NamedTuple):
    """The steps from each sample on, as `[batch, time, ...]` arrays.

    Time 0 is the sample's own step. Where `valid` is False, all else is 0.
    """

    next_observations: Any  # what each step led to; 0 after a termination that ended the episode
    actions: Any
    rewards: Any  # of each step alone, undiscounted
    terminated: Any
    truncated: Any
    valid: Any  # no earlier step of the window was terminated or truncated


class Batch(NamedTuple):
    """Transitions from replay. Each array is `[batch, ...]`, or `[update, batch, ...]` on its way to `learn`."""

    observations: Any
    actions: Any
    rewards: Any  # discounted, over up to n steps
    discounts: Any  # on the value of `next_observations`; 0 after a termination
    next_observations: Any
    masks: Any = None
    next_masks: Any = None
    weights: Any = None  # importance weights, if prioritized
    extras: Any = None
    indices: Any = None

    @property
    def window(self) -> Window:
        """The steps from each sample on. Only an agent that uses the settings `Windows` has them."""
        return self.extras["window"]


def reach_steps(config: Config) -> int:
    """Returns how many steps past its start a sample may read."""
    windows = config.get(Windows)
    return max(config[Replay].longest_n_step, windows.window_steps if windows else 0)


class ReplayMemory:
    """Keeps the last Replay.capacity steps, and hands out batches at the pace of Replay.steps_per_update."""

    uses: ClassVar[tuple[type[Settings], ...]] = (Replay,)

    def __init__(
        self, config: Config, spec: Spec, num_envs: int, *, discount: float, seed: int, schedule_steps: int
    ) -> None:
        self.settings = settings = config[Replay]
        self.streams = Streams(spec, num_envs, math.ceil(settings.capacity / num_envs))
        self.steps = 0  # added so far
        self.updates = 0  # handed out so far
        self.demonstrations_note: str | None = None  # for the plan
        # An iteration's updates go to the device in one call.
        self.updates_a_call = int(np.clip(num_envs / settings.steps_per_update, 1, _MAX_UPDATES_PER_CALL))
        self._discount = discount
        self._clock = Clock(config, schedule_steps)
        self._windows = config.get(Windows)
        self.reach_steps = reach_steps(config)
        self._random = np.random.default_rng([seed, *b"replay"])
        self._tree = SumTree(num_envs * self.streams.slots) if settings.prioritized else None
        self._max_priority = 1.0
        self._pending_errors: tuple[np.ndarray, Any] | None = None  # the last batch's indices, and its errors

    @staticmethod
    def size_bytes(config: Config, spec: Spec, num_envs: int) -> int:
        settings = config[Replay]
        smallest = num_envs * (spec.history + reach_steps(config) + 1)
        if settings.capacity < smallest:
            raise InputError(
                f"Replay.capacity = {settings.capacity:,} is too small: {num_envs} envs with a history of "
                f"{spec.history} and Replay.n_step = {settings.longest_n_step} need at least {smallest:,}."
            )
        action_bytes = 4 * spec.num_actions if spec.continuous else 4
        mask_bytes = spec.num_actions if spec.masked else 0
        reward_and_flag_bytes = 8
        priority_bytes = 9 if settings.prioritized else 0
        row_bytes = spec.frame_bytes + action_bytes + mask_bytes + reward_and_flag_bytes + priority_bytes
        return settings.capacity * row_bytes

    def use_device(self, make_buffer: MakeBuffer) -> DeviceFrames:
        """Keeps frames on the device too, from now on, and returns them. Call it while the replay is empty."""
        streams = self.streams
        count = len(streams.counts)
        streams.device = DeviceFrames(make_buffer, streams.spec, count, kept=count * streams.slots)
        return streams.device

    def add(self, observation: Observation, decision: Decision, transition: Transition) -> None:
        for streams, rows in to_rows(self.streams.spec, observation, decision, transition):
            self.append(streams, rows)

    def append(self, streams: np.ndarray, rows: Rows) -> None:
        """Adds one row to each of `streams`. Its priority comes from a column `errors`, or is the highest so far."""
        self.streams.append(streams, rows)
        self.steps += int(rows["is_start"].sum())
        if self._tree is None:
            return
        self.read_errors()
        columns = self.streams.columns
        first, stop = self._sampleable(streams)
        expired = self.streams.index(streams, first - 1)[first > 0]
        newly_sampleable = self.streams.index(streams, stop - 1)[stop > first]
        priorities = (
            self._priorities(columns["errors"][newly_sampleable]) if "errors" in columns else self._max_priority
        )
        values = np.concatenate([np.zeros(len(expired)), priorities * self.may_start(newly_sampleable)])
        self._tree.set(np.concatenate([expired, newly_sampleable]), values)

    def may_start(self, index: np.ndarray) -> np.ndarray:
        """Whether a sample may begin at these rows."""
        return np.asarray(self.streams.columns["is_start"][index])

    @property
    def updates_due(self) -> int:
        return int((self.steps - self.settings.warmup_steps) / self.settings.steps_per_update) - self.updates

    def due_batches(self, step: int) -> Iterator[Batch]:
        while self.updates_due >= self.updates_a_call and self.streams.counts.max() > self.reach_steps:
            self.updates += self.updates_a_call
            yield self.sample((self.updates_a_call, self.settings.batch_size), step)

    def feedback(self, batch: Batch, lesson: Lesson) -> None:
        """Keeps the errors for the next time that a priority is needed. Reading them now would wait for the device."""
        if self._tree is not None:
            self.read_errors()
            self._pending_errors = batch.indices.ravel(), lesson.errors

    def sample(self, shape: tuple[int, ...], step: int = 0) -> Batch:
        """Returns transitions drawn with replacement. Each array's shape starts with `shape`."""
        weights = None
        if self._tree is None:
            streams, positions = self._draw_uniformly(math.prod(shape))
        else:
            self.read_errors()
            strata = (np.arange(shape[-1]) + self._random.random(shape)) / shape[-1]
            indices = self._tree.find(strata.ravel())
            streams, slots = np.divmod(indices, self.streams.slots)
            newest = self.streams.counts[streams] - 1
            positions = newest - (newest - slots) % self.streams.slots
            beta = self._clock.at(self.settings.priority_beta, step)
            weights = self._tree.leaves[indices].reshape(shape) ** -beta
            weights = (weights / weights.max(axis=-1, keepdims=True)).astype(np.float32)
        return self.gather(streams, positions, shape, step)._replace(weights=weights)

    def gather(
        self, streams: np.ndarray, positions: np.ndarray, shape: tuple[int, ...] = (-1,), step: int = 0
    ) -> Batch:
        """Returns the n-step transitions that start at these rows, under the n and the discount of `step`."""
        store = self.streams
        columns = store.columns
        n_step = round(self._clock.at(self.settings.n_step, step))
        discount = self._clock.discount(step, self._discount)
        rows = np.arange(len(streams))
        offsets = np.arange(n_step)
        span = store.index(streams[:, None], positions[:, None] + np.arange(n_step + 1))
        terminated = columns["terminated"][span[:, :-1]]
        is_last = terminated | ~columns["is_start"][span[:, 1:]] | (offsets == n_step - 1)
        lengths = is_last.argmax(axis=1) + 1
        rewards = np.where(offsets < lengths[:, None], columns["rewards"][span[:, :-1]], 0) @ discount**offsets
        discounts = discount**lengths * ~terminated[rows, lengths - 1]
        start_index = span[:, 0]
        bootstrap_index = span[rows, lengths]

        def shaped(array: np.ndarray) -> np.ndarray:
            return array.reshape(*shape, *array.shape[1:])

        extras: dict[str, Any] = {
            name[len(EXTRA) :]: shaped(columns[name][start_index]) for name in columns if name.startswith(EXTRA)
        }
        if self._windows:
            extras["window"] = Window(*map(shaped, self.window(streams, positions, self._windows.window_steps)))
            if store.spec.masked:
                later = positions[:, None] + 1 + np.arange(self._windows.window_steps)
                extras["window_masks"] = shaped(columns["masks"][store.index(streams[:, None], later)])
        return Batch(
            observations=shaped(store.observations(streams, positions)),
            actions=shaped(columns["actions"][start_index]),
            rewards=shaped(rewards.astype(np.float32)),
            discounts=shaped(discounts.astype(np.float32)),
            next_observations=shaped(store.observations(streams, positions + lengths)),
            masks=shaped(columns["masks"][start_index]) if store.spec.masked else None,
            next_masks=shaped(columns["masks"][bootstrap_index]) if store.spec.masked else None,
            extras=extras,
            indices=shaped(start_index),
        )

    def window(self, streams: np.ndarray, positions: np.ndarray, steps: int) -> Window:
        """Returns the `steps` steps from each of these rows on."""
        columns = self.streams.columns
        times = positions[:, None] + np.arange(steps + 1)
        index = self.streams.index(streams[:, None], times)
        now = index[:, :-1]
        terminated = columns["terminated"][now]
        truncated = ~columns["is_start"][index[:, 1:]] & ~terminated
        ends = terminated | truncated
        valid = ends.cumsum(axis=1) - ends == 0
        blank = ~valid | columns["game_over"][now]  # the next row belongs to another episode
        next_observations = self.streams.observations(np.repeat(streams, steps), times[:, 1:].ravel(), blank)
        next_observations = next_observations.reshape(len(streams), steps, *next_observations.shape[1:])
        actions, rewards = columns["actions"][now], columns["rewards"][now]
        actions[~valid] = rewards[~valid] = 0
        return Window(next_observations, actions, rewards, terminated & valid, truncated & valid, valid)

    def state(self) -> State:
        self.read_errors()
        return {
            "steps": self.steps,
            "updates": self.updates,
            "random": self._random.bit_generator.state,
            "streams": self.streams.state(),
            "priorities": None if self._tree is None else self._tree.leaves,
            "top_priority": self._max_priority,
        }

    def restore(self, state: State) -> None:
        self.steps = state["steps"]
        self.updates = state["updates"]
        self._max_priority = state["top_priority"]
        self._random.bit_generator.state = state["random"]
        self.streams.restore(state["streams"])
        if self._tree is not None:
            self._tree.load(state["priorities"])

    def adapt_to_lost_rows(self) -> None:
        """Stops sampling the rows that `streams.forget` marked as lost.

        If fewer steps are left than a warm-up gathers, learning waits until there are that many again.
        """
        is_start = self.streams.columns["is_start"]
        if self._tree is not None:
            self._tree.set(np.flatnonzero(~is_start), 0.0)
        not_yet_sampleable = len(self.streams.counts) * (self.reach_steps + 1)
        lacking = max(self.settings.warmup_steps, not_yet_sampleable + 1) - int(is_start.sum())
        if lacking > 0:
            self.updates += max(0, self.updates_due + math.ceil(lacking / self.settings.steps_per_update))

    def read_errors(self) -> None:
        """Turns the errors that `feedback` kept into priorities."""
        if self._tree is not None and self._pending_errors:
            indices, errors = self._pending_errors
            self._pending_errors = None
            priorities = self._priorities(np.asarray(errors).ravel())
            self._tree.set(indices, priorities)
            self._max_priority = max(self._max_priority, float(priorities.max()))

    def _sampleable(self, streams: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns each stream's (first, stop) positions whose frame stacks and later steps are all in the ring."""
        counts = self.streams.counts[streams]
        first = np.maximum(0, counts - self.streams.slots + self.streams.spec.history - 1)
        return first, np.maximum(first, counts - self.reach_steps)

    def _draw_uniformly(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        first, stop = self._sampleable(slice(None))
        ends = np.cumsum(stop - first)
        streams, positions = np.zeros((2, count), np.int64)
        redraw = np.arange(count)
        while len(redraw):  # closing rows are rare, so this seldom repeats
            draws = self._random.integers(ends[-1], size=len(redraw))
            streams[redraw] = drawn = np.searchsorted(ends, draws, side="right")
            positions[redraw] = stop[drawn] - (ends[drawn] - draws)
            redraw = redraw[~self.may_start(self.streams.index(drawn, positions[redraw]))]
        return streams, positions

    def _priorities(self, errors: np.ndarray) -> np.ndarray:
        if not np.isfinite(errors).all():
            raise FloatingPointError("the loss is not finite")
        return (np.abs(errors, dtype=np.float64) + self.settings.priority_floor) ** self.settings.priority_alpha
