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
from envs.literals import from_json, to_json
from envs.settings import InputError
from runners import migrations
from runners.config import shipped
from runners.config.experiment import Experiment
from runners.storage import hub, risks, trust
from runners.storage.archives import open_archive
from runners.storage.atomic import atomic, write_bytes
from runners.storage.folder import RunFolder
from runners.storage.state_file import DAMAGE
from runners.system.paths import fixed

CARD = "qcade.json"
_OUTPUT_KINDS = ("q_values", "logits", "actions")
PLAY_BINDINGS = (
    *("Atari.", "Gym.", "Filters."),
    *("Exploration.eval_epsilon", "Experiment.eval_levels", "Experiment.seed", "Network.kernels"),
)


@dataclasses.dataclass(frozen=True)
class Card:
    """What a policy file says of itself, in its qcade.json."""

    agent: str
    game: str
    step: int
    output_kind: str
    actions: list[str]
    discount: float
    bindings: dict[str, Any]  # the game, its preprocessing, and how to evaluate
    values_are_in_rewards: bool = True  # or else in normalised rewards, whose scale was not kept

    @property
    def epsilon(self) -> float:
        return float(self.bindings.get("Exploration.eval_epsilon", Exploration.eval_epsilon))

    @property
    def revision(self) -> int:
        return int(self.bindings["Gym.revision"])

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "Card":
        """Returns a card from its JSON. The types are checked, since values go into file names and terminals."""
        card = cls(**fields)
        are_words = all(isinstance(word, str) and word.isprintable() for word in (card.agent, card.game, *card.actions))
        are_numbers = isinstance(card.step, int) and isinstance(card.discount, (int, float))
        if not (are_words and are_numbers and isinstance(card.bindings, dict) and card.output_kind in _OUTPUT_KINDS):
            raise ValueError(f"{CARD} has a value of the wrong type")
        return dataclasses.replace(card, bindings={name: from_json(value) for name, value in card.bindings.items()})

    def text(self) -> str:
        bindings = {name: to_json(value) for name, value in self.bindings.items()}
        return json.dumps({"format": migrations.FORMAT} | dataclasses.asdict(self) | {"bindings": bindings}, indent=2)

    @classmethod
    def of(cls, agent: Agent, step: int) -> "Card":
        config = agent.config
        bindings = {name: value for name, value in config.bindings().items() if name.startswith(PLAY_BINDINGS)}
        actions = list(agent.spec.action_names)
        return cls(
            config[Experiment].agent, config[Game].game, step, agent.output_kind, actions, agent.discount, bindings
        )


@dataclasses.dataclass(frozen=True)
class SavedPolicy:
    path: Path
    model: keras.Model
    card: Card
    allow_imports: bool = False  # it may choose what is imported

    @property
    def state_size(self) -> int:
        """The size of the recurrent state, which is 0 for a policy that has none."""
        return sum(state.shape[1] for state in self.model.inputs[1:])

    def check_fits(self, game: Game, binding: str, same_game: bool = True) -> None:
        """Refuses a game with other observations, and, if `same_game`, another game or other actions."""
        spec, shape = game.spec(), tuple(self.model.inputs[0].shape[1:])
        if shape != spec.observation_shape:
            problem = f"it takes observations of {shape}, and gets {spec.observation_shape}"
        elif "Gym.game" in self.card.bindings and game.reads_otherwise_at(self.card.revision):
            problem = f"it reads observations as Gym.revision = {self.card.revision} does"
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
    """Writes the agent's policy, with its card, to each of `paths`."""
    agent.config.check_savable()
    card = Card.of(agent, step)
    with atomic(paths[0]) as temporary:
        agent.policy().save(temporary)
        with zipfile.ZipFile(temporary, "a") as archive:
            archive.writestr(CARD, card.text())
            trust.remember([*_layer_risks(archive.read("config.json")), *risks.in_bindings(card.bindings)])
    for path in paths[1:]:
        write_bytes(path, paths[0].read_bytes())


def is_run(name: str | Path) -> bool:
    return (fixed(name) / "run.json").is_file()


def import_parts(name: str | Path, allow_imports: bool, keep_loaded: bool = False) -> None:
    """Runs the imports of the run `name`, which register the user's envs and layers. An export's are never run."""
    folder = RunFolder(Path(name))
    if is_run(name) and folder.config.is_file():
        folder.open_config(allow_imports, keep_loaded)


def find_policy(name: str | Path, binding: str) -> Path:
    """Returns the policy file that `name` means: a file, a run, an export, a shipped policy or `hf://owner/name`."""
    if str(name).startswith(hub.SCHEME):
        return hub.download(str(name), binding)
    path = fixed(str(name).replace("\\", "/"))
    for file in (path, path / "latest.keras", path / hub.POLICY_FILE):
        if file.is_file():
            return file
    example = shipped.find(str(name), "examples", ".keras")
    if example:
        return example
    place = f"in {name}" if path.is_dir() else name
    raise InputError(f"{binding}: there is no policy file {place}.")


def load_policy(name: str | Path, binding: str = "--checkpoint", allow_imports: bool = False) -> SavedPolicy:
    """Loads the policy that `name` means. Errors name `binding`, the setting or flag that asked for it."""
    path = find_policy(name, binding)
    try:
        with tempfile.TemporaryDirectory() as folder:
            # Only for a moment: a live run replaces the file, and Windows cannot while it is open.
            with open_archive(path, binding) as archive:
                archive.extractall(folder)
            card = Card.read(migrations.policy_card(json.loads(Path(folder, CARD).read_bytes()), path))
            trust.require(_layer_risks(Path(folder, "config.json").read_bytes()), f"{binding}: {path}", allow_imports)
            return SavedPolicy(
                path, keras.saving.load_model(folder, compile=False, safe_mode=True), card, allow_imports
            )
    except (*DAMAGE, TypeError, AttributeError) as error:
        reason = str(error).replace(f"{folder}{os.sep}", "").partition("\n")[0][:200]
        raise InputError(f"{binding}: {path} is cut short, damaged, or no Qcade policy ({reason}).") from None


def _layer_risks(model_config: bytes) -> list[trust.Risk]:
    return list(risks.in_layers(json.loads(model_config), keras.saving.get_custom_objects()))


_SERIES_LENGTH = 16  # a multiple of 8, so that it holds 1/8, 1/4 and 1/2 of a run


def series(folder: Path) -> dict[int, Path]:
    """Returns the policies that a run has kept along the way, by step."""
    found = {int(path.stem): path for path in (folder / "policies").glob("*.keras") if path.stem.isdigit()}
    return dict(sorted(found.items()))


def series_mark(step: int, budget_steps: int) -> int:
    """Returns how many sixteenths of its budget a run has completed at `step`. It keeps a policy for each."""
    return min(step, budget_steps) * _SERIES_LENGTH // budget_steps


def thin_series(folder: Path, step: int, budget_steps: int) -> None:
    """Keeps the first policy at or past each mark, and none past `step`. An extended run has new, wider marks."""
    marks = set()
    for saved_step, path in series(folder).items():
        mark = series_mark(saved_step, budget_steps)
        if saved_step > step or (mark in marks and saved_step != step):
            path.unlink()
        marks.add(mark)


def discard_series_after(folder: Path, step: int) -> None:
    for saved_step, path in series(folder).items():
        if saved_step > step:
            path.unlink()
