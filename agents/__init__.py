"""Agents and their parts. They know nothing of files, logs or gin."""

from agents import moved

moved.keep_importable()
