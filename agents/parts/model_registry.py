"""The record of an agent's Keras models, and of the updates that train them."""

import dataclasses
from collections.abc import Callable

import keras

from agents.networks.builder import Builder
from agents.parts.updates import Update


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """A trained model, and the function that builds another like it with new weights."""

    model: keras.Model
    build: Callable[[Builder], keras.Model]
    is_encoder: bool = False  # the whole model is an encoder; otherwise only its torso is, if it has one


class ModelRegistry:
    """Tells augmentation, the native kernel and resets which models they apply to."""

    def __init__(self) -> None:
        self.trained: list[TrainedModel] = []  # the network, and what `Agent.add_part` made
        self.updates: dict[str, Update] = {}  # by the name of their optimizer's group in `Agent.variables`
        self._by_attribute: dict[str, keras.Model] = {}

    def record_attribute(self, name: str, value: object) -> None:
        """Notes that the agent's attribute `name` now holds `value`, in place of any model that it held before."""
        if isinstance(value, keras.Model):
            self._by_attribute[name] = value
        else:
            self._by_attribute.pop(name, None)

    def models(self) -> list[keras.Model]:
        """Returns the models that are attributes of the agent, whether trained or not."""
        return list(self._by_attribute.values())

    def trainable_variables(self) -> list[keras.Variable]:
        """Returns the trainable variables of the trained models. One that several of them share comes once."""
        by_id = {id(variable): variable for each in self.trained for variable in each.model.trainable_variables}
        return list(by_id.values())
