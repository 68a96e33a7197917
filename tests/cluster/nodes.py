"""A running Ray cluster whose nodes share no folder. It needs `.ci/isolated .ci/with-ray`.

The user's files and temporary folder, and the server's, lie in one folder, the world. Each node has
a mount namespace in which a folder of its own takes the world's place. The nodes come from Ray's
`Cluster`, which is for several on one machine: `ray start` adds none while Ray keeps to loopback.
"""

import ctypes
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import psutil

_NAMES = "ab"
_NEW_MOUNT_NAMESPACE = 0x20000


class Node:
    """`disk` is what it sees as the world, and `home` is its home as that is seen from outside."""

    def __init__(self, disk, raylet):
        self.disk, self.home, self._raylet = disk, disk / "home", psutil.Process(raylet)

    def kill(self):
        """As a power cut does: no process of it sees another end."""
        processes = [self._raylet, *self._raylet.children(recursive=True)]
        for end in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    end(process)


@contextmanager
def two_nodes():
    """Gives the `world`, the cluster's `address`, and the `nodes`, which have one worker each."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, RAY_AUTH_TOKEN=secrets.token_hex()))
        # Ray's sockets need a short path.
        world = Path(stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
        for disk in (world, *(world / name for name in _NAMES)):
            for name in ("home", "tmp"):
                (disk / name).mkdir(parents=True)
            shutil.copy(Path.home() / "ray_bootstrap_config.yaml", disk / "home")
        variables = {key: text for key, text in os.environ.items() if key != "HF_HOME"}
        variables |= {"HOME": f"{world}/home", "TMPDIR": f"{world}/tmp"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        keeper = subprocess.Popen(
            [sys.executable, "-P", __file__, world], cwd="/", env=variables, **pipes
        )
        address, raylets = json.loads(stack.enter_context(keeper).stdout.readline())
        nodes = [Node(world / name, raylet) for name, raylet in zip(_NAMES, raylets, strict=True)]
        yield SimpleNamespace(world=world, address=address, nodes=nodes)


def _add_node(cluster, world, disk):
    """Moves this thread to the node's own mounts. With its own boot id, it is another machine."""
    assert ctypes.CDLL(None).unshare(_NEW_MOUNT_NAMESPACE) == 0
    (disk / "boot_id").write_text(str(uuid.uuid4()))
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    for own, shared in ((disk / "boot_id", "/proc/sys/kernel/random/boot_id"), (disk, world)):
        subprocess.run(["mount", "--bind", own, shared], check=True)
    node = cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1")
    return node.all_processes["raylet"][0].process.pid


def _keep_cluster(world):
    """Until stdin closes. The head is the machine that commands run on, and takes no jobs."""
    head = {"num_cpus": 0, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster = import_module("ray.cluster_utils").Cluster(True, False, head, shutdown_at_exit=False)
    threads = {name: ThreadPoolExecutor(1) for name in _NAMES}
    try:
        pids = [threads[n].submit(_add_node, cluster, world, world / n).result() for n in _NAMES]
        print(json.dumps([cluster.address, pids]), flush=True)
        sys.stdin.read()
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _keep_cluster(Path(sys.argv[1]))
