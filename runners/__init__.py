"""The commands, and all that touches files, terminals and signals."""

from agents.moved import MOVED

MOVED |= {
    f"runners.training.{name}": f"runners.launching.{name}"
    for name in ("checks", "command", "continuation", "launch", "record")
}
