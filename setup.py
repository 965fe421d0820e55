"""Says where files land when Qcade is installed, and builds the native kernel. The rest is in pyproject.toml."""

import platform

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

# Installed as gin/, the configs would land inside the gin library.
DATA = {"runners.data.gin": "gin", "runners.data.examples": "examples"}

NATIVE = "agents/backend/native"
FLAGS = ["-std=gnu11", "-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fvisibility=hidden", "-pthread"]
FLAGS += ["-fno-wrapv"]  # Python's own -fwrapv keeps loops from being vectorised
INSTRUCTIONS: dict[str, list[str]] = {"portable": []}
if platform.machine() == "x86_64":
    INSTRUCTIONS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTIONS["avx512"] = ["-mavx512f", "-mavx512bw", "-mfma", "-mprefer-vector-width=512"]


def library(name: str, sources: list[str], flags: list[str]) -> Extension:
    """Plain C, loaded with ctypes. Where it cannot be built, stock layers run."""
    return Extension(
        f"agents.backend.native._{name}",
        [f"{NATIVE}/{source}.c" for source in sources],
        depends=[f"{NATIVE}/{header}.h" for header in ("bytes", "call", "product")],
        extra_compile_args=FLAGS + flags,
        libraries=["m"],
        optional=True,
    )


class BuildInBothPlaces(build_ext):
    """In a checkout, `python -m runners.train` runs the checkout's files and not the installed ones."""

    def run(self) -> None:
        self.parallel = False  # the libraries share object files, so built at once they would mix instruction sets
        super().run()
        self.copy_extensions_to_source()


setup(
    cmdclass={"build_ext": BuildInBothPlaces},
    packages=[*find_packages(include=["agents*", "envs*", "runners*", "qcade*"]), *DATA],
    package_dir=DATA,
    package_data={"": ["*.gin", "*.keras", "*.csv", "templates/*"]},
    include_package_data=False,
    ext_modules=[
        library("bridge", ["bridge"], []),
        *(library(name, ["convolutions", "dense", "adam"], flags) for name, flags in INSTRUCTIONS.items()),
    ],
)
