"""What the loop expects of an agent, and the bookkeeping that every agent would otherwise repeat."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np

from agents import backend
from agents.backend.stock import LayerPath
from agents.clock import Clock
from agents.config import Config
from agents.experience import Decision, Lesson, Loss, Tensor
from agents.networks.augmentation import Augmentation, refuse_if_never_on
from agents.networks.builder import Builder, Network
from agents.networks.exporting import PolicyExporter
from agents.networks.scaling import Scaling
from agents.networks.transfer import Transfer, freeze, load_matching
from agents.parts.dormancy import DormancyMeter
from agents.parts.model_registry import ModelRegistry, TrainedModel
from agents.parts.updates import Optimizer, Update
from agents.progress import Entry, ProgressEntries
from agents.schedules import Schedule
from envs.protocol import Observation, Spec, State, Transition
from envs.settings import Settings

Assessment = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # outputs, predicted returns, next recurrent state


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """All that an agent is built from."""

    config: Config
    spec: Spec
    seed: int = 0
    schedule_steps: int = 1
    scaling: Scaling | None = None
    source: keras.Model | None = None  # the policy that a new run starts from
    eager: bool = False

    def seed_generator(self) -> keras.random.SeedGenerator:
        """Returns a source of random numbers for compiled functions. The backends take seeds of 32 bits."""
        return keras.random.SeedGenerator(self.seed % 2**31)


def choose_path(model: keras.Model, settings: Network, eager: bool = False) -> LayerPath:
    """Returns the fastest way to compute the layers of `model` that the settings allow on this machine."""
    if eager:
        return LayerPath(note="nothing is compiled")
    if settings.kernels == "stock":
        return LayerPath(note="as Network.kernels asks")
    return backend.current().best_path(model)


class Agent:
    """Acts and learns. A subclass defines `build_network`, `policy_outputs`, `act`, `assess` and `learn`.

    Checkpoints hold `variables`, which are named groups of Keras variables, and `progress`, a dict for the subclass's
    own counters and arrays. A Keras model that is assigned to an attribute gets augmentation and the native kernel.
    """

    uses: ClassVar[tuple[type[Settings], ...]] = (Network, Optimizer, Transfer)
    ignores: ClassVar[tuple[str, ...]] = ()  # bindings in `uses` that mean nothing to this agent
    action_spaces: ClassVar[tuple[str, ...]] = ("discrete",)
    supports_recurrent: ClassVar[bool] = False  # it learns from sequences, so it takes Network.recurrent
    needs_pictures: ClassVar[bool] = False  # other envs are refused, and the checks draw their tasks as pictures

    output_kind: str  # what the policy outputs: "q_values", "logits" or "actions"
    discount: float
    maintenance_period_updates: int | None = None  # how often `maintain` runs; None: never

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.config = blueprint.config
        self.spec = blueprint.spec
        self.random = np.random.default_rng([blueprint.seed, *b"agent"])
        self.clock = Clock(self.config, blueprint.schedule_steps)
        self.builder = Builder(
            self.config[Network],
            self.spec,
            blueprint.scaling,
            augmentation=self.config.get(Augmentation),
            scan=backend.current().scan,
        )
        self.state_size = self.config[Network].state_size
        self.network = self.build_network(self.builder)
        self.acting_network = self.network
        self.model_registry.trained.append(TrainedModel(self.network, self.build_network))

        transfer = self.config[Transfer]
        freeze(self.network, transfer.frozen_layers)
        self.transfer_note: str | None = None
        if blueprint.source is not None:
            self.transfer_note = load_matching(blueprint.source, self.network, transfer, self.spec.num_actions)
        self.path = choose_path(self.network, self.config[Network], blueprint.eager)

        self.variables: dict[str, list[keras.Variable]] = {"online": self.network.variables}
        self.progress: State = {}
        self.progress_entries = ProgressEntries()
        # What rewards are divided by before they are learned from. The Normalizer writes it.
        self.running_reward_scale: Entry[float | None] = self.progress_entries.declare("reward_scale", None)
        self.maintenance_updates: Entry[int | None] = self.progress_entries.declare("maintenance_updates", None)
        self.dormancy_meter = DormancyMeter(self.network, blueprint.eager)
        self._exporter = PolicyExporter(self.builder, self.build_network, self.policy_outputs)

    @functools.cached_property
    def model_registry(self) -> ModelRegistry:
        """The record of this agent's models. It is made on first use, which may come before `Agent.__init__`."""
        return ModelRegistry()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self.model_registry.record_attribute(name, value)

    # What a subclass must define.

    def build_network(self, builder: Builder) -> keras.Model:
        """Returns a new copy of the network that acts."""
        raise NotImplementedError

    def policy_outputs(self, outputs: Any) -> Tensor:
        """Maps the network's outputs to the `[batch, action]` outputs of the saved policy."""
        raise NotImplementedError

    def act(self, observation: Observation, step: int) -> Decision:
        """Chooses an action for each training env, with exploration."""
        raise NotImplementedError

    def assess(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """Returns the policy's outputs and the `[batch]` predicted returns, with noise off. It changes nothing."""
        raise NotImplementedError

    def learn(self, batch: Any, step: int) -> Lesson:
        """Makes the updates for a `Batch` from replay or a `Block` from a rollout, and returns what they reported."""
        raise NotImplementedError

    # What a subclass may override.

    def assess_with_state(self, observation: Observation, state: np.ndarray | None) -> Assessment:
        """Returns what `assess` does, but from a `[batch, state]` recurrent state, and then the next state.

        A state of None stands for zeros. Only an agent that supports recurrent networks overrides this.
        """
        return *self.assess(observation), None

    def end_episodes(self, episode_over: np.ndarray, terminated: np.ndarray) -> None:
        """Drops what the agent keeps about episodes that ended. The loop calls it each step, with `[env]` flags."""

    def rewards(self, observation: Observation, transition: Transition, step: int) -> np.ndarray:
        """Returns the `[env]` rewards to store and learn from. Scores still count the env's own."""
        return transition.rewards

    def maintain(self, batch: Any, step: int) -> None:
        """Runs every `maintenance_period_updates`, after learning from `batch`. It may assign any of `variables`."""

    def scheduled(self, step: int) -> dict[str, float]:
        """Returns every scheduled number at `step`, by its name in the logs."""
        return {"learning_rate": self.learning_rate(step)}

    def passes_per_sample(self) -> float:
        """Returns the cost of learning from one sample, in forward passes, for the estimate of a run's duration."""
        return 3

    # What a subclass calls.

    def at(self, schedule: Schedule, step: int) -> float:
        """Returns the value of `schedule` at `step`."""
        return self.clock.at(schedule, step)

    def learning_rate(self, step: int) -> float:
        return self.at(self.config[Optimizer].learning_rate, step)

    def add_part(self, name: str, build: Callable[[Builder], keras.Model], is_encoder: bool = False) -> keras.Model:
        """Builds and returns a further model to train. It is saved under `name`, is reset, and is never exported."""
        if name in self.variables:
            raise ValueError(f"{name!r} names a group of variables already")
        model = build(self.builder)
        self.model_registry.trained.append(TrainedModel(model, build, is_encoder))
        self.variables[name] = model.variables
        return model

    def compile_forward(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a function of tensors into one of NumPy arrays. It may use what is in `variables` so far."""
        function = self.path.wrap(function, self.model_registry.models)
        return backend.current().compile_forward(function, _flat_model_variables(self), self.blueprint.eager)

    def compile_update(
        self,
        loss: Callable[..., Loss],
        trained: Sequence[keras.Variable],
        name: str = "optimizer",
        after: Callable[[], None] = lambda: None,
    ) -> Update:
        """Compiles gradient steps on `trained`, each followed by `after`. Returns `update(batch, learning_rate)`.

        `loss` may use what is in `variables` so far. The new optimizer's variables are added there under `name`.
        """

        def checked_loss(*arguments: Any, **scalars: Tensor) -> Loss:
            result: Loss = self.path.wrap(loss, self.model_registry.models)(*arguments, **scalars)
            refuse_if_never_on(self.model_registry.models())
            return result

        others = _flat_model_variables(self)
        update = Update(checked_loss, trained, others, self.config[Optimizer], after, self.blueprint.eager, self.path)
        self.variables[name] = update.optimizer.variables
        self.model_registry.updates[name] = update
        return update

    # What saves the agent.

    def policy(self) -> keras.Model:
        """Returns a model that plain Keras can load: the current weights in stock layers, with noise off."""
        scale = self.running_reward_scale.value if self.output_kind == "q_values" else None
        return self._exporter.export(self.acting_network, scale)

    def state(self) -> State:
        """Returns all that a checkpoint holds of the agent."""
        groups = {name: [np.asarray(variable.numpy()) for variable in group] for name, group in self.variables.items()}
        progress = self.progress_entries.merged_with(self.progress)
        return {"variables": groups, "progress": progress, "random": self.random.bit_generator.state}

    def restore(self, state: State) -> None:
        """Loads what `state()` returned. Keys of `progress` that it lacks keep their values."""
        for name, group in self.variables.items():
            for variable, value in zip(group, state["variables"][name], strict=True):
                variable.assign(value.astype(variable.dtype))  # the backends keep seeds in different types
        user_progress = self.progress_entries.restore(state["progress"])
        self.progress.update(user_progress)
        self.random.bit_generator.state = state["random"]


def learn_and_maintain(agent: Agent, batch: Any, step: int) -> Lesson:
    """Learns from `batch`, and then calls `agent.maintain` if the count of updates has passed another period."""
    lesson = agent.learn(batch, step)
    period = agent.maintenance_period_updates
    if period:
        before = agent.maintenance_updates.value or 0
        agent.maintenance_updates.value = before + lesson.updates
        if (before + lesson.updates) // period > before // period:
            agent.maintain(batch, step)
    return lesson


def model_variables(agent: Agent) -> dict[str, list[keras.Variable]]:
    """Returns the groups of `agent.variables` that are not an optimizer's."""
    return {name: group for name, group in agent.variables.items() if name not in agent.model_registry.updates}


def _flat_model_variables(agent: Agent) -> list[keras.Variable]:
    return [variable for group in model_variables(agent).values() for variable in group]
