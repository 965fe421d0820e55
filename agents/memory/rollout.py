"""On-policy memory: a block of steps that is learned from once."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from agents.config import Config
from agents.experience import Decision, Lesson
from agents.memory.device import STORES, DeviceFrames, MakeBuffer, Stacks
from agents.memory.streams import EXTRA, taken
from envs.protocol import Observation, Spec, State, Transition
from envs.settings import InputError, Settings, setting


class Rollout(Settings):
    length_steps: int = setting(128, "steps of each env in a rollout", low=1, high=100_000)
    epochs: int = setting(1, "passes over each rollout", low=1, high=1000)
    minibatches: int = setting(1, "minibatches, and so updates, in each pass over a rollout", low=1)
    sequence_steps: int | None = setting(
        None, "length of the sequences that a recurrent network learns from; None: the whole rollout", low=2
    )
    store: str = setting(
        "auto", "where frames are kept and stacked; 'auto' takes a GPU if it has room", choices=STORES, neutral=True
    )


class Block(NamedTuple):
    """One rollout. Arrays are `[time, env, ...]`."""

    observations: np.ndarray
    masks: np.ndarray | None
    actions: np.ndarray
    overridden: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    extras: dict[str, np.ndarray]
    # What followed each step whose successor is not the next row: truncated steps, and the last row, in that order.
    loose_ends: Observation

    def next_values(self, values: np.ndarray, evaluate: Callable[..., np.ndarray]) -> np.ndarray:
        """Returns the `[time, env]` value of each step's true successor, given the `values` of the observations.

        `evaluate` values the successors that are in no row. It takes an Observation, and then their recurrent states,
        if the network has any.
        """
        needs_successor = self.truncated.copy()
        needs_successor[-1] = True
        next_values = np.roll(values, -1, axis=0)
        array, mask = self.loose_ends
        width = values.shape[1]
        # Always in batches as wide as the envs, so that no backend compiles again.
        batches = np.resize(np.arange(len(array)), (math.ceil(len(array) / width), width))
        states = self.extras["next_states"][needs_successor] if "next_states" in self.extras else None
        found = []
        for rows in batches:
            successors = Observation(array[rows], None if mask is None else mask[rows])
            found.append(evaluate(successors) if states is None else evaluate(successors, states[rows]))
        next_values[needs_successor] = np.concatenate(found)[: len(array)]
        return next_values


class RolloutMemory:
    """Collects Rollout.length_steps steps of every env, and hands them over as one Block."""

    uses: ClassVar[tuple[type[Settings], ...]] = (Rollout,)

    def __init__(
        self, config: Config, spec: Spec, num_envs: int, *, discount: float, seed: int, schedule_steps: int
    ) -> None:
        self._length = config[Rollout].length_steps
        self._spec = spec
        self._num_envs = num_envs
        self._rows: dict[str, list[Any]] = {}
        self._device: DeviceFrames | None = None

    @staticmethod
    def size_bytes(config: Config, spec: Spec, num_envs: int) -> int:
        settings = config[Rollout]
        samples = settings.length_steps * num_envs
        if samples % settings.minibatches:
            raise InputError(
                f"Rollout.minibatches = {settings.minibatches} does not divide the {samples:,} steps in a block "
                f"(Rollout.length_steps = {settings.length_steps}, for {num_envs} envs)."
            )
        stacks = 3 * samples * spec.history * spec.frame_bytes  # the block, its shuffled copy and the backend's
        # A float32 state before each step and after it, held twice while the steps are joined into a block.
        state_size = getattr(config.parts.get("Network"), "state_size", 0)
        return stacks + 2 * 2 * 4 * samples * state_size

    def use_device(self, make_buffer: MakeBuffer) -> DeviceFrames:
        self._device = DeviceFrames(make_buffer, self._spec, self._num_envs, moments=self._length)
        return self._device

    def add(self, observation: Observation, decision: Decision, transition: Transition) -> None:
        needs_successor = transition.truncated | (self._filled == self._length - 1)
        no_observations = np.zeros((0, *self._spec.observation_shape), self._spec.dtype)
        row = {
            "observations": (self._device.show(observation) if self._device else observation).array,
            "loose_ends": transition.successor.array[needs_successor] if needs_successor.any() else no_observations,
            **{name: getattr(transition, name) for name in _FROM_TRANSITION},
            **{EXTRA + name: values for name, values in decision.extras.items()},
        }
        if observation.mask is not None and transition.successor.mask is not None:
            row |= {"masks": observation.mask, "loose_masks": transition.successor.mask[needs_successor]}
        for name, values in row.items():
            self._rows.setdefault(name, []).append(values)

    def due_batches(self, step: int) -> Iterator[Block]:
        if self._filled == self._length:
            yield self._take_block()

    def feedback(self, batch: Any, lesson: Lesson) -> None:
        """Does nothing: a block is never seen again, so its errors do not matter."""

    def state(self) -> State:
        stacks = {"observations": list(map(np.asarray, self._rows["observations"]))} if self._rows else {}
        return {"rows": self._rows | stacks}

    def restore(self, state: State) -> None:
        self._rows = {name: list(rows) for name, rows in state["rows"].items()}

    @property
    def _filled(self) -> int:
        return len(self._rows.get("actions", ()))

    def _take_block(self) -> Block:
        rows = self._rows
        self._rows = {}
        masked = "masks" in rows
        return Block(
            observations=_stacked(rows["observations"]),
            masks=np.stack(rows["masks"]) if masked else None,
            extras={name[len(EXTRA) :]: np.stack(rows[name]) for name in rows if name.startswith(EXTRA)},
            loose_ends=Observation(
                np.concatenate(rows["loose_ends"]), np.concatenate(rows["loose_masks"]) if masked else None
            ),
            **{name: np.stack(rows[name]) for name in _FROM_TRANSITION},
        )


_FROM_TRANSITION = ("actions", "overridden", "rewards", "terminated", "truncated")


def _stacked(observations: list[Any]) -> Any:
    """Stacks the steps' observations over time. A block that began before a resume is stacked on the host."""
    first = observations[0]
    if not isinstance(first, Stacks):
        return np.stack(observations)
    return Stacks(first.buffer, np.stack([stacks.rows for stacks in observations]), first.spec)


