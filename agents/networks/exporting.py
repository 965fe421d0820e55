"""Turns an agent's network into a policy: a model of stock layers, which plain Keras can load."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras

from agents.experience import Tensor
from agents.networks.builder import Builder
from agents.networks.nesting import copy_weights
from agents.networks.scaling import with_reward_scale


class PolicyExporter:
    """Builds the network again in stock layers, once, and copies the current weights there for each export."""

    def __init__(
        self, builder: Builder, build_network: Callable[[Builder], keras.Model], policy_outputs: Callable[[Any], Tensor]
    ) -> None:
        self._builder = builder
        self._build_network = build_network
        self._policy_outputs = policy_outputs

    def export(self, network: keras.Model, output_scale: float | None) -> keras.Model:
        """Returns the policy with the weights of `network`, and with its outputs multiplied by any `output_scale`."""
        stock_network, policy = self._stock_network_and_policy
        copy_weights(network, stock_network)
        return with_reward_scale(policy, output_scale) if output_scale else policy

    @functools.cached_property
    def _stock_network_and_policy(self) -> tuple[keras.Model, keras.Model]:
        builder = dataclasses.replace(self._builder, export=True)
        stock_network = self._build_network(builder)
        outputs = self._policy_outputs(stock_network.output)
        if builder.next_states:
            outputs = [outputs, *builder.next_states]
        return stock_network, keras.Model(stock_network.input, outputs, name="policy")
