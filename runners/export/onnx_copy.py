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

INPUT = "observations"
STATE = "state"
_OPSET = 17
_TOLERANCE = 1e-4  # of the largest output; float32 sums in another order differ by about 1e-6
_SAMPLE_ENVS = 2
_SAMPLE_STEPS = 256
_SAMPLE_PERIOD_STEPS = 8


class OnnxFailed(Failure):
    """The ONNX copy could not be made, or does not agree with the policy."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the ONNX copy {reason}. Nothing was written. --no_onnx exports the rest.")


def sample_observations(evaluator: PolicyEvaluator) -> np.ndarray:
    """Returns `[batch, *observation_shape]` observations from the policy's own play, to check the copy on."""
    seen = []
    random = np.random.default_rng(0)
    state = None
    with contextlib.closing(evaluator.env(_SAMPLE_ENVS)) as env:
        env.reset(*evaluator.seed())
        for step in range(_SAMPLE_STEPS):
            observation = env.observation
            if step % _SAMPLE_PERIOD_STEPS == 0:
                seen.append(observation.array)
            outputs, _, state = evaluator.player.assess(observation, state)
            transition = env.step(evaluator.player.choose(outputs, observation.mask, random))
            state = cleared(state, transition.game_over)
    return np.concatenate(seen)


def write_onnx(policy: SavedPolicy, observations: np.ndarray, path: Path) -> str:
    """Writes the ONNX copy, and returns a sentence on how closely it agrees with the policy on `observations`.

    A recurrent policy is checked with the states that other observations leave, since zeros would hide mistakes.
    """
    import onnxruntime

    assess = Player.of(policy).assess
    state = assess(Observation(observations[::-1].copy()))[2]
    outputs, _, next_state = assess(Observation(observations), state)
    expected = outputs if next_state is None else np.hstack([outputs, next_state])
    inputs = {INPUT: observations}
    if state is not None:
        inputs[STATE] = state
    try:
        content = _convert(policy)
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        # Alone and in a batch: a converter may fix the batch size, or squeeze an axis of length 1.
        alone = np.hstack(session.run(None, {name: array[:1] for name, array in inputs.items()}))
        together = np.hstack(session.run(None, inputs))
    except Exception as error:  # these libraries share no narrower class
        raise OnnxFailed(f"cannot be made ({' '.join(str(error).split())[:300]})") from None
    if (alone.shape, together.shape) != (expected[:1].shape, expected.shape):
        raise OnnxFailed(f"gives outputs of shape {together.shape}, and the policy of {expected.shape}")
    error_size = np.abs(np.concatenate([alone - expected[:1], together - expected])).max()
    if not error_size <= _TOLERANCE * max(np.abs(expected).max(), 0.01):
        raise OnnxFailed(f"differs from the policy by {error_size:.2g}")
    path.write_bytes(content)
    return f"onnxruntime's outputs are within {error_size:.1e} of Keras's on {len(observations)} real observations"


def _convert(policy: SavedPolicy) -> bytes:
    """Returns the content of the ONNX file.

    Keras's own `export` is not used, since it turns constants such as the mean frame into further inputs.
    """
    import onnx
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # what it cannot convert, onnxruntime names
    model, _ = tf2onnx.convert.from_keras(policy.model, opset=_OPSET, custom_op_handlers={"Erfc": (_convert_erfc, [])})
    outputs = zip(model.graph.output, (policy.card.output_kind, f"next_{STATE}"), strict=False)
    for tensor, name in (*zip(model.graph.input, (INPUT, STATE), strict=False), *outputs):
        for node in model.graph.node:
            for names in (node.input, node.output):
                names[:] = [name if old == tensor.name else old for old in names]
        tensor.name = name
        tensor.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(model, {"qcade.json": policy.card.text()})
    return bytes(model.SerializeToString())


def _convert_erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Rewrites erfc(x), which TensorFlow's GELU uses and ONNX lacks, as 1 - erf(x)."""
    one = graph.make_const(f"{name}_one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input[:1])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
