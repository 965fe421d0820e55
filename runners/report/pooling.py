"""Decides which runs are seeds of one method, and which methods share a protocol."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import TypeVar

from envs.roles import LEARNER_FIELDS
from runners.report.options import ReportOptions
from runners.report.runs import LoggedRun, env_name, spelled
from runners.report.text import compact, listing, printable

Settings = dict[str, str]
_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)

# These three are keys of Settings.
BUDGET_STEPS = "Experiment.steps"
BUDGET_MINUTES = "core-minutes"
SEARCH_TRIAL = "in the search"

UNSET = "\N{EN DASH}"
_GAME_AND_SEED = {"Experiment.seed", "Atari.game", "Gym.game"}
# These do not affect what is learned, but they do affect the score.
_OTHER_BUDGETS = {"Experiment.max_episodes", "Experiment.max_minutes", "Experiment.target_score"}
_EVALUATED_POLICY = {"Exploration.eval_epsilon"}


@dataclass(eq=False)
class TaskProtocol:
    """The rules of the task, and its budget. Scores can be compared only within one protocol."""

    settings: Settings
    name: str
    tag: str = ""  # follows a method's name where there are several protocols, as in " [400k steps]"

    @property
    def budget(self) -> str:
        """The budget in words, such as "400k steps"."""
        if BUDGET_STEPS in self.settings:
            return f"{compact(int(self.settings[BUDGET_STEPS]))} steps"
        return f"{self.settings[BUDGET_MINUTES]} core-minutes"


@dataclass(eq=False)
class Method:
    """Runs that differ in nothing but game and seed."""

    settings: Settings
    protocol: TaskProtocol
    games: dict[str, list[LoggedRun]]  # each list is in order of seed
    name: str = ""  # unique within its protocol
    is_tagged: bool = True  # False where the user's name for the method replaced the protocol's tag too

    @property
    def label(self) -> str:
        """The name that is unique in the whole report."""
        return self.name + self.protocol.tag if self.is_tagged else self.name

    @property
    def runs(self) -> list[LoggedRun]:
        return [run for runs in self.games.values() for run in runs]


@dataclass
class PooledRuns:
    methods: list[Method]
    protocols: list[TaskProtocol]
    repeats: dict[str, str]  # by run name: why a run that repeats another is left out
    neutral_bindings: set[str]  # those in which the runs of one method may differ


def pool(runs: Sequence[LoggedRun], options: ReportOptions) -> PooledRuns:
    """Groups the runs into methods, which have no names yet."""
    neutral = {str(name) for run in runs for name in run.record.neutral_bindings} - _EVALUATED_POLICY
    rules = {run: _protocol_settings(run, options) for run in runs}
    settings = {run: _method_settings(run, neutral, options) for run in runs}
    pooled = PooledRuns([], [], {}, neutral)
    for same_rules in grouped(runs, lambda run: frozenset(rules[run].items())).values():
        protocol = TaskProtocol(rules[same_rules[0]], f"P{len(pooled.protocols) + 1}")
        pooled.protocols.append(protocol)
        for same_settings in grouped(same_rules, lambda run: frozenset(settings[run].items())).values():
            # Other learning code may learn differently, so its runs are never seeds of the same method.
            by_version = grouped(same_settings, lambda run: run.learning_code)
            for members in by_version.values():
                method_settings = dict(settings[members[0]])
                if len(by_version) > 1:
                    method_settings["Qcade"] = members[0].qcade_version
                kept, repeats = _one_run_per_seed(members)
                pooled.repeats |= repeats
                pooled.methods.append(Method(method_settings, protocol, grouped(kept, lambda run: run.game)))
    return pooled


def pooling_notices(pooled: PooledRuns) -> list[str]:
    """Returns notices of runs that were kept apart, or pooled though they differ. The methods must have their names."""
    notices = []
    for env, protocols in grouped(pooled.protocols, lambda protocol: protocol.settings["env"]).items():
        differences = differing([protocol.settings for protocol in protocols])
        if differences:
            notices.append(
                f"The {env} runs follow {len(protocols)} protocols, which differ in {listing(differences)}. They share "
                "plots, but are never pooled, and each protocol has its own aggregate scores."
            )
    if len({method.settings.get("user code") for method in pooled.methods}) > 1:
        notices.append("The runs did not all use the same user code. Runs whose code differs are never pooled.")
    versions = {run.learning_code: run.qcade_version for method in pooled.methods for run in method.runs}.values()
    if len(versions) > 1:
        notices.append(f"The runs are of several Qcade versions, which are never pooled: {listing(sorted(versions))}.")
    for method in pooled.methods:
        differences = differing([run.bindings for run in method.runs])
        neutral_differences = [name for name in differences if name in pooled.neutral_bindings]
        if neutral_differences:
            notices.append(f"{method.label} pools runs that differ in {listing(neutral_differences)}.")
    return notices


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Returns the items by their key, in the order in which they came."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def differing(settings: Sequence[Settings]) -> list[str]:
    """Returns the sorted names whose value is not the same in all of the settings."""
    occurrences = Counter(pair for values in settings for pair in values.items())
    return sorted({name for (name, _), times in occurrences.items() if times < len(settings)})


def _is_in_protocol(binding: str, env: str) -> bool:
    part, _, field = binding.partition(".")
    if part == env:
        return field not in LEARNER_FIELDS
    return part == "Filters" or binding == BUDGET_STEPS or binding in _OTHER_BUDGETS


def _protocol_settings(run: LoggedRun, options: ReportOptions) -> Settings:
    """Returns the rules of the run's task, and its budget."""
    env = env_name(run.record)
    settings = {"env": env}
    if options.at_minutes:
        settings[BUDGET_MINUTES] = f"{options.at_minutes:g}"
    else:
        settings[BUDGET_STEPS] = str(run.budget_steps)
    ignored = _GAME_AND_SEED | {BUDGET_STEPS}
    if options.cuts_runs:
        ignored |= _OTHER_BUDGETS
    for name, value in run.bindings.items():
        if _is_in_protocol(name, env) and name not in ignored:
            settings[name] = value
    return settings


