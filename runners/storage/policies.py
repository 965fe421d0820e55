"""Policy files: a plain Keras archive, with a card that says how to play with it."""

import dataclasses
import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import keras

from agents.base import Agent
from agents.parts.exploration import Exploration
from envs.game import Game
from envs.settings import InputError
from runners import shipped
from runners.config.experiment import Experiment
from runners.storage.atomic import atomic, write_bytes
from runners.storage.folder import FORMAT, check_format
from runners.storage.series import series, series_mark, thin_series  # noqa: F401  (released here)
from runners.storage.state_file import DAMAGE

_CARD = "qcade.json"
PLAY_BINDINGS = ("Atari.", "Gym.", "Filters.", "Exploration.eval_epsilon", "Experiment.eval_levels", "Experiment.seed")


@dataclasses.dataclass(frozen=True)
class Card:
    agent: str
    game: str
    step: int
    output_kind: str  # "q_values", "logits" or "actions"
    actions: list[str]
    discount: float
    bindings: dict[str, Any]  # the game, its preprocessing, and how to evaluate

    @property
    def epsilon(self) -> float:
        return float(self.bindings.get("Exploration.eval_epsilon", Exploration.eval_epsilon))

    @classmethod
    def of(cls, agent: Agent, step: int) -> "Card":
        config = agent.config
        bindings = {name: value for name, value in config.bindings().items() if name.startswith(PLAY_BINDINGS)}
        actions = list(agent.spec.action_names)
        return cls(
            config[Experiment].agent, config[Game].game, step, agent.output_kind, actions, agent.discount, bindings
        )


@dataclasses.dataclass(frozen=True)
class Policy:
    path: Path
    model: keras.Model
    card: Card

    def check_fits(self, game: Game, binding: str, same_game: bool = True) -> None:
        spec, shape = game.spec(), tuple(self.model.input_shape[1:])
        if shape != spec.observation_shape:
            problem = f"it takes observations of {shape}, and gets {spec.observation_shape}"
        elif not same_game:
            return
        elif self.card.game != game.game and "Atari.game" in self.card.bindings:
            problem = f"it plays {self.card.game}"
        elif self.card.actions != list(spec.action_names):
            problem = f"its actions are {self.card.actions}, not {list(spec.action_names)}"
        else:
            return
        raise InputError(f"{binding}: {self.path} does not fit {game.game}: {problem}.")


def save_policy(agent: Agent, step: int, *paths: Path) -> None:
    with atomic(paths[0]) as temporary:
        agent.policy().save(temporary)
        with zipfile.ZipFile(temporary, "a") as archive:
            archive.writestr(_CARD, json.dumps({"format": FORMAT} | dataclasses.asdict(Card.of(agent, step)), indent=2))
    for path in paths[1:]:
        write_bytes(path, paths[0].read_bytes())


def find_policy(name: str | Path, binding: str) -> Path:
    path = Path(str(name).replace("\\", "/")).expanduser()
    found = path if path.is_file() else shipped.find(str(name), "examples", ".keras")
    if found is None:
        raise InputError(f"{binding}: there is no policy file {name}.")
    return found


def load_policy(name: str | Path, binding: str = "--checkpoint") -> Policy:
    path = find_policy(name, binding)
    try:
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copyfile(path, Path(folder, "policy.keras"))  # a live run may replace the file meanwhile
            with zipfile.ZipFile(copy) as archive:
                fields = json.loads(archive.read(_CARD))
            check_format(fields.pop("format"), path)
            return Policy(path, keras.saving.load_model(copy, compile=False, safe_mode=True), Card(**fields))
    except (*DAMAGE, TypeError) as error:
        reason = str(error).splitlines()[0][:200]
        raise InputError(f"{binding}: {path} is cut short, damaged, or no Qcade policy ({reason}).") from None
