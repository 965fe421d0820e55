"""Says where files land when Qcade is installed. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

# Installed as gin/, the configs would land inside the gin library.
DATA = {"runners.data.gin": "gin", "runners.data.examples": "examples"}

setup(
    packages=[*find_packages(include=["agents*", "envs*", "runners*", "qcade*"]), *DATA],
    package_dir=DATA,
    package_data={"": ["*.gin", "*.keras", "*.csv", "templates/*"]},
    include_package_data=False,
)
