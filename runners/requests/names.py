"""The names of run folders. A command finds its run again by name, so these rules must never change."""

import hashlib
import re
from typing import Any


def run_name(exact: str, config_name: str, changes: dict[str, Any], ambiguous: bool) -> str:
    """For a lone run. `exact` spells out `changes`, and is `ambiguous` if other changes would read the same."""
    safe = re.sub(r"[^\w.=+-]+", "_", exact).strip("_")[:100]
    return _marked(safe, repr((config_name, changes))) if changes and (ambiguous or safe != exact) else safe


def sweep_run_name(exact: str, seed: int) -> str:
    """In ASCII, since the nodes of a cluster need not agree on an encoding."""
    safe = re.sub(r"[^A-Za-z0-9_.=+-]+", "_", exact).strip("_.-")[:150]
    return f"{safe if safe == exact else _marked(safe, ascii(exact))}-seed{seed}"


def _marked(safe: str, identity: str) -> str:
    """The digest tells apart what the name no longer can."""
    return f"{safe}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}"
