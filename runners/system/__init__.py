"""This machine and this process: hardware, the backend's start, paths, signals and Ray."""
