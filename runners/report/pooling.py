"""Decides which runs are seeds of one method, and names each method by what sets it apart."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import TypeVar

from envs.roles import LEARNER_FIELDS
from envs.settings import InputError, nearest
from runners.report.options import Options
from runners.report.runs import Run, spelled
from runners.report.text import compact, listing, printable

Settings = dict[str, str]
_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)

BUDGET, MINUTES, TRIAL = "Experiment.steps", "core-minutes", "in the search"
UNSET = "\N{EN DASH}"
_NOT_SETTINGS = {"Experiment.seed", "Atari.game", "Gym.game"}
# Neutral to learning, but not to the score.
_OTHER_BUDGETS = {"Experiment.max_episodes", "Experiment.max_minutes", "Experiment.target_score"}
_EVALUATED_POLICY = {"Exploration.eval_epsilon"}
_LONGEST_QUALIFIER = 56
_LONGEST_TAG = 28


@dataclass(eq=False)
class Protocol:
    """The rules of the task. Scores compare only within one."""

    settings: Settings
    name: str
    tag: str = ""  # follows a method's name where there are rival protocols

    @property
    def budget(self) -> str:
        settings = self.settings
        return f"{compact(int(settings[BUDGET]))} steps" if BUDGET in settings else f"{settings[MINUTES]} {MINUTES}"


@dataclass(eq=False)
class Method:
    """Runs that differ in nothing but game and seed."""

    settings: Settings
    protocol: Protocol
    games: dict[str, list[Run]]  # each list is in order of seed
    name: str = ""  # unique within its protocol
    is_tagged: bool = True  # unless the user's name for it replaced the tag too

    @property
    def label(self) -> str:
        return self.name + self.protocol.tag * self.is_tagged

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.games.values() for run in runs]


@dataclass
class Pool:
    methods: list[Method]
    protocols: list[Protocol]
    repeats: dict[str, str]  # why each of these runs is left out
    notices: list[str]


def pool(runs: Sequence[Run], options: Options | None = None) -> Pool:
    options = options or Options()
    neutral = {str(name) for run in runs for name in run.record.neutral_bindings} - _EVALUATED_POLICY
    split = {run: _split_settings(run, neutral, options) for run in runs}
    result = Pool([], [], {}, [])
    for protocol_runs in grouped(runs, lambda run: frozenset(split[run][0].items())).values():
        protocol = Protocol(split[protocol_runs[0]][0], f"P{len(result.protocols) + 1}")
        result.protocols.append(protocol)
        for alike in grouped(protocol_runs, lambda run: frozenset(split[run][1].items())).values():
            for extra, members in _split_by_code(alike):
                games = _one_run_per_seed(members, result.repeats)
                result.methods.append(Method(split[members[0]][1] | extra, protocol, games))
    _label(result.methods, result.protocols)
    _rename(result.methods, options.rename)
    result.notices = _notices(result, neutral)
    return result


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def differing(settings: Sequence[Settings]) -> list[str]:
    """The names whose value is not the same in all of them."""
    holders = Counter(pair for one in settings for pair in one.items())
    return sorted({name for (name, _), held in holders.items() if held < len(settings)})


def _split_settings(run: Run, neutral: set[str], options: Options) -> tuple[Settings, Settings]:
    """The run's protocol, and everything else that may affect what it learns."""
    env = printable(str(run.record.protocol.get("env", "Atari")))
    protocol = {"env": env} | (
        {MINUTES: f"{options.at_minutes:g}"} if options.at_minutes else {BUDGET: str(run.budget_steps)}
    )
    replaced = _OTHER_BUDGETS if options.at_steps or options.at_minutes else ()
    settings = {"Experiment.agent": spelled(run.record.agent), "backend": printable(run.record.backend)}
    for name, value in run.bindings.items():
        part, _, field = name.partition(".")
        if name in _NOT_SETTINGS or name == BUDGET or name in replaced:
            continue
        if part == "Filters" or name in _OTHER_BUDGETS or (part == env and field not in LEARNER_FIELDS):
            protocol[name] = value
        elif name not in neutral:
            settings[name] = value
    if not replaced and settings.get("Experiment.schedule_steps") == protocol[BUDGET]:
        del settings["Experiment.schedule_steps"]
    if run.trial:  # the seeds that chose a trial are never pooled with its fresh ones
        settings[TRIAL] = run.trial
    # The same module lies at another path on another machine. PureWindowsPath splits on both kinds of slash.
    modules = sorted((PureWindowsPath(path).name, str(digest)[:12]) for path, digest in run.record.modules.items())
    if modules:
        settings["user code"] = printable(", ".join(f"{file} {digest}" for file, digest in modules))
    return protocol, settings


def _split_by_code(runs: list[Run]) -> list[tuple[Settings, list[Run]]]:
    """Runs of another Qcade may have learned otherwise, so they are never seeds of the same method."""
    by_code = grouped(runs, lambda run: run.code)
    return [({"Qcade": code} if len(by_code) > 1 else {}, members) for code, members in by_code.items()]


