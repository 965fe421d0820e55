"""Turns flags into the bindings that a sweep holds fixed, and those that it varies."""

import argparse
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from envs.games import parse_game
from envs.settings import InputError
from runners.config.command_line import game_binding, parse_parameter, parse_value
from runners.config.gin_files import Binding
from runners.config.resolve import GAME_BINDINGS, cleaned
from runners.config.suites import SUITES
from runners.sweep.arguments import MAX_RUNS, OWN_STEPS

SEED = "Experiment.seed"
AGENT = "Experiment.agent"
STEPS = "Experiment.steps"
_GAME = "the game"


@dataclasses.dataclass(frozen=True)
class SweepAxes:
    """The bindings that every run gets, and the axes from each of which it gets one."""

    fixed: list[Binding]
    varied: list[list[Binding]]  # the choices on each axis

    def bindings(self) -> list[Binding]:
        """Returns every binding that some run gets."""
        return list(itertools.chain(self.fixed, *self.varied))

    def points(self) -> Iterator[list[Binding]]:
        """Yields the bindings of each run."""
        return ([*self.fixed, *point] for point in itertools.product(*self.varied))

    def narrowed(self, name: str, index: int) -> "SweepAxes":
        """Returns these axes with only choice `index` left for the binding `name`."""
        return SweepAxes(self.fixed, [[axis[index]] if axis[0].name == name else axis for axis in self.varied])


def read_axes(arguments: argparse.Namespace, times: int = 1) -> SweepAxes:
    """Returns the axes that the flags give. A suite supplies whatever the other flags leave open.

    A search goes over the axes several `times`, which counts towards the most runs that a sweep takes.
    """
    if len(arguments.games or ()) > MAX_RUNS:  # before each is looked up
        raise InputError(f"That makes over {MAX_RUNS:,} runs, the most that a sweep takes.")
    axes = [[parse_parameter(text)] for text in arguments.gin_param]
    fixed_names = {choices[0].name for choices in axes}
    flags = [
        [Binding(AGENT, agent, "--agents") for agent in arguments.agents or ()],
        [game_binding(game)._replace(origin="--games") for game in arguments.games or ()],
        [Binding(SEED, seed, "--seeds") for seed in arguments.seeds or ()],
    ]
    if arguments.steps not in (None, OWN_STEPS):
        flags.append([Binding(STEPS, arguments.steps, "--steps")])
    by_subject = {subject(choices[0]): choices for choices in axes}  # as in training, the last one wins
    for choices in filter(None, [*flags, *map(_grid, arguments.grid)]):
        other = by_subject.setdefault(subject(choices[0]), choices)
        if other is not choices:
            raise InputError(f"{other[0].origin} and {choices[0].origin} both set {subject(choices[0])}. Drop one.")
    if arguments.suite:
        by_subject = _suite_axes(arguments.suite, own_steps=arguments.steps == OWN_STEPS) | by_subject
    size = max(1, len(arguments.gin_file)) * times
    for choices in by_subject.values():
        size *= len(choices)
        if size > MAX_RUNS:
            raise InputError(f"That makes at least {size:,} runs, and a sweep takes {MAX_RUNS:,} at most.")
    for binding in itertools.chain(*axes, *by_subject.values()):
        cleaned(binding)  # refuses an unknown name, or a value out of range
    if arguments.suite:
        _refuse_other_games(arguments.suite, by_subject[_GAME])
    fixed = [by_subject.pop(name)[0] for name in list(by_subject) if name in fixed_names]
    return SweepAxes(fixed, list(by_subject.values()))


def short_names(names: Sequence[str]) -> list[str]:
    """Returns the names of bindings without their classes, such as "n_step", except where two would then be alike."""
    fields = [name.partition(".")[2] for name in names]
    return [field if fields.count(field) == 1 else name for name, field in zip(names, fields, strict=True)]


def subject(binding: Binding) -> str:
    """Returns what a binding sets: its name, or "the game" for any of those that choose one."""
    return _GAME if binding.name in GAME_BINDINGS else binding.name


def _listed(text: str) -> list[Any]:
    """Returns the values in text such as "[1, 3]" or "1, 3", and none for any other text."""
    values = parse_value(text)
    if not (text.startswith("[") and isinstance(values, list)):
        values = parse_value(f"[{text}]")
    return values if isinstance(values, list) else []


def _grid(text: str) -> list[Binding]:
    name, _, listed = (part.strip() for part in text.partition("="))
    values = _listed(listed)
    if not values:
        raise InputError(f"--grid={text!r}: expected a binding and its values, as in 'Replay.n_step = [1, 3, 5]'.")
    return [Binding(name, value, "--grid") for value in values]


def _suite_axes(name: str, own_steps: bool) -> dict[str, list[Binding]]:
    suite = SUITES[name]
    values: dict[str, list] = {binding: [value] for binding, value in suite.protocol.items()}
    if not own_steps:
        values[STEPS] = [suite.steps]
    values |= {"Atari.game": list(suite.games), SEED: list(range(suite.trials))}
    axes = [[Binding(binding, value, "--suite") for value in choices] for binding, choices in values.items()]
    return {subject(choices[0]): choices for choices in axes}


def _refuse_other_games(suite: str, games: list[Binding]) -> None:
    for game in games:
        parsed = parse_game(game.value)
        if not parsed or parsed.rom not in SUITES[suite].games:
            raise InputError(f"{game.value} is not in {suite}, whose games are {', '.join(SUITES[suite].games)}.")
