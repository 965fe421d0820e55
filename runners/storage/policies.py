"""Policy files: a plain Keras archive, with a card that says how to play with it."""

import dataclasses
import json
import os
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
from runners.storage import hub
from runners.storage.archives import open_archive
from runners.storage.atomic import atomic, write_bytes
from runners.storage.folder import FORMAT, check_format
from runners.storage.series import series, series_mark, thin_series  # noqa: F401  (released here)
from runners.storage.state_file import DAMAGE
from runners.storage.trust import check_layers

_CARD = "qcade.json"
_OUTPUT_KINDS = ("q_values", "logits", "actions")
PLAY_BINDINGS = (
    *("Atari.", "Gym.", "Filters."),
    *("Exploration.eval_epsilon", "Experiment.eval_levels", "Experiment.seed", "Network.kernels"),
)


@dataclasses.dataclass(frozen=True)
class Card:
    agent: str
    game: str
    step: int
    output_kind: str
    actions: list[str]
    discount: float
    bindings: dict[str, Any]  # the game, its preprocessing, and how to evaluate

    @property
    def epsilon(self) -> float:
        return float(self.bindings.get("Exploration.eval_epsilon", Exploration.eval_epsilon))

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "Card":
        """Its values go into file names and onto the terminal."""
        card = cls(**fields)
        are_words = all(isinstance(word, str) and word.isprintable() for word in (card.agent, card.game, *card.actions))
        are_numbers = isinstance(card.step, int) and isinstance(card.discount, (int, float))
        if not (are_words and are_numbers and isinstance(card.bindings, dict) and card.output_kind in _OUTPUT_KINDS):
            raise ValueError(f"{_CARD} has a value of the wrong type")
        return card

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
    trusted: bool = False  # it may choose what is imported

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


def is_run(name: str | Path) -> bool:
    return (Path(name).expanduser() / "run.json").is_file()


def find_policy(name: str | Path, binding: str) -> Path:
    """From a file, a run folder, an exported folder, the name of a shipped policy, or `hf://owner/name`."""
    if str(name).startswith(hub.SCHEME):
        return hub.download(str(name), binding)
    path = Path(str(name).replace("\\", "/")).expanduser()
    found = next((file for file in (path, path / "latest.keras", path / hub.POLICY_FILE) if file.is_file()), None)
    if not (found := found or shipped.find(str(name), "examples", ".keras")):
        raise InputError(f"{binding}: there is no policy file {'in ' * path.is_dir()}{name}.")
    return found


def load_policy(name: str | Path, binding: str = "--checkpoint", allow_imports: bool = False) -> Policy:
    """A run folder is trusted, as its config.gin is. A lone file is a stranger's, unless `allow_imports`."""
    path, trusted = find_policy(name, binding), allow_imports or is_run(name)
    try:
        with tempfile.TemporaryDirectory() as folder:
            # Only for a moment: a live run replaces the file, and Windows cannot while it is open.
            with open_archive(path, binding) as archive:
                archive.extractall(folder)
            fields = json.loads(Path(folder, _CARD).read_bytes())
            check_format(fields.pop("format"), path)
            card = Card.read(fields)
            if not trusted:
                check_layers(json.loads(Path(folder, "config.json").read_text()), f"{binding}: {path}")
            return Policy(path, keras.saving.load_model(folder, compile=False, safe_mode=True), card, trusted)
    except (*DAMAGE, TypeError, AttributeError) as error:
        reason = str(error).replace(f"{folder}{os.sep}", "").partition("\n")[0][:200]
        raise InputError(f"{binding}: {path} is cut short, damaged, or no Qcade policy ({reason}).") from None
