"""From gin files and flags to a checked Config."""
