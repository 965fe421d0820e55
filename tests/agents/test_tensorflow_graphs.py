"""TensorFlow runs a graph's ops in any order that its edges allow, so a missing edge makes a run a matter of chance."""

import functools
import graphlib
import itertools

import keras
import numpy as np
import pytest

from agents.memory.streams import taken
from runners.training import checks

pytestmark = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="these are TensorFlow's graphs")


def optimized_update(agent):
    from tensorflow.python.eager import context

    with context.collect_graphs(optimized=True) as graphs:
        bindings = {"Experiment.steps": 128, "Network.normalization": "batch", "QLearning.soft_target_rate": 0.1}
        checks.trained(checks.probe_config(agent, "qcade/Delay-v0", bindings))
    return max(graphs, key=lambda graph: len(graph.node))


def races(graph):
    """Pairs of ops on one variable, one of them a write, with no path between them."""
    sources = {node.name: {name.lstrip("^").split(":")[0] for name in node.input} for node in graph.node}
    earlier = {}
    for name in graphlib.TopologicalSorter(sources).static_order():
        earlier[name] = functools.reduce(set.union, (earlier[source] for source in sources[name]), sources[name])
    users = [node for node in graph.node if "VariableOp" in node.op or node.op.startswith("ResourceApply")]
    assert {"ReadVariableOp", "ResourceApplyAdam"} <= {node.op for node in users}
    return [
        (one.name, other.name)
        for one, other in itertools.combinations(users, 2)
        if one.input[0] == other.input[0]
        and {one.op, other.op} != {"ReadVariableOp"}
        and one.name not in earlier[other.name]
        and other.name not in earlier[one.name]
    ]


@pytest.mark.parametrize("agent", ["ddpg", "rainbow", "ppo"])
def test_no_read_of_a_variable_races_a_write(agent):
    assert races(optimized_update(agent)) == []


def test_large_batches_are_read_in_place_and_left_as_they_were():
    from agents.backend import tensorflow

    frames = np.random.default_rng(0).integers(200, size=(200, 84, 84), dtype=np.uint8)
    batch, add_one = taken(frames, np.arange(200)[::-1]), tensorflow.compile_forward(lambda x: x + 1, [])
    for array in (batch, batch[1:], batch[::2], np.broadcast_to(batch, batch.shape)):
        assert (add_one(array) == array + 1).all() and (batch == frames[::-1]).all()
    lent = tensorflow._tensor(batch)
    batch[0, 0, 0] = 255
    assert lent[0, 0, 0] == 255 or tensorflow.gpus()
