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
from runners.config.resolve import GAME_BINDINGS, cleaned, known_parts, last_binding, layered, resolve
from runners.config.user_code import UserCode
from runners.storage.logs import check_info_names
from runners.storage.record import RunRecord
from runners.system.paths import fixed

_LONGEST_NAME, _LONGEST_SWEEP_NAME = 100, 150


@dataclasses.dataclass(frozen=True)
class Request:
    config: Config
    name: str  # of the config
    run_dir: Path
    code: UserCode = dataclasses.field(default_factory=UserCode)
    notices: tuple[str, ...] = ()
    shipped_configs: tuple[str, ...] = ()  # that the user named or included
    own_bindings: frozenset[str] = frozenset()  # the names that the user's files or flags set
    previous: RunRecord | None = None  # of the run that it continues


def make_request(files: GinFiles, overrides: Sequence[Binding], run_dir: Path | None = None) -> Request:
    """Resolves gin files and flags into a checked config. Training, evaluation, sweeps and Python all come here."""
    load_wrappers(files, overrides)
    config = resolve(files.bindings, overrides)
    check_info_names(config.bindings().get("Gym.logged_info", ()))
    name = "+".join(files.names)
    in_force = layered(files.bindings, overrides).values()
    return Request(
        config=config,
        name=name,
        run_dir=run_dir or Path("runs", _folder_name(name, config, files.bindings, overrides)),
        code=files.code,
        notices=(*files.notices, *game_notices([*files.bindings, *overrides]), *paper_notices(files, config)),
        shipped_configs=tuple(dict.fromkeys(files.shipped_names)),
        own_bindings=frozenset(binding.name for binding in in_force if not binding.inherited),
    )


def load_wrappers(files: GinFiles, overrides: Sequence[Binding]) -> None:
    """Imports the modules of Gym.wrappers that lie beside a gin file or in the working directory."""
    binding = last_binding([*files.bindings, *overrides], ["Gym.wrappers"])
    if binding and files.may_load_wrappers:
        for module in wrapper_modules(cleaned(binding)):
            files.code.load_if_theirs(module, [*files.paths, fixed("--gin_param")], binding.origin)


def paper_notices(files: GinFiles, config: Config) -> list[str]:
    """Returns a note if a paper's settings for Atari are put to a task with no screen."""
    spec, agent = config[Game].spec(), config[Experiment].agent
    is_papers = files.shipped_names == files.names == [agent]
    is_for_atari = is_papers and all(binding.name != "Gym.game" for binding in files.bindings)
    if not is_for_atari or spec.is_image or not config.get(Gym):
        return []
    better = "mujoco_ppo or sac" if spec.action_kind == "continuous" else "control or cartpole_ppo"
    return [f"{agent}.gin has settings for Atari. For a task with no screen, take --gin_file={better}."]


def game_notices(bindings: Sequence[Binding]) -> list[str]:
    """Returns a note on the protocol that an Atari id, such as ALE/Pong-v5, implies."""
    binding = last_binding(bindings, GAME_BINDINGS)
    parsed = parse_game(binding.value) if binding else None
    if binding is None or parsed is None:
        return []
    if binding.name == "Gym.game":
        return [
            f"Gym.game plays {binding.value} as any other env, without Atari's protocol. Atari.game would apply that."
        ]
    if not parsed.protocol:
        return []
    implied = ", ".join(f"Atari.{field} = {value!r}" for field, value in parsed.protocol.items())
    caveat = f"; {parsed.caveat}" if parsed.caveat else ""
    return [f"{binding.value} means {parsed.rom} with {implied}{caveat}."]


# A command finds its run again by the folder's name, so the rules below must never change.


def _folder_name(name: str, config: Config, files: Sequence[Binding], overrides: Sequence[Binding]) -> str:
    """Returns the config's name, then each flag that changes learning. A longer budget keeps the folder."""
    in_files, with_flags = layered(files, ()), layered(files, overrides)
    values = config.bindings(neutral=False)
    changes = {}
    for key in sorted(values.keys() & with_flags.keys()):
        if _is_changed(with_flags[key], in_files.get(key)):
            changes[key] = _name_piece(key, values[key])
    exact = "-".join([name, *changes.values()])
    safe = _safe(exact).strip("_")[:_LONGEST_NAME]
    fields = [key.partition(".")[2] for key in values]
    is_ambiguous = any(fields.count(key.partition(".")[2]) > 1 for key in changes)
    if changes and (is_ambiguous or safe != exact):
        return _with_digest(safe, repr((name, changes)))
    return safe


def _is_changed(binding: Binding, in_files: Binding | None) -> bool:
    if in_files:
        return bool(cleaned(binding) != cleaned(in_files))
    if binding.name in GAME_BINDINGS:
        return True
    part, _, field = binding.name.partition(".")
    default = Binding(binding.name, getattr(known_parts()[part], field))
    return bool(cleaned(binding) != cleaned(default))


def could_be_named(folder_name: str, request: Request, command: dict[str, Binding]) -> bool:
    """Returns whether the command could have named its folder so, whatever the shipped configs said at the time."""
    rest = re.sub(r"-[0-9a-f]{6}$", "", folder_name)
    start = _safe(request.name).lstrip("_")
    if not rest.startswith(start):
        return False
    rest = rest.removeprefix(start)
    values = request.config.bindings(neutral=False)
    for key in sorted(values.keys() & command.keys()):
        piece = _safe(f"-{_name_piece(key, values[key])}")
        if command[key].inherited:
            continue
        if piece.startswith(rest):  # the end of a name may be cut off
            return True
        rest = rest.removeprefix(piece)
    return not rest


def sweep_run_name(exact: str, seed: int) -> str:
    """Returns the name of a run's folder in a sweep. It is ASCII, since a cluster's nodes may differ in encoding."""
    safe = re.sub(r"[^A-Za-z0-9_.=+-]+", "_", exact).strip("_.-")[:_LONGEST_SWEEP_NAME]
    if safe != exact:
        safe = _with_digest(safe, ascii(exact))
    return f"{safe}-seed{seed}"


def _name_piece(key: str, value: Any) -> str:
    field = key.partition(".")[2]
    return str(value) if field in ("game", "agent") else f"{field}={value}"


def _safe(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", text)


def _with_digest(safe: str, identity: str) -> str:
    """The digest tells apart what the name no longer can."""
    return f"{safe}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}"
