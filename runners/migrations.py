"""Brings what an earlier release wrote up to today's format. No other module knows an older one.

Each function takes what a file holds, and returns it as today's Qcade would have written it. None writes a file. A run
gets the new format one file at a time, as it saves, and every file is migrated by itself. So a kill at any moment
leaves a folder that opens.

Three releases wrote format 1, and each added to it, so what a format 1 file lacks tells its age.
"""

from pathlib import Path
from typing import Any

import numpy as np

from envs.settings import InputError

FORMAT = 2  # of run.json, checkpoints, policies, recordings, sweep.json and search.json
Fields = dict[str, Any]

# A gin file that a release wrote may still set these. Each chose between a fault and its fix.
REMOVED_BINDINGS = frozenset({"PolicyGradient.policy_as_acted"})
# How observations were read before each of these settings existed. Stored weights depend on that, so a run keeps it.
OLD_READING = {"Gym.layout": "byte_screens", "Gym.revision": 1, "Gym.scale_bytes": False}


def _opened(fields: Fields, path: Path) -> tuple[Fields, int]:
    """Returns a copy of `fields` without its format number, and that number. Refuses a newer format."""
    fields = dict(fields)
    version = fields.pop("format")
    if not isinstance(version, int) or version > FORMAT:
        raise InputError(f"{path} has format {version}, and this Qcade reads up to format {FORMAT}. Upgrade Qcade.")
    return fields, version


def saved_bindings(bindings: Fields) -> Fields:
    """Migrates a run's config.gin, or a policy's bindings. Both spell out every setting that their release had."""
    if "Gym.game" not in bindings:
        return bindings
    old_reading = dict(OLD_READING)
    if "Gym.wrappers" in bindings:  # It came with Gym.layout, which is saved only where it matters.
        del old_reading["Gym.layout"]
    return bindings | {name: value for name, value in old_reading.items() if name not in bindings}


def is_hidden(name: str, value: Any) -> bool:
    """Returns whether a binding serves only older runs, so that --list and model cards leave it out."""
    if name == "Gym.layout":
        return bool(value == OLD_READING[name])
    return name in OLD_READING


def run_record(fields: Fields, path: Path) -> Fields:
    """Migrates run.json."""
    record, version = _opened(fields, path)
    if version == 1:
        recipes = record.pop("recipes", None)
        if isinstance(recipes, dict):
            record["shipped_configs"] = list(recipes)
        record["own_bindings"] = _budgets_not_shipped(record, recipes)
        record.pop("own_parts", None)  # a digest of bytecode, where today's is of source text
        if isinstance(record.get("hardware"), dict) and record["hardware"]:
            record["hardware"] = {"kernels": "stock"} | record["hardware"]
    return record


def _budgets_not_shipped(record: Fields, recipes: Any) -> list[str]:
    """Format 1 did not list the user's own bindings. These budgets and periods cannot have been a shipped config's."""
    shipped: Fields = {}
    if isinstance(recipes, dict):
        for bindings in recipes.values():
            if isinstance(bindings, dict):
                shipped |= bindings
    if shipped.get("Experiment.steps", repr(record.get("steps"))) != repr(record.get("steps")):
        del shipped["Experiment.steps"]
    neutral = record.get("neutral_bindings")
    if not shipped or not isinstance(neutral, list):
        return ["Experiment.max_minutes"]  # it limits one launch, so the next command never inherits it
    return [name for name in neutral if isinstance(name, str) and name not in shipped]


def checkpoint(fields: Fields, path: Path) -> Fields:
    """Migrates the state in a checkpoint."""
    state, version = _opened(fields, path)
    if version == 1:
        state["random_play"] = state.pop("survey")
        state["totals"] = totals = state.pop("tally")
        if "counts" not in totals:
            totals["counts"] = dict.fromkeys(totals["sums"], totals["lessons_summed"])
        state["best_actions"] = None
        state.setdefault("cpu_seconds", state["seconds"])
        if "env" in state["loop"]:  # Ape-X's learner has none
            _migrate_loop(state["loop"])
    return state


def _migrate_loop(loop: Fields) -> None:
    num_envs = len(loop["env"]["seeds"])
    loop["action_counts"] = 0
    loop["env"].setdefault("sums", None)
    loop["env"].setdefault("_idle_steps", np.zeros(num_envs, np.int64))
    loop["env"].setdefault("_reward_unit", np.full(1, np.inf))
    loop.setdefault("normalizer", {"moments": [None, None], "traces": np.zeros(num_envs), "has_learned": True})
    loop["normalizer"].setdefault("largest_reward", 0.0)


def policy_card(fields: Fields, path: Path) -> Fields:
    """Migrates a policy's qcade.json."""
    card, version = _opened(fields, path)
    if version == 1:
        bindings = card["bindings"]
        # The layer that takes Q-values back to the env's rewards came with Gym.revision.
        card["values_are_in_rewards"] = "Gym.revision" in bindings or not bindings.get("Gym.normalize_rewards")
        card["bindings"] = saved_bindings(bindings)
    return card


def recording_header(fields: Fields, path: Path) -> Fields:
    """Migrates the header of a recorded episode."""
    header, version = _opened(fields, path)
    if version == 1:
        if "Gym.game" in header["protocol"]:
            header["protocol"] = {"Gym.revision": 1} | header["protocol"]
        else:
            header["protocol"] = {"Atari.colour": False, "Atari.root_rewards": False} | header["protocol"]
    return header


def sweep_record(fields: Fields, path: Path) -> Fields:
    """Migrates sweep.json. The first release kept no shipped configs there, which is None."""
    record, version = _opened(fields, path)
    if version == 1:
        record["shipped_configs"] = record.pop("recipes", None)
    return record


def search_record(fields: Fields, path: Path) -> Fields:
    """Migrates search.json.

    Format 1 had no Optuna study, and kept its trials here, with the fields that today's summary of a study has. A
    search that finds no study makes one from that summary, so these trials go on as they are.
    """
    record, version = _opened(fields, path)
    if version == 1:
        record["first_bindings"] = record.pop("recipe")
    return record
