"""TensorFlow runs a graph's ops in any order that its edges allow, so a missing edge makes a run a matter of chance."""

import functools
import graphlib
import itertools

import keras
import pytest

from runners.launching import checks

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
