"""Names each method by what sets it apart from the others, as in `fast (n_step=3) [400k steps]`."""

from collections import Counter
from collections.abc import Collection, Sequence

from envs.settings import InputError, nearest
from runners.report.pooling import BUDGET_STEPS, SEARCH_TRIAL, Method, Settings, TaskProtocol, differing, grouped
from runners.report.text import compact, listing, printable

# The most characters that fit a legend, in the round and in the square brackets of a name.
_LONGEST_QUALIFIER = 56
_LONGEST_TAG = 28


def name_methods(methods: list[Method], protocols: list[TaskProtocol], renames: Sequence[str]) -> None:
    """Sets each protocol's tag and each method's name. `renames` are the user's requests, each as OLD=NEW."""
    _tag_protocols(protocols)
    stems = _stems(methods)
    by_stem_and_env = grouped(methods, lambda method: (stems[method], method.protocol.settings["env"]))
    for (stem, _), namesakes in by_stem_and_env.items():
        differences = differing([method.settings for method in namesakes])
        for number, method in enumerate(namesakes, 1):
            method.name = stem
            if differences:
                qualifier = _describe(method.settings, differences)
                if len(qualifier) > _LONGEST_QUALIFIER:
                    qualifier = f"variant {number}"
                method.name += f" ({qualifier})"
    for namesakes in grouped(methods, lambda method: method.label).values():
        for number, method in enumerate(namesakes[1:], 2):
            method.name += f" #{number}"
    _rename(methods, renames)


def _tag_protocols(protocols: list[TaskProtocol]) -> None:
    by_env = grouped(protocols, lambda protocol: protocol.settings["env"])
    for env, same_env in by_env.items():
        differences = differing([protocol.settings for protocol in same_env])
        for protocol in same_env:
            words = []
            if len(by_env) > 1 and env != "Atari":
                words.append(env)
            if differences:
                description = _describe(protocol.settings, differences)
                words.append(description if len(description) <= _LONGEST_TAG else protocol.name)
            if words:
                protocol.tag = f" [{', '.join(words)}]"


def _stems(methods: list[Method]) -> dict[Method, str]:
    """Returns the start of each method's name: its trial in a search, or else its config, its agent or both."""
    configs = {method: _usual_config(method) for method in methods}
    one_config = len(set(configs.values())) == 1
    several_agents = len({method.settings["Experiment.agent"] for method in methods}) > 1
    stems = {}
    for method, config in configs.items():
        agent = printable(method.runs[0].record.agent)
        config_names_agent = config == agent or config.endswith(f"_{agent}")
        if SEARCH_TRIAL in method.settings:
            stems[method] = method.settings[SEARCH_TRIAL]
        elif not config or (one_config and several_agents):
            stems[method] = agent
        elif several_agents and not config_names_agent:
            stems[method] = f"{config} {agent}"
        else:
            stems[method] = config
    return stems


def _usual_config(method: Method) -> str:
    """Returns the name of the config that most of the method's runs began from."""
    name, _ = Counter(run.record.name for run in method.runs).most_common(1)[0]
    return printable(name)


def _describe(settings: Settings, names: list[str]) -> str:
    """Returns the named settings in short, such as "n_step=3, 400k steps"."""
    field_counts = Counter(name.rpartition(".")[2] for name in names)
    words = []
    for name in names:
        field = name.rpartition(".")[2]
        value = settings.get(name, "none")
        if name == BUDGET_STEPS:
            words.append(f"{compact(int(value))} steps")
        elif field_counts[field] > 1 or name.startswith(("Filters.", "import ")):
            words.append(f"{name}={value}")
        else:
            words.append(f"{field}={value}")
    return ", ".join(words)


def _rename(methods: list[Method], requests: Sequence[str]) -> None:
    """Applies each OLD=NEW, where OLD is a method's name with or without its protocol's tag."""
    by_name = grouped(methods, lambda method: method.name)
    known = grouped(methods, lambda method: method.label) | by_name
    for request in requests:
        old, new = _split_request(request, known)
        if not new:
            hint = "" if old else nearest(request.rpartition("=")[0], known)
            names = listing(f"'{method.label}'" for method in methods)
            raise InputError(f"--rename={request!r}: expected OLD=NEW, where OLD is one of {names}.{hint}")
        for method in known[old]:
            method.name = new
            method.is_tagged = old in by_name
    same_label = grouped(methods, lambda method: method.label).values()
    same_name_and_protocol = grouped(methods, lambda method: (method.name, method.protocol)).values()
    for namesakes in (*same_label, *same_name_and_protocol):
        if len(namesakes) > 1:
            name = namesakes[0].name
            raise InputError(f"--rename would give two methods the name {name}, but they cannot be pooled.")


def _split_request(request: str, known: Collection[str]) -> tuple[str, str]:
    """Returns OLD and NEW, or two empty texts. Both may hold equals signs, so the longest known OLD is taken."""
    for position in reversed(range(len(request))):
        old = request[:position].strip()
        if request[position] == "=" and old in known:
            return old, request[position + 1 :].strip()
    return "", ""