def _method_settings(run: LoggedRun, neutral: set[str], options: ReportOptions) -> Settings:
    """Returns everything outside the protocol that may affect what the run learns."""
    env = env_name(run.record)
    settings = {"Experiment.agent": spelled(run.record.agent), "backend": printable(run.record.backend)}
    for name, value in run.bindings.items():
        if not _is_in_protocol(name, env) and name not in _GAME_AND_SEED and name not in neutral:
            settings[name] = value
    if not options.cuts_runs and settings.get("Experiment.schedule_steps") == str(run.budget_steps):
        del settings["Experiment.schedule_steps"]
    if run.trial:  # The seeds that chose a trial are never pooled with its fresh ones.
        settings[SEARCH_TRIAL] = run.trial
    # The same module lies at another path on another machine. PureWindowsPath splits on both kinds of slash.
    modules = sorted((PureWindowsPath(path).name, str(digest)[:12]) for path, digest in run.record.modules.items())
    if modules:
        settings["user code"] = printable(", ".join(f"{file} {digest}" for file, digest in modules))
    return settings


def _one_run_per_seed(runs: list[LoggedRun]) -> tuple[list[LoggedRun], dict[str, str]]:
    """Returns the run that got furthest for each game and seed, and by name why each other run is left out."""
    kept = []
    repeats: dict[str, str] = {}
    for _, copies in sorted(grouped(runs, lambda run: (run.game, run.seed)).items()):
        furthest = max(copies, key=lambda run: (run.finished, run.step))
        kept.append(furthest)
        reason = f"it repeats the config, game and seed of {furthest.name}, so it is no independent trial"
        repeats |= {run.name: reason for run in copies if run is not furthest}
    return kept, repeats
