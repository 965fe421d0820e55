"""What --list shows."""

import re

from runners.config import shipped


def test_list_leads_with_a_newcomers_five_configs_and_shows_each_config_once_under_a_heading(cli):
    section = cli("--list").out.partition("\nAgents (--agent)")[0]
    _, *blocks = section.strip().split("\n\n")
    groups = {block.splitlines()[0].strip(): re.findall(r"^ {4}(\w+) +\S", block, re.MULTILINE) for block in blocks}

    assert next(iter(groups.items())) == ("Start here", ["pong_ddqn", "fast", "strong", "control", "pendulum_sac"])
    listed = [name for names in groups.values() for name in names]
    assert sorted(listed) == sorted(path.stem for path in shipped.CONFIG_FOLDER.glob("*.gin"))
