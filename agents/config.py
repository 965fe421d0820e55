"""The settings of one run."""

from collections.abc import Iterable
from typing import Any, TypeVar, cast

from envs.literals import check_literal
from envs.settings import InputError, Settings

SettingsType = TypeVar("SettingsType", bound=Settings)


class Config:
    """One instance of each settings class that a run uses. `ignored` names the bindings that its agent never reads."""

    def __init__(self, parts: Iterable[Settings], ignored: Iterable[str] = ()) -> None:
        self.parts = {type(part).__name__: part for part in parts}
        self.ignored = frozenset(ignored)

    def __getitem__(self, kind: type[SettingsType]) -> SettingsType:
        part = self.get(kind)
        if part is None:
            raise KeyError(f"this run has no {kind.__name__} settings: add the class to its agent's `uses`")
        return part

    def get(self, kind: type[SettingsType]) -> SettingsType | None:
        """Returns the run's instance of `kind` or of a subclass, or None if it has none."""
        found = (part for part in self.parts.values() if isinstance(part, kind))
        return cast("SettingsType | None", self.parts.get(kind.__name__) or next(found, None))

    def bindings(self, neutral: bool | None = None) -> dict[str, Any]:
        """Returns every value that takes effect, by its gin name.

        A neutral setting does not change what is learned. `neutral=True` gives only those, and False only the others.
        """
        bindings = {}
        for name, part in self.parts.items():
            for (field, value), rule in zip(part.literals().items(), part.rules().values(), strict=True):
                binding = f"{name}.{field}"
                if binding in self.ignored or neutral not in (None, rule.neutral):
                    continue
                if rule.when is None or rule.when(part):
                    bindings[binding] = value
        return bindings

    def check_savable(self) -> None:
        """Refuses a value that a run's config or a policy could not hold, such as an array in Gym.kwargs."""
        for name, value in self.bindings().items():
            try:
                check_literal(value)
            except ValueError as error:
                raise InputError(f"{name} = {value!r:.200} cannot be saved: {error}.") from None
