"""Which agent, memory, head and target rule go together. The numbers live in gin files."""

import dataclasses

from agents.algorithms.apex import SharedReplay
from agents.algorithms.ddpg import DDPGAgent
from agents.algorithms.iqn import IQN, IQNAgent
from agents.algorithms.policy_gradient import PolicyGradientAgent
from agents.algorithms.ppo import PPOAgent
from agents.algorithms.pqn import PQNAgent
from agents.algorithms.q_learning import QAgent
from agents.algorithms.r2d2 import R2D2Agent, RescaledHead, SequenceReplay
from agents.algorithms.sac import SACAgent
from agents.algorithms.spr import SPRAgent
from agents.algorithms.td3 import TD3Agent
from agents.base import Agent, Blueprint
from agents.experience import Memory
from agents.memory.replay import ReplayMemory
from agents.memory.rollout import RolloutMemory
from agents.parts.heads import CategoricalHead, Head, QuantileHead, ScalarHead
from agents.parts.resets import seeded_initializers
from agents.parts.targets import DoubleTarget, MaxTarget, Munchausen, Target
from envs.settings import InputError, Settings

DUELING, NOISY, PRIORITIZED = "Network.dueling", "Network.noisy", "Replay.prioritized"
AUGMENTED, RESETS = "Augmentation.enabled", "Resets.enabled"
SWITCHES = (DUELING, NOISY, PRIORITIZED, AUGMENTED, RESETS)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The classes that make up an agent, and the settings that it turns on."""

    summary: str
    agent: type[Agent]
    memory: type[Memory]
    head: type[Head] | None = None
    target: type[Target] | None = None
    switches: tuple[str, ...] = ()  # bindings that are True unless a config says otherwise
    distributed: bool = False  # other processes act, on Ray
    recurrent: str = "none"  # the value of Network.recurrent, unless a config says otherwise

    @property
    def uses(self) -> tuple[type[Settings], ...]:
        return (*self.agent.uses, *filter(None, (self.head, self.target)), *self.memory.uses)

    def with_actors(self, summary: str) -> "Recipe":
        """Returns the recipe that makes this replay agent the learner of Ape-X."""
        switches = tuple(sorted({*self.switches, DUELING, PRIORITIZED} - {*self.agent.ignores}))
        return dataclasses.replace(self, summary=summary, memory=SharedReplay, switches=switches, distributed=True)

    def check_loss(self, name: str) -> None:
        """Raises InputError if neither the agent nor its head has a loss.

        Training would fail only after the warm-up.
        """
        uses_loss_of_head = getattr(self.agent, "loss", None) in (QAgent.loss, SPRAgent.loss, PQNAgent.loss)
        if not uses_loss_of_head:
            return
        for part in self.uses:
            if issubclass(part, Head) and part.loss is Head.loss:
                raise InputError(
                    f"The agent {name!r} has no loss. Define `loss` in its head, {part.__name__}, or in a subclass "
                    f"of {self.agent.__name__}, or give its recipe a head that has one, such as ScalarHead."
                )

    def build_agent(self, blueprint: Blueprint) -> Agent:
        with seeded_initializers(blueprint.seed):
            return self.agent(blueprint)


AGENTS = {
    "dqn": Recipe("Deep Q-network", QAgent, ReplayMemory, ScalarHead, MaxTarget),
    "ddqn": Recipe("Double DQN", QAgent, ReplayMemory, ScalarHead, DoubleTarget),
    "qr_dqn": Recipe("Quantile regression DQN", QAgent, ReplayMemory, QuantileHead, MaxTarget),
    "c51": Recipe("Categorical DQN", QAgent, ReplayMemory, CategoricalHead, MaxTarget),
    "rainbow": Recipe("Rainbow", QAgent, ReplayMemory, CategoricalHead, DoubleTarget, (DUELING, NOISY, PRIORITIZED)),
    "munchausen": Recipe("Munchausen DQN; soft Q-learning at alpha 0", QAgent, ReplayMemory, ScalarHead, Munchausen),
    "iqn": Recipe("Implicit quantile network", IQNAgent, ReplayMemory, IQN, MaxTarget),
    "btr": Recipe("Beyond the Rainbow", IQNAgent, ReplayMemory, IQN, Munchausen, (DUELING, NOISY, PRIORITIZED)),
    # Its target network is a copy after every update, so the double rule would pick the same action, for one pass more.
    "drq": Recipe("Data-regularized Q", QAgent, ReplayMemory, ScalarHead, MaxTarget, (DUELING, AUGMENTED)),
    "spr": Recipe(
        "Self-predictive representations",
        SPRAgent,
        ReplayMemory,
        CategoricalHead,
        DoubleTarget,
        (DUELING, NOISY, PRIORITIZED, AUGMENTED),
    ),
    "bbf": Recipe(
        "Bigger, better, faster",
        SPRAgent,
        ReplayMemory,
        CategoricalHead,
        DoubleTarget,
        (DUELING, PRIORITIZED, AUGMENTED, RESETS),
    ),
    "r2d2": Recipe(
        "Recurrent replay DQN", R2D2Agent, SequenceReplay, RescaledHead, None, (DUELING, PRIORITIZED), recurrent="lstm"
    ),
    "pqn": Recipe("Parallelised Q-network", PQNAgent, RolloutMemory, ScalarHead),
    "pg": Recipe("REINFORCE with a value baseline", PolicyGradientAgent, RolloutMemory),
    "ppo": Recipe("Proximal policy optimization", PPOAgent, RolloutMemory),
    "ddpg": Recipe("Deep deterministic policy gradient", DDPGAgent, ReplayMemory),
    "td3": Recipe("Twin delayed DDPG", TD3Agent, ReplayMemory),
    "sac": Recipe("Soft actor-critic", SACAgent, ReplayMemory),
}
AGENTS |= {
    "apex": AGENTS["ddqn"].with_actors("Ape-X: many actors and one learner, on Ray"),
    "apex_qr_dqn": AGENTS["qr_dqn"].with_actors("Ape-X with quantile regression"),
    "apex_c51": AGENTS["c51"].with_actors("Ape-X with a categorical head"),
    "apex_ddpg": AGENTS["ddpg"].with_actors("Ape-X DPG, for continuous actions"),
}
