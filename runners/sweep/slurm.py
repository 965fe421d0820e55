"""A Slurm array script with one task for each job."""

import math
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from envs.settings import InputError
from runners.sweep.job import Job
from runners.sweep.process import python_path
from runners.system.paths import start_folder

DEFAULT_MAX_ARRAY_SIZE = 1001
_HEADER = "#!/bin/bash\n# A Qcade sweep."
_MEMORY_MARGIN = 1.25  # the need is an estimate, and Slurm kills a task that passes its request


def check_destination(path: Path) -> None:
    """Refuses a path that cannot take the script, or that holds some other file."""
    if path.exists() and not (path.is_file() and path.read_bytes().startswith(_HEADER.encode())):
        raise InputError(f"--slurm={path} exists, and is no script of a sweep. Choose another name.")
    if not path.absolute().parent.is_dir():
        raise InputError(f"--slurm={path}: there is no folder {path.parent}.")


def array_script(jobs: Sequence[Job], most_at_once: int | None, gpu: bool) -> str:
    """Returns the script. Every task asks for what the largest job needs, since an array makes one request."""
    array = f"0-{len(jobs) - 1}"
    if most_at_once:
        array += f"%{most_at_once}"
    options = [
        "--job-name=qcade",
        f"--array={array}",
        f"--cpus-per-task={max(job.cores for job in jobs)}",
        f"--mem={math.ceil(_MEMORY_MARGIN * max(job.memory_bytes for job in jobs) / 2**20)}M",
    ]
    if gpu:
        options.append("--gres=gpu:1")
    options += ["--signal=B:USR1@300", "--requeue"]
    lines = [
        f"{_HEADER} Give sbatch your --time and --partition.",
        "# A run saves five minutes before its time is up. Submit this again to continue; finished runs exit at once.",
        *(f"#SBATCH {option}" for option in options),
        "set -eu",
        f"cd {shlex.quote(str(start_folder()))}",
        "",
        "train() {",
        '  export PYTHONPATH="$1${PYTHONPATH:+:$PYTHONPATH}"',
        "  # With exec, Slurm's signals reach the trainer itself.",
        f'  exec {shlex.quote(sys.executable)} -P -m runners.train "${{@:3}}" >>"$2" 2>&1',
        "}",
        "",
        'case "$SLURM_ARRAY_TASK_ID" in',
        *(f"  {index}) train {_train_arguments(job, gpu)} ;;" for index, job in enumerate(jobs)),
        '  *) echo "This sweep has no task $SLURM_ARRAY_TASK_ID." >&2; exit 2 ;;',
        "esac",
    ]
    return "\n".join(lines) + "\n"


def _train_arguments(job: Job, gpu: bool) -> str:
    """Returns what the script's `train` function gets for a job: its import path, its log, and its flags."""
    words = [":".join(python_path(job)), str(job.log), *job.train_flags()]
    if not gpu:
        words.append("--gpu=-1")
    return shlex.join(words)
