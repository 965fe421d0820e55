"""Agents and their parts. They know nothing of files, logs or gin."""
