"""Turns bindings into a Config in which every value is checked and takes effect."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from agents.algorithms.r2d2 import R2D2
from agents.config import Config
from agents.memory.rollout import Rollout, check_sequences
from agents.networks.augmentation import Augmentation
from agents.networks.builder import Network
from agents.networks.unread import unread_fields
from agents.registry import AGENTS, SWITCHES
from agents.schedules import Schedule
from envs import retro
from envs.atari import Atari
from envs.filters import Filters, Pipeline
from envs.game import Game
from envs.games import parse_game
from envs.gym import Gym
from envs.settings import InputError, Settings, choose, nearest
from envs.wrappers import wrapper_modules
from runners.config.experiment import Experiment
from runners.config.gin_files import Binding
from runners.config.other_names import binding_hint
from runners.config.user_code import is_in_working_directory, search_working_directory

GAME_BINDINGS = ("Atari.game", "Gym.game")
# A user who sets the first means it, although a shipped config's second would leave it unused.
_DISPLACES = {"QLearning.target_period_steps": "QLearning.soft_target_rate"}


def known_parts() -> dict[str, type[Settings]]:
    """Returns every settings class that gin may bind, by its name."""
    parts = [Experiment, Atari, Gym, Filters, *(part for recipe in AGENTS.values() for part in recipe.uses)]
    return {part.__name__: part for part in parts}


def cleaned(binding: Binding) -> Any:
    """Returns a binding's value as its part stores it. Refuses an unknown name, a wrong type or a bad range."""
    parts = known_parts()
    part, _, field = binding.name.rpartition(".")
    try:
        if part in parts and field in parts[part].rules():
            return parts[part].clean(field, binding.value)
        names = [f"{name}.{other}" for name, kind in parts.items() for other in kind.rules()]
        moved = " or ".join(name for name in names if name.endswith(f".{field}"))
        hint = f" Did you mean {moved}?" if moved else binding_hint(field) or nearest(binding.name, names)
        raise InputError(f"{binding.name} is not a binding.{hint}")
    except InputError as error:
        raise InputError(f"{binding.origin}: {error}" if binding.origin else str(error)) from None


def last_binding(bindings: Sequence[Binding], names: Collection[str]) -> Binding | None:
    """Returns the last of `bindings` that has one of these names."""
    return next((binding for binding in reversed(bindings) if binding.name in names), None)


def layered(files: Sequence[Binding], overrides: Sequence[Binding]) -> dict[str, Binding]:
    """Returns the binding that wins for each name: overrides, then what a game id implies, then the files."""
    game = last_binding([*files, *overrides], GAME_BINDINGS) or Binding("Atari.game", "pong", inherited=True)
    implied = []
    parsed = parse_game(cleaned(game)) if game.name == "Atari.game" else None
    if parsed:
        implied = [Binding(f"Atari.{field}", value, game.origin) for field, value in parsed.protocol.items()]
        game = game._replace(value=parsed.rom)
    usual = [Binding(f"Gym.{field}", value, inherited=True) for field, value in retro.protocol(str(game.value)).items()]
    in_order = (*usual, *files, *implied, *overrides)
    chosen = {binding.name: binding for binding in in_order if binding.name not in GAME_BINDINGS}
    for name, rival in _DISPLACES.items():
        if name in chosen and rival in chosen and chosen[rival].inherited and not chosen[name].inherited:
            del chosen[rival]
    return chosen | {game.name: game}


def build_part(kind: type[Settings], bindings: dict[str, Binding]) -> Any:
    """Returns an instance of the settings class `kind`, from the bindings that name it."""
    prefix = f"{kind.__name__}."
    return kind(**{name[len(prefix) :]: cleaned(b) for name, b in bindings.items() if name.startswith(prefix)})


def build_game(bindings: dict[str, Binding]) -> tuple[Game, Filters | None]:
    """Returns the game's settings, and its filters if it has a screen."""
    if any(map(is_in_working_directory, _named_modules(bindings))):
        search_working_directory()
    game: Game = build_part(Atari if "Atari.game" in bindings else Gym, bindings)
    spec = game.spec()
    if not spec.is_image:
        return game, None
    filters: Filters = build_part(Filters, bindings)
    for training in (True, False):
        chain = filters.chain(training)
        if chain:
            Pipeline(chain, (spec.frame_shape[0], spec.frame_shape[1])).check(game.screen_shape())
    return game, filters


