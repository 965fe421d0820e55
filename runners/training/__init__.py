"""The loop, its parts, and what happens between its iterations."""
