"""Lets a human play through the loop that evaluates a policy, so that every rule of the env holds for both."""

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
from runners.evaluation.window import LiveWindow
from runners.play.keys import Joystick, NumberKeys, controls_for
from runners.storage.policies import Card, import_parts, load_policy
from runners.storage.recordings import Recorder, protocol_of
from runners.system.paths import fixed
from runners.system.signals import stop_on_signals

_NO_DISPLAY = "qcade play needs a display, and there is none. `qcade --eval --record=D` records a policy without one."
_PAUSE_KEY = "p"


class Keyboard:
    """Reads actions from the window. It waits for a key once an episode's first picture is up, and after a pause."""

    def __init__(
        self, window: LiveWindow, controls: Joystick | NumberKeys, title: str, stopped: Callable[[], bool]
    ) -> None:
        self._window = window
        self._controls = controls
        self._title = title
        self._stopped = stopped
        self.steps = 0  # of this episode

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
class HumanPlayer(Player):
    """A Player whose actions come from the keyboard. The outputs of `assess` are only shown."""

    keyboard: Keyboard

    def choose(self, outputs: np.ndarray, mask: np.ndarray | None, random: np.random.Generator) -> np.ndarray:
        action = self.keyboard.action(None if mask is None else mask[0])
        if self.card.output_kind == "keys":
            outputs[0, action] = 1
        return np.array([action])


def play_command(arguments: argparse.Namespace) -> int:
    """Plays until the window closes or --episodes are over, and returns the exit status."""
    config, shown_player, training = _game_and_player(arguments)
    game = config[Game]
    filters = config.get(Filters)
    controls = controls_for(game)
    title = f"Qcade: {game.game}"
    seed = config[Experiment].seed if arguments.seed else secrets.randbits(32)
    with contextlib.ExitStack() as stack:
        window = stack.enter_context(contextlib.closing(LiveWindow(title, _NO_DISPLAY)))
        env = game.build(1, filters.chain(training) if filters else (), film=True)
        stack.callback(env.close)
        recorder = None
        if arguments.record:
            recorder = Recorder(fixed(arguments.record), env.spec, protocol_of(config, training), "person")
            stack.callback(recorder.close)
        stop = stack.enter_context(stop_on_signals())

        def stopped() -> bool:
            return bool(stop.signal or not window.is_open or (recorder and recorder.failure))

        person = HumanPlayer(shown_player.assess, shown_player.card, Keyboard(window, controls, title, stopped))
        show = functools.partial(window.show, pictures_per_second=env.simulator.pictures_per_second * arguments.speed)
        print(f"Game: {game.describe()}\n{controls.help} P pauses, and Escape ends.", flush=True)
        with contextlib.suppress(Interrupted):
            for number in itertools.islice(itertools.count(1), arguments.episodes):
                person.keyboard.steps = 0
                camera = Camera(env, person.card, show)
                scores = play(env, person, 1, (seed, number, *b"person"), None, camera, stopped, recorder)
                print(f"Game {number}: {scores.mean_score:g}", flush=True)
    status = report_recording(recorder)
    if status == 0 and stop.signal:
        return 128 + stop.signal
    return status


def _game_and_player(arguments: argparse.Namespace) -> tuple[Config, Player, bool]:
    """Returns the config, the player whose outputs are shown, and whether to use the frame filters of training."""
    if arguments.checkpoint:
        changes = protocol_changes(arguments, from_file=True, command="qcade play")
        if not arguments.gin_file:
            import_parts(arguments.checkpoint, arguments.allow_imports)
        evaluator = PolicyEvaluator(load_policy(arguments.checkpoint, allow_imports=arguments.allow_imports), changes)
        return evaluator.config, evaluator.player, False
    flags = protocol_changes(arguments, from_file=False, command="qcade play")
    bindings = layered(read_gin_files(arguments.gin_file).bindings, flags)
    game, filters = build_game(bindings)
    config = Config(filter(None, (game, filters, build_part(Experiment, bindings))))
    names = game.spec().action_names
    refuse_unused(flags, config, f"qcade play on {game.game}")

    def no_outputs(observation: Observation, state: None) -> Assessment:
        return np.zeros((1, len(names))), np.full(1, np.nan), None

    return config, Player(no_outputs, Card("person", game.game, 0, "keys", list(names), 1, {})), True
