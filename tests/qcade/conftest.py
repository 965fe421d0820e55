import re
import sys
from pathlib import Path

import gymnasium
import pytest

import qcade  # noqa: F401  (before any test registers something, so that it knows which names are built in)
from agents.networks.torsos import TORSOS
from agents.registry import AGENTS


@pytest.fixture(autouse=True)
def forget_user_code(root, tmp_path):
    """Undoes a test's imports and registrations. Calling it does so at once, which stands in for a new process."""
    tables = [(table, dict(table)) for table in (AGENTS, TORSOS)]
    games, search_path = set(gymnasium.registry), list(sys.path)

    def forget():
        for table, before in tables:
            table.clear()
            table.update(before)
        for name in set(gymnasium.registry) - games:
            if callable(gymnasium.registry[name].entry_point):  # libraries register by text, and only once
                del gymnasium.registry[name]
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith((str(root / "examples"), str(tmp_path))):
                del sys.modules[name]
        sys.path[:] = search_path

    yield forget
    forget()


@pytest.fixture
def listings(root):
    """The code blocks of a page of the docs."""

    def read(page, language):
        return re.findall(rf"^```{language}\n(.*?)^```", Path(root, "docs", page).read_text(), re.MULTILINE | re.DOTALL)

    return read
