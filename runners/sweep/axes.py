"""From flags to the bindings that a sweep holds fixed, and those that it varies."""

import argparse
import dataclasses
import itertools
import math
from collections.abc import Iterator

from envs.games import parse_game
from envs.settings import InputError
from runners.config.command_line import game_binding, parse_parameter, parse_value
from runners.config.gin_files import Binding
from runners.config.resolve import GAME_BINDINGS, cleaned
from runners.suites import SUITES
from runners.sweep.arguments import MAX_RUNS

SEED, AGENT, STEPS = "Experiment.seed", "Experiment.agent", "Experiment.steps"
_GAME = "the game"


@dataclasses.dataclass(frozen=True)
class Axes:
    fixed: list[Binding]
    varied: list[list[Binding]]  # the choices on each axis

    def points(self) -> Iterator[list[Binding]]:
        return ([*self.fixed, *point] for point in itertools.product(*self.varied))


def read_axes(arguments: argparse.Namespace) -> Axes:
    """A suite supplies whatever the other flags leave open."""
    axes = [[parse_parameter(text)] for text in arguments.gin_param]
    fixed_names = {choices[0].name for choices in axes}
    flags = [
        [Binding(AGENT, agent, "--agents") for agent in arguments.agents or ()],
        [game_binding(game)._replace(origin="--games") for game in arguments.games or ()],
        [Binding(SEED, seed, "--seeds") for seed in arguments.seeds or ()],
        [Binding(STEPS, arguments.steps, "--steps")] if arguments.steps else [],
    ]
    by_subject = {_subject(choices[0]): choices for choices in axes}  # as in training, the last one wins
    for choices in filter(None, [*flags, *map(_grid, arguments.grid)]):
        if (other := by_subject.setdefault(_subject(choices[0]), choices)) is not choices:
            raise InputError(f"{other[0].origin} and {choices[0].origin} both set {_subject(choices[0])}. Drop one.")
    if arguments.suite:
        by_subject = _suite_axes(arguments.suite) | by_subject
    if (size := max(1, len(arguments.gin_file)) * math.prod(map(len, by_subject.values()))) > MAX_RUNS:
        raise InputError(f"That makes {size:,} runs, and a sweep takes {MAX_RUNS:,} at most.")
    for binding in itertools.chain(*axes, *by_subject.values()):
        cleaned(binding)
    if arguments.suite:
        _refuse_other_games(arguments.suite, by_subject[_GAME])
    fixed = [by_subject.pop(name)[0] for name in list(by_subject) if name in fixed_names]
    return Axes(fixed, list(by_subject.values()))


def _subject(binding: Binding) -> str:
    return _GAME if binding.name in GAME_BINDINGS else binding.name


def _grid(text: str) -> list[Binding]:
    name, _, listed = (part.strip() for part in text.partition("="))
    values = parse_value(listed)
    if not (listed.startswith("[") and isinstance(values, list)):
        values = parse_value(f"[{listed}]")
    if not isinstance(values, list) or not values:
        raise InputError(f"--grid={text!r}: expected a binding and its values, as in 'Replay.n_step = [1, 3, 5]'.")
    return [Binding(name, value, "--grid") for value in values]


def _suite_axes(name: str) -> dict[str, list[Binding]]:
    suite = SUITES[name]
    values: dict[str, list] = {binding: [value] for binding, value in {**suite.protocol, STEPS: suite.steps}.items()}
    values |= {"Atari.game": list(suite.games), SEED: list(range(suite.trials))}
    axes = [[Binding(binding, value, "--suite") for value in choices] for binding, choices in values.items()]
    return {_subject(choices[0]): choices for choices in axes}


def _refuse_other_games(suite: str, games: list[Binding]) -> None:
    for game in games:
        parsed = parse_game(game.value)
        if not parsed or parsed.rom not in SUITES[suite].games:
            raise InputError(f"{game.value} is not in {suite}, whose games are {', '.join(SUITES[suite].games)}.")