def _named_modules(bindings: dict[str, Binding]) -> Iterator[str]:
    """Yields the modules that building the game, or one of its evaluation levels, imports by name."""
    values = {name: cleaned(bindings[name]) for name in ("Gym.game", "Gym.wrappers") if name in bindings}
    levels = cleaned(bindings["Experiment.eval_levels"]) if "Experiment.eval_levels" in bindings else ()
    for fields in ({name.removeprefix("Gym."): value for name, value in values.items()}, *levels):
        yield from wrapper_modules(Gym.clean("wrappers", fields.get("wrappers", ())))
        yield from str(fields.get("game", "")).split(":")[:-1]


def resolve(files: Sequence[Binding], overrides: Sequence[Binding] = ()) -> Config:
    """Returns the checked config that the bindings of `files` describe, with `overrides` on top."""
    for binding in {(b.name, repr(b.value)): b for b in (*files, *overrides)}.values():
        cleaned(binding)
    bindings = layered(files, overrides)
    experiment: Experiment = build_part(Experiment, bindings)
    recipe = AGENTS[experiment.agent]
    game, filters = build_game(bindings)
    if isinstance(game, Gym) and game.has_action_parts and game.joint_actions is None:
        kinds = recipe.agent.action_spaces
        game = dataclasses.replace(game, joint_actions=game.spec().action_kind not in kinds and "discrete" in kinds)
    kind = game.spec().action_kind
    if kind not in recipe.agent.action_spaces:
        fitting = ", ".join(name for name, other in AGENTS.items() if kind in other.agent.action_spaces)
        raise InputError(
            f"Experiment.agent = {experiment.agent!r} cannot take the {kind} actions of {game.game}. "
            f"These can: {fitting}."
        )
    applied = {name: binding for name, binding in bindings.items() if name not in recipe.agent.ignores}
    for switch in SWITCHES:
        if switch not in applied or applied[switch].value is None:
            applied[switch] = Binding(switch, switch in recipe.switches)
    if "Network.recurrent" not in applied or applied["Network.recurrent"].value == "auto":
        applied["Network.recurrent"] = Binding("Network.recurrent", recipe.recurrent)
    parts: list[Settings] = [experiment, game]
    if filters:
        parts.append(filters)
    parts += [build_part(part, applied) for part in recipe.uses]
    config = Config(parts, recipe.agent.ignores)
    refuse_unused(bindings.values(), config, f"{experiment.agent} on {game.game}")
    _check_together(config, bindings)
    return config


def bindings_of(parts: Iterable[Settings]) -> list[Binding]:
    """Returns the bindings of settings that were made in Python.

    A field at its default is left out, unless another default would then win.
    """
    changed, at_default = [], []
    for part in parts:
        for field in dataclasses.fields(part):
            binding = Binding(f"{type(part).__name__}.{field.name}", getattr(part, field.name))
            if field.name == "game" or binding.value != type(part).clean(field.name, field.default):
                changed.append(binding)
            elif part.was_given(field.name):
                at_default.append(binding)
    implied = layered(changed, ())
    return changed + [binding for binding in at_default if binding.name in implied]


def refuse_unused(bindings: Iterable[Binding], config: Config, user: str) -> None:
    """Refuses any binding of the user's that has no effect in `config`. The message calls the config `user`."""
    effective = config.bindings()
    for binding in bindings:
        if binding.name in effective or binding.inherited:
            continue
        part = binding.name.partition(".")[0]
        if part not in config.parts:
            reason = f"{user} does not use {part}, only {', '.join(config.parts)}"
        elif binding.name in config.ignored:
            reason = f"{user} does not use it"
        else:
            reason = f"the other {part} settings leave it unused (--list explains them)"
        where = f"{binding.origin}: " if binding.origin else ""
        raise InputError(f"{where}{binding.name} would have no effect: {reason}.")


def schedule_steps(config: Config) -> int:
    """Returns the step that '100%' means in a schedule."""
    return config[Experiment].schedule_steps or config[Experiment].steps


def with_schedule_steps(config: Config, steps: int) -> Config:
    experiment = dataclasses.replace(config[Experiment], schedule_steps=steps)
    frozen = Config({**config.parts, "Experiment": experiment}.values(), config.ignored)
    _check_schedules(frozen)
    return frozen


def level_game(game: Game, level: dict[str, Any]) -> Game:
    """Returns `game` with one entry of Experiment.eval_levels applied."""
    for field in level:
        choose("A key of Experiment.eval_levels", field, type(game).rules())
    changed = dataclasses.replace(game, **level)
    ours, theirs = game.spec(), changed.spec()
    shared = ("observation_shape", "dtype", "picture", "num_actions", "continuous", "action_parts")
    if any(getattr(ours, name) != getattr(theirs, name) for name in shared):
        raise InputError(f"Experiment.eval_levels: {level} has other observations or actions than {game.game}.")
    return changed


