"""Running the `lacuna` command as a user would."""

import os
import signal
import struct
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil

LACUNA = str(Path(sys.executable).with_name("lacuna"))
ROOT = Path(__file__).parents[2]
PLUGINS = Path(__file__).with_name("plugins.py")


def lacuna(*arguments, cwd=None, expect=0, command=LACUNA):
    done = subprocess.run(
        [command, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=900
    )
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

    def __init__(self, command, cwd, **environment):
        self.log = cwd / "output.txt"
        self.processes, self.addresses = set(), set()
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                command,
                cwd=cwd,
                env=os.environ | environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                # A shell's background job ignores Ctrl-C, and would pass that on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def wait(self, until=lambda: False):
        """Wait until the command ends or `until()` holds."""
        deadline = time.monotonic() + 600
        while self.process.poll() is None and not until():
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
