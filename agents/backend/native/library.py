"""Loads the compiled kernels, and registers the op that calls them."""

import ctypes
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

INSTRUCTIONS = ("avx512", "avx2", "portable")  # best first; on ARM, the portable vectors are NEON's
_INTERFACE = """NewStatus DeleteStatus GetCode OpKernelContext_Failure NumInputs NumOutputs InputDatatype GetInput
    AllocateOutput TensorData TensorByteSize DeleteTensor"""
_VARIABLE_ACCESS = "GetInputTensorFromVariable"
_OPS = {False: "QcadeKernel", True: "QcadeKernelInPlace"}  # by whether it writes variables
folder = Path(__file__).parent


class Unavailable(Exception):
    """Says why the native path cannot run here."""


def threads() -> int:
    configured = tf.config.threading.get_intra_op_parallelism_threads()
    return configured or int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or os.cpu_count() or 1


def _load(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(next(folder.glob(f"_{name}.*so"))))
    except (StopIteration, OSError):
        raise Unavailable("the native kernel was not built: install gcc or clang, then Qcade again") from None


@functools.cache
def _tensorflow() -> ctypes.CDLL:
    return ctypes.CDLL(str(next(Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*2*"))))


def can_write_variables() -> bool:
    """Whether TensorFlow lets a plug-in write variables, as the optimizer's step does. Version 2.20 does not."""
    return hasattr(_tensorflow(), f"TF_{_VARIABLE_ACCESS}")


@functools.cache
def _bridge() -> ctypes.CDLL:
    """Returns the library that lets TensorFlow call the kernels, after registering its ops."""
    bridge = _load("bridge")
    try:
        api = _tensorflow()
        names = _INTERFACE.split()
        if can_write_variables():
            names.append(_VARIABLE_ACCESS)
        functions = [ctypes.cast(api[f"TF_{name}"], ctypes.c_void_p) for name in names]
    except (StopIteration, OSError, AttributeError):
        raise Unavailable("this build of TensorFlow has no C interface for plug-ins") from None

    def call(name: str, *arguments: Any) -> ctypes.c_void_p:
        function = api[f"TF_{name}"]
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*(x.encode() if isinstance(x, str) else x for x in arguments)))

    bridge.start((ctypes.c_void_p * (len(_INTERFACE.split()) + 1))(*functions), threads())
    bridge.has_instructions.restype = ctypes.c_bool
    status = call("NewStatus")
    for in_place, name in _OPS.items():
        op = call("NewOpDefinitionBuilder", name)
        call("OpDefinitionBuilderAddAttr", op, "T: list(type)")
        call("OpDefinitionBuilderAddAttr", op, "N: int")
        call("OpDefinitionBuilderAddInput", op, "inputs: T")
        call("OpDefinitionBuilderAddOutput", op, "outputs: N * float")
        call("OpDefinitionBuilderSetIsStateful", op, in_place)
        call("OpDefinitionBuilderSetShapeInferenceFunction", op, api.TF_ShapeInferenceContextSetUnknownShape)
        call("RegisterOpDefinition", op, status)
        call("RegisterKernelBuilder", name, call("NewKernelBuilder", name, "CPU", None, bridge.compute, None), status)
    call("DeleteStatus", status)
    return bridge


def supported_instructions() -> list[str]:
    """Returns the instruction sets that this CPU can run, best first. No kernel is loaded to find that out."""
    return [name for name in INSTRUCTIONS if _bridge().has_instructions(name.encode())]


class Kernels:
    """The kernels for one instruction set."""

    def __init__(self, instructions: str) -> None:
        _bridge()
        self.instructions = instructions
        self._library = _load(instructions)

    def __call__(self, name: str, plan: Sequence[Any], inputs: Sequence[Any], shapes: Sequence[Any]) -> list[Any]:
        """Adds a call of the C function `name` to the graph, and returns its float32 outputs, which have `shapes`.

        `plan` lists its integer arguments. Numbers in `plan` and `shapes` may be tensors.
        """
        address = ctypes.cast(self._library[name], ctypes.c_void_p).value
        sizes = [functools.reduce(lambda a, b: a * b, shape, 1) for shape in shapes]
        tensors = [tf.convert_to_tensor([address, *sizes, *plan], tf.int64), *map(tf.convert_to_tensor, inputs)]
        value = tf.compat.v1.AttrValue
        attributes = {"T": value(list={"type": [x.dtype.as_datatype_enum for x in tensors]}), "N": value(i=len(sizes))}
        op_type = _OPS[any(x.dtype == tf.resource for x in tensors)]
        graph = tf.compat.v1.get_default_graph()
        op = graph.create_op(op_type, tensors, [tf.float32] * len(sizes), name=name, attrs=attributes)
        return [tf.reshape(output, shape) for output, shape in zip(op.outputs, shapes, strict=True)]