def _check_together(config: Config, bindings: dict[str, Binding]) -> None:
    """Refuses settings of different parts that contradict each other."""
    experiment, game = config[Experiment], config[Game]
    AGENTS[experiment.agent].memory.size_bytes(config, game.spec(), game.num_envs)  # refuses sizes that cannot work
    _check_recurrence(config, bindings)
    for level in experiment.eval_levels:
        level_game(game, level)
    _fit_torso_to_game(config, bindings)
    _drop_unread_torso_settings(config, bindings)
    _check_pictures(config, bindings)
    if AGENTS[experiment.agent].distributed and isinstance(game, Gym):
        for name in ("normalize_observations", "normalize_rewards"):
            if getattr(game, name):
                raise InputError(
                    f"Gym.{name} needs an agent that trains in one process, and {experiment.agent} has actors. "
                    "Network.center_inputs and Gym.clip_rewards work with them."
                )


def _fit_torso_to_game(config: Config, bindings: dict[str, Binding]) -> None:
    """Replaces a shipped config's torso if it cannot read this game, and refuses such a torso of the user's."""
    network, game = config[Network], config[Game]
    torso = network.torso_for(game.spec())
    if torso == network.torso:
        return
    if "Network.torso" in bindings and not bindings["Network.torso"].inherited:
        lack = f"pictures, and {game.game} gives none" if torso == "mlp" else f"larger pictures than {game.game}'s"
        raise InputError(f"Network.torso = {network.torso!r} needs {lack}. Use {torso!r}.")
    config.parts["Network"] = dataclasses.replace(network, torso=torso)


def _check_pictures(config: Config, bindings: dict[str, Binding]) -> None:
    """Refuses what needs pictures where the network gets none. A shipped config's augmentation is turned off."""
    network, game, agent = config[Network], config[Game], config[Experiment].agent
    if network.sees_pictures(game.spec()):
        return
    lack = f"needs pictures, and the {network.torso!r} torso gets none from {game.game}"
    if AGENTS[agent].agent.needs_pictures:
        raise InputError(f"Experiment.agent = {agent!r} {lack}.")
    augmentation = config.get(Augmentation)
    if augmentation and augmentation.enabled:
        for binding in bindings.values():
            if binding.name.startswith("Augmentation.") and not binding.inherited:
                raise InputError(f"{binding.name} {lack}.")
        config.parts["Augmentation"] = Augmentation(enabled=False)


def _drop_unread_torso_settings(config: Config, bindings: dict[str, Binding]) -> None:
    """Refuses a setting of the user's that the torso never reads. A shipped config's goes back to its default."""
    network, game = config[Network], config[Game]
    for field in unread_fields(network, game.spec()):
        binding = bindings[f"Network.{field}"]
        if not binding.inherited:
            where = f"{binding.origin}: " if binding.origin else ""
            raise InputError(
                f"{where}{binding.name} = {binding.value!r} would have no effect: on {game.game}, the torso "
                f"{network.torso!r} is the same without it."
            )
        config.parts["Network"] = dataclasses.replace(config[Network], **{field: getattr(Network, field)})


def _check_recurrence(config: Config, bindings: dict[str, Binding]) -> None:
    name, rollout, is_recurrent = config[Experiment].agent, config.get(Rollout), config[Network].state_size
    if (is_recurrent and not AGENTS[name].agent.supports_recurrent) or (AGENTS[name].distributed and config.get(R2D2)):
        able = ", ".join(
            other for other, recipe in AGENTS.items() if recipe.agent.supports_recurrent and not recipe.distributed
        )
        raise InputError(
            f"Experiment.agent = {name!r} cannot learn the sequences of Network.recurrent. These can: {able}."
        )
    if rollout and is_recurrent:
        check_sequences(rollout, config[Game].num_envs)
    elif rollout and rollout.sequence_steps and not bindings["Rollout.sequence_steps"].inherited:
        raise InputError("Rollout.sequence_steps would have no effect without Network.recurrent.")


def _check_schedules(config: Config) -> None:
    for name in config.bindings():
        part, _, field = name.partition(".")
        schedule = getattr(config.parts[part], field)
        if isinstance(schedule, Schedule):
            steps = schedule.steps(schedule_steps(config))
            if steps != sorted(steps):
                raise InputError(f"{name} = {schedule.literal}: the positions must rise, but they are {steps}.")