def _one_run_per_seed(runs: list[Run], repeats: dict[str, str]) -> dict[str, list[Run]]:
    kept = []
    for _, copies in sorted(grouped(runs, lambda run: (run.game, run.seed)).items()):
        furthest = max(copies, key=lambda run: (run.finished, run.step))
        kept.append(furthest)
        reason = f"it repeats the config, game and seed of {furthest.name}, so it is no independent trial"
        repeats.update({run.name: reason for run in copies if run is not furthest})
    return grouped(kept, lambda run: run.game)


def _label(methods: list[Method], protocols: list[Protocol]) -> None:
    names = {method: _config_name(method) for method in methods}
    one_config = len(set(names.values())) == 1
    several_agents = len({method.settings["Experiment.agent"] for method in methods}) > 1

    def stem(method: Method) -> str:
        name, agent = names[method], printable(method.runs[0].record.agent)
        if TRIAL in method.settings:
            return method.settings[TRIAL]
        if not name or (one_config and several_agents):
            return agent
        return name if name == agent or name.endswith(f"_{agent}") or not several_agents else f"{name} {agent}"

    by_env = grouped(protocols, lambda protocol: protocol.settings["env"])
    for env, rivals in by_env.items():
        apart = differing([protocol.settings for protocol in rivals])
        for protocol in rivals:
            parts = [env] if len(by_env) > 1 and env != "Atari" else []
            parts += [_qualifier(protocol.settings, apart, _LONGEST_TAG) or protocol.name] if apart else []
            protocol.tag = f" [{', '.join(parts)}]" if parts else ""
    for (name, _), siblings in grouped(methods, lambda m: (stem(m), m.protocol.settings["env"])).items():
        apart = differing([method.settings for method in siblings])
        for number, method in enumerate(siblings, 1):
            qualifier = _qualifier(method.settings, apart, _LONGEST_QUALIFIER) or f"variant {number}"
            method.name = f"{name} ({qualifier})" if apart else name
    for twins in grouped(methods, lambda method: method.label).values():
        for number, method in enumerate(twins[1:], 2):
            method.name += f" #{number}"


def _rename(methods: list[Method], requests: Sequence[str]) -> None:
    """OLD is a name, with or without its protocol's tag. Both sides may hold equals signs: the longest OLD wins."""
    known = grouped(methods, lambda method: method.label) | grouped(methods, lambda method: method.name)
    untagged = {method.name for method in methods}
    for request in requests:
        splits = [(request[:at].strip(), request[at + 1 :].strip()) for at, sign in enumerate(request) if sign == "="]
        old, new = next(((old, new) for old, new in reversed(splits) if old in known), ("", ""))
        if not new:
            hint = "" if old else nearest(request.rpartition("=")[0], known)
            names = listing(f"'{method.label}'" for method in methods)
            raise InputError(f"--rename={request!r}: expected OLD=NEW, where OLD is one of {names}.{hint}")
        for method in known[old]:
            method.name, method.is_tagged = new, old in untagged
    by_name = grouped(methods, lambda method: (method.name, method.protocol))
    for twins in (*grouped(methods, lambda method: method.label).values(), *by_name.values()):
        if len(twins) > 1:
            raise InputError(f"--rename would give two methods the name {twins[0].name}, but they cannot be pooled.")


def _config_name(method: Method) -> str:
    return printable(Counter(run.record.name for run in method.runs).most_common(1)[0][0])


def _qualifier(settings: Settings, names: list[str], longest: int) -> str:
    """Such as "n_step=3, 400k steps"; empty where that would be too long for a legend."""
    fields = Counter(name.rpartition(".")[2] for name in names)
    parts = []
    for name in names:
        field = name.rpartition(".")[2]
        value = settings.get(name, "none")
        shown = field if fields[field] == 1 and not name.startswith(("Filters.", "import ")) else name
        parts.append(f"{compact(int(value))} steps" if name == BUDGET else f"{shown}={value}")
    text = ", ".join(parts)
    return text if len(text) <= longest else ""


def _notices(result: Pool, neutral: set[str]) -> list[str]:
    notices = []
    for env, rivals in grouped(result.protocols, lambda protocol: protocol.settings["env"]).items():
        if apart := differing([protocol.settings for protocol in rivals]):
            notices.append(
                f"The {env} runs follow {len(rivals)} protocols, which differ in {listing(apart)}. They share plots, "
                "but are never pooled, and each protocol has its own aggregate scores."
            )
    if len({method.settings.get("user code") for method in result.methods}) > 1:
        notices.append("The runs did not all use the same user code. Runs whose code differs are never pooled.")
    if len(versions := {run.code for method in result.methods for run in method.runs}) > 1:
        notices.append(f"The runs are of several Qcade versions, which are never pooled: {listing(sorted(versions))}.")
    for method in result.methods:
        loose = [{name: run.bindings[name] for name in neutral & run.bindings.keys()} for run in method.runs]
        if apart := differing(loose):
            notices.append(f"{method.label} pools runs that differ in {listing(apart)}.")
    return notices
