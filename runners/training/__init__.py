"""The loop, its parts, and what happens between its iterations."""

from agents.moved import MOVED

MOVED |= {
    f"runners.training.{name}": f"runners.launching.{name}"
    for name in ("checks", "command", "continuation", "launch", "record")
}
