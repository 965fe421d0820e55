import json
import sys

import pytest

from envs.settings import InputError
from runners.system import cluster
from tests.namespaces import HEAD_IP, WORKER_IP, isolated, two_nodes

LOCAL = """
import json, os, signal, psutil, ray
from runners.system.cluster import connect

signal.signal(signal.SIGTERM, signal.SIG_IGN)
with connect(None, cpus=3):
    children = psutil.Process().children(recursive=True)
    worker_home = ray.get(ray.remote(lambda: os.environ["HOME"]).remote())
    (head,) = [child.environ() for child in children if "dashboard.py" in " ".join(child.cmdline())]
    print(json.dumps({
        "listening": [c.laddr.ip for c in psutil.net_connections("tcp") if c.status == "LISTEN"],
        "cpus": ray.cluster_resources()["CPU"],
        "statistics": head["RAY_USAGE_STATS_ENABLED"],
        "head_home": head["HOME"],
        "head_files": os.listdir(head["HOME"]),
        "homes": [os.environ["HOME"], worker_home],
        "handler_kept": signal.getsignal(signal.SIGTERM) == signal.SIG_IGN,
    }))
"""
JOIN = """
import sys, ray
from runners.system.cluster import connect

with connect(sys.argv[1]):
    print(ray.util.get_node_ip_address(), ray.get(ray.remote(lambda: ray.util.get_node_ip_address()).remote()))
"""


def test_without_ray_the_message_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match=r'pip install "\.\[ray\]"'):
        cluster.require_ray()


@pytest.mark.parametrize("address", ["", "head", "head:", ":6379", "head:port", "head:99999", "ray://head:10001"])
def test_an_address_needs_a_host_and_a_port(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        cluster.split_address(address)


def test_a_local_ray_keeps_to_loopback_and_leaves_nothing_behind():
    with isolated() as box:
        box.ip("link", "add", "wire", "type", "veth", "peer", "name", "stub")  # an outward address to tempt it
        box.ip("address", "add", f"{HEAD_IP}/30", "dev", "wire")
        box.ip("link", "set", "wire", "up")
        seen = json.loads(box.run("-c", LOCAL)[0])
        assert seen["listening"] and set(seen["listening"]) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert seen["head_home"] != str(box.home) and "ray_bootstrap_config.yaml" in seen["head_files"]
        assert (seen["cpus"], seen["statistics"], seen["handler_kept"]) == (3, "0", True)
        assert seen["homes"] == [str(box.home)] * 2
        assert box.processes() == []


def test_joins_a_cluster_only_at_its_address_and_with_its_token():
    with two_nodes(head_cpus=0) as nodes:
        assert nodes.head.run("-c", JOIN, nodes.address)[0].split() == [HEAD_IP, WORKER_IP]
        for address, env in ((f"{HEAD_IP}:6380", {}), (nodes.address, {"RAY_AUTH_TOKEN": "0" * 64})):
            _, err = nodes.head.run("-c", JOIN, address, env=env, status=1)
            assert f"InputError: --ray_address={address}: cannot join" in err
