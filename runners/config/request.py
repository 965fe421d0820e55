"""What one command asks for: a config, the user's code, and the folder that the run belongs in."""

import dataclasses
import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from agents.config import Config
from envs.games import parse_game
from runners.config.gin_files import Binding, GinFiles
from runners.config.resolve import GAME_BINDINGS, cleaned, known_parts, layered, resolve
from runners.config.user_code import UserCode

_LONGEST_NAME = 100


@dataclasses.dataclass(frozen=True)
class Request:
    config: Config
    name: str  # of the config
    run_dir: Path
    code: UserCode = dataclasses.field(default_factory=UserCode)
    notices: tuple[str, ...] = ()


def make_request(files: GinFiles, overrides: Sequence[Binding], run_dir: Path | None = None) -> Request:
    config, name = resolve(files.bindings, overrides), "+".join(files.names)
    run_dir = run_dir or Path("runs", folder_name(name, config, files.bindings, overrides))
    return Request(config, name, run_dir, files.code, (*files.notices, *game_notices([*files.bindings, *overrides])))


def game_notices(bindings: Sequence[Binding]) -> tuple[str, ...]:
    game = next((b.value for b in reversed(bindings) if b.name in GAME_BINDINGS), "")
    parsed = parse_game(game)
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
    safe = re.sub(r"[^\w.=+-]+", "_", exact).strip("_")
    fields = [binding.partition(".")[2] for binding in values]
    if safe == exact and len(safe) <= _LONGEST_NAME and all(fields.count(k.partition(".")[2]) == 1 for k in changes):
        return safe
    digest = hashlib.sha256(repr((name, changes)).encode()).hexdigest()[:6]  # tells apart what the name no longer can
    return f"{safe[:_LONGEST_NAME]}-{digest}" if changes else safe
