"""A Ray cluster whose nodes each have their own network, process, host-name and mount namespaces, HOME and /tmp.

A bridge in the head's network namespace joins them. No node has a default route or a link to the host's network.
"""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from running.support import ROOT, wait_until

SUBNET = "10.77.0"
HOSTS = {"head": f"{SUBNET}.10", "w1": f"{SUBNET}.11", "w2": f"{SUBNET}.12", "w3": f"{SUBNET}.13"}
ADDRESS = f"{HOSTS['head']}:6379"
UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
IMPORT_PATH = ["/mnt/site-packages", Path(__file__).with_name("node_site"), ROOT, ROOT / "methods", ROOT / "datasets"]
MAX_START_ATTEMPTS = 3
"""A raylet aborts if its agents take over 15 s to start, as they can on a busy machine."""
SYSTEM_PATH = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"


@cache
def are_namespaces_allowed():
    script = "ip link add name br0 type bridge && ip link add type veth && mount -t tmpfs none /mnt"
    if not all(shutil.which(program, path=SYSTEM_PATH) for program in ("unshare", "nsenter", "ip")):
        return False
    return not subprocess.run([*UNSHARE, "sh", "-c", script], env={"PATH": SYSTEM_PATH}, capture_output=True).returncode


class NamespaceCluster:
    """Each node sees `directory/NAME` as /mnt, its HOME, and nothing else of the host's /tmp but the code."""

    def __init__(self, directory):
        self.directory, self._token, self._holders = directory, secrets.token_hex(32), {}
        lines = [f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", **HOSTS}.items()]
        (directory / "hosts").write_text("".join(lines))

    def create_node(self, name):
        home = self.directory / name
        (home / "tmp").mkdir(parents=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # Ray then queries no cloud metadata service.
        code_directories = [path for path in (ROOT, Path(sys.prefix)) if path.is_relative_to("/tmp")]
        commands = [
            f"hostname {name}",
            "ip link set lo up",
            f"mount --bind {self.directory}/hosts /etc/hosts",
            f"mount --bind {home} /mnt",
            "mount -t tmpfs none /dev/shm",
            *(f"mkdir -p /mnt{path} && mount --bind {path} /mnt{path}" for path in code_directories),
            "mount --rbind /mnt/tmp /tmp",
            "echo ready",
            "exec cat",  # The node ends when this process closes its input, even if it is killed.
        ]
        holder = self._holders[name] = subprocess.Popen(
            [*UNSHARE, "sh", "-c", " && ".join(commands)],
            env={"PATH": SYSTEM_PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert holder.stdout.readline() == b"ready\n"
        if name == "head":
            self.run_shell(name, "ip link add name eth0 type bridge")
        else:
            link = f"ip link add name {name} type veth peer name eth0 netns {self._get_pid(name)}"
            script = f"{link} && ip link set {name} master eth0 up"
            enter = ["nsenter", "--target", str(self._get_pid("head")), "--net"]
            subprocess.run([*enter, "sh", "-c", script], env={"PATH": SYSTEM_PATH}, check=True)
        self.run_shell(name, f"ip address add {HOSTS[name]}/24 dev eth0 && ip link set eth0 up")

    def start_ray(self, name, *options):
        role = ["--head", "--include-dashboard=false", "--no-monitor"] if name == "head" else [f"--address={ADDRESS}"]
        common = ["--disable-usage-stats", f"--node-ip-address={HOSTS[name]}", f"--object-store-memory={2**27}"]
        command = [
            sys.executable,
            "-m",
            "ray.scripts.scripts",
            "start",
            "--include-log-monitor=false",
            *role,
            *common,
            *options,
        ]
        for _ in range(MAX_START_ATTEMPTS):
            with self.start_process(name, *command) as process:
                if process.wait() == 0:
                    return
            for leftover in self.list_processes(name):
                with suppress(psutil.NoSuchProcess):
                    leftover.kill()
        raise AssertionError((self.directory / f"{name}.log").read_text())

    def start_process(self, name, *command):
        """Start `command` on the node `name`. Modules in its HOME's `site-packages` come first on its import path."""
        variables = {
            "PATH": SYSTEM_PATH,
            "HOME": "/mnt",
            "LANG": "C.UTF-8",
            "PYTHONPATH": os.pathsep.join(map(str, IMPORT_PATH)),
            "NODE_ADDRESS": HOSTS[name],
            "HF_HUB_OFFLINE": "1",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self._token,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "off",
            "RAY_worker_niceness": "0",
        }
        enter = ["nsenter", "--target", str(self._get_pid(name)), "--net", "--mount", "--uts", "--pid"]
        with (self.directory / f"{name}.log").open("a") as log:
            return subprocess.Popen(
                [*enter, "env", "--chdir=/mnt", *map(str, command)],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    def run_shell(self, name, script):
        with self.start_process(name, "sh", "-c", script) as process:
            assert process.wait() == 0, (self.directory / f"{name}.log").read_text()

    def list_processes(self, name):
        """Return the processes of the node `name`, except those whose parent is outside it."""
        return psutil.Process(self._get_pid(name)).children(recursive=True)

    def remove_node(self, name):
        """End every process of the node `name` at once, like a power failure."""
        init = psutil.Process(self._get_pid(name))
        init.kill()
        with self._holders.pop(name):
            wait_until(lambda: not init.is_running())

    def close(self):
        for name in list(self._holders):
            self.remove_node(name)

    def _get_pid(self, name):
        return psutil.Process(self._holders[name].pid).children()[0].pid
