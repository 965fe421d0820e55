import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from runners.system import startup

startup.start_backend(None, threads=1)

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture
def root():
    return ROOT


@pytest.fixture(scope="session", autouse=True)
def no_real_trust(tmp_path_factory):
    """For fixtures that outlive a test."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("user"))


@pytest.fixture(autouse=True)
def new_user(tmp_path_factory, monkeypatch):
    """Each test begins as somebody who has allowed no import. Calling it makes yet another such user."""

    def switch():
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("user")))

    switch()
    return switch


@pytest.fixture(autouse=True)
def few_policies(request, monkeypatch):
    """Saving sixteen policies takes longer than most of these runs do."""
    if not request.node.get_closest_marker("whole_series"):
        monkeypatch.setattr("runners.storage.policies._SERIES_LENGTH", 1)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """The train command, in this process and in an empty working directory."""
    from runners.train import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main(["--threads=1", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert returned == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def spawn(tmp_path):
    """A command of ours, in a real subprocess. Whatever is left of it is killed afterwards."""
    processes = []

    def start(*arguments, module="runners.train", env=None, **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes | options))
        return processes[-1]

    yield start
    for process in processes:
        if process.poll() is None:
            process.send_signal(signal.SIGKILL)
            process.communicate()


@pytest.fixture
def wait_for():
    def wait(condition, process=None, seconds=300, pause=0.1):
        deadline = time.monotonic() + seconds
        while not condition():
            assert process is None or process.poll() is None, "".join(process.communicate())
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(pause)

    return wait


@pytest.fixture
def read_csv():
    return lambda path: list(csv.DictReader(Path(path).read_text().splitlines()))
