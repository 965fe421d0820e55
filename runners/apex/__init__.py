"""Ape-X on Ray: actors and an evaluator in other processes, and the learner in the one that the user started."""
