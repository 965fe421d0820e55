"""Scoring, filming and watching a policy."""
