"""Hosts on one machine, each in namespaces of its own, on a bridge with no route out."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.support.commands import ROOT

ADDRESSES = {"laptop": "10.77.0.10", "head": "10.77.0.1", "worker": "10.77.0.2"}

# Ray finds a node's own address by opening a socket towards a public one. This answers instead.
_PIN = """
import importlib.machinery, os, sys

class Pin(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        spec = name == "ray._common.network_utils" and super().find_spec(name, path, target)
        if not spec:
            return None
        run = spec.loader.exec_module
        def pinned(module):
            run(module)
            module.node_ip_address_from_perspective = lambda address=None: os.environ["OWN_IP"]
        spec.loader.exec_module = pinned
        return spec

sys.meta_path.insert(0, Pin)
"""
_BOOT = """
hostname {name}
ip link set lo up
echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
mount -t tmpfs tmpfs /run; mkdir /run/sshd
mount -t tmpfs tmpfs /dev/shm
for file in hosts passwd nsswitch.conf; do mount --bind {own}/$file /etc/$file; done
mount --bind {own}/home /srv
mount --bind {shared} /mnt
mkdir -p {own}{root}; mount --bind {root} {own}{root}
mount --rbind {own}/tmp /tmp
touch /srv/booted
exec bash -c 'sleep infinity & wait'
"""


def wait_for(condition, what, seconds=400):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)


class Host:
    """Its home is /srv, and /mnt is the disk that all share. The first one holds the bridge."""

    def __init__(self, name, folder, laptop=None):
        own = folder / name
        self.home = own / "home"
        for each in (self.home / "pin", self.home / ".ssh", own / "tmp", folder / "shared"):
            each.mkdir(parents=True, exist_ok=True)
        names = "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
        (own / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        (own / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        (own / "passwd").write_text(
            "root:x:0:0::/srv:/bin/bash\nsshd:x:99:99::/run/sshd:/bin/false\n"
        )
        (self.home / "pin" / "sitecustomize.py").write_text(_PIN)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # see ray_tune/startup.py
        (self.home / ".profile").write_text(". ~/.bashrc\n")
        (self.home / "venv").symlink_to(sys.prefix)
        self.environment = {
            "OWN_IP": ADDRESSES[name],
            "PYTHONPATH": "/srv/pin",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        }
        paths = {"own": own, "shared": folder / "shared", "root": ROOT}
        boot = _BOOT.format(name=name, **{k: shlex.quote(str(v)) for k, v in paths.items()})
        flags = ["--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc", "--kill-child"]
        self._process = psutil.Popen(["unshare", *flags, "sh", "-ec", boot])
        wait_for((self.home / "booted").exists, f"{name} to boot", 30)
        self._pid = self._process.children()[0].pid
        if laptop:
            link = f"ip link add {name} master eth0 up type veth peer name eth0 netns {self._pid}"
            subprocess.run(["nsenter", "-t", str(laptop._pid), "--net", *link.split()], check=True)
        else:
            self.run("ip link add eth0 type bridge")
        self.run(f"ip addr add {ADDRESSES[name]}/24 dev eth0; ip link set eth0 up")

    def command(self, script):
        path = f"{Path(sys.executable).parent}:{os.defpath}:/usr/sbin:/sbin"
        own = self.environment | {"HOME": "/srv", "PATH": path, "USER": "root", "LANG": "C.UTF-8"}
        inside = ["nsenter", "-t", str(self._pid), "--net", "--pid", "--mount", "--uts"]
        return [*inside, "env", "-i", *(f"{k}={v}" for k, v in own.items()), "bash", "-ec", script]

    def run(self, script, expect=0):
        done = subprocess.run(
            self.command(script),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert expect is None or done.returncode == expect, done.stdout + done.stderr
        return done.stdout + done.stderr

    def serve_ssh(self, public_key):
        (self.home / ".ssh" / "authorized_keys").write_text(public_key)
        settings = " ".join(f"{k}={v}" for k, v in self.environment.items())
        self.run(
            "ssh-keygen -q -t ed25519 -N '' -f /srv/host_key; /usr/sbin/sshd -f /dev/null "
            f"-h /srv/host_key -o StrictModes=no -o 'SetEnv {settings}'"
        )

    def stored(self):
        """The weights and tables in its cache and its /tmp."""
        places = self.home / ".cache", self.home.with_name("tmp")
        files = (file for place in places for file in place.rglob("*"))
        return [file for file in files if file.suffix in (".safetensors", ".parquet", ".arrow")]

    def attempts_to_reach_out(self):
        heads, counts = self.run("grep ^Ip: /proc/net/snmp").splitlines()
        return int(counts.split()[heads.split().index("OutNoRoutes")])

    def power_off(self):
        """Ends every process of its namespace."""
        if self._process.poll() is None:
            self._process.kill()
            self._process.wait()
