"""ReDo (Sokar et al. 2023): dormant units get new weights. It suits a plain stack of ReLU layers, with no dueling."""

import keras
import numpy as np

import qcade


class ReDo(qcade.Settings):
    period_updates: int = qcade.setting(1000, "updates between two recyclings", low=1)
    threshold: float = qcade.setting(0.1, "a unit is dormant at this share of its layer's mean activity", low=0)


class ReDoAgent(qcade.QAgent):
    uses = (*qcade.QAgent.uses, ReDo)

    def __init__(self, blueprint: qcade.Blueprint) -> None:
        super().__init__(blueprint)
        self.maintenance_period_updates = self.config[ReDo].period_updates
        self.layers = [layer for layer in self.network.layers if hasattr(layer, "kernel")]
        self.hidden = self.compile_forward(keras.Model(self.network.inputs[0], [x.output for x in self.layers]))

    def maintain(self, batch: qcade.Batch, step: int) -> None:
        outputs = self.hidden(np.asarray(batch.observations)[0])
        for index in reversed(range(len(self.layers) - 1)):  # so that no later layer's new weights undo the zeros
            layer, following, output = self.layers[index], self.layers[index + 1], outputs[index]
            units = output.shape[-1]
            activity = np.maximum(output, 0).reshape(-1, units).mean(axis=0)
            dormant = activity <= self.config[ReDo].threshold * activity.mean()
            limit = np.prod(layer.kernel.shape[:-1]) ** -0.5
            self.replace(layer.kernel, dormant, self.random.uniform(-limit, limit, layer.kernel.shape))
            self.replace(layer.bias, dormant, 0)
            # Nothing listens to a new unit yet, so Q hardly changes. After a flatten, the units' rows repeat.
            rows = np.resize(dormant, following.kernel.shape[-2])
            self.replace(following.kernel, rows[:, None], 0)

    def replace(self, weights: keras.Variable, where: np.ndarray, values: np.ndarray | float) -> None:
        weights.assign(np.where(where, values, weights.numpy()).astype("float32"))
        for moment in self.update.moments(weights):
            moment.assign(np.where(where, 0, moment.numpy()).astype("float32"))


recipe = qcade.Recipe("Double DQN with ReDo", ReDoAgent, qcade.ReplayMemory, qcade.ScalarHead, qcade.DoubleTarget)
qcade.register_agent("redo", recipe)
