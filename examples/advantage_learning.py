"""Advantage learning (Bellemare et al. 2016, "Increasing the Action Gap: New Operators for Reinforcement Learning")."""

from keras import ops

import qcade


class AdvantageLearning(qcade.Settings):
    alpha: float = qcade.setting(0.9, "share of an action's gap that comes off its target", low=0, high=0.999)


class AdvantageAgent(qcade.QAgent):
    """Learns towards r + discount * max Q(x', .) - alpha * (max Q(x, .) - Q(x, a)), all by the target network."""

    uses = (*qcade.QAgent.uses, AdvantageLearning)

    def loss(self, batch: qcade.Batch) -> qcade.Loss:
        q = qcade.masked(self.head.q_values(self.target_network(batch.observations)), batch.masks)
        next_q = qcade.masked(self.head.q_values(self.target_network(batch.next_observations)), batch.next_masks)
        gaps = ops.max(q, axis=1) - qcade.select(q, batch.actions)
        targets = batch.rewards + batch.discounts * ops.max(next_q, axis=1)
        targets -= self.config[AdvantageLearning].alpha * gaps
        taken = qcade.select(self.head.q_values(self.network(batch.observations, training=True)), batch.actions)
        errors = targets - taken
        return qcade.Loss(ops.square(errors), errors, metrics={"action_gap": gaps})


qcade.register_agent(
    "advantage", qcade.Recipe("Advantage learning", AdvantageAgent, qcade.ReplayMemory, head=qcade.Head)
)
