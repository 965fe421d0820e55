"""A person plays through the loop that evaluates a policy, so every rule of the protocol holds for both."""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import secrets
from collections.abc import Callable

import numpy as np

from agents.base import Assessment
from agents.config import Config
from envs.filters import Filters
from envs.game import Game
from envs.protocol import Observation
from runners.config.experiment import Experiment
from runners.config.gin_files import read_gin_files
from runners.config.resolve import build_game, build_part, layered, refuse_unused
from runners.evaluate import protocol_changes, report_recording
from runners.evaluation.pictures import Camera
from runners.evaluation.play import Interrupted, Player, play
from runners.evaluation.policy_evaluator import PolicyEvaluator
from runners.evaluation.window import Window
from runners.play.keys import Joystick, NumberKeys, controls_for
from runners.storage.policies import Card, import_parts, load_policy
from runners.storage.recordings import Recorder, protocol_of
from runners.system.paths import fixed
from runners.system.signals import stop_on_signals

_NO_DISPLAY = "qcade play needs a display, and there is none. `qcade --eval --record=D` records a policy without one."
_PAUSE_KEY = "p"


class Keyboard:
    """Waits for a key at the start of each game, once its first picture is up, and after a pause."""

    def __init__(
        self, window: Window, controls: Joystick | NumberKeys, title: str, stopped: Callable[[], bool]
    ) -> None:
        self._window, self._controls, self._title, self._stopped = window, controls, title, stopped
        self.steps = 0  # of this game

    def action(self, mask: np.ndarray | None) -> int:
        held, pressed = self._window.keys()
        if self.steps == 1 or _PAUSE_KEY in pressed:
            self._window.set_title(f"{self._title}: press a key")
            pressed = set()
            while not (pressed or self._stopped()):
                self._window.wait(30)
                held, pressed = self._window.keys()
            self._window.set_title(self._title)
        self.steps += 1
        return self._controls.action(held | pressed, mask)


@dataclasses.dataclass(frozen=True)
class Person(Player):
    """Sees a policy's outputs, and chooses for themselves."""

    keyboard: Keyboard

    def choose(self, outputs: np.ndarray, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        action = self.keyboard.action(None if mask is None else mask[0])
        if self.card.output_kind == "keys":
            outputs[0, action] = 1
        return np.array([action])


def play_command(arguments: argparse.Namespace) -> int:
    config, adviser, training = _setting(arguments)
    game, filters = config[Game], config.get(Filters)
    controls, title = controls_for(game), f"Qcade: {game.game}"
    seed = config[Experiment].seed if arguments.seed else secrets.randbits(32)
    with contextlib.ExitStack() as stack:
        window = stack.enter_context(contextlib.closing(Window(title, _NO_DISPLAY)))
        env = game.build(1, filters.chain(training) if filters else (), film=True)
        stack.callback(env.close)
        recorder = None
        if arguments.record:
            recorder = Recorder(fixed(arguments.record), env.spec, protocol_of(config, training), "person")
            stack.callback(recorder.close)
        stop = stack.enter_context(stop_on_signals())

        def stopped() -> bool:
            return bool(stop.signal or not window.is_open or (recorder and recorder.failure))

        person = Person(adviser.assess, adviser.card, Keyboard(window, controls, title, stopped))
        show = functools.partial(window.show, pictures_per_second=env.simulator.pictures_per_second * arguments.speed)
        print(f"Game: {game.describe()}\n{controls.help} P pauses, and Escape ends.", flush=True)
        with contextlib.suppress(Interrupted):
            for number in itertools.islice(itertools.count(1), arguments.episodes):
                person.keyboard.steps = 0
                camera = Camera(env, person.card, show)
                scores = play(env, person, 1, (seed, number, *b"person"), None, camera, stopped, recorder)
                print(f"Game {number}: {scores.mean_score:g}", flush=True)
    return report_recording(recorder) or (128 + stop.signal if stop.signal else 0)


def _setting(arguments: argparse.Namespace) -> tuple[Config, Player, bool]:
    """The game, whose outputs to show, and whether frames get the filters of training or those of evaluation."""
    if arguments.checkpoint:
        changes = protocol_changes(arguments, from_file=True, user="qcade play")
        if not arguments.gin_file:
            import_parts(arguments.checkpoint, arguments.allow_imports)
        evaluator = PolicyEvaluator(load_policy(arguments.checkpoint, allow_imports=arguments.allow_imports), changes)
        return evaluator.config, evaluator.player, False
    flags = protocol_changes(arguments, from_file=False, user="qcade play")
    bindings = layered(read_gin_files(arguments.gin_file).bindings, flags)
    game, filters = build_game(bindings)
    config, names = Config(filter(None, (game, filters, build_part(Experiment, bindings)))), game.spec().action_names
    refuse_unused(flags, config, f"qcade play on {game.game}")

    def no_advice(observation: Observation, state: None) -> Assessment:
        return np.zeros((1, len(names))), np.full(1, np.nan), None

    return config, Player(no_advice, Card("person", game.game, 0, "keys", list(names), 1, {})), True
