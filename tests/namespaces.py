"""Network namespaces with no route out: the only place where a test may start Ray, whose defaults reach outward.

    with isolated() as box:
        box.start("-m", "runners.train", ...)

    with two_nodes(head_cpus=1, worker_cpus=1) as cluster:
        cluster.head.start("-m", "runners.train", f"--ray_address={cluster.address}", ...)
        cluster.kill_worker()

They need Linux, util-linux and iproute2. Where a namespace cannot be made, the test skips and says why.
"""

import contextlib
import dataclasses
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parent.parent
HEAD_IP, WORKER_IP, PORT = "192.0.2.1", "192.0.2.2", 6379  # addresses reserved for documentation
_PATH = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])


class Namespace:
    """Holds only a loopback device at first. Whatever runs in it was started by this test."""

    def __init__(self, beside=None):
        if importlib.util.find_spec("ray") is None:
            pytest.skip("Ray is not installed")
        if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool, path=_PATH)]:
            pytest.skip(f"Ray runs only in a network namespace, and making one needs {', '.join(missing)}")
        is_root = os.geteuid() == 0
        # `cat` keeps the namespace open, and ends when this process does.
        command = [
            "unshare",
            "-n" if is_root or beside else "-rn",
            "sh",
            "-c",
            "ip link set lo up && echo up && exec cat",
        ]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.holder = subprocess.Popen(
            [*(beside.prefix if beside else ()), *command], env=os.environ | {"PATH": _PATH}, text=True, **pipes
        )
        if self.holder.stdout.readline() != "up\n":
            pytest.skip(f"Ray runs only in a network namespace, and none can be made: {self.holder.communicate()[1]}")
        self._identity = _network_of(self.holder.pid)
        assert self._identity not in (None, _network_of(os.getpid()))
        self.prefix = [
            "nsenter",
            "-t",
            str(self.holder.pid),
            "-n",
            *([] if is_root else ["-U", "--preserve-credentials"]),
        ]
        self.home = Path(tempfile.mkdtemp(prefix="ns"))  # short, because Ray keeps Unix sockets below it
        (self.home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "PATH": _PATH,
            "HOME": str(self.home),
            "PYTHONPATH": str(ROOT),
            "RAY_TMPDIR": str(self.home),
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        self._started = []

    def start(self, *arguments, env=None, **options):
        """Python with `arguments`, as a Popen whose pid is Python's own. Its output is piped unless `options` say."""
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.home}
        command = [*self.prefix, sys.executable, *map(str, arguments)]
        self._started.append(subprocess.Popen(command, env=self.env | (env or {}), **defaults | options))
        return self._started[-1]

    def run(self, *arguments, status=0, **options):
        """As `start`, but waits, checks the exit status, and returns (stdout, stderr)."""
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=300)
        assert process.returncode == status, f"exit status {process.returncode}\n{out}{err}"
        return out, err

    def ip(self, *words):
        return subprocess.check_output([*self.prefix, "ip", *map(str, words)], env=self.env, text=True)

    def processes(self):
        """Everything alive in the namespace, orphans included."""
        inside = (process for process in psutil.process_iter() if _network_of(process.pid) == self._identity)
        return [process for process in inside if process.pid != self.holder.pid]

    def kill_all(self):
        while processes := self.processes():
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)

    def close(self):
        self.kill_all()
        for process in self._started:
            with process:  # closes its pipes and reaps it
                pass
        self.holder.communicate()
        shutil.rmtree(self.home, ignore_errors=True)


def _network_of(pid):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")


@dataclasses.dataclass
class Cluster:
    head: Namespace
    worker: Namespace
    address: str = f"{HEAD_IP}:{PORT}"

    def kill_worker(self):
        """Every process of the worker node dies without warning."""
        self.worker.kill_all()


def isolated():
    return contextlib.closing(Namespace())


@contextlib.contextmanager
def two_nodes(head_cpus=1, worker_cpus=1):
    """A running cluster whose nodes are joined by a veth pair, with token authentication on."""
    with isolated() as head, contextlib.closing(Namespace(beside=head)) as worker:
        try:
            head.ip("link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", worker.holder.pid)
        except subprocess.CalledProcessError:
            pytest.skip("two Ray nodes need a veth pair between their namespaces, and none can be made")
        cluster, token = Cluster(head, worker), os.urandom(32).hex()
        for node, ip, cpus, role in (
            (head, HEAD_IP, head_cpus, ["--head", f"--port={PORT}", "--include-dashboard=false", "--no-monitor"]),
            (worker, WORKER_IP, worker_cpus, [f"--address={cluster.address}"]),
        ):
            node.ip("address", "add", f"{ip}/30", "dev", "wire")
            node.ip("link", "set", "wire", "up")
            node.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
            node.env |= {"RAY_worker_niceness": "0"}  # or the other tests would starve its workers
            node.env |= {"RAY_health_check_period_ms": "500", "RAY_enable_worker_prestart": "0"}  # for quick tests
            resources = [f"--num-cpus={cpus}", "--object-store-memory=200000000"]
            _start_node(node, f"--node-ip-address={ip}", *role, *resources, "--include-log-monitor=false")
        yield cluster


def _start_node(node, *flags):
    # Left to choose these ports, Ray's agents must report them by a deadline. Each namespace has its own to give.
    agents = ("dashboard-agent-listen", "dashboard-agent-grpc", "runtime-env-agent", "metrics-export")
    flags = (*flags, *(f"--{agent}-port={PORT + 10 + number}" for number, agent in enumerate(agents)))
    log = node.home / "start.log"
    for _ in range(3):  # Ray's start has fixed deadlines, which a busy machine can miss
        with log.open("w") as file:  # not a pipe, which Ray's daemons would hold open
            if node.start("-m", "ray.scripts.scripts", "start", *flags, stdout=file, stderr=file).wait(300) == 0:
                return
        node.kill_all()
    pytest.fail(log.read_text())
