"""A policy as ONNX, kept only if onnxruntime gives the policy's outputs."""

import contextlib
import logging
from pathlib import Path
from typing import Any

import numpy as np

from agents.networks.recurrent import cleared
from envs.errors import Failure
from envs.protocol import Observation
from runners.evaluation.play import Player
from runners.evaluation.policy_evaluator import PolicyEvaluator
from runners.storage.policies import SavedPolicy

INPUT, STATE = "observations", "state"
_OPSET = 17
_TOLERANCE = 1e-4  # of the largest output; float32 sums in another order differ by about 1e-6
_ENVS, _STEPS, _EVERY_STEPS = 2, 256, 8


class OnnxFailed(Failure):
    def __init__(self, reason: str) -> None:
        super().__init__(f"the ONNX copy {reason}. Nothing was written. --no_onnx exports the rest.")


def real_observations(evaluator: PolicyEvaluator) -> np.ndarray:
    """From the policy's own play."""
    seen, random, state = [], np.random.default_rng(0), None
    with contextlib.closing(evaluator.env(_ENVS)) as env:
        env.reset(*evaluator.seed())
        for step in range(_STEPS):
            observation = env.observation
            seen += [observation.array] * (step % _EVERY_STEPS == 0)
            outputs, _, state = evaluator.player.assess(observation, state)
            state = cleared(state, env.step(evaluator.player.choose(outputs, observation.mask, random)).game_over)
    return np.concatenate(seen)


def write_onnx(policy: SavedPolicy, observations: np.ndarray, path: Path) -> str:
    """Says how closely the copy agrees. A recurrent one gets the states that other observations leave."""
    import onnxruntime

    assess = Player.of(policy).assess
    state = assess(Observation(observations[::-1].copy()))[2]
    outputs, _, next_state = assess(Observation(observations), state)
    expected = outputs if next_state is None else np.hstack([outputs, next_state])
    inputs = {INPUT: observations} | ({} if state is None else {STATE: state})
    try:
        content = _converted(policy)
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        # Alone and in a batch: a converter may fix the batch size, or squeeze an axis of length 1.
        alone, together = (np.hstack(session.run(None, {k: x[:n] for k, x in inputs.items()})) for n in (1, None))
    except Exception as error:  # these libraries share no narrower class
        raise OnnxFailed(f"cannot be made ({' '.join(str(error).split())[:300]})") from None
    if (alone.shape, together.shape) != (expected[:1].shape, expected.shape):
        raise OnnxFailed(f"gives outputs of shape {together.shape}, and the policy of {expected.shape}")
    error_size = np.abs(np.concatenate([alone - expected[:1], together - expected])).max()
    if not error_size <= _TOLERANCE * max(np.abs(expected).max(), 0.01):
        raise OnnxFailed(f"differs from the policy by {error_size:.2g}")
    path.write_bytes(content)
    return f"onnxruntime's outputs are within {error_size:.1e} of Keras's on {len(observations)} real observations"


def _converted(policy: SavedPolicy) -> bytes:
    """Not by Keras's own `export`, which turns constants such as the mean frame into further inputs."""
    import onnx
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # what it cannot convert, onnxruntime names
    model, _ = tf2onnx.convert.from_keras(policy.model, opset=_OPSET, custom_op_handlers={"Erfc": (_erfc, [])})
    outputs = zip(model.graph.output, (policy.card.output_kind, f"next_{STATE}"), strict=False)
    for end, name in (*zip(model.graph.input, (INPUT, STATE), strict=False), *outputs):
        for names in (names for node in model.graph.node for names in (node.input, node.output)):
            names[:] = [name if old == end.name else old for old in names]
        end.name, end.type.tensor_type.shape.dim[0].dim_param = name, "batch"
    onnx.helper.set_model_props(model, {"qcade.json": policy.card.text()})
    return bytes(model.SerializeToString())


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """TensorFlow's GELU uses it, and ONNX has only erf."""
    one = graph.make_const(f"{name}_one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input[:1])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
