"""What one command asks for: a config, the user's code, and the folder that the run belongs in."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agents.config import Config
from envs.games import parse_game
from envs.wrappers import wrapper_modules
from runners.config.gin_files import Binding, GinFiles
from runners.config.resolve import GAME_BINDINGS, cleaned, known_parts, layered, resolve
from runners.config.user_code import UserCode
from runners.requests.names import run_name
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
    run_dir = run_dir or Path("runs", folder_name(name, config, files.bindings, overrides))
    return Request(config, name, run_dir, files.code, (*files.notices, *game_notices([*files.bindings, *overrides])))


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
