"""The two hooks for researchers: work between updates, as ReDo does it, and an optimizer of one's own."""

import contextlib
import runpy

import keras
import numpy as np
import pytest

import qcade

SMALL = [qcade.Gym(num_envs=4), qcade.Replay(capacity=500, warmup_steps=40, steps_per_update=4, batch_size=32)]


@pytest.fixture
def redo(root):
    return runpy.run_path(str(root / "examples/redo.py"), run_name="redo")["ReDo"]


def test_it_revives_dead_units_on_time_and_clears_their_moments(redo):
    network = qcade.Network(torso="mlp", hidden_units=[8, 8])
    with contextlib.closing(
        qcade.build(qcade.Experiment(agent="redo"), redo(period_updates=5), network, *SMALL)
    ) as loop:
        agent, updates = loop.agent, 0
        layer, following = agent.layers[:2]
        while updates < 4:
            updates += sum(lesson.updates for lesson in loop.iterate()[1])
            if updates == 2:  # it has moments by now
                layer.bias.assign(np.where(np.arange(8) == 3, -100, layer.bias.numpy()))
        assert layer.bias.numpy()[3] < -99
        assert all(moment.numpy()[:, 3].any() for moment in agent.update.moments(layer.kernel))
        loop.iterate()
        assert layer.bias.numpy()[3] == 0 and not following.kernel.numpy()[3].any()
        first, second = (moment.numpy() for moment in agent.update.moments(layer.kernel))
        assert not first[:, 3].any() and not second[:, 3].any() and second.any()


def test_it_resumes_exactly(redo):
    qcade.check_resumes("redo", {"ReDo.period_updates": 20, "ReDo.threshold": 0.8})


def test_a_registered_optimizer_makes_the_updates():
    class Signs(keras.optimizers.Optimizer):
        def __init__(self, learning_rate=1.0, scale=1.0, **options):
            super().__init__(learning_rate, **options)
            self.scale = scale

        def update_step(self, gradient, variable, learning_rate):
            self.assign_sub(variable, self.scale * learning_rate * keras.ops.sign(gradient))

    qcade.register_optimizer("signs", Signs)
    optimizer = qcade.Optimizer(name="signs", learning_rate=0.25, kwargs={"scale": 2.0})
    with contextlib.closing(qcade.build(optimizer, *SMALL)) as loop:
        before = loop.agent.network.trainable_variables[-1].numpy()
        while not loop.iterate()[1]:
            pass
        np.testing.assert_allclose(np.abs(loop.agent.network.trainable_variables[-1].numpy() - before), 0.5, atol=1e-6)
    with pytest.raises(qcade.InputError, match="has the optimizer 'adam' already"):
        qcade.register_optimizer("adam", Signs)
    with pytest.raises(qcade.InputError, match=r"subclass of keras\.Optimizer"):
        qcade.register_optimizer("signs", Signs())
