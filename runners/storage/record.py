"""The one reader of run.json and config.gin. It needs no Keras, so the report uses it too."""

import dataclasses
import json
import typing
from pathlib import Path
from typing import Any, TypedDict

from envs.settings import InputError
from runners import migrations
from runners.config.gin_files import Binding, GinFiles, read_gin_files
from runners.system.paths import fixed, shown

RECORD, CONFIG = "run.json", "config.gin"


class DamagedRun(InputError):
    """A run's file cannot be read. The message is a short reason, which names the file but not the folder."""


class CodeVersion(TypedDict, total=False):
    version: str | None
    commit: str | None
    digest: str  # of the code that decides what is learned
    began: "CodeVersion"  # the Qcade that began the run, if that was another


class Hardware(TypedDict, total=False):
    cpu: str
    threads: int
    gpu: str | None
    kernels: str
    platform: str


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What run.json holds. `provenance.new_record` makes one, and only the `TrainingRun` advances and writes it."""

    status: str  # "running", "stopped", "finished" or "failed"
    step: int  # of the newest checkpoint
    steps: int  # the budget of the last launch
    agent: str
    game: str
    seed: int
    protocol: dict[str, Any]  # the fields of Atari or Gym, and under "env" which of the two it is
    seconds: float = 0
    cpu_seconds: float | None = None
    episodes: int = 0
    recent_score: float | None = None
    failure: str | None = None  # the class of the error, if the status is "failed"
    name: str = ""  # of the config
    shipped_configs: list[str] | None = None  # that the run began from; None where that is unknown
    own_bindings: list[str] = dataclasses.field(default_factory=list)  # those that the user's files or flags set
    neutral_bindings: list[str] = dataclasses.field(default_factory=list)  # those that do not affect learning
    frames_per_step: float = 0
    backend: str = ""
    code: CodeVersion = dataclasses.field(default_factory=lambda: CodeVersion())
    modules: dict[str, str] = dataclasses.field(default_factory=dict)  # a digest of each of the user's modules
    own_parts: str | None = None  # a digest of the parts that a program registered
    packages: dict[str, str] = dataclasses.field(default_factory=dict)
    hardware: Hardware = dataclasses.field(default_factory=lambda: Hardware())
    bit_exact: bool | None = None
    wandb_id: str | None = None
    damage: str | None = None  # why run.json could not be read, in a record that was rebuilt from other files

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "RunRecord":
        """Checks the type of each field. An optional one that is missing or null takes its default."""
        known = {}
        for field in dataclasses.fields(cls):
            value = fields.get(field.name)
            is_optional = field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING
            if value is None and is_optional:
                continue
            if not isinstance(value, _json_type(field.type)):
                raise DamagedRun(f"{RECORD} has no valid {field.name!r}")
            known[field.name] = value
        return cls(**known)

    def text(self) -> str:
        fields = dataclasses.asdict(self)
        del fields["damage"]
        return json.dumps({"format": migrations.FORMAT} | fields, indent=2) + "\n"


def _json_type(annotation: Any) -> Any:
    """Returns the class, or classes, that JSON gives for a field with this annotation."""
    if type(None) in typing.get_args(annotation):
        return _json_type(typing.get_args(annotation)[0])
    if typing.is_typeddict(annotation):
        return dict
    if annotation is float:
        return (int, float)
    return typing.get_origin(annotation) or annotation


def read_record(folder: Path) -> RunRecord:
    try:
        fields = json.loads((folder / RECORD).read_bytes())
    except OSError as error:
        raise DamagedRun(f"{RECORD} cannot be read ({error.strerror})") from None
    except (ValueError, RecursionError):
        raise DamagedRun(f"{RECORD} is not valid JSON") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("format"), int):
        raise DamagedRun(f"{RECORD} has no format number")
    return RunRecord.from_fields(migrations.run_record(fields, folder / RECORD))


def read_config(path: Path) -> GinFiles:
    """Reads a config that Qcade saved, and imports nothing.

    Its bindings count as inherited: an earlier release may have saved one that has no effect, and that is dropped.
    """
    files = read_gin_files([path], run_imports=False)
    origins = {binding.name: binding.origin for binding in files.bindings}
    values = migrations.saved_bindings({binding.name: binding.value for binding in files.bindings})
    files.bindings = [Binding(name, value, origins.get(name, ""), inherited=True) for name, value in values.items()]
    return files


def read_bindings(folder: Path) -> dict[str, Any]:
    """Returns a run's config.gin by name, with `"import module": True` for each import. Nothing is imported."""
    path = folder / CONFIG
    try:
        path.stat()  # or a shipped config of a like name would be suggested
        files = read_config(path)
    except OSError as error:
        raise DamagedRun(f"{CONFIG} cannot be read ({error.strerror})") from None
    except InputError as error:
        raise DamagedRun(str(error).replace(str(shown(fixed(path))), CONFIG).rstrip(".")) from None
    if not files.bindings:
        raise DamagedRun(f"{CONFIG} has no bindings")
    imports = {f"import {module}": True for module in files.imports}
    return imports | {binding.name: binding.value for binding in files.bindings}
