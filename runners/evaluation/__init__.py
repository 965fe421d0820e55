"""Scoring a policy, recording videos of it, and watching it play."""
