import numpy as np
import pytest

from runners.training.build import build_agent
from runners.training.checks import probe_config


@pytest.fixture
def make_agent():
    """An agent for the Delay probe, whose observations have 3 numbers."""
    return lambda name, bindings=None: build_agent(probe_config(name, "qcade/Delay-v0", bindings), scaling=None)


@pytest.fixture
def linear_agent(make_agent):
    """An agent with no hidden layer and all weights 0, but for those given as {layer name: [kernel, bias]}."""

    def make(name, weights, bindings=None):
        agent = make_agent(name, {"Network.hidden_units": ()} | (bindings or {}))
        agent.network.set_weights([np.zeros_like(array) for array in agent.network.get_weights()])
        for layer, arrays in weights.items():
            agent.network.get_layer(layer).set_weights([np.array(array) for array in arrays])
        return agent

    return make
