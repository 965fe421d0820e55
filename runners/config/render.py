"""Configs as text: config.gin, and the answer to --list."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

from agents.config import Config
from agents.networks.torsos import TORSOS
from agents.registry import AGENTS
from envs.games import all_games
from envs.literals import literal
from runners import migrations
from runners.config import shipped
from runners.config.resolve import known_parts


def config_text(config: Config, imports: Sequence[str] = ()) -> str:
    """Returns the text of config.gin: the imports, and then every binding that has an effect."""
    blocks = ["\n".join(f"import {module}" for module in imports)] if imports else []
    for _, group in itertools.groupby(config.bindings().items(), lambda item: item[0].partition(".")[0]):
        blocks.append("\n".join(f"{name} = {literal(value)}" for name, value in group))
    return "\n\n".join(blocks) + "\n"


def catalogue() -> Iterator[str]:
    """Yields the lines of --list: the configs, agents, networks, games and bindings."""
    yield "Configs (--gin_file)"
    for heading, names in shipped.CONFIG_GROUPS.items():
        yield f"\n  {heading}"
        for name in names:
            header = (shipped.CONFIG_FOLDER / f"{name}.gin").read_text(encoding="utf-8").partition("\n")[0]
            yield f"    {name:<24}{header.lstrip('# ')}"
    yield "\nAgents (--agent)"
    yield from (f"  {name:<24}{recipe.summary}" for name, recipe in AGENTS.items())
    yield "\nNetworks (Network.torso)"
    yield from (f"  {name:<24}{torso.summary}" for name, torso in TORSOS.items())
    yield "\nGames (--game), besides any Gymnasium id"
    yield textwrap.fill(", ".join(all_games()), 110, initial_indent="  ", subsequent_indent="  ")
    yield "\nBindings (--gin_param), with their defaults"
    for name, part in known_parts().items():
        for field, rule in part.rules().items():
            if migrations.is_hidden(f"{name}.{field}", getattr(part, field)):
                continue
            choices = f": {' | '.join(rule.choices)}" if rule.choices and len(rule.choices) < 6 else ""
            yield f"  {f'{name}.{field} = {getattr(part, field)!r}':<56}  # {rule.doc}{choices}"
