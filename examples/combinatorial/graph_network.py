"""A graph Q-network, after structure2vec in Dai et al. 2017: nodes pass messages, and each gets its own Q-value."""

from keras import layers, ops

import qcade

WIDTH, ROUNDS = 32, 3
_SUM_SCALE = 0.25  # keeps a sum over a few nodes near the size of one


def embed_nodes(x: qcade.Tensor, builder: qcade.Builder) -> qcade.Tensor:
    """GraphEnv's `[batch, node, 1 + feature + node]` to `[batch, node, WIDTH]`. All nodes share the weights."""
    nodes = builder.spec.num_actions
    live, features, edges = x[:, :, :1], x[:, :, :-nodes], x[:, :, -nodes:] * _SUM_SCALE
    state = layers.Dense(WIDTH, "relu", name="embed")(features)
    for number in range(1, ROUNDS + 1):
        neighbours = ops.matmul(edges, state)
        everyone = ops.matmul(ops.transpose(live, (0, 2, 1)) * _SUM_SCALE, state)
        local = layers.Dense(WIDTH, name=f"local{number}")(ops.concatenate([state, neighbours], axis=-1))
        state = state + ops.relu(local + layers.Dense(WIDTH, use_bias=False, name=f"global{number}")(everyone))
    return state


qcade.register_network("graph", qcade.Torso("message passing between nodes", embed_nodes, hidden_units=(32,)))
