"""Runs the `lacuna` command as a user would."""

import os
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil

from tests.support.forking import fork_command

LACUNA = str(Path(sys.executable).with_name("lacuna"))
ROOT = Path(__file__).parents[2]
PLUGINS = Path(__file__).with_name("plugins.py")


def lacuna(*arguments, cwd=None, expect=0, command=None):
    """Run a command to its end. With `command`, that executable starts a new interpreter."""
    if command:
        words = [command, *map(str, arguments)]
        done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, timeout=900)
    else:
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, name) for name in ("stdout", "stderr")]
            process = fork_command(arguments, cwd, dict(os.environ), *files)
            process.join(900)
            process.kill()
            output = [file.read_text() for file in files]
            done = subprocess.CompletedProcess(arguments, process.exitcode, *output)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def addresses_of(pid):
    """Both ends of a process's sockets. psutil cannot see into another network namespace."""
    proc = Path("/proc", str(pid))
    own = {str(descriptor.readlink()) for descriptor in (proc / "fd").iterdir()}
    for table in ("tcp", "udp", "tcp6", "udp6"):
        for row in map(str.split, (proc / "net" / table).read_text().splitlines()[1:]):
            if f"socket:[{row[9]}]" in own:
                local, remote = (end.split(":") for end in row[1:3])
                for digits, _ in [local] if remote[1] == "0000" else [local, remote]:
                    words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
                    address = ip_address(struct.pack(f"={len(words)}I", *words))
                    yield getattr(address, "ipv4_mapped", None) or address


class Watched:
    """A command whose processes, and their sockets, are noted while it runs."""

    def __init__(self, command, cwd, *, forked=True, **environment):
        self.log = cwd / "output.txt"
        self.log.write_text("")
        self.processes, self.addresses = set(), set()
        environment = os.environ | environment
        if forked and command[0] == LACUNA:
            child = fork_command(command[1:], cwd, environment, self.log, self.log)
            self.exit_code = lambda: child.exitcode
        else:
            with self.log.open("w") as log:
                child = subprocess.Popen(command, cwd=cwd, env=environment, stdout=log, stderr=log)
            self.exit_code = child.poll
        self.process = psutil.Process(child.pid)

    def wait(self, until=lambda: False):
        """Wait until the command ends or `until()` holds."""
        deadline = time.monotonic() + 600
        while self.exit_code() is None and not until():
            if time.monotonic() > deadline:
                self.process.terminate()
                raise TimeoutError(self.log.read_text())
            with suppress(psutil.Error):
                self.processes.update([self.process, *self.process.children(recursive=True)])
            for process in self.processes:
                with suppress(OSError):
                    self.addresses.update(addresses_of(process.pid))
            time.sleep(1)
        return self

    def survivors(self, timeout=60):
        _, alive = psutil.wait_procs(self.processes, timeout=timeout)
        return [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
