"""What one command asks for: a config, the user's code, and the folder that the run belongs in."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agents.config import Config
from envs.game import Game
from envs.games import parse_game
from envs.gym import Gym
from envs.wrappers import wrapper_modules
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding, GinFiles
from runners.config.resolve import GAME_BINDINGS, cleaned, known_parts, layered, resolve
from runners.config.user_code import UserCode
from runners.storage.logs import check_info_names
from runners.system.paths import fixed


@dataclasses.dataclass(frozen=True)
class Request:
    config: Config
    name: str  # of the config
    run_dir: Path
    code: UserCode = dataclasses.field(default_factory=UserCode)
    notices: tuple[str, ...] = ()
    # The bindings of each shipped config, as run.json keeps them.
    copies: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)
    previous: dict[str, Any] | None = None  # run.json, of the run that it continues


def make_request(files: GinFiles, overrides: Sequence[Binding], run_dir: Path | None = None) -> Request:
    """Training, evaluation, sweeps and Python all get their configs here."""
    load_wrappers(files, overrides)
    config, name = resolve(files.bindings, overrides), "+".join(files.names)
    check_info_names(config.bindings().get("Gym.logged_info", ()))
    notices = [*game_notices([*files.bindings, *overrides]), *paper_notices(files, config)]
    run_dir = run_dir or Path("runs", folder_name(name, config, files.bindings, overrides))
    return Request(config, name, run_dir, files.code, (*files.notices, *notices))


def paper_notices(files: GinFiles, config: Config) -> list[str]:
    spec, agent = config[Game].spec(), config[Experiment].agent
    is_for_atari = files.shipped_names == files.names == [agent] and all(b.name != "Gym.game" for b in files.bindings)
    if not is_for_atari or spec.is_image or not config.get(Gym):
        return []
    better = "mujoco_ppo or sac" if spec.action_kind == "continuous" else "control or cartpole_ppo"
    return [f"{agent}.gin has settings for Atari. For a task with no screen, take --gin_file={better}."]


def load_wrappers(files: GinFiles, overrides: Sequence[Binding]) -> None:
    """Gym.wrappers needs no import for a module beside a gin file, or in the working directory."""
    binding = next((b for b in reversed([*files.bindings, *overrides]) if b.name == "Gym.wrappers"), None)
    if binding and files.may_load_wrappers:
        for module in wrapper_modules(cleaned(binding)):
            files.code.load_if_theirs(module, [*files.paths, fixed("--gin_param")], binding.origin)


def game_notices(bindings: Sequence[Binding]) -> tuple[str, ...]:
    name, game = next((b[:2] for b in reversed(bindings) if b.name in GAME_BINDINGS), ("", ""))
    parsed = parse_game(game)
    if parsed and name == "Gym.game":
        return (f"Gym.game plays {game} as any other env, without Atari's protocol. Atari.game would apply that.",)
    if not parsed or not parsed.protocol:
        return ()
    implied = ", ".join(f"Atari.{field} = {value!r}" for field, value in parsed.protocol.items())
    return (f"{game} means {parsed.rom} with {implied}{'; ' if parsed.caveat else ''}{parsed.caveat}.",)


def folder_name(name: str, config: Config, files: Sequence[Binding], overrides: Sequence[Binding]) -> str:
    """The config's name, then each change that affects learning. A longer budget keeps the folder, to extend it."""
    before, after, values = layered(files, ()), layered(files, overrides), config.bindings(neutral=False)
    changes = {}
    for key in sorted(values.keys() & after.keys()):
        part, _, field = key.partition(".")
        default = Binding(key, None if key in GAME_BINDINGS else getattr(known_parts()[part], field))
        if (key in GAME_BINDINGS and key not in before) or cleaned(after[key]) != cleaned(before.get(key, default)):
            changes[key] = values[key] if field in ("game", "agent") else f"{field}={values[key]}"
    exact = "-".join([name, *map(str, changes.values())])
    fields = [binding.partition(".")[2] for binding in values]
    return run_name(exact, name, changes, ambiguous=any(fields.count(key.partition(".")[2]) > 1 for key in changes))


# A command finds its run again by name, so the rules below must never change.
def run_name(exact: str, config_name: str, changes: dict[str, Any], ambiguous: bool) -> str:
    """For a lone run. `exact` spells out `changes`, and is `ambiguous` if other changes would read the same."""
    safe = re.sub(r"[^\w.=+-]+", "_", exact).strip("_")[:100]
    return _marked(safe, repr((config_name, changes))) if changes and (ambiguous or safe != exact) else safe


def sweep_run_name(exact: str, seed: int) -> str:
    """In ASCII, since the nodes of a cluster need not agree on an encoding."""
    safe = re.sub(r"[^A-Za-z0-9_.=+-]+", "_", exact).strip("_.-")[:150]
    return f"{safe if safe == exact else _marked(safe, ascii(exact))}-seed{seed}"


def _marked(safe: str, identity: str) -> str:
    """The digest tells apart what the name no longer can."""
    return f"{safe}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}"
