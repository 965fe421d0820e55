"""The layers that every agent's networks are made of."""

import dataclasses
import functools
import math
from typing import Any

import keras
from keras import layers, ops

from agents.experience import Tensor
from agents.networks.augmentation import Augment, Augmentation
from agents.networks.differences import DifferenceConv2D
from agents.networks.inputs import torso_inputs
from agents.networks.nesting import STATE_LAYER, weighted_layers
from agents.networks.noisy import NoisyDense
from agents.networks.recurrent import GATES, Recurrent, Scan, initial_biases, next_state, state_size
from agents.networks.scaling import Scaling
from agents.networks.spectral import SpectralConv2D
from agents.networks.torsos import TORSOS
from envs.protocol import Spec
from envs.settings import InputError, Settings, setting

HEAD = "head_"  # starts the name of every output layer
_INITIALIZERS = ("glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "lecun_normal", "orthogonal")
_POOLED_BRANCH_SIDE = 9  # it strides over a larger map, to cost about the same
_POOLS = {"max": ops.max, "average": ops.mean}


class Network(Settings):
    torso: str = setting("nature", "the layers between the input and the hidden layers", choices=TORSOS)
    hidden_units: tuple[int, ...] | None = setting(
        None, "sizes of the dense layers after the torso; None: the torso's default", low=1, high=16_384
    )
    width: float = setting(1.0, "multiplies the filters of every convolution in the torso", low=0.01, high=32)
    padding: str = setting(
        "valid", "padding of the convolutions; IMPALA's are always 'same'", choices=("valid", "same")
    )
    spectral_norm: bool = setting(
        False, "apply spectral normalization to IMPALA's residual convolutions", when=lambda s: s.torso == "impala"
    )
    pooling: str | None = setting(
        None, "pool the last feature map down to pooled_side; None: no pooling", choices=_POOLS
    )
    pooled_side: int = setting(
        1, "height and width of the pooled feature map; 1 is global pooling", low=1, high=64, when=lambda s: s.pooling
    )
    unit_features: bool = setting(False, "scale each sample's features to [0, 1]")
    recurrent: str = setting(
        "auto", "a recurrent layer after the torso; auto: as the agent's recipe says", choices=("auto", "none", *GATES)
    )
    recurrent_units: int = setting(
        128, "number of units in the recurrent layer", low=1, high=4096, when=lambda s: s.state_size
    )
    initializer: str = setting(
        "glorot_uniform",
        "initializer of kernels that are not noisy; only 'orthogonal' applies to output layers too",
        choices=_INITIALIZERS,
    )
    activation: str = setting(
        "relu", "the function after each hidden layer", choices=("relu", "tanh", "elu", "gelu", "silu")
    )
    normalization: str = setting(
        "none",
        "normalization before each activation; 'layer_dense' skips convolutions",
        choices=("none", "layer", "layer_dense", "batch"),
    )
    dropout: float = setting(0.0, "dropout rate after each hidden dense layer, while learning", low=0, high=0.99)
    max_pool: bool = setting(False, "halve each even stride, and max-pool by 2 instead")
    center_inputs: bool = setting(
        False, "standardise inputs by statistics of random play; otherwise bytes are divided by 255"
    )
    frame_differences: bool = setting(
        False, "the first convolution sees differences between frames, and the newest frame"
    )
    pooled_filters: int = setting(
        0,
        "filters of a side branch after the second convolution, each max-pooled over the whole picture",
        low=0,
        high=4096,
    )
    dueling: bool | None = setting(None, "Q-values are a state value plus advantages; None: as the agent's recipe says")
    separate_value: bool = setting(False, "the state value gets hidden layers of its own")
    shared_bias: bool = setting(False, "one output bias for all actions, as in Double DQN")
    output_gain: float = setting(
        1.0, "scales the initial weights of the output layers", low=1e-6, high=100, when=lambda s: not s.noisy
    )
    noisy: bool | None = setting(None, "noisy dense layers; None: as the agent's recipe says")
    noisy_std: float = setting(
        0.5,
        "initial standard deviation of the noise, before division by the root of the fan-in",
        low=0,
        when=lambda s: s.noisy,
    )
    precision: str = setting(
        "float32", "the number format that hidden layers compute in", choices=("float32", "mixed_bfloat16")
    )
    kernels: str = setting("auto", "'stock' never uses the native CPU kernel", choices=("auto", "stock"), neutral=True)

    @property
    def state_size(self) -> int:
        """The length of the recurrent state, or 0 if the network is not recurrent."""
        return state_size(self.recurrent, self.recurrent_units) if self.recurrent in GATES else 0

    def torso_for(self, spec: Spec) -> str:
        """Returns the torso to use: `torso`, or a substitute if the observations are too small or are no pictures."""
        torso = TORSOS[self.torso]
        if not torso.needs_images or spec.is_image:
            return self.torso
        if spec.picture is None:
            return "mlp"
        return self.torso if torso.fits(min(spec.picture.sides[:2])) else "board"

    def sees_pictures(self, spec: Spec) -> bool:
        """Whether the torso is given `[batch, height, width, channel]`."""
        torso = TORSOS[self.torso_for(spec)]
        return spec.is_image or bool(spec.picture and (torso.needs_images or torso.convolutions))


@dataclasses.dataclass(frozen=True)
class Builder:
    """Makes the stages of a network. With `export`, it makes the same layers in order, but stock ones, in float32."""

    settings: Network
    spec: Spec
    scaling: Scaling | None = None
    export: bool = False
    augmentation: Augmentation | None = None
    scan: Scan | None = None  # without it, a recurrent layer unrolls sequences of any length
    noise_per_sample: bool = False  # noisy layers draw once for all rows of a `[batch, row, feature]` input
    # The torso's output for each input that `features` made.
    _features: dict[Tensor, Tensor] = dataclasses.field(default_factory=dict, init=False, compare=False)
    # The recurrent states that an exported policy also outputs.
    next_states: list[Tensor] = dataclasses.field(default_factory=list, init=False, compare=False)

    @property
    def dtype(self) -> str:
        return "float32" if self.export else self.settings.precision

    def features(self) -> tuple[Tensor, Tensor]:
        """Returns a new input and the torso's features of it. A recurrent export has two inputs, its state second."""
        inputs = keras.Input(self.spec.observation_shape, dtype=self.spec.dtype, name="observations")
        torso = TORSOS[self.settings.torso_for(self.spec)]
        sees_pictures = self.settings.sees_pictures(self.spec)
        x, numbers = torso_inputs(inputs, self.spec, self.scaling, self.dtype, self.export, sees_pictures)
        if sees_pictures and self.augmentation and self.augmentation.enabled and not self.export:
            x = Augment(self.augmentation, dtype=self.dtype)(x)
        pooled = None
        for number, convolution in enumerate(torso.convolutions, 1):
            x = self._convolve(x, number, *convolution)
            if number == 2 and self.settings.pooled_filters:
                x = layers.Identity(dtype=self.dtype)(x)  # or the native kernel would work it out for each branch
                pooled = self._pooled_branch(x)
        x = torso.build(x, self)
        if pooled is not None:
            x = layers.Concatenate(dtype=self.dtype)([x, pooled])
        x = self.rescale_features(x)
        self._features[inputs] = x if numbers is None else layers.Concatenate(dtype=self.dtype)([x, numbers])
        if not self.settings.state_size:
            return inputs, self._features[inputs]
        state = keras.Input((self.settings.state_size,), name="state")
        self._features[inputs] = self._with_recurrent_output(self._features[inputs], state)
        return [inputs, state] if self.export else inputs, self._features[inputs]

    def _pooled_branch(self, x: Tensor) -> Tensor:
        """Returns `[batch, filter]` features that say whether each pattern is anywhere in the picture."""
        stride = max(1, min(x.shape[1:3]) // _POOLED_BRANCH_SIDE)
        x = self.convolution(self.settings.pooled_filters, 3, "pooled_branch", strides=stride)(x)
        return layers.GlobalMaxPooling2D(dtype=self.dtype)(self.activate(x, "pooled_branch", convolution=True))

    def _with_recurrent_output(self, x: Tensor, state: Tensor) -> Tensor:
        """Returns the features `x` joined with a recurrent layer's output.

        The features go on unchanged, so that whatever needs no history is learned as fast as without that layer.
        """
        kind, units = self.settings.recurrent, self.settings.recurrent_units
        if len(x.shape) != 2:
            raise InputError(
                f"Network.recurrent needs [batch, feature] from its torso, unlike {self.settings.torso!r}."
            )
        biases = "zeros" if self.export else initial_biases(kind, units)
        terms = layers.Dense(GATES[kind] * units, bias_initializer=biases, name="recurrent_input")(x)
        if self.export:
            from_output = layers.Dense(GATES[kind] * units, use_bias=False, name=STATE_LAYER)
            self.next_states.append(next_state(kind, terms, state, from_output))
            output = self.next_states[-1][:, :units]
        else:
            output = Recurrent(kind, units, self.scan, name=STATE_LAYER)(terms)
        return layers.Concatenate(dtype=self.dtype)([x, output])

    def has_encoder(self, network: keras.Model) -> bool:
        """Whether `network` began with this builder's `features`."""
        return network.inputs[0] in self._features

    def encoder(self, network: keras.Model) -> keras.Model:
        """Returns a model from observations to features, which shares the layers of `network`.

        That network must have begun with this builder's `features`.
        """
        return keras.Model(network.inputs[0], self._features[network.inputs[0]], name="encoder")

    def heads(self, network: keras.Model) -> keras.Model:
        """Returns a model from features to the outputs of `network`, which shares its layers."""
        return keras.Model(self._features[network.inputs[0]], network.output, name="heads")

    def feature_map_shape(self, network: keras.Model) -> tuple[int, ...] | None:
        """Returns the `(height, width, channel)` that the features were flattened from, or None."""
        encoder = self.encoder(network)
        shapes = [layer.input.shape[1:] for layer in encoder.layers if isinstance(layer, layers.Flatten)]
        if shapes and len(shapes[-1]) == 3 and encoder.output.shape[1:] == (math.prod(shapes[-1]),):
            return tuple(shapes[-1])
        return None

    def refuse_features_per_action(self, network: keras.Model, agent: str) -> None:
        if len(self._features[network.inputs[0]].shape) != 2:
            raise InputError(f"{agent} needs [batch, feature] from its torso, unlike {self.settings.torso!r}.")

    def filters(self, count: int) -> int:
        """Returns `count` scaled by Network.width."""
        return max(1, round(count * self.settings.width))

    def convolution(self, filters: int, size: int, name: str, residual: bool = False, **options: Any) -> keras.Layer:
        """Returns a new convolution layer. One that is `residual` gets any spectral normalization."""
        kind = SpectralConv2D if residual and self.settings.spectral_norm and not self.export else layers.Conv2D
        if name == "conv1" and self.settings.frame_differences and not self.export:
            kind = functools.partial(DifferenceConv2D, history=self.spec.history)
        return kind(filters, size, kernel_initializer=self._initializer(), dtype=self.dtype, name=name, **options)

    def flatten(self, x: Tensor) -> Tensor:
        """Returns `x` as `[batch, feature]`. A feature map is pooled first, if the settings ask for that."""
        if self.settings.pooling and len(x.shape) == 4:
            side = self.settings.pooled_side
            if side > min(x.shape[1:3]):
                raise InputError(f"Network.pooled_side = {side} is more than the {x.shape[1]}x{x.shape[2]} features.")
            for axis in (1, 2):
                x = _pooled(x, axis, side, _POOLS[self.settings.pooling])
        return layers.Flatten(dtype=self.dtype)(x)

    def rescale_features(self, x: Tensor) -> Tensor:
        """Returns each sample's features scaled to [0, 1] if Network.unit_features is on, and otherwise `x`."""
        if not self.settings.unit_features:
            return x
        x = x - ops.min(x, axis=-1, keepdims=True)
        return x / (ops.max(x, axis=-1, keepdims=True) + 1e-5)

    def hidden(self, x: Tensor, name: str = "hidden") -> Tensor:
        """Returns `x` after the dense hidden layers, which are named `name` and their number."""
        units = self.settings.hidden_units
        if units is None:
            units = TORSOS[self.settings.torso_for(self.spec)].hidden_units
        for number, width in enumerate(units, 1):
            dense = self._dense(width, name=f"{name}{number}", kernel_initializer=self._initializer(), dtype=self.dtype)
            x = self.activate(dense(x), f"{name}{number}")
            if self.settings.dropout:
                x = layers.Dropout(self.settings.dropout, dtype=self.dtype)(x)
        return x

    def activate(self, x: Tensor, name: str, convolution: bool = False) -> Tensor:
        """Returns `x` after the normalization and the activation that the settings choose."""
        kind = self.settings.normalization
        if kind == "batch":
            x = layers.BatchNormalization(name=f"{name}_batch_norm", dtype=self.dtype)(x)
        elif kind == "layer" or (kind == "layer_dense" and not convolution):
            x = layers.LayerNormalization(epsilon=1e-5, name=f"{name}_layer_norm", dtype=self.dtype)(x)
        return layers.Activation(self.settings.activation, dtype=self.dtype)(x)

    def output(self, x: Tensor, units: int, name: str, gain: float = 1.0, use_bias: bool = True) -> Tensor:
        """Returns `x` after a linear float32 output layer, whose initial weights are scaled by `gain`."""
        gain *= self.settings.output_gain
        if self.settings.initializer == "orthogonal":
            initializer = keras.initializers.Orthogonal(gain)
        else:
            initializer = keras.initializers.VarianceScaling(gain**2, "fan_avg", "uniform")
        return self._dense(units, name=HEAD + name, kernel_initializer=initializer, use_bias=use_bias)(x)

    def constant(self, x: Tensor, units: int, name: str) -> Tensor:
        """Returns a learned vector of `units`, the same for every row of `x`: the bias of a layer that is fed zeros."""
        return layers.Dense(units, kernel_initializer="zeros", name=HEAD + name)(ops.zeros_like(x[..., :1]))

    def value_hidden(self, features: Tensor, hidden: Tensor) -> Tensor:
        """Returns new hidden layers on `features` if Network.separate_value asks for them, and otherwise `hidden`."""
        return self.hidden(features, "value_hidden") if self.settings.separate_value else hidden

    def value_features(self, features: Tensor, hidden: Tensor) -> Tensor:
        """Returns the `[batch, feature]` input of a state value's output layer."""
        x = self.value_hidden(features, hidden)
        return ops.mean(x, axis=1) if len(x.shape) == 3 else x

    def per_action(self, hidden: Tensor, width: int, name: str, **options: Any) -> Tensor:
        """Returns `[batch, action, width]` outputs, from `[batch, feature]` or `[batch, action, feature]`."""
        if len(hidden.shape) == 3:
            return self.output(hidden, width, name, **options)
        outputs = self.output(hidden, self.spec.num_actions * width, name, **options)
        return layers.Reshape((self.spec.num_actions, width))(outputs)

    def _convolve(self, x: Tensor, number: int, filters: int, size: int, stride: int) -> Tensor:
        name = f"conv{number}"
        pool = self.settings.max_pool and stride % 2 == 0
        if pool:
            stride //= 2
        if min(x.shape[1:3]) < size and self.settings.padding == "valid":
            raise InputError(
                f"Network.torso = {self.settings.torso!r} needs a larger frame_shape than {self.spec.frame_shape[:2]}."
            )
        x = self.convolution(self.filters(filters), size, name, strides=stride, padding=self.settings.padding)(x)
        x = self.activate(x, name, convolution=True)
        return layers.MaxPooling2D(2, padding="same", dtype=self.dtype)(x) if pool else x

    def _initializer(self) -> Any:
        name = self.settings.initializer
        return keras.initializers.Orthogonal(math.sqrt(2)) if name == "orthogonal" else name

    def _dense(self, units: int, **options: Any) -> keras.Layer:
        if self.settings.noisy and not self.export:
            return NoisyDense(units, self.settings.noisy_std, self.noise_per_sample, **options)
        return layers.Dense(units, **options)


def _pooled(x: Tensor, axis: int, count: int, reduce: Any) -> Tensor:
    """Pools one axis of `x` into `count` bins, as PyTorch's adaptive pooling does. Keras's fails on a single bin."""
    size = x.shape[axis]
    bins = [slice(size * number // count, math.ceil(size * (number + 1) / count)) for number in range(count)]
    return ops.stack([reduce(x[:, part] if axis == 1 else x[:, :, part], axis=axis) for part in bins], axis=axis)


def first_hidden_layers(network: keras.Model) -> list[layers.Dense]:
    """Returns the dense layers that read the encoder's features: one, and a second with Network.separate_value."""
    return [layer for name in ("hidden1", "value_hidden1") for layer in weighted_layers(network) if layer.name == name]


def dueling(value: Tensor, advantages: Tensor, action_axis: int) -> Tensor:
    """Returns the value plus the centred advantages (Wang et al. 2016). `value` has a size of 1 on `action_axis`."""
    return value + advantages - ops.mean(advantages, axis=action_axis, keepdims=True)


def q_network(builder: Builder, width: int) -> keras.Model:
    """Returns a model from observations to `[batch, action, width]` outputs."""
    inputs, features = builder.features()
    hidden = builder.hidden(features)
    name = "advantages" if builder.settings.dueling else "q"
    outputs = builder.per_action(hidden, width, name, use_bias=not builder.settings.shared_bias)
    if builder.settings.dueling:
        value = builder.output(builder.value_features(features, hidden), width, "value")
        outputs = dueling(ops.expand_dims(value, 1), outputs, action_axis=1)
    elif builder.settings.shared_bias:
        outputs = outputs + builder.constant(outputs, 1, "shared_bias")
    return keras.Model(inputs, outputs)
