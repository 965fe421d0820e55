"""What the loop expects of an agent, and the bookkeeping that every agent would otherwise repeat."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np

from agents import backend
from agents.backend.stock import LayerPath
from agents.clock import Clock, Resets
from agents.config import Config
from agents.experience import Decision, Lesson, Loss, Tensor
from agents.networks.augmentation import Augmentation, refuse_if_never_on
from agents.networks.builder import Builder, Network
from agents.networks.dormancy import dormancy_model
from agents.networks.exporting import check_export
from agents.networks.nesting import copy_weights
from agents.networks.recurrent import cleared, remembering
from agents.networks.scaling import Scaling, with_reward_scale
from agents.networks.torsos import TORSOS
from agents.networks.transfer import Transfer, freeze, load_matching
from agents.parts.heads import Head
from agents.parts.resets import TrainedModel, seeded_initializers
from agents.parts.updates import Optimizer, Update
from agents.schedules import Schedule
from envs.protocol import Observation, Spec, State, Transition
from envs.settings import Settings

_DORMANCY_STATES = 64
Assessment = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # outputs, predicted returns, and the next state
Step = Callable[[np.ndarray, np.ndarray | None], tuple[Any, np.ndarray | None]]  # with a state, in and out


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
        """For random numbers inside a compiled function. The backends take seeds of 32 bits."""
        return keras.random.SeedGenerator(self.seed % 2**31)


def choose_path(model: keras.Model, settings: Network, eager: bool = False) -> LayerPath:
    if eager or settings.kernels == "stock":
        return LayerPath(note="nothing is compiled" if eager else "as Network.kernels asks")
    return backend.current().best_path(model)


class Agent:
    """A subclass defines `build_network`, `policy_outputs`, `act`, `assess` and `learn`."""

    uses: ClassVar[tuple[type[Settings], ...]] = (Network, Optimizer, Transfer)
    ignores: ClassVar[tuple[str, ...]] = ()  # bindings in `uses` that mean nothing to this agent
    action_spaces: ClassVar[tuple[str, ...]] = ("discrete",)
    can_remember: ClassVar[bool] = False  # it learns from sequences, so it takes Network.recurrent
    needs_pictures: ClassVar[bool] = False  # other envs are refused, and the checks draw their tasks as pictures

    output_kind: str  # of the policy: "q_values", "logits" or "actions"
    discount: float

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.config, self.spec = blueprint, blueprint.config, blueprint.spec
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
        self.network = self.acting_network = self.build_network(self.builder)
        transfer = self.config[Transfer]
        freeze(self.network, transfer.frozen_layers)
        self.transfer_note = blueprint.source and load_matching(
            blueprint.source, self.network, transfer, self.spec.num_actions
        )
        self.path = choose_path(self.network, self.config[Network], blueprint.eager)
        # Checkpoints hold these: named groups of variables, and any other arrays or numbers that change.
        self.variables: dict[str, list[keras.Variable]] = {"online": self.network.variables}
        self.progress: State = {}
        self._trained_models = [TrainedModel(self.network, self.build_network)]
        self._updates_by_group: dict[str, Update] = {}

    def build_network(self, builder: Builder) -> keras.Model:
        """The network that acts."""
        raise NotImplementedError

    def policy_outputs(self, outputs: Any) -> Tensor:
        """From the network's outputs to the policy's `[batch, actions]`."""
        raise NotImplementedError

    def act(self, observation: Observation, step: int) -> Decision:
        raise NotImplementedError

    def assess(self, observation: Observation) -> tuple[np.ndarray, np.ndarray]:
        """The policy's outputs and the `[batch]` predicted returns, with noise off. It changes nothing."""
        raise NotImplementedError

    def assess_from(self, observation: Observation, state: np.ndarray | None) -> Assessment:
        """As `assess`, with a recurrent network's state, and its next one. None is blank, which `assess` takes."""
        return *self.assess(observation), None

    def appraise(self, observation: Observation, state: np.ndarray | None = None) -> Assessment:
        """As `assess_from`, but in the env's rewards where the agent learns from normalised ones."""
        outputs, values, state = (
            self.assess_from(observation, state) if self.state_size else (*self.assess(observation), None)
        )
        scale = self.progress.get("reward_scale", 1)
        return outputs * scale if self.output_kind == "q_values" else outputs, values * scale, state

    def loose_values(self, observation: Observation, state: np.ndarray | None = None) -> np.ndarray:
        """For `Block.next_values`."""
        return (self.assess(observation) if state is None else self.assess_from(observation, state))[1]

    def recall(self, step: Step, observation: Observation) -> tuple[Any, dict[str, np.ndarray]]:
        """For `act`: what `step` gives in the games in training, and the extras that a memory needs of their states."""
        before = self.progress.get("state")
        results, after = step(observation.array, before)
        if after is None:
            return results, {}
        self.progress["state"] = after
        return results, {"states": np.zeros_like(after) if before is None else before, "next_states": after}

    def end_games(self, game_over: np.ndarray, terminated: np.ndarray) -> None:
        """The loop calls this after each step, with `[env]` flags."""
        if "state" in self.progress:
            self.progress["state"] = cleared(self.progress["state"], game_over)

    def learn(self, batch: Any, step: int) -> Lesson:
        raise NotImplementedError

    def rewards(self, observation: Observation, transition: Transition, step: int) -> np.ndarray:
        """The `[env]` rewards that memory keeps, before any return is formed. Scores stay the env's."""
        return transition.rewards

    def scheduled(self, step: int) -> dict[str, float]:
        """Every scheduled number, by the name it is logged under."""
        return {"learning_rate": self.learning_rate(step)}

    def diagnostics(self, observation: Observation) -> dict[str, float]:
        """Figures about the network on held-out states, by the name they are logged under. It changes nothing."""
        return {"dormant_share": float(self._dormancy(observation.array[:_DORMANCY_STATES]))} if self._dormancy else {}

    def passes_per_sample(self) -> float:
        """What learning from one sample costs, in forward passes of the network. The plan's estimate uses it."""
        return 3

    def add_part(self, name: str, build: Callable[[Builder], keras.Model], is_encoder: bool = False) -> keras.Model:
        """A further trained model: saved under `name`, reset with the network, and never exported."""
        if name in self.variables:
            raise ValueError(f"{name!r} names a group of variables already")
        model = build(self.builder)
        self._trained_models.append(TrainedModel(model, build, is_encoder))
        self.variables[name] = model.variables
        return model

    def trained_variables(self) -> list[keras.Variable]:
        """Of the network and the added parts. One that several of them share comes once."""
        return list({id(v): v for part in self._trained_models for v in part.model.trainable_variables}.values())

    def model_variables(self) -> dict[str, list[keras.Variable]]:
        """The groups of `variables` that are not an optimizer's."""
        return {name: group for name, group in self.variables.items() if name not in self._updates_by_group}

    def reset_if_due(self, step: int) -> bool:
        """Shrinks and perturbs the trained models and restarts their optimizers, if `Resets` asks for that now."""
        due = self.clock.last_reset_step(step)
        if due <= self.progress.get("reset_step", 0):
            return False
        self.progress["reset_step"] = due
        with seeded_initializers(f"{self.blueprint.seed} reset {due}"):
            for part in self._trained_models:
                part.reset(self.builder, self.config[Resets].kept_share)
        for update in self._updates_by_group.values():
            update.restart()
        return True

    def at(self, schedule: Schedule, step: int) -> float:
        return self.clock.at(schedule, step)

    def learning_rate(self, step: int) -> float:
        return self.at(self.config[Optimizer].learning_rate, step)

    def compile_forward(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """NumPy in, NumPy out. `function` may use the variables registered so far."""
        function = self.path.wrap(function, self._models)
        return backend.current().compile_forward(function, self._all_variables(), self.blueprint.eager)

    def compile_step(self, function: Callable[[Tensor], Any]) -> Step:
        """As `compile_forward`, for a `function` of observations that passes them through the acting network once."""

        def stateful(observations: Tensor, state: Tensor) -> tuple[Any, Tensor]:
            with remembering(self.acting_network, state) as sequences:
                return function(observations), sequences.last_state

        size = self.state_size
        forward = self.compile_forward(stateful if size else function)
        if not size:
            return lambda array, state: (forward(array), None)
        return lambda array, state: forward(array, np.zeros((len(array), size), np.float32) if state is None else state)

    def in_sequences(self, loss: Callable[..., Loss]) -> Callable[..., Loss]:
        """For a rollout's minibatch, whose rows `shuffled_epochs` keeps in sequences if the network is recurrent."""

        def whole(batch: dict[str, Tensor], **scalars: Tensor) -> Loss:
            with remembering(self.network, batch.get("states"), batch.get("starts")):
                return loss(batch, **scalars)

        return whole

    def compile_update(
        self,
        loss: Callable[..., Loss],
        trained: Sequence[keras.Variable],
        name: str = "optimizer",
        after: Callable[[], None] = lambda: None,
    ) -> Update:
        """`loss` may use the variables registered so far. The optimizer's are registered under `name`."""

        def traced(*arguments: Any, **scalars: Tensor) -> Loss:
            result: Loss = self.path.wrap(loss, self._models)(*arguments, **scalars)
            refuse_if_never_on(self._models())
            return result

        settings = self.config[Optimizer]
        update = Update(traced, trained, self._all_variables(), settings, after, self.blueprint.eager, self.path)
        self.variables[name] = update.optimizer.variables
        self._updates_by_group[name] = update
        return update

    def policy(self) -> keras.Model:
        """The current weights in stock layers, with noise off: a model that plain Keras can load."""
        twin, policy = self._export
        copy_weights(self.acting_network, twin)
        scale = self.progress.get("reward_scale")
        return with_reward_scale(policy, scale) if scale and self.output_kind == "q_values" else policy

    def check_policy(self, observation: Observation) -> None:
        """Refuses a network whose policy file would fail to load, or play otherwise. Qcade's own need no check."""
        settings = self.config[Network]
        makers = (type(self), type(self.config.get(Head) or self), TORSOS[settings.torso_for(self.spec)].build)
        if not all(getattr(maker, "__module__", "").startswith("agents.") for maker in makers):
            expected = self.appraise(observation)[0]
            check_export(self.policy, observation.array, expected, settings.precision != "float32")

    def state(self) -> State:
        groups = {name: [np.asarray(variable.numpy()) for variable in group] for name, group in self.variables.items()}
        return {"variables": groups, "progress": self.progress, "random": self.random.bit_generator.state}

    def restore(self, state: State) -> None:
        for name, group in self.variables.items():
            for variable, value in zip(group, state["variables"][name], strict=True):
                variable.assign(value.astype(variable.dtype))  # the backends keep seeds in different types
        self.progress.update(state["progress"])
        self.random.bit_generator.state = state["random"]

    @functools.cached_property
    def _export(self) -> tuple[keras.Model, keras.Model]:
        twin = self.build_network(builder := dataclasses.replace(self.builder, export=True))
        outputs, states = self.policy_outputs(twin.output), builder.next_states
        return twin, keras.Model(twin.input, [outputs, *states] if states else outputs, name="policy")

    @functools.cached_property
    def _dormancy(self) -> Callable[[np.ndarray], np.ndarray] | None:
        model = dormancy_model(self.network)
        return model and backend.current().compile_forward(model, model.variables, self.blueprint.eager)

    def _models(self) -> list[keras.Model]:
        return [value for value in vars(self).values() if isinstance(value, keras.Model)]

    def _all_variables(self) -> list[keras.Variable]:
        return [variable for group in self.model_variables().values() for variable in group]