def shuffled_epochs(
    settings: Rollout,
    columns: Mapping[str, np.ndarray | None],
    random: np.random.Generator,
    states: np.ndarray | None = None,
) -> Iterator[dict[str, np.ndarray | None]]:
    """Yields `[time, env, ...]` columns as `[minibatch, sample, ...]`, in a new order for each epoch.

    With a recurrent network's `states`, samples stay in sequences. Then "states" holds the first state of each
    sequence, and "starts" marks the first step of each episode.
    """
    if states is not None:
        columns = {**columns, "starts": np.asarray(~states.any(axis=-1))}
    length, envs = next(array.shape[:2] for array in columns.values() if array is not None)
    steps = 1 if states is None else settings.sequence_steps or length
    rows = np.arange(length * envs).reshape(-1, steps, envs).swapaxes(1, 2).reshape(-1, steps)  # [sequence, time]
    flat = {name: None if array is None else array.reshape(-1, *array.shape[2:]) for name, array in columns.items()}
    for _ in range(settings.epochs):
        order = rows[random.permutation(len(rows))].reshape(settings.minibatches, -1)
        epoch = {name: None if array is None else taken(array, order) for name, array in flat.items()}
        yield epoch if states is None else epoch | {"states": states.reshape(length * envs, -1)[order[:, ::steps]]}


def check_sequences(settings: Rollout, num_envs: int) -> None:
    """Raises InputError unless a rollout splits evenly into sequences, and those into minibatches."""
    count, rest = divmod(settings.length_steps, settings.sequence_steps or settings.length_steps)
    if rest or count * num_envs % settings.minibatches:
        raise InputError(
            "With Network.recurrent, Rollout.sequence_steps must divide Rollout.length_steps, and Rollout.minibatches "
            f"the number of sequences. They are {settings.sequence_steps}, {settings.length_steps}, "
            f"{settings.minibatches} and {count * num_envs}."
        )
